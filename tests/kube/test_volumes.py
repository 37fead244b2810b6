"""The four volume filters, and what one placed pod assumes for the next."""

import pytest

from moorage import InputError, kube
from tests.kube.build import ZONE, cluster_of, decide, node, pod
from tests.kube.build_claims import (
    CSI,
    attachment,
    bound_pair,
    capacity,
    csi_driver,
    csi_node,
    mounting,
    owned_by,
    storage_class,
    volume,
    volume_claim,
)

NODES = [node("a1", labels={ZONE: "a"}), node("a2", labels={ZONE: "a"}), node("b1", labels={ZONE: "b"})]
ALL = ["a1", "a2", "b1"]
NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
UNBOUND = "pod has unbound immediate PersistentVolumeClaims"
EPHEMERAL = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {}}}]


def explain(*objects, volumes=None):
    return kube.explain([*NODES, *objects, pod("p", volumes=volumes or mounting("data"))], "p")


def chosen(cluster, name):
    return [(each.key, each.node, each.volume) for each in cluster.choices(f"default/{name}").volumes]


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([], 'persistentvolumeclaim "data" not found'),
        ([volume_claim("data")], UNBOUND),
        ([volume_claim("data"), storage_class(mode="Immediate")], UNBOUND),
        ([volume_claim("data", volumeName="pv"), volume("pv"), storage_class()], UNBOUND),
        ([volume_claim("data", bound="pv")], 'persistentvolume "pv" not found'),
        (
            [volume_claim("data", bound="pv", phase="Lost")],
            'persistentvolumeclaim "data" bound to non-existent persistentvolume "pv"',
        ),
        (
            [volume_claim("data", metadata={"deletionTimestamp": "2025-01-01T00:00:00Z"})],
            'persistentvolumeclaim "data" is being deleted',
        ),
    ],
)
def test_a_claim_that_no_node_can_serve_is_named(objects, reason):
    assert explain(*objects).message == f"0/3 nodes are available: {reason}."


def test_an_ephemeral_volume_needs_a_claim_that_was_made_for_the_pod():
    def with_claim(owner):
        return explain(
            storage_class(provisioner=CSI), volume_claim("p-tmp", metadata=owned_by(owner)), volumes=EPHEMERAL
        )

    assert "waiting for ephemeral volume controller" in explain(volumes=EPHEMERAL).message
    assert "(pod is not owner)" in with_claim("other").message
    assert with_claim("p").feasible == ALL


@pytest.mark.parametrize(
    ("offer", "wanted", "serves"),
    [
        ({}, {}, True),
        ({"size": 9}, {}, False),
        ({"storageClassName": "other"}, {}, False),
        ({"volumeMode": "Block"}, {}, False),
        ({}, {"accessModes": ["ReadWriteMany"]}, False),
        ({}, {"volumeAttributesClassName": "gold"}, False),
        ({}, {"selector": {"matchLabels": {"tier": "fast"}}}, False),
        ({"metadata": {"labels": {"tier": "fast"}}}, {"selector": {"matchLabels": {"tier": "fast"}}}, True),
        ({"claim": "another"}, {}, False),
        ({"claim": "data"}, {"accessModes": ["ReadWriteMany"]}, True),
        ({"claimRef": {"namespace": "default", "name": "data", "uid": "earlier"}}, {}, False),
    ],
)
def test_a_waiting_claim_takes_only_a_volume_that_suits_it(offer, wanted, serves):
    found = explain(storage_class(), volume("pv", on="a2", **offer), volume_claim("data", **wanted))
    assert found.feasible == (["a2"] if serves else [])
    assert found.reasons["a1"] == [NO_VOLUME]


def test_a_volume_is_made_where_its_class_allows_and_its_driver_has_space():
    claim, maker = volume_claim("data"), storage_class(provisioner=CSI)
    assert explain(claim, storage_class(provisioner=CSI, zones=["b"])).feasible == ["b1"]
    assert explain(volume_claim("data", selected="a2"), maker).feasible == ["a2"]
    assert explain(claim, maker, csi_driver(False), capacity("a", 9)).feasible == ALL
    found = explain(claim, maker, csi_driver(), capacity("a", 99, maximumVolumeSize="9Gi"), capacity("b", 10))
    assert (found.feasible, found.reasons["a1"]) == (["b1"], ["node(s) did not have enough free storage"])


def test_a_node_may_give_two_reasons():
    found = explain(*bound_pair("old", zone="a"), storage_class(), volume_claim("new"), volumes=mounting("old", "new"))
    assert found.message.endswith(f"1 node(s) didn't match PersistentVolume's node affinity, 3 {NO_VOLUME}.")


def test_the_smaller_claim_chooses_first_and_takes_the_smallest_volume():
    volumes = [volume(f"pv{size}", size, on="a1") for size in (50, 20, 30)]
    claims = volume_claim("large", 15), volume_claim("small", 5)
    cluster = cluster_of(*NODES, storage_class(), *volumes, *claims, pod("p", volumes=mounting("large", "small")))
    assert decide(cluster) == {"p": "a1"}
    assert chosen(cluster, "p") == [("default/large", "a1", "pv30"), ("default/small", "a1", "pv20")]


def test_a_volume_goes_to_one_claim_and_comes_back_when_its_pod_leaves():
    first, second = (pod(name, volumes=mounting(name)) for name in "pq")
    cluster = cluster_of(*NODES, storage_class(), volume("pv", on="b1"), *map(volume_claim, "pq"), first, second)
    assert decide(cluster) == {"p": "b1"}
    assert kube.explain(cluster, "q").reasons["b1"] == [NO_VOLUME]
    cluster.delete(first)
    assert decide(cluster) == {"q": "b1"}
    assert (chosen(cluster, "p"), chosen(cluster, "q")) == ([], [("default/q", "b1", "pv")])


def test_a_volume_stays_taken_if_its_claim_is_seen_bound_first():
    pods = [pod(name, volumes=mounting(name)) for name in "pq"]
    cluster = cluster_of(*NODES, storage_class(), volume("pv", on="b1"), *map(volume_claim, "pq"), *pods)
    assert decide(cluster) == {"p": "b1"}
    cluster.apply(volume_claim("p", bound="pv"))
    assert decide(cluster) == {}


def test_pods_that_share_a_waiting_claim_follow_the_first_and_others_do_not():
    pods = [pod(name, volumes=mounting(claim)) for name, claim in (("p", "shared"), ("q", "own"), ("r", "shared"))]
    cluster = cluster_of(*NODES, storage_class(provisioner=CSI), volume_claim("shared"), volume_claim("own"), *pods)
    assert decide(cluster) == {"p": "a1", "q": "a2", "r": "a1"}
    assert chosen(cluster, "r") == [("default/shared", "a1", None)]


@pytest.mark.parametrize(
    ("labels", "feasible"),
    [
        ({ZONE: "b"}, ["b1", "bare"]),
        ({ZONE: "a__c"}, ["a1", "a2", "bare"]),
        ({"failure-domain.beta.kubernetes.io/zone": "b"}, ["b1", "bare"]),
        ({"topology.kubernetes.io/region": "north"}, ["bare"]),
        ({ZONE: "a__"}, [*ALL, "bare"]),
    ],
)
def test_a_volumes_labels_confine_it_among_nodes_that_have_any(labels, feasible):
    found = explain(node("bare"), *bound_pair("data", metadata={"labels": labels}))
    assert found.feasible == feasible
    assert all(reasons == ["node(s) had no available volume zone"] for reasons in found.reasons.values())


@pytest.mark.parametrize(
    ("source", "disk", "shared_if_read_only"),
    [
        ("awsElasticBlockStore", {"volumeID": "vol-1"}, False),
        ("gcePersistentDisk", {"pdName": "disk"}, True),
        ("iscsi", {"iqn": "iqn.2025-01.com.example:disk"}, True),
        ("rbd", {"monitors": ["one", "two"], "image": "disk"}, True),
    ],
)
@pytest.mark.parametrize("read_only", [False, True])
def test_two_pods_of_a_node_share_a_disk_only_for_reading(source, disk, shared_if_read_only, read_only):
    reader, other = ([{"name": "v", source: {**disk, "readOnly": flag}}] for flag in (True, read_only))
    reasons = explain(pod("other", on="a1", volumes=other), volumes=reader).reasons
    assert reasons == ({} if read_only and shared_if_read_only else {"a1": ["node(s) had no available disk"]})


def test_a_claim_for_one_pod_is_freed_by_evicting_its_user():
    claim = volume_claim("data", bound="pv", accessModes=["ReadWriteOncePod"])
    user, rival = pod("user", on="a2", volumes=mounting("data")), pod("rival", volumes=mounting("data"))
    cluster = cluster_of(*NODES, volume("pv", claim="data"), claim, user, pod("idle", on="a1"), rival)
    assert (
        "3 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod"
        in kube.explain(cluster, "rival").message
    )
    cluster.apply(pod("urgent", priority=9, volumes=mounting("data")))
    assert decide(cluster) == {"user": None}
    cluster.delete(user)
    assert decide(cluster) == {"urgent": "a2"}


def test_a_volume_counts_once_against_its_drivers_limit():
    limits = [csi_node(name, 1) for name in ALL]
    pairs = [*bound_pair("data"), *bound_pair("other"), volume("left")]
    users = pod("same", on="a1", volumes=mounting("data")), pod("other", on="a2", volumes=mounting("other"))
    found = explain(*limits, *pairs, *users, attachment("pv-data", "a1"), attachment("left", "b1"))
    assert found.reasons == {name: ["node(s) exceed max volume count"] for name in ("a2", "b1")}


def test_volumes_yet_to_be_made_and_built_in_sources_count_too():
    ebs = [{"name": "v", "awsElasticBlockStore": {"volumeID": "aws://a/vol-1"}}]
    pods = [pod(name, volumes=mounting(name)) for name in "pq"]
    maker, limit = storage_class(provisioner="kubernetes.io/aws-ebs"), csi_node("a1", 2, "ebs.csi.aws.com")
    cluster = cluster_of(NODES[0], limit, maker, *map(volume_claim, "pq"), pod("old", on="a1", volumes=ebs), *pods)
    assert decide(cluster) == {"p": "a1"}
    cluster.apply(csi_node("a1", 3, "ebs.csi.aws.com"))
    assert decide(cluster) == {"q": "a1"}


def test_a_malformed_object_is_named_with_its_field():
    with pytest.raises(InputError, match=r"PersistentVolumeClaim default/data: spec\.accessModes"):
        explain(volume_claim("data", accessModes=["RWO"]))
    with pytest.raises(InputError, match="CSIStorageCapacity default/a"):
        explain(capacity("a", "many"))
