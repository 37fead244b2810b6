"""Pods that name another scheduler: the room of their nominations, and charging them to queues."""

import pytest

from tests.kube.build import cluster_of, decide, node, pod

OURS = {"schedulerName": "moorage"}


def nominated(to, **more):
    return pod("theirs", 4, status={"nominatedNodeName": to}, **more)


@pytest.mark.parametrize(
    "end",
    [
        lambda cluster: cluster.delete(nominated("a")),
        lambda cluster: cluster.apply(nominated("")),
        lambda cluster: cluster.apply(nominated("b")),
        lambda cluster: cluster.apply(nominated("a", on="b")),
        lambda cluster: cluster.apply(nominated("a", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})),
    ],
    ids=["deleted", "cleared", "moved", "bound elsewhere", "terminating"],
)
def test_a_nomination_keeps_its_room_while_it_lasts(end):
    ours = pod("ours", priority=9, **OURS)
    cluster = cluster_of(nominated("a"), node("a"), node("b", unschedulable=True), ours, scheduler_name="moorage")
    assert decide(cluster) == {}
    cluster.delete(node("a"))
    cluster.apply(node("a"))
    assert decide(cluster) == {}
    end(cluster)
    assert decide(cluster) == {"ours": "a"}


def test_a_nominated_pod_counts_once_when_it_is_bound():
    cluster = cluster_of(node("a", 5), nominated("a"), scheduler_name="moorage", charge_other_schedulers=True)
    assert cluster.scheduler.queue("root").allocated["cpu"] == 0
    cluster.apply(nominated("a", on="a"))
    assert (cluster.scheduler.queue("root").allocated["cpu"], cluster.scheduler.node("a").free["cpu"]) == (4, 1)
    cluster.apply(pod("theirs", 4, on="a", status={"phase": "Succeeded"}))
    assert cluster.scheduler.node("a").free["cpu"] == 5


@pytest.mark.parametrize("policy", ["reclaim", "priority", "yunikorn"])
@pytest.mark.parametrize(("scheduler", "is_evicted"), [("moorage", True), ("default-scheduler", False)])
def test_a_charged_pod_is_never_evicted(policy, scheduler, is_evicted):
    queues = [{"name": name, "resources": {"guaranteed": {"cpu": cpu}}} for name, cpu in (("a", 1), ("b", 4))]
    running = [pod(f"running-{it}", 2, on="n1", labels={"queue": "root.a"}, schedulerName=scheduler) for it in "xy"]
    waiting = pod("ours", 2, labels={"queue": "root.b"}, priority=9, **OURS)
    options = {"config": {"queues": queues, "preemption": policy}, "charge_other_schedulers": True}
    cluster = cluster_of(node("n1"), *running, waiting, scheduler_name="moorage", **options)
    assert cluster.scheduler.queue("root.a").allocated["cpu"] == 4
    cluster.scheduler.advance(60)
    assert bool(decide(cluster)) == is_evicted
