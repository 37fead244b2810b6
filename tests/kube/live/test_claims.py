"""Volumes and devices are written before the bind. The tests play the controllers."""

import pytest

from tests.kube.live.harness import until

pytestmark = pytest.mark.xdist_group("live")

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
DRA = "/apis/resource.k8s.io/v1"
DEVICE_CLAIMS = f"{DRA}/namespaces/default/resourceclaims"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def add_claim(admin, name, provisioner):
    """With a class and a pod of the same name."""
    storage = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    admin.send("POST", "/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": name}, **storage})
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": name, "resources": {"requests": {"storage": "1Gi"}}}
    admin.send("POST", CLAIMS, {"metadata": {"name": name}, "spec": spec})
    admin.pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])


def add_volume(admin, name, node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name,
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    admin.send("POST", VOLUMES, {"metadata": {"name": name}, "spec": spec})
    admin.send("PATCH", f"{VOLUMES}/{name}/status", {"status": {"phase": "Available"}})


def complete(admin, name):
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    admin.send("PATCH", f"{CLAIMS}/{name}", {"metadata": done, "spec": {"volumeName": name}})


def test_claims_that_wait_for_their_consumer(admin, start):
    admin.node("n1")
    admin.node("n2")
    add_volume(admin, "local", "n2")
    add_claim(admin, "local", "kubernetes.io/no-provisioner")
    add_claim(admin, "made", "disks.example.com")
    start()

    def selected():
        return admin.send("GET", f"{CLAIMS}/made")["metadata"].get("annotations", {}).get(SELECTED_NODE)

    reference = until(lambda: admin.send("GET", f"{VOLUMES}/local")["spec"].get("claimRef"))
    assert reference["uid"] == admin.send("GET", f"{CLAIMS}/local")["metadata"]["uid"]
    until(selected)
    admin.send("PATCH", f"{CLAIMS}/made", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    until(lambda: any("no volume could be provisioned" in message for message in admin.events("made")))
    node = until(selected)
    assert admin.placements() == {"local": None, "made": None}

    add_volume(admin, "made", node)
    complete(admin, "local")
    complete(admin, "made")
    until(lambda: admin.placements() == {"local": "n2", "made": node})


def test_devices_are_allocated_and_given_back_if_the_bind_is_refused(admin, proxy, start):
    admin.node("n1")
    admin.node("n2")
    admin.send("POST", f"{DRA}/deviceclasses", {"metadata": {"name": "gpu"}, "spec": {}})
    pool = {"name": "n2", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.example.com", "pool": pool, "nodeName": "n2", "devices": [{"name": "gpu-0"}]}
    admin.send("POST", f"{DRA}/resourceslices", {"metadata": {"name": "n2"}, "spec": spec})

    def add_user(name):
        requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]
        admin.send("POST", DEVICE_CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}})
        return admin.pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": name}])["metadata"]["uid"]

    proxy.rule = lambda seen: 403 if seen.binds == "refused" else None
    add_user("refused")
    replica = start()
    replica.wait_for("a bind failed")
    uid = add_user("trainer")
    assert until(lambda: admin.node_of("trainer")) == "n2"
    claim = admin.send("GET", f"{DEVICE_CLAIMS}/trainer")
    assert claim["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]
    assert claim["status"]["reservedFor"] == [{"resource": "pods", "name": "trainer", "uid": uid}]
    assert [it["device"] for it in claim["status"]["allocation"]["devices"]["results"]] == ["gpu-0"]
    assert admin.send("GET", f"{DEVICE_CLAIMS}/refused")["status"] == {}
