"""Faults that users reported against YuniKorn, each named by its pull request in apache/yunikorn-core."""

import pytest

from moorage import ResourceManager
from tests.scheduler.manager.helpers import FOUR, ONE, PREEMPTED, REPLACED, STOPPED, TWO, cluster, decide, queue

PREEMPTOR = {"allow_preempt_other": True, "created": -30}


@pytest.mark.parametrize("who", ["users", "groups"])
def test_1147_releasing_every_allocation_clears_usage_and_keeps_the_application(who):
    scheduler = cluster(queue("a", limits=[{who: ["a"], "maxresources": TWO, "maxapplications": 1}]))
    scheduler.ask_many(["running", "waiting"], app="a", resources=TWO)
    assert decide(scheduler) == [("running", "n1")]
    scheduler.release("a", "running")
    assert (scheduler.app("a").state, scheduler.app("a").allocated) == ("Running", {})
    assert decide(scheduler) == [("running", STOPPED), ("waiting", "n1")]
    scheduler.ask("more", "a", ONE)
    assert [(it.kind, it.shortfall) for it in scheduler.why_pending("more")] == [("limit", 1)]


def test_1157_the_yunikorn_policy_does_not_count_free_room():
    """The recorded YuniKorn predates the fix: the victims alone must cover the ask."""
    scheduler = cluster(queue("a", guaranteed=FOUR), queue("b"))
    scheduler.ask("victim", "b", TWO, node="n1", allow_preempt_self=True)
    scheduler.ask("k", "a", FOUR, **PREEMPTOR)
    assert decide(scheduler) == []


@pytest.mark.parametrize(("guaranteed", "expected"), [(None, []), (FOUR, [("victim", PREEMPTED)])])
def test_639_only_a_queue_with_a_guarantee_preempts(guaranteed, expected):
    scheduler = cluster(queue("a", guaranteed), queue("b", guaranteed=ONE))
    scheduler.ask("victim", "b", FOUR, node="n1", allow_preempt_self=True)
    scheduler.ask("k", "a", FOUR, **PREEMPTOR)
    assert decide(scheduler) == expected


def test_527_a_resource_that_no_guarantee_names_does_not_stop_preemption():
    share = {"cpu": 2, "memory": "2Gi"}
    scheduler = cluster(queue("a", share), queue("b", share), cpus=[])
    scheduler.add_node("n1", {"cpu": 4, "memory": "4Gi", "pods": 110})
    scheduler.ask_many(["old", "new"], app="b", resources={**share, "pods": 1}, node="n1")
    scheduler.ask("k", "a", {**share, "pods": 1}, **PREEMPTOR)
    assert decide(scheduler) == [("new", PREEMPTED)]
    scheduler.confirm()
    assert decide(scheduler) == [("k", "n1")]


@pytest.mark.parametrize("loss", ["preempted", "node removed"])
def test_447_a_real_ask_does_not_wait_for_a_placeholder_that_is_gone(loss):
    scheduler = cluster(queue("a", guaranteed=TWO), queue("b"), cpus=[2])
    scheduler.add_app("gang", "root.b", placeholder_ask=TWO)
    scheduler.ask("held", "gang", TWO, task_group="g", placeholder=True)
    assert decide(scheduler) == [("held", "n1")]
    if loss == "preempted":
        scheduler.ask("k", "a", TWO, **PREEMPTOR)
        assert decide(scheduler) == [("held", PREEMPTED)]
        scheduler.confirm()
        assert decide(scheduler) == [("k", "n1")]
    else:
        scheduler.remove_node("n1")
        assert decide(scheduler) == [("held", STOPPED)]
    scheduler.add_node("n2", TWO)
    scheduler.ask("real", "gang", TWO, task_group="g")
    assert decide(scheduler) == [("real", "n2")]


@pytest.fixture
def swapping():
    """`real` is on its way to n2 in place of `held` on n1, which the resource manager refuses it."""

    class RealNotOnFirst(ResourceManager):
        def predicate(self, ask, node):
            return "no volume" if (ask.key, node.id) == ("real", "n1") else None

    scheduler = cluster(cpus=[2, 2, 2], manager=RealNotOnFirst())
    scheduler.ask("held", "a", TWO, task_group="g", placeholder=True)
    scheduler.ask("real", "a", TWO, task_group="g")
    assert decide(scheduler) == [("held", "n1"), ("held", REPLACED)]
    assert (scheduler.find("real").state, scheduler.find("real").node) == ("pipelined", "n2")
    return scheduler


def running(scheduler):
    return {each.key: node.id for node in scheduler.nodes() for each in node.allocations}


def test_324_losing_the_placeholders_node_completes_the_swap(swapping):
    swapping.remove_node("n1")
    assert decide(swapping) == [("real", "n2"), ("held", STOPPED)]
    assert swapping.confirm() == 0
    assert (running(swapping), swapping.queue("root").allocated) == ({"real": "n2"}, TWO)


def test_324_losing_the_real_asks_node_retries_it_without_the_placeholder(swapping):
    swapping.remove_node("n2")
    assert swapping.confirm() == 1
    assert decide(swapping) == [("real", "n3")]
    assert (running(swapping), swapping.queue("root").allocated) == ({"real": "n3"}, TWO)


def test_996_an_ask_that_fits_elsewhere_gives_its_reservation_up():
    scheduler = cluster()
    scheduler.occupy("other", "n1", {"cpu": 3})
    scheduler.ask("big", "a", TWO, created=-3)
    assert (decide(scheduler), scheduler.node("n1").reserved_for) == ([], ("big",))
    scheduler.add_node("n2", TWO)
    scheduler.ask("small", "a", ONE)
    assert decide(scheduler) == [("big", "n2"), ("small", "n1")]
    assert scheduler.node("n1").reserved_for == ()


@pytest.mark.parametrize(("kept", "victims"), [(None, ["v1", "v2"]), (TWO, ["v1"])])
def test_1006_a_victim_that_is_leaving_is_neither_chosen_nor_counted_again(kept, victims):
    scheduler = cluster(queue("a", guaranteed=FOUR), queue("b", guaranteed=kept), cpus=[2, 2])
    scheduler.ask("v1", "b", TWO, node="n1")
    scheduler.ask("v2", "b", TWO, node="n2")
    scheduler.ask_many(["k1", "k2", "k3"], app="a", resources=TWO, **PREEMPTOR)
    assert decide(scheduler) == [(victim, PREEMPTED) for victim in victims]
    scheduler.advance(60)
    assert decide(scheduler) == []
