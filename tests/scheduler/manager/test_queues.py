"""Reconfiguring, partitions, and quotas on devices."""

import pytest

from moorage import ConfigError, MoorageError, NotFoundError, Scheduler
from tests.scheduler.manager.helpers import FOUR, ONE, PREEMPTED, TWO, cluster, decide, queue, tree, yunikorn

RAISED = queue("a", max={"cpu": 3})


def partitions(*names):
    return {"partitions": [{"name": name, "queues": tree(queue("a", max=TWO))} for name in names]}


@pytest.fixture
def capped():
    scheduler = cluster(queue("a", max=ONE), queue("b"))
    scheduler.ask_many(["k1", "k2"], app="a", resources=ONE)
    assert decide(scheduler) == [("k1", "n1")]
    return scheduler


def test_a_raised_max_lets_more_run_and_a_lowered_one_evicts_nothing(capped):
    capped.reconfigure(yunikorn(RAISED, queue("b")))
    assert decide(capped) == [("k2", "n1")]
    capped.reconfigure(yunikorn(queue("a", max=ONE), queue("b")))
    assert decide(capped) == []
    assert capped.queue("root.a").allocated == TWO


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (yunikorn(RAISED, queue("new"), queue("b", guaranteed=TWO, max=ONE)), "root.b: .*exceeds the queue's max"),
        (yunikorn(RAISED, queue("new"), queue("b", queues=[queue("c")])), "root.b cannot become a parent"),
        ({"queues": [RAISED, queue("new")], "plugins": ["missing.py"]}, "no such plugin file"),
        (partitions("other"), "partition default still has nodes"),
    ],
)
def test_a_refused_configuration_changes_nothing(capped, config, message):
    with pytest.raises(MoorageError, match=message):
        capped.reconfigure(config)
    assert decide(capped) == []
    assert [each.path for each in capped.queues()] == ["root", "root.a", "root.b"]
    assert capped.queue("root.a").max == ONE
    capped.add_app("late", "root.new")
    assert [each.kind for each in capped.take_decisions()] == ["rejection"]


def test_a_dropped_queue_serves_its_applications_and_takes_no_more(capped):
    capped.reconfigure(yunikorn(queue("b")))
    capped.release("a", "k1")
    capped.add_app("late", "root.a")
    assert [(each.kind, each.key) for each in capped.schedule()] == [
        ("release", "k1"),
        ("rejection", None),
        ("allocation", "k2"),
    ]
    assert capped.queue("root.a").origin == "dropped"


def test_partitions_share_neither_nodes_nor_quotas():
    scheduler = Scheduler(partitions("default", "gpu"))
    for name in ("default", "gpu"):
        scheduler.add_node(f"{name}-node", FOUR, partition=name)
        scheduler.add_app(name, "root.a", partition=name)
        scheduler.ask_many([f"{name}-1", f"{name}-2"], app=name, resources=TWO)
    assert decide(scheduler) == [("default-1", "default-node"), ("gpu-1", "gpu-node")]
    assert scheduler.queue("root.a", "gpu").allocated == TWO
    scheduler.release("gpu", "gpu-1")
    scheduler.drain_node("gpu-node")
    scheduler.take_decisions()
    assert decide(scheduler) == []
    scheduler.ask("stray", "gpu", ONE, node="default-node")
    assert [each.kind for each in scheduler.take_decisions()] == ["rejection"]


def test_preemption_stays_in_its_partition():
    leaves = tree(queue("a", guaranteed=FOUR), queue("b"))
    scheduler = Scheduler({"partitions": [{"name": name, "queues": leaves} for name in ("x", "y")]})
    for name in ("x", "y"):
        scheduler.add_node(name, FOUR, partition=name)
        scheduler.add_app(f"{name}-borrower", "root.b", partition=name)
        scheduler.ask(f"{name}-victim", f"{name}-borrower", FOUR, node=name)
    scheduler.add_app("owner", "root.a", partition="y")
    scheduler.ask("k", "owner", FOUR, allow_preempt_other=True, created=-30)
    assert decide(scheduler) == [("y-victim", PREEMPTED)]


def test_partitions_come_and_go_while_empty():
    scheduler = Scheduler(partitions("default"))
    with pytest.raises(NotFoundError, match="partition 'gpu'"):
        scheduler.add_node("n1", FOUR, partition="gpu")
    scheduler.reconfigure(partitions("default", "gpu"))
    scheduler.add_node("n1", FOUR, partition="gpu")
    with pytest.raises(ConfigError, match="partition gpu still has nodes"):
        scheduler.reconfigure(partitions("default"))
    scheduler.remove_node("n1")
    scheduler.reconfigure(partitions("default"))
    scheduler.add_app("a", "root.a", partition="gpu")
    assert "gpu" in scheduler.take_decisions()[0].reason


@pytest.mark.parametrize(
    "leaf",
    [
        queue("a", max={"moorage/gpu": "1500m"}),
        queue("a", limits=[{"users": ["a"], "maxresources": {"moorage/gpu": 1.5}}]),
    ],
    ids=["queue", "limit"],
)
def test_shares_of_devices_add_up_against_a_quota(leaf):
    scheduler = Scheduler({"queues": [leaf]})
    scheduler.add_node("n1", FOUR, devices=4)
    scheduler.add_app("a", "root.a", "a")
    scheduler.ask_many([{"key": f"k{i}", "gpu": gpu} for i, gpu in enumerate([1, 0.25, 0.5, 0.25])], app="a")
    assert [key for key, _ in decide(scheduler)] == ["k0", "k1", "k3"]
    assert scheduler.queue("root.a").allocated["moorage/gpu"] == 1.5
    assert [(it.resource, it.shortfall) for it in scheduler.why_pending("k2")] == [("moorage/gpu", 0.5)]
    scheduler.release_many(["k1", "k3"])
    assert decide(scheduler)[-1] == ("k2", "n1")


def test_a_guarantee_of_devices_is_defended():
    scheduler = Scheduler({"preemption": "yunikorn", "queues": [queue("a", guaranteed={"moorage/gpu": 1}), queue("b")]})
    scheduler.add_node("n1", FOUR, devices=2)
    scheduler.add_app("a", "root.a")
    scheduler.add_app("b", "root.b")
    for key, device in [("old", 0), ("middle", 1), ("new", 0)]:
        scheduler.ask(key, "b", gpu=0.5, node="n1", devices=[device])
    scheduler.ask("k", "a", gpu=1, allow_preempt_other=True, created=-30)
    assert decide(scheduler)[0] == ("middle", PREEMPTED)
    scheduler.confirm()
    assert decide(scheduler) == [("k", "n1")]
