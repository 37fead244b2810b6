"""Volumes and devices take part in trials and earmarks, and are undone with them."""

import copy

import pytest

from tests.kube import build_claims as make
from tests.kube.batch.batch import conf, group
from tests.kube.build import ZONE, cluster_of, decide, node, pod

IN_GANG = {"annotations": {"scheduling.k8s.io/group-name": "job"}}
KINDS = pytest.mark.parametrize("kind", ["devices", "volumes"])
SCANS = pytest.mark.parametrize("full_scan", [False, True])


def one_on(kind, *nodes):
    """One device or free volume on each of the nodes."""
    if kind == "devices":
        return [make.device_class(), *(make.devices(name, 1) for name in nodes)]
    return [make.storage_class(), *(make.volume(name, on=name) for name in nodes)]


def user(kind, name, claim=None, **fields):
    """A claim, and the pod that names it."""
    claim = claim or name
    if kind == "devices":
        return [make.device_claim(claim), pod(name, resourceClaims=make.claiming(claim), **fields)]
    return [make.volume_claim(claim), pod(name, volumes=make.mounting(claim), **fields)]


def gang(kind, size, claim=None, **fields):
    members = (user(kind, f"w{index}", claim, metadata=IN_GANG, **fields) for index in range(size))
    return [group("job", minMember=size), *(each for member in members for each in member)]


def full_nodes(*names):
    return [each for name in names for each in (node(name), pod(f"low-{name}", 4, on=name))]


@KINDS
@SCANS
def test_a_gang_evicts_where_each_member_gets_its_claim(kind, full_scan):
    objects = *full_nodes("n0", "n1"), *one_on(kind, "n0", "n1"), *gang(kind, 2, priority=9)
    cluster = cluster_of(*objects, full_scan=full_scan)
    assert decide(cluster) == {"low-n0": None, "low-n1": None}
    cluster.delete(pod("low-n0"))
    cluster.delete(pod("low-n1"))
    assert sorted(decide(cluster).values()) == ["n0", "n1"]


@KINDS
def test_under_volcanos_plugins_a_gang_evicts_pods_without_a_group_for_its_claims(kind):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
    low = [pod(f"low-{name}", 4, on=name, schedulerName="volcano") for name in ("n0", "n1")]
    job = group("job", minMember=2, priorityClassName="urgent"), *gang(kind, 2, schedulerName="volcano")[1:]
    objects = urgent, node("n0"), node("n1"), *low, *one_on(kind, "n0", "n1"), *job
    cluster = cluster_of(*objects, config=conf("enqueue, allocate, preempt"))
    cluster.scheduler.advance(60)
    assert decide(cluster) == {"low-n0": None, "low-n1": None}


@KINDS
@SCANS
def test_a_gang_that_is_a_claim_short_evicts_nothing_and_keeps_nothing(kind, full_scan):
    cluster = cluster_of(*full_nodes("n0", "n1"), *one_on(kind, "n0"), *gang(kind, 2, priority=9), full_scan=full_scan)
    assert decide(cluster) == {}
    for each in user(kind, "small", cpu=0):
        cluster.apply(each)
    assert decide(cluster) == {"small": "n0"}


@KINDS
@SCANS
def test_members_that_share_an_unbound_claim_follow_the_first(kind, full_scan):
    objects = node("n0"), node("n1"), *one_on(kind, "n0", "n1"), *gang(kind, 3, claim="shared")
    cluster = cluster_of(*objects, full_scan=full_scan)
    assert decide(cluster) == {"w0": "n0", "w1": "n0", "w2": "n0"}
    assert cluster.choices("default/w0") == cluster.choices("default/w2") != ((), ())


@KINDS
def test_a_preemptor_keeps_its_claim_while_its_victim_leaves(kind):
    cluster = cluster_of(*full_nodes("n0"), *one_on(kind, "n0"), *user(kind, "urgent", priority=9))
    assert decide(cluster) == {"low-n0": None}
    for each in user(kind, "small", cpu=0):
        cluster.apply(each)
    assert decide(cluster) == {}
    assert cluster.choices("default/urgent") == ((), ())
    fork = copy.deepcopy(cluster.scheduler)
    fork.withdraw("default/urgent")
    assert [each.key for each in fork.schedule() if each.kind == "allocation"] == ["default/small"]
    cluster.delete(pod("low-n0"))
    assert decide(cluster) == {"urgent": "n0"}


@KINDS
@SCANS
def test_evicting_a_pod_frees_no_claim(kind, full_scan):
    cluster = cluster_of(node("n0"), *one_on(kind, "n0"), *user(kind, "low", cpu=4), full_scan=full_scan)
    assert decide(cluster) == {"low": "n0"}
    for each in user(kind, "urgent", priority=9):
        cluster.apply(each)
    assert decide(cluster) == {}


@KINDS
def test_a_refused_pod_frees_its_claim_for_one_that_waits(kind):
    cluster = cluster_of(node("n0"), *one_on(kind, "n0"), *user(kind, "first"), *user(kind, "second"))
    assert decide(cluster) == {"first": "n0"}
    cluster.scheduler.refuse("default/first", "the Binding failed")
    assert decide(cluster) == {"second": "n0"}


@SCANS
def test_a_gang_spans_the_nodes_that_a_shared_volume_will_reach_once_it_is_provisioned(full_scan):
    nodes = [node(name, labels={ZONE: name[0]}) for name in ("a0", "a1", "b0")]
    drivers = [{"name": make.CSI, "topologyKeys": [ZONE]}]
    nodes += [
        make.thing("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers}) for name in ("a0", "a1", "b0")
    ]

    def started(size, mode):
        objects = *gang("volumes", size, "shared", cpu=4), make.volume_claim("shared", accessModes=[mode])
        cluster = cluster_of(*nodes, make.storage_class(provisioner=make.CSI), *objects, full_scan=full_scan)
        placed = decide(cluster)
        return sorted(placed.values()), {cluster.choices(f"default/{name}").volumes[0].node for name in placed}

    assert started(2, "ReadWriteMany") == (["a0", "a1"], {"a0"})
    assert started(3, "ReadWriteMany") == started(2, "ReadWriteOnce") == ([], set())


@KINDS
@SCANS
@pytest.mark.parametrize(("cpu", "selector", "winner"), [(0, {}, "top"), (4, {}, "top"), (0, {ZONE: "none"}, "urgent")])
def test_a_preemptor_loses_its_claim_to_a_higher_pod_that_can_use_it(kind, full_scan, cpu, selector, winner):
    objects = *full_nodes("n0"), *one_on(kind, "n0"), *user(kind, "urgent", priority=5)
    cluster = cluster_of(*objects, full_scan=full_scan)
    assert decide(cluster) == {"low-n0": None}
    for each in (*user(kind, "top", cpu=cpu, priority=9, nodeSelector=selector), *user(kind, "small", cpu=0)):
        cluster.apply(each)
    placed = decide(cluster)
    cluster.delete(pod("low-n0"))
    assert placed | decide(cluster) == {winner: "n0"}
