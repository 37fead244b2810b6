"""Cycles that must end, and changes after which the cached engine must try an ask again, as a full scan does."""

import pytest

from moorage import Plugin
from tests.properties.policies import FewPerNode, NeedsCompany, SameZone
from tests.scheduler.batch.helpers import (
    FOUR,
    ONE,
    PREEMPTOR,
    TWO,
    cluster,
    confirmed,
    decide,
    evicted,
    held,
    members,
    queue,
    run,
    started,
)

both_paths = pytest.mark.parametrize("full_scan", [False, True])


@pytest.mark.parametrize("policy", ["priority", "reclaim", "yunikorn", "none"])
def test_an_ask_that_cannot_clear_its_required_node_reserves_it_and_waits(policy):
    scheduler = cluster(queue("a", guaranteed=4), reservations="node", preemption=policy)
    run(scheduler, "a", busy={"resources": FOUR, "priority": 10, "required_node": "n1"})
    scheduler.ask("daemon", "a", ONE, required_node="n1", **PREEMPTOR)
    assert scheduler.schedule(steps=100) == []
    assert scheduler.paused_after is None
    assert held(scheduler) == {"n1": ["daemon"]}
    scheduler.release("a", "busy")
    assert started(scheduler) == {"daemon": "n1"}


@both_paths
@pytest.mark.parametrize(("node", "rack"), [("roomy", "y"), ("full", "x")])
def test_a_member_starts_once_relabelling_gives_its_rack_room(node, rack, full_scan):
    scheduler = cluster(queue("default"), nodes=(), full_scan=full_scan)
    scheduler.add_node("full", FOUR, {"rack": "y"})
    scheduler.add_node("roomy", TWO, {"rack": "x"})
    members(scheduler, "m", 3, gang={"min_members": 2, "topology": "rack"})
    assert started(scheduler) == {"m0": "full", "m1": "full"}
    scheduler.update_node(node, attributes={"rack": rack})
    assert started(scheduler) == {"m2": "roomy"}


def test_a_view_follows_a_held_ask_onto_a_node_that_replaced_another_in_the_same_instant():
    class Watches(Plugin):
        def filter(self, ask, node):
            seen.add(ask.node)

    seen = set()
    scheduler = cluster(queue("a"), plugins=[Watches])
    run(scheduler, "a", first=2)
    scheduler.ask("large", "a", FOUR, created=-100)
    assert started(scheduler) == {}
    assert scheduler.find("large").node == "n1"

    scheduler.remove_node("n1")
    scheduler.add_node("n2", FOUR)
    run(scheduler, "a", "n2", second=2)
    assert started(scheduler) == {}
    assert held(scheduler) == {"n2": ["large"]}
    assert [scheduler.find("large").node, *(ask.node for ask in scheduler.pending())] == ["n2", "n2"]
    seen.clear()
    scheduler.release("a", "second")
    assert started(scheduler) == {"large": "n2"}
    assert "n1" not in seen


@both_paths
def test_a_gang_preempts_on_a_node_that_a_filter_refused_only_during_its_own_failed_layout(full_scan):
    scheduler = cluster(
        queue("default"), nodes=(8, 8, 2), plugins=[FewPerNode], full_scan=full_scan, preemption="priority"
    )
    run(scheduler, "default", "n2", **{key: {"resources": {}, "priority": 10} for key in "abc"})
    run(scheduler, "default", **{key: {"resources": TWO, "priority": 10} for key in "de"})
    run(scheduler, "default", "n3", victim=2)
    members(scheduler, "m", 2, **PREEMPTOR)
    # n2 has room but is always refused. Reserving one member brings n1 to the limit until `unreserve`.
    assert decide(scheduler) == ({}, ["victim"])
    scheduler.confirm()
    assert sorted(started(scheduler).values()) == ["n1", "n3"]


@both_paths
def test_an_earmark_is_kept_while_a_filter_waits_for_work_to_leave_another_node(full_scan):
    class NotBesideRival(Plugin):
        """Keeps an ask out of the cluster while the rival runs anywhere in it."""

        def setup(self, context):
            self.context = context

        def filter(self, ask, node):
            is_there = any(it.key == "rival" for other in self.context.nodes() for it in other.allocations)
            return "the rival runs" if is_there else None

    scheduler = cluster(queue("default"), nodes=(4, 1), plugins=[NotBesideRival], full_scan=full_scan)
    run(scheduler, "default", leaving={"resources": FOUR, "terminating": True})
    run(scheduler, "default", "n2", rival={"resources": ONE, "terminating": True})
    members(scheduler, "m", 2)
    assert started(scheduler) == {}
    assert [ask.state for ask in scheduler.pending()] == ["pipelined"] * 2
    scheduler.release_many(["leaving", "rival"])
    assert list(started(scheduler).values()) == ["n1"] * 2


@both_paths
def test_an_ask_evicts_from_its_required_node_once_a_filter_allows_it(full_scan):
    class AfterTheLeader(Plugin):
        def setup(self, context):
            self.context = context

        def filter(self, ask, node):
            has_started = any(it.key == "leader" for other in self.context.nodes() for it in other.allocations)
            return None if has_started or ask.key == "leader" else "the leader has yet to start"

    switches = {"reservations": "node", "preemption": "yunikorn"}
    scheduler = cluster(queue("default"), nodes=(4, 1), plugins=[AfterTheLeader], full_scan=full_scan, **switches)
    run(scheduler, "default", victim=4)
    scheduler.ask("daemon", "default", FOUR, required_node="n1")
    assert decide(scheduler) == ({}, [])
    scheduler.ask("leader", "default", ONE)
    assert decide(scheduler) == ({"leader": "n2"}, ["victim"])


@both_paths
def test_a_gang_starts_without_the_member_that_its_required_node_refuses(full_scan):
    scheduler = cluster(queue("default"), plugins=[SameZone], full_scan=full_scan)
    scheduler.add_app("gang", gang={"min_members": 1, "preferred_topology": "zone"})
    scheduler.ask("refused", "gang", FOUR, required_node="n1", tags={"zone": "elsewhere"})
    scheduler.ask("admitted", "gang", FOUR, required_node="n1")
    assert started(scheduler) == {"admitted": "n1"}


@both_paths
def test_a_gang_over_its_limit_evicts_its_users_work_once_it_lacks_room_too(full_scan):
    limited = queue("a", limits=[{"users": ["*"], "maxresources": FOUR}])
    scheduler = cluster(
        limited, queue("b"), nodes=(6,), preemption="priority", reservations="none", full_scan=full_scan
    )
    run(scheduler, "a", own=2)
    members(scheduler, "m", 2, queue="root.a", **PREEMPTOR)
    assert decide(scheduler) == ({}, [])
    scheduler.ask("other", "b", TWO, priority=10)
    assert decide(scheduler) == ({"other": "n1"}, ["own"])
    assert sorted(confirmed(scheduler)) == ["m0", "m1"]


def test_a_member_needs_no_timer_to_preempt_once_recovered_work_completes_its_gang():
    scheduler = cluster(queue("default", guaranteed=4), hold_after=0)
    scheduler.add_app("gang", gang=2)
    scheduler.ask("pending", "gang", {"cpu": 5}, allow_preempt_other=True)
    run(scheduler, "gang", first=1)
    assert (started(scheduler), scheduler.next_deadline) == ({}, 30)
    run(scheduler, "gang", second=1)
    scheduler.audit()
    assert (started(scheduler), scheduler.next_deadline) == ({}, None)


@both_paths
def test_a_gang_whose_room_was_free_gets_a_hold_once_other_work_takes_it(full_scan):
    """Only its large member passes its quota, and the filter keeps another off the node."""
    queues = queue("owner", guaranteed=4), queue("default")
    scheduler = cluster(*queues, plugins=[SameZone], keep_guarantees=True, full_scan=full_scan)
    scheduler.add_app("gang", gang=2)
    scheduler.ask("large", "gang", FOUR)
    scheduler.ask("refused", "gang", {}, tags={"zone": "elsewhere"})
    scheduler.ask("old", "gang", {}, created=-100)
    assert (started(scheduler), held(scheduler)) == ({}, {})
    scheduler.ask("other", "owner", ONE)
    assert (started(scheduler), held(scheduler)) == ({"other": "n1"}, {"n1": ["large", "old"]})


@both_paths
def test_a_gang_over_its_limit_displaces_a_head_once_it_lacks_room_too(full_scan):
    limited = queue("a", limits=[{"users": ["*"], "maxresources": {"cpu": 7}}])
    scheduler = cluster(limited, nodes=({"cpu": 12, "memory": 8},), hold_after=0, full_scan=full_scan)
    for user in ("ann", "bob", "eve"):
        scheduler.add_app(user, "root.a", user)
    run(scheduler, "bob", own={"resources": {"cpu": 2, "memory": 8}})
    scheduler.ask("head", "ann", {"cpu": 1, "memory": 8}, priority=-1)
    assert (started(scheduler), held(scheduler)) == ({}, {"n1": ["head"]})
    scheduler.add_app("gang", "root.a", "bob", gang=2)
    scheduler.ask_many(["m0", "m1"], app="gang", resources={"cpu": 3})
    assert (started(scheduler), held(scheduler)) == ({}, {"n1": ["head"]})
    scheduler.ask("other", "eve", FOUR)
    assert (started(scheduler), held(scheduler)) == ({"other": "n1"}, {"n1": ["m0", "m1"]})


@both_paths
def test_an_ask_reclaims_once_a_budget_changes_the_order_of_its_victims(full_scan):
    queues = queue("a", guaranteed=16), queue("b", guaranteed=13)
    scheduler = cluster(*queues, nodes=(16,), preemption="reclaim", reservations="none", full_scan=full_scan)
    run(scheduler, "b", two=2, six=6, budgeted={"resources": FOUR, "budgets": ["pdb"]}, four=4)
    scheduler.ask("preemptor", "a", {"cpu": 8}, **PREEMPTOR)
    early = evicted(scheduler)  # The search is greedy, so it may or may not find these victims at once.
    scheduler.set_budget("pdb", 0)
    assert early + evicted(scheduler) == ["two", "six"]


@both_paths
def test_an_ask_over_its_limit_gets_a_hold_behind_an_equal_one_whose_required_node_is_missing(full_scan):
    limited = queue("a", limits=[{"users": ["*"], "maxresources": FOUR}])
    scheduler = cluster(limited, nodes=(8,), hold_after=0, full_scan=full_scan)
    run(scheduler, "a", own=3)
    scheduler.ask("first", "a", FOUR)
    scheduler.ask("pinned", "a", TWO, required_node="missing")
    scheduler.ask("free", "a", TWO)
    assert (started(scheduler), held(scheduler)) == ({}, {"n1": ["first"]})
    scheduler.withdraw("first")
    assert (started(scheduler), held(scheduler)) == ({}, {"n1": ["free"]})


@both_paths
def test_a_gang_gets_a_hold_once_a_filter_admits_the_node_that_it_refused_to_the_first_member(full_scan):
    scheduler = cluster(queue("default"), nodes=(4, 4), plugins=[NeedsCompany], hold_after=0, full_scan=full_scan)
    run(scheduler, "default", busy=2)
    members(scheduler, "m", 2, {"cpu": 3}, tags={"zone": "b"})
    assert (started(scheduler), held(scheduler)) == ({}, {})
    scheduler.ask("company", "default", ONE, required_node="n2")
    assert (started(scheduler), sorted(held(scheduler))) == ({"company": "n2"}, ["n1", "n2"])


def test_an_ask_that_an_unsigned_filter_refused_takes_the_node_that_a_hold_moves_from():
    class NotOnTheSecond(Plugin):
        def filter(self, ask, node):
            return "not there" if (ask.key, node.id) == ("picky", "n2") else None

    scheduler = cluster(queue("default"), nodes=(4, 4), plugins=[NotOnTheSecond], hold_after=0)
    run(scheduler, "default", "n1", soon={"resources": TWO, "duration": 100})
    run(scheduler, "default", "n2", late={"resources": TWO, "duration": 900}, last={"resources": ONE, "duration": 10})
    scheduler.ask("head", "default", FOUR)
    assert (started(scheduler), held(scheduler)) == ({}, {"n1": ["head"]})
    scheduler.release("default", "late")
    scheduler.ask("picky", "default", ONE, priority=1, created=1)
    assert (started(scheduler), held(scheduler)) == ({"picky": "n1"}, {"n2": ["head"]})
