"""Volumes and devices are written before the bind. The tests play the controllers."""

import pytest

from tests.kube import build_claims as make
from tests.kube.live.harness import LEASE, NODES, settled, until

pytestmark = pytest.mark.xdist_group("live")

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
DRA = "/apis/resource.k8s.io/v1"
DEVICE_CLAIMS = f"{DRA}/namespaces/default/resourceclaims"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED = "example.com/gpu"


@pytest.fixture
def dra(admin):
    """A node with the class `gpu`. Returns a function that creates objects; all are deleted afterwards."""

    def create(*objects):
        for each in objects:
            plural = {"DeviceClass": "deviceclasses", "ResourceSlice": "resourceslices"}.get(each["kind"])
            admin.send("POST", f"{DRA}/{plural}" if plural else DEVICE_CLAIMS, each)

    admin.node("n1")
    create(make.device_class(extendedResourceName=EXTENDED))
    yield create
    for name, claim in claims(admin).items():
        admin.send("PATCH", f"{DEVICE_CLAIMS}/{name}/status", {"status": dict.fromkeys(claim["status"])})
        # No write in JSON can take the finalizer off a claim with such parameters.
        if "config" not in claim["spec"]["devices"]:
            admin.send("PATCH", f"{DEVICE_CLAIMS}/{name}", {"metadata": {"finalizers": None}})
    for path in (DEVICE_CLAIMS, f"{DRA}/resourceslices", f"{DRA}/deviceclasses"):
        admin.send("DELETE", path)


def claims(admin):
    listed = admin.send("GET", DEVICE_CLAIMS)["items"]
    return {it["metadata"]["name"]: it for it in listed if "deletionTimestamp" not in it["metadata"]}


def results(admin, name):
    return claims(admin)[name]["status"].get("allocation", {"devices": {"results": []}})["devices"]["results"]


def add_user(admin, dra, name, *requests):
    dra(make.device_claim(name, *requests))
    return admin.pod(name, "100m", resourceClaims=make.claiming(name))["metadata"]["uid"]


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


def test_devices_are_allocated_and_given_back_if_the_bind_is_refused(admin, dra, proxy, start):
    admin.node("n2")
    dra(make.devices("n2", 1))
    proxy.rule = lambda seen: 403 if seen.binds == "refused" else None
    add_user(admin, dra, "refused")
    start().wait_for("a bind failed")
    uid = add_user(admin, dra, "trainer")
    assert until(lambda: admin.node_of("trainer")) == "n2"
    claim = claims(admin)["trainer"]
    assert claim["metadata"]["finalizers"] == [FINALIZER]
    assert claim["status"]["reservedFor"] == [{"resource": "pods", "name": "trainer", "uid": uid}]
    assert [it["device"] for it in results(admin, "trainer")] == ["d0"]
    assert claims(admin)["refused"]["status"] == {}


def test_mig_partitions_and_shares_are_bound_and_counted_after_a_restart(admin, dra, start):
    (gpu,) = make.mig_slices("n1", shape="1.34")
    link = make.shareable(bandwidth=("10G", {"default": "1G", "validRange": {"min": "1G", "step": "2G"}}))
    dra(gpu, make.devices("link", [link | make.device(profile="link")], nodeName="n1"))
    share = make.partition("link")
    share["exactly"]["capacity"] = {"requests": {"bandwidth": "4G"}}
    first = start()
    for name, request in (("small", make.partition("1g")), ("half", make.partition("4g")), ("a", share), ("b", share)):
        add_user(admin, dra, name, request)
        until(lambda name=name: admin.node_of(name))
    assert [results(admin, name)[0]["device"] for name in ("small", "half")] == ["gpu0-1g-6", "gpu0-4g-0"]
    assert [results(admin, name)[0]["consumedCapacity"] for name in "ab"] == [{"bandwidth": "5G"}] * 2
    first.stop()

    for name, request in (("c", share), ("third", make.partition("3g")), ("pair", make.partition("2g"))):
        add_user(admin, dra, name, request)
    second = start()
    until(lambda: settled(admin, second, waiting=["c", "third"]))
    assert results(admin, "pair")[0]["device"] == "gpu0-2g-4"


def test_a_claim_is_made_for_an_extended_resource_and_deleted_if_the_bind_is_refused(admin, dra, proxy, start):
    dra(make.devices("n1", 3))
    proxy.rule = lambda seen: 403 if seen.binds == "refused" else None
    admin.pod("refused", limits={EXTENDED: 3})
    start().wait_for("a bind failed")
    init = [{"name": "warm", "image": "app:1", "resources": {"limits": {EXTENDED: 2}}}]
    uid = admin.pod("trainer", limits={EXTENDED: 2}, initContainers=init)["metadata"]["uid"]
    until(lambda: admin.node_of("trainer"))
    ((name, claim),) = claims(admin).items()
    assert claim["metadata"]["ownerReferences"][0]["uid"] == claim["status"]["reservedFor"][0]["uid"] == uid
    (request,) = {each["request"] for each in results(admin, name)}
    mappings = [{"containerName": it, "resourceName": EXTENDED, "requestName": request} for it in ("warm", "main")]
    written = admin.get("trainer")["status"]["extendedResourceClaimStatus"]
    assert written == {"resourceClaimName": name, "requestMappings": mappings}
    admin.pod("last", limits={EXTENDED: 1})
    until(lambda: admin.node_of("last"))


def test_what_a_crash_left_with_a_waiting_pod_is_taken_back(admin, dra, proxy, start):
    dra(make.devices("n1", 2))
    proxy.rule = lambda seen: 503 if seen.binds else None
    add_user(admin, dra, "named")
    admin.pod("extended", limits={EXTENDED: 1})
    crashed = start()
    until(lambda: {seen.binds for seen in proxy.seen} >= {"named", "extended"})
    crashed.kill()
    admin.send("PATCH", f"{NODES}/n1", {"spec": {"unschedulable": True}})
    admin.send("PATCH", LEASE, {"spec": {"holderIdentity": None}})
    admin.node("n2")
    dra(make.devices("n2", 2))
    proxy.rule = lambda seen: None
    start()
    until(lambda: admin.placements() == {"named": "n2", "extended": "n2"})
    assert [each["pool"] for name in claims(admin) for each in results(admin, name)] == ["n2", "n2"]


def test_a_claim_whose_opaque_parameters_hold_whitespace_is_bound(admin, dra, start):
    dra(make.devices("n1", 1))
    config = [{"opaque": {"driver": make.DRIVER, "parameters": {"sharing": {"strategy": "<MPS>"}, "apiVersion": "v1"}}}]
    dra(make.device_claim("spaced", config=config))
    for name in "ab":
        admin.pod(name, resourceClaims=make.claiming("spaced"))
    start()
    until(lambda: all(admin.placements().values()))
    claim = claims(admin)["spaced"]
    assert claim["metadata"]["finalizers"] == [FINALIZER]
    assert sorted(each["name"] for each in claim["status"]["reservedFor"]) == ["a", "b"]


def test_a_pod_joins_a_claim_whose_allocation_holds_whitespace(admin, dra, start):
    claim = make.device_claim("joined", holds=("n1", "d0"))
    opaque = {"driver": make.DRIVER, "parameters": {"b": 1, "a": 2}}
    claim["status"]["allocation"]["devices"]["config"] = [{"source": "FromClass", "opaque": opaque}]
    dra(make.devices("n1", 1), claim)
    admin.send("PUT", f"{DEVICE_CLAIMS}/joined/status", claims(admin)["joined"] | {"status": claim["status"]})
    uid = admin.pod("p", resourceClaims=make.claiming("joined"))["metadata"]["uid"]
    start()
    until(lambda: all(admin.placements().values()))
    assert claims(admin)["joined"]["status"]["reservedFor"] == [{"resource": "pods", "name": "p", "uid": uid}]


def test_a_pod_is_bound_once_its_device_is_attached_and_tries_again_if_that_fails(admin, dra, start):
    dra(make.devices("n1", [{"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}]))
    add_user(admin, dra, "p")
    start()

    def report(condition):
        until(lambda: results(admin, "p") and "devices" not in claims(admin)["p"]["status"])
        assert admin.node_of("p") is None
        held = {"type": condition, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        device = {"driver": make.DRIVER, "pool": "n1", "device": "d0", "conditions": [held | {"message": ""}]}
        admin.send("PATCH", f"{DEVICE_CLAIMS}/p/status", {"status": {"devices": [device]}})

    report("Broken")
    until(lambda: any("reports Broken" in message for message in admin.events("p")))
    report("Attached")
    until(lambda: admin.node_of("p"))
