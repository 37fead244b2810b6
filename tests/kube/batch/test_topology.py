"""Each convention for a topology, on two blocks that each have racks r0 and r1."""

import json
from collections import Counter
from random import Random

import pytest

from moorage import kube
from tests.kube.batch.batch import group, member, node, pod, thing
from tests.kube.build import anti_affinity, cluster_of, decide

KUEUE, KAI, INDEX = "kueue.x-k8s.io/podset-", "kai.scheduler/", "batch.kubernetes.io/job-completion-index"
SIZES = {"b0-r0": 2, "b0-r1": 1, "b1-r0": 2, "b1-r1": 3}
NODES = [
    node(f"{rack}-{number}", 1, labels={"block": rack[:2], "rack": rack[3:]})
    for rack, size in SIZES.items()
    for number in range(size)
]
LEVELS = {"levels": [{"nodeLabel": label} for label in ("block", "rack", "kubernetes.io/hostname")]}
TREES = [
    thing("kueue.x-k8s.io/v1beta2", "Topology", "default", LEVELS),
    thing("kai.scheduler/v1alpha1", "Topology", "network", LEVELS),
]
IN_A_RACK = {
    "moorage": {"moorage/gang": "all", "moorage/topology": "rack"},
    "kueue": {f"{KUEUE}required-topology": "rack"},
    "kai": {f"{KAI}topology": "network", f"{KAI}topology-required-placement": "rack"},
}


def job(size, annotations, name="train", on_job=(), labels=(), kind="Job", **fields):
    """The Job, and then its pods."""
    owner = {"apiVersion": "batch/v1", "kind": kind, "name": name, "uid": name, "controller": True}
    fields |= {"labels": labels, "metadata": {"ownerReferences": [owner]}}
    pods = [pod(f"{name}-{it}", annotations={**annotations, INDEX: str(it)}, **fields) for it in range(size)]
    return [thing("batch/v1", kind, name, {"parallelism": size}, {"annotations": dict(on_job)}), *pods]


def hypernode(name, tier, *members, kind="Node", **spec):
    selectors = [each if isinstance(each, dict) else {"exactMatch": {"name": each}} for each in members]
    spec = {"tier": tier, "members": [{"type": kind, "selector": each} for each in selectors], **spec}
    return thing("topology.volcano.sh/v1alpha1", "HyperNode", name, spec)


HYPERNODES = [
    *(hypernode(rack, 1, {"regexMatch": {"pattern": f"^{rack}"}}, tierName="rack") for rack in SIZES),
    *(hypernode(block, 2, f"{block}-r0", f"{block}-r1", kind="HyperNode") for block in ("b0", "b1")),
]


def volcano_job(size, **spec):
    return [group("g", minMember=size, **spec), *(member(f"train-{it}", "g") for it in range(size))]


def racks(cluster):
    return [node[:5] for _, node in sorted(decide(cluster).items())]


@pytest.mark.parametrize("convention", IN_A_RACK)
@pytest.mark.parametrize(("size", "expected"), [(3, ["b1-r1"] * 3), (4, [])])
def test_a_job_starts_whole_in_one_rack_in_whatever_order_its_objects_come(convention, size, expected):
    for seed in range(6):
        objects = [*NODES, *TREES, *job(size, IN_A_RACK[convention])]
        Random(seed).shuffle(objects)
        assert racks(cluster_of(*objects)) == expected


@pytest.mark.parametrize("convention", IN_A_RACK)
def test_a_job_waits_for_all_its_pods_and_follows_its_parallelism(convention):
    owner, *pods = job(3, IN_A_RACK[convention])
    cluster = cluster_of(*NODES, *TREES, owner, *pods[:2])
    assert racks(cluster) == []
    cluster.apply(owner | {"spec": {"parallelism": 3, "completions": 2}})
    assert racks(cluster) == ["b0-r0"] * 2


@pytest.mark.parametrize("convention", IN_A_RACK)
def test_the_annotations_may_be_on_the_job(convention):
    owner, *pods = job(3, {}, on_job=IN_A_RACK[convention])
    assert racks(cluster_of(*NODES, *TREES, *pods, owner)) == ["b1-r1"] * 3


@pytest.mark.parametrize(("size", "expected"), [(3, ["b1-r1"] * 3), (4, [])])
def test_kueues_pods_of_another_controller_are_a_gang_of_those_there_are(size, expected):
    assert racks(cluster_of(*NODES, *TREES, *job(size, IN_A_RACK["kueue"], kind="PyTorchJob")[1:])) == expected


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob"])
def test_a_last_pod_does_not_wait_for_those_that_have_succeeded(kind):
    *objects, done, again = job(2, {"moorage/gang": "2"}, kind=kind)
    done = done | {"spec": done["spec"] | {"nodeName": "b0-r0-0"}, "status": {"phase": "Succeeded"}}
    assert list(decide(cluster_of(*NODES, *objects, done, again))) == ["train-1"]


def test_a_number_makes_the_rest_elastic_and_labels_need_no_tree():
    wish = {"moorage/gang": "2", "moorage/topology": "block", "moorage/preferred-topology": "rack"}
    assert Counter(racks(cluster_of(*NODES, *job(6, wish)))) == {"b1-r0": 2, "b1-r1": 3}


def test_the_configured_tree_tells_racks_of_one_name_apart():
    objects = [*NODES, *job(4, IN_A_RACK["moorage"])]
    assert len(racks(cluster_of(*objects))) == 4
    cluster = cluster_of(*objects, config={"dialect": "kubernetes", "topology": ["block", "rack"]})
    assert racks(cluster) == []
    assert cluster.topology_levels == ("block", "rack")


def test_pods_that_keep_apart_get_the_rack_with_enough_nodes():
    nodes = [node(f"{rack}{it}", 8, labels={"rack": rack, "host": f"{rack}{it}"}) for rack in "abc" for it in range(2)]
    nodes.append(node("c2", 8, labels={"rack": "c", "host": "c2"}))
    pods = job(3, IN_A_RACK["moorage"], labels={"app": "train"}, affinity=anti_affinity("train", "host"))
    assert sorted(decide(cluster_of(*nodes, *pods)).values()) == ["c0", "c1", "c2"]


@pytest.mark.parametrize(
    "wish",
    [
        {f"{KUEUE}slice-required-topology": "rack", f"{KUEUE}slice-size": "2"},
        {f"{KUEUE}slice-required-topology-constraints": json.dumps([{"topology": "rack", "size": 2}])},
        {f"{KAI}segment-topology-required-placement": "rack", f"{KAI}segment-size": "2"},
    ],
)
def test_slices_go_by_the_pods_indexes(wish):
    owner, *pods = job(6, wish)
    found = racks(cluster_of(*NODES, *TREES, owner, *pods[::2], *pods[1::2]))
    assert found == [rack for rack in ("b0-r0", "b1-r0", "b1-r1") for _ in "12"]


def test_the_jobs_of_a_jobset_are_the_slices_of_one_gang():
    wish = {f"{KUEUE}required-topology": "block", f"{KUEUE}slice-required-topology": "rack"}
    facts = {"jobset-name": "set", "replicatedjob-name": "workers", "replicatedjob-replicas": "2"}
    cluster = cluster_of(*NODES, *TREES)
    for index in "01":
        assert racks(cluster) == []
        labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in (facts | {"job-index": index}).items()}
        for each in job(2, wish, f"job{index}", labels=labels):
            cluster.apply(each)
    assert racks(cluster) == ["b1-r0"] * 2 + ["b1-r1"] * 2


def test_an_annotation_on_some_pods_of_a_pod_group_binds_the_group():
    definition = thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 3})
    labels, wishes = {"scheduling.x-k8s.io/pod-group": "g"}, [{}, IN_A_RACK["kueue"], IN_A_RACK["kueue"]]
    pods = [pod(f"train-{index}", labels=labels, annotations=wish) for index, wish in enumerate(wishes)]
    cluster = cluster_of(*NODES, *TREES, definition, *pods)
    assert racks(cluster) == ["b1-r1"] * 3
    cluster.apply(pod("train-3", labels=labels, annotations={"moorage/topology": "block"}))
    assert "requires one block, and the rest of its group one rack" in cluster.gated_reason("default/train-3")


def test_kais_pod_group_with_subgroups():
    within = {"topology": "network", "requiredTopologyLevel": "rack"}
    subgroups = [{"name": name, "minMember": size, "topologyConstraint": within} for name, size in [("a", 2), ("b", 3)]]
    spec = {"minMember": 5, "subGroups": subgroups, "topologyConstraint": within | {"requiredTopologyLevel": "block"}}
    fields = {"annotations": {"pod-group-name": "g"}}
    pods = [pod(f"train-{it}", labels={f"{KAI}subgroup-name": name}, **fields) for it, name in enumerate("ababb")]
    cluster = cluster_of(*NODES, *TREES, *pods, thing("scheduling.run.ai/v2alpha2", "PodGroup", "g", spec))
    assert racks(cluster) == ["b1-r0", "b1-r1", "b1-r0", "b1-r1", "b1-r1"]


def test_a_waiting_group_follows_hypernodes_that_come_and_change():
    objects = [*NODES, *volcano_job(4, networkTopology={"highestTierName": "rack", "highestTierAllowed": 1})]
    cluster = cluster_of(*objects, *HYPERNODES)
    assert cluster.topology_levels == ("volcano.sh/tier-2", "volcano.sh/tier-1")
    assert racks(cluster) == []
    cluster.delete(HYPERNODES[1])
    assert "volcano.sh/tier-2" not in cluster.scheduler.node("b0-r1-0").attributes
    assert racks(cluster) == []
    cluster.apply(hypernode("b1-r1", 1, {"labelMatch": {"matchLabels": {"rack": "r1"}}}, tierName="rack"))
    assert sorted(racks(cluster)) == ["b0-r1", "b1-r1", "b1-r1", "b1-r1"]


def test_a_cycle_of_hypernodes_holds_a_group_until_it_is_broken():
    cycle = [hypernode("x", 3, "y", kind="HyperNode"), hypernode("y", 3, "x", kind="HyperNode")]
    cluster = cluster_of(*NODES, *HYPERNODES, *volcano_job(3, networkTopology={"highestTierAllowed": 1}), *cycle)
    assert "HyperNode x is among its own members" in cluster.gated_reason("default/train-0")
    cluster.delete(cycle[1])
    assert racks(cluster) == ["b1-r1"] * 3


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        (job(2, {"moorage/gang": "most"}), "moorage/gang is 'most': expected all, or a number"),
        (job(2, {"moorage/gang": "all"})[1:], "its Job train is not among the objects"),
        (job(2, {"moorage/gang": "all"}, kind="RayCluster")[1:], "its RayCluster train does not say how many"),
        ([pod("train-0", annotations={"moorage/gang": "2"})], "counts the pods of its controller, and it has none"),
        (job(2, {"moorage/topology": "r\n" * 2}), "not the key of a node label"),
        (job(2, {f"{KUEUE}required-topology": "row"}), "no Topology has its Kueue level row"),
        (job(2, {f"{KUEUE}slice-required-topology": "rack"}), "podset-slice-size is missing"),
        (job(2, {f"{KUEUE}slice-required-topology-constraints": "[{"}), "topology-constraints is malformed"),
        (job(2, IN_A_RACK["kai"] | {f"{KAI}topology": "other"}), "its Topology 'other' is not among the objects"),
        (job(2, IN_A_RACK["kai"] | {f"{KAI}topology-required-placement": "row"}), "network has no level row"),
        (job(2, IN_A_RACK["kai"] | {"moorage/topology": "block"}), "requires both one block and one rack"),
        (volcano_job(2, networkTopology={"highestTierAllowed": 0}), "no HyperNode has tier 0 or lower"),
        (volcano_job(2, subGroupPolicy=[{"name": "w", "minSubGroups": 1}]), "subGroupPolicy w of its PodGroup"),
    ],
)
def test_what_cannot_be_honoured_holds_the_pod_by_name(objects, reason):
    cluster = cluster_of(*NODES, *TREES, *HYPERNODES, *objects)
    assert decide(cluster) == {}
    assert reason in kube.explain(cluster, "default/train-0").message
