"""Which of the work that may be evicted goes, and how long a preemptor waits for it."""

import pytest

from moorage import ConfigError, Scheduler
from tests.scheduler.batch.helpers import (
    FOUR,
    ONE,
    PREEMPTOR,
    TWO,
    cluster,
    confirmed,
    decide,
    evicted,
    members,
    queue,
    run,
)

HOUR = 3600
RIVALS = queue("a", guaranteed=8), queue("b")
BOTH = ["reclaim", "priority"]
both_policies = pytest.mark.parametrize("policy", BOTH)
pytestmark = pytest.mark.parametrize("full_scan", [False, True])


def victims_for(scheduler, resources=TWO, app="a", **options):
    scheduler.ask("ask", app, resources, **{**PREEMPTOR, **options})
    return sorted(evicted(scheduler))


def running_gang(scheduler, name, minimum, nodes, cpu, leaf="root.b", **fields):
    scheduler.add_app(name, leaf, gang=minimum)
    for index, node in enumerate(nodes):
        run(scheduler, name, node, **{f"{name}{index}": {"resources": {"cpu": cpu}, **fields}})


@both_policies
@pytest.mark.parametrize("age_of_pods", [0, 24 * HOUR])
def test_four_small_pods_go_before_a_large_gang(policy, age_of_pods, full_scan):
    scheduler = cluster(*RIVALS, nodes=[8] * 4, preemption=policy, full_scan=full_scan)
    running_gang(scheduler, "g", 3, ["n1", "n2", "n3"], 8)
    run(scheduler, "b", "n4", **{f"p{index}": {"resources": ONE, "started": -age_of_pods} for index in range(8)})
    assert victims_for(scheduler, FOUR) == ["p4", "p5", "p6", "p7"]


def test_a_small_gang_goes_before_a_large_pod(full_scan):
    scheduler = cluster(*RIVALS, nodes=[1, 1, 8], full_scan=full_scan)
    running_gang(scheduler, "g", 2, ["n1", "n2"], 1)
    run(scheduler, "b", "n3", large=8)
    assert victims_for(scheduler, ONE) == ["g0", "g1"]


@pytest.mark.parametrize(
    ("sizes", "cpu", "victims"), [((1, 4), 1, ["w0"]), ((4, 3, 3), 4, ["w0"]), ((1, 1, 6), 2, ["w0", "w1"])]
)
def test_no_more_work_goes_from_a_node_than_is_needed(sizes, cpu, victims, full_scan):
    scheduler = cluster(*RIVALS, nodes=[sum(sizes)], full_scan=full_scan)
    run(scheduler, "b", **{f"w{index}": size for index, size in enumerate(sizes)})
    assert victims_for(scheduler, {"cpu": cpu}) == victims


def test_work_counts_for_more_the_longer_it_has_run(full_scan):
    scheduler = cluster(*RIVALS, nodes=[2, 3], full_scan=full_scan)
    run(scheduler, "b", "n1", old={"resources": TWO, "started": -HOUR})
    run(scheduler, "b", "n2", young=3)
    scheduler.ask("ask", "a", TWO, **PREEMPTOR)
    assert scheduler.plan_preemption("ask") == ("n2", ["young"])
    scheduler.advance(3 * HOUR)
    assert evicted(scheduler) == ["old"]


@both_policies
@pytest.mark.parametrize("nodes", [["n1"] * 5, ["n1", "n1", "n2", "n2", "n2"]])
def test_a_spare_member_goes_before_a_newer_gang_is_broken(policy, nodes, full_scan):
    scheduler = cluster(*RIVALS, nodes=[nodes.count(it) for it in ("n1", "n2")], preemption=policy, full_scan=full_scan)
    running_gang(scheduler, "elastic", 1, nodes[:2], 1, started=-HOUR)
    running_gang(scheduler, "rigid", 3, nodes[2:], 1)
    assert victims_for(scheduler, ONE) == ["elastic1"]


@both_policies
def test_a_gang_whose_other_members_have_finished_is_not_evicted_needlessly(policy, full_scan):
    scheduler = cluster(*RIVALS, nodes=[4], preemption=policy, full_scan=full_scan)
    running_gang(scheduler, "g", 3, ["n1"] * 3, 1, priority=-1)
    scheduler.release("g", "g2")
    run(scheduler, "b", keeps=2)
    scheduler.update_node("n1", {"cpu": 5})
    scheduler.update_ask("keeps", {"cpu": 3})
    assert victims_for(scheduler, {"cpu": 3}) == ["keeps"]


@both_policies
def test_nothing_is_evicted_for_a_member_beyond_the_minimum(policy, full_scan):
    scheduler = cluster(*RIVALS, preemption=policy, full_scan=full_scan)
    run(scheduler, "b", w=1, x=1, y=1, z=1)
    members(scheduler, "g", 4, ONE, gang=2, queue="root.a", **PREEMPTOR)
    assert len(evicted(scheduler)) == 2
    assert list(confirmed(scheduler)) == ["g0", "g1"]
    assert scheduler.plan_preemption("g2") is None
    scheduler.withdraw("g0")
    scheduler.add_app("filler", "root.b")
    run(scheduler, "filler", filler=1)
    assert len(evicted(scheduler)) == 1


@both_policies
@pytest.mark.parametrize("gang", [None, 1])
def test_member_priorities_order_an_applications_victims(policy, gang, full_scan):
    scheduler = cluster(*RIVALS, nodes=[2, 2], preemption=policy, full_scan=full_scan)
    scheduler.add_app("job", "root.b", gang=gang)
    executor = {"resources": ONE, "member_priority": 10, "started": -HOUR}
    run(scheduler, "job", "n1", driver={"resources": TWO, "member_priority": 1000})
    run(scheduler, "job", "n2", e0=executor, e1=executor)
    assert victims_for(scheduler) == ["e0", "e1"]


def test_member_priorities_order_an_applications_starters(full_scan):
    scheduler = cluster(nodes=[1], full_scan=full_scan)
    scheduler.ask("low", "default", ONE, member_priority=1)
    scheduler.ask("high", "default", ONE, member_priority=2)
    assert decide(scheduler) == ({"high": "n1"}, [])


@both_policies
def test_the_budgets_of_all_who_leave_with_a_victim_count(policy, full_scan):
    scheduler = cluster(*RIVALS, nodes=[4, 4, 4], preemption=policy, full_scan=full_scan)
    scheduler.set_budget("keep", 0)
    scheduler.add_app("g", "root.b", gang=2)
    run(scheduler, "g", "n1", head={"resources": FOUR, "budgets": ["keep"]})
    run(scheduler, "g", "n2", worker=4)
    run(scheduler, "b", "n3", loose={"resources": FOUR, "priority": 2})
    assert victims_for(scheduler, FOUR) == ["loose"]


@both_policies
@pytest.mark.parametrize("gang", [None, 2])
def test_a_strict_budget_forbids_evictions_until_it_grows(policy, gang, full_scan):
    scheduler = cluster(*RIVALS, preemption=policy, strict_budgets=True, full_scan=full_scan)
    scheduler.set_budget("pdb", 1)
    running_gang(scheduler, "g", gang, ["n1", "n1"], 2, budgets=["pdb"])
    assert victims_for(scheduler, FOUR) == []
    scheduler.set_budget("pdb", 2)
    assert sorted(evicted(scheduler)) == ["g0", "g1"]


@pytest.mark.parametrize("one_node", [True, False])
def test_a_department_above_its_guarantee_gives_before_one_within_it(one_node, full_scan):
    within = queue("within", 6, queues=[queue("one", 2), queue("two", 4)])
    nodes = [12] if one_node else [8, 4]
    scheduler = cluster(queue("a", 4), within, queue("above", 2), nodes=nodes, full_scan=full_scan)
    run(scheduler, "above", **{f"above{index}": {"resources": TWO, "priority": 5} for index in range(4)})
    run(scheduler, "one", f"n{len(nodes)}", one0=2, one1=2)
    assert victims_for(scheduler) == ["above3"]


@pytest.mark.parametrize("one_node", [True, False])
def test_a_victim_that_leaves_its_queue_its_guarantee_goes_first(one_node, full_scan):
    nodes = [8] if one_node else [4, 4]
    scheduler = cluster(queue("a", 2), queue("b", 2), queue("tight", 3), nodes=nodes, full_scan=full_scan)
    run(scheduler, "b", b0=2, b1=2)
    run(scheduler, "tight", f"n{len(nodes)}", t0=2, t1=2)
    assert victims_for(scheduler) == ["b1"]


OPTED_OUT = {"resources": TWO, "allow_preempt_self": False, "allow_reclaim": True}


@pytest.mark.parametrize(
    ("guarantee", "optout", "victims"), [(2, "disabled", ["new"]), (4, "disabled", []), (2, "enabled", [])]
)
def test_opting_out_keeps_borrowed_room_only_if_the_queue_allows_it(guarantee, optout, victims, full_scan):
    scheduler = cluster(
        queue("a", 2), queue("b", guarantee, properties={"preemption.optout": optout}), full_scan=full_scan
    )
    run(scheduler, "b", old=OPTED_OUT, new=OPTED_OUT)
    assert victims_for(scheduler) == victims


def test_work_that_has_opted_out_is_reclaimed_last_and_never_preempted(full_scan):
    scheduler = cluster(queue("a", 2), queue("b", properties={"preemption.within": "enabled"}), full_scan=full_scan)
    run(scheduler, "b", willing={"resources": TWO, "priority": 5}, unwilling=OPTED_OUT)
    assert victims_for(scheduler) == ["willing"]
    scheduler.ask("own", "b", TWO, **PREEMPTOR)
    assert evicted(scheduler) == []


@pytest.mark.parametrize(
    ("ours", "theirs", "priority", "victims"),
    [(None, None, 1, ["new"]), (None, 2, 1, ["new"]), (None, 3, 1, []), (None, None, 0, []), (2, None, -1, ["new"])],
)
def test_priority_takes_borrowed_room_and_a_guarantee_takes_it_back(ours, theirs, priority, victims, full_scan):
    scheduler = cluster(queue("a", ours), queue("b", theirs), preemption=BOTH, full_scan=full_scan)
    run(scheduler, "b", old=2, new=2)
    assert victims_for(scheduler, priority=priority) == victims


def test_priority_beside_reclaim_also_counts_within_a_leaf(full_scan):
    scheduler = cluster(queue("a", 4), preemption=BOTH, full_scan=full_scan)
    run(scheduler, "a", own=4)
    assert victims_for(scheduler) == ["own"]


def test_only_reclaim_and_priority_can_be_used_together(full_scan):
    with pytest.raises(ConfigError, match="no others can be used together"):
        Scheduler({"preemption": ["yunikorn", "priority"]}, full_scan=full_scan)


@both_policies
@pytest.mark.parametrize(("nodes", "grace"), [([2, 2], 0), ([4], 0), ([2, 2], HOUR)])
def test_a_preemptor_stops_waiting_for_a_victim_that_never_leaves(policy, nodes, grace, full_scan):
    scheduler = cluster(*RIVALS, nodes=nodes, preemption=policy, full_scan=full_scan)
    run(scheduler, "b", stuck={"resources": TWO, "grace": grace})
    run(scheduler, "b", f"n{len(nodes)}", other={"resources": TWO, "priority": 5})
    assert victims_for(scheduler) == ["stuck"]
    scheduler.advance(grace + 599)
    assert evicted(scheduler) == []
    scheduler.advance(1)
    assert evicted(scheduler) == ["other"]
    assert (scheduler.find("stuck").state, scheduler.confirm("stuck")) == ("releasing", 1)
    assert decide(scheduler) == ({"ask": "n1"}, [])


def test_a_preemptor_stops_waiting_for_quota_that_a_victim_elsewhere_keeps(full_scan):
    scheduler = cluster(queue("a", maximum=4), nodes=[2, 2, 2], preemption="priority", full_scan=full_scan)
    run(scheduler, "a", "n1", stuck=2)
    run(scheduler, "a", "n2", other={"resources": TWO, "priority": 5})
    assert victims_for(scheduler) == ["stuck"]
    scheduler.advance(600)
    assert evicted(scheduler) == ["other"]


def test_the_wait_for_a_victim_can_be_unlimited(full_scan):
    scheduler = cluster(*RIVALS, release_timeout="never", full_scan=full_scan)
    run(scheduler, "b", other=2, stuck=2)
    assert victims_for(scheduler) == ["stuck"]
    scheduler.advance(1e6)
    assert evicted(scheduler) == []


@both_policies
def test_a_cycle_ends_although_a_required_node_cannot_be_cleared(policy, full_scan):
    scheduler = cluster(*RIVALS, preemption=policy, reservations="node", full_scan=full_scan)
    run(scheduler, "a", peer={"resources": FOUR, "priority": 10})
    scheduler.ask("daemon", "a", ONE, required_node="n1", **PREEMPTOR)
    assert (scheduler.schedule(steps=100), scheduler.paused_after) == ([], None)


def test_yunikorn_takes_victims_from_a_required_node_only_until_they_cover_the_ask(full_scan):
    scheduler = cluster(queue("a"), nodes=[4, 16], dialect="yunikorn", full_scan=full_scan)
    run(scheduler, "a", x=2, y=2, z=2)
    assert victims_for(scheduler, ONE, required_node="n1") == []
