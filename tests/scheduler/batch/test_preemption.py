"""The `reclaim` policy, sentence by sentence, and what `priority` shares with it."""

import pytest

from moorage import Gpu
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
from tests.scheduler.engine.builders import plugin, reasons, wait_out

RIVALS = queue("a", guaranteed=4), queue("b")
both_policies = pytest.mark.parametrize("policy", ["reclaim", "priority"])


def victims_for(scheduler, resources=TWO, **options):
    scheduler.ask("ask", "a", resources, **{**PREEMPTOR, **options})
    return evicted(scheduler)


@pytest.mark.parametrize(("delay", "seconds"), [(None, 30), ("5s", 5), ("0s", 0)])
def test_an_ask_waits_its_leafs_delay(delay, seconds):
    scheduler = cluster(queue("a", 4, properties=delay and {"preemption.delay": delay}), queue("b"))
    run(scheduler, "b", victim=4)
    victims = victims_for(scheduler, created=0)
    if not victims:
        wait_out(scheduler)
    assert (victims or evicted(scheduler), scheduler.now) == (["victim"], seconds)


@pytest.mark.parametrize(("other", "own"), [(False, True), (True, False)])
def test_both_sides_must_allow_it(other, own):
    scheduler = cluster(*RIVALS)
    run(scheduler, "b", work={"resources": FOUR, "allow_preempt_self": own})
    assert victims_for(scheduler, allow_preempt_other=other) == []


@pytest.mark.parametrize(("guarantee", "victims"), [(None, []), (2, []), (3, ["victim"])])
def test_the_asking_leaf_needs_a_guarantee_and_stays_within_it(guarantee, victims):
    scheduler = cluster(queue("a", guarantee), queue("b"))
    run(scheduler, "a", own=1)
    run(scheduler, "b", victim=3)
    assert victims_for(scheduler) == victims


def test_why_pending_names_the_share_that_is_in_the_way():
    scheduler = cluster(queue("a", 1), queue("b"))
    run(scheduler, "b", work=4)
    victims_for(scheduler)
    blocker = scheduler.why_pending("ask")[-1]
    assert (blocker.kind, blocker.name, blocker.resource, blocker.shortfall) == ("share", "root.a", "cpu", 1)


def test_asks_that_preempt_together_stay_within_the_guarantee_together():
    scheduler = cluster(queue("a", 2), queue("b"))
    run(scheduler, "b", w=1, x=1, y=1, z=1)
    scheduler.ask_many(["p", "q", "r"], app="a", resources=ONE, **PREEMPTOR)
    assert evicted(scheduler) == ["z", "y"]


@pytest.mark.parametrize(
    ("guarantee", "size", "victims"), [(4, 2, []), (3, 2, ["new"]), (2, 4, []), (1, 4, ["new", "old"])]
)
def test_a_leaf_is_judged_before_each_victim_and_may_end_below_its_guarantee(guarantee, size, victims):
    scheduler = cluster(queue("a", 4), queue("b", guarantee))
    run(scheduler, "b", old=2, new=2)
    assert victims_for(scheduler, {"cpu": size}) == victims


def test_a_small_victim_does_not_shield_the_large_one_that_would_do():
    scheduler = cluster(queue("a", 4), queue("b", 4), nodes=[5])
    run(scheduler, "b", large=4, small=1)
    assert victims_for(scheduler, FOUR) == ["large"]


@pytest.mark.parametrize(("sizes", "guarantee", "size"), [((2, 2, 1), 2, 4), ((3, 4, 1), 4, 7), ((3, 6, 2, 1), 9, 8)])
def test_a_small_victim_does_not_shield_the_two_that_would_do(sizes, guarantee, size):
    scheduler = cluster(queue("a", size), queue("b", guarantee), nodes=[sum(sizes)])
    work = {f"w{number}": cores for number, cores in enumerate(sizes)}
    run(scheduler, "b", **work)
    smaller, larger = sorted(work[key] for key in victims_for(scheduler, {"cpu": size}))
    assert smaller + larger == size
    assert sum(sizes) - smaller > guarantee


def test_the_victims_leaf_must_be_above_in_a_resource_that_the_ask_lacks():
    scheduler = cluster(queue("a", 4), queue("b", {"cpu": 4, "memory": 1}), nodes=[{"cpu": 4, "memory": 8}])
    run(scheduler, "b", work={"resources": {"cpu": 4, "memory": 4}})
    assert victims_for(scheduler, {"cpu": 2, "memory": 2}) == []


@both_policies
@pytest.mark.parametrize(("fenced", "victims"), [("left", []), ("a", []), ("b", ["work"])])
def test_a_fence_keeps_asks_in_and_not_out(policy, fenced, victims):
    def fence(name):
        return {"preemption.policy": "fence"} if name == fenced else {}

    left = queue("left", properties=fence("left"), queues=[queue("a", 4, properties=fence("a"))])
    scheduler = cluster(left, queue("b", properties=fence("b")), preemption=policy)
    run(scheduler, "b", work=4)
    assert victims_for(scheduler) == victims


@both_policies
def test_a_leaf_with_preemption_disabled_gives_no_victims(policy):
    scheduler = cluster(queue("a", 4), queue("b", properties={"preemption.policy": "disabled"}), preemption=policy)
    run(scheduler, "b", work=4)
    assert victims_for(scheduler) == []


@both_policies
@pytest.mark.parametrize("one_node", [True, False])
def test_victims_go_by_budget_then_priority_then_newness(policy, one_node):
    scheduler = cluster(*RIVALS, nodes=[4] if one_node else [1] * 4, preemption=policy)
    scheduler.set_budget("pdb", 0)
    work = {
        "new": {"started": 0},
        "covered": {"priority": -5, "budgets": ["pdb"]},
        "old": {"started": -9},
        "high": {"priority": 5},
    }
    for number, (key, fields) in enumerate(work.items(), 1):
        run(scheduler, "b", "n1" if one_node else f"n{number}", **{key: {"resources": ONE, **fields}})
    scheduler.ask_many(list("pqrs"), app="a", resources=ONE, **PREEMPTOR)
    assert evicted(scheduler) == ["new", "old", "high", "covered"]


def test_an_eviction_spends_its_budget():
    scheduler = cluster(*RIVALS)
    scheduler.set_budget("pdb", 1)
    covered = {"resources": ONE, "budgets": ["pdb"]}
    run(scheduler, "b", high={"resources": TWO, "priority": 5}, old=covered, new=covered)
    scheduler.ask_many(["p", "q"], app="a", resources=ONE, **PREEMPTOR)
    assert evicted(scheduler) == ["new", "high"]


def test_reclaim_takes_work_of_any_priority():
    scheduler = cluster(*RIVALS)
    run(scheduler, "b", high={"resources": FOUR, "priority": 99})
    assert victims_for(scheduler) == ["high"]


@both_policies
def test_room_scattered_over_nodes_evicts_nothing(policy):
    scheduler = cluster(*RIVALS, nodes=[2, 2], preemption=policy)
    run(scheduler, "b", "n1", x=2)
    run(scheduler, "b", "n2", y=2)
    assert victims_for(scheduler, FOUR) == []


@both_policies
def test_only_the_work_on_the_device_that_is_needed_goes(policy):
    scheduler = cluster(*RIVALS, nodes=[], preemption=policy)
    scheduler.add_node("n1", FOUR, devices={"count": 2, "memory": "16Gi"})
    large, small = Gpu(memory="12Gi"), Gpu(memory="4Gi")
    run(
        scheduler,
        "b",
        x={"gpu": large, "devices": [0]},
        y={"gpu": large, "devices": [1]},
        z={"gpu": small, "devices": [0]},
    )
    assert victims_for(scheduler, None, gpu=large) == ["y"]
    assert confirmed(scheduler) == {"ask": "n1"}


@both_policies
def test_work_that_is_leaving_anyway_counts_as_room(policy):
    scheduler = cluster(*RIVALS, preemption=policy)
    run(scheduler, "b", leaving={"resources": TWO, "priority": 5}, old=1, new=1)
    scheduler.terminate("leaving")
    assert victims_for(scheduler, {"cpu": 3}) == ["new"]


def test_under_priority_a_higher_ask_takes_the_quota_promised_to_a_lower_one():
    scheduler = cluster(queue("a", maximum=8), queue("b"), nodes=[4, 4], preemption="priority")
    run(scheduler, "a", leaving=4)
    scheduler.terminate("leaving")
    scheduler.ask("low", "a", FOUR, required_node="n1")
    assert (decide(scheduler), scheduler.find("low").state) == (({}, []), "pipelined")
    scheduler.ask("high", "a", FOUR, required_node="n2", **PREEMPTOR)
    assert decide(scheduler) == ({"high": "n2"}, [])


def test_a_parents_max_is_reclaimed_from_a_sibling_though_nodes_have_room():
    scheduler = cluster(queue("team", maximum=4, queues=[queue("a", 2), queue("b")]), queue("c"), nodes=[16])
    run(scheduler, "b", old=2, new=2)
    run(scheduler, "c", outsider=2)
    assert victims_for(scheduler) == ["new"]
    scheduler.ask("thief", "b", TWO, priority=99)
    assert confirmed(scheduler) == {"ask": "n1"}


@both_policies
@pytest.mark.parametrize(("minimum", "size", "victims"), [(3, 1, 1), (2, 2, 2), (3, 2, 4), (4, 1, 4)])
def test_a_gang_is_evicted_down_to_its_minimum_or_whole(policy, minimum, size, victims):
    scheduler = cluster(*RIVALS, preemption=policy)
    members(scheduler, "g", 4, ONE, gang=minimum, queue="root.b", allow_preempt_self=True)
    decide(scheduler)
    assert len(victims_for(scheduler, {"cpu": size})) == victims


@both_policies
def test_a_gang_is_not_taken_whole_where_one_spare_member_is_enough(policy):
    scheduler = cluster(*RIVALS, nodes=[4, 1], preemption=policy)
    scheduler.add_app("g", "root.b", gang=2)
    run(scheduler, "g", "n2", far=1)
    run(scheduler, "g", large=3, small=1)
    assert victims_for(scheduler, {"cpu": 3}) == ["large"]


def test_a_gang_keeps_its_room_while_a_victim_elsewhere_still_holds_its_quota():
    scheduler = cluster(queue("a", maximum=12), nodes=[6, 6, 2], preemption="priority")
    for node, key in (("n1", "x"), ("n2", "y"), ("n3", "z")):
        run(scheduler, "a", node, **{key: 2})
    members(scheduler, "g", 2, {"cpu": 6}, queue="root.a", **PREEMPTOR)
    assert sorted(evicted(scheduler)) == ["x", "y", "z"]
    assert list(confirmed(scheduler)) == ["g0", "g1"]


def test_a_gang_with_a_protected_member_is_not_broken():
    scheduler = cluster(*RIVALS)
    scheduler.add_app("g", "root.b", gang=2)
    run(scheduler, "g", open=2, safe={"resources": TWO, "allow_preempt_self": False})
    assert victims_for(scheduler) == []


def test_leaves_with_guarantees_of_different_resources_do_not_feud():
    size = {"cpu": 4, "memory": 4}
    scheduler = cluster(queue("a", {"cpu": 4}), queue("b", {"memory": 4}), nodes=[size])
    run(scheduler, "b", work={"resources": size})
    assert victims_for(scheduler, size, allow_preempt_self=True) == ["work"]
    assert confirmed(scheduler) == {"ask": "n1"}
    scheduler.ask("work", "b", size, **PREEMPTOR)
    assert evicted(scheduler) == []


@pytest.mark.parametrize(
    ("within", "priority", "victims"), [("disabled", 1, []), ("enabled", 0, []), ("enabled", 1, ["own"])]
)
def test_within_a_leaf_only_lower_priority_goes_and_only_if_configured(within, priority, victims):
    scheduler = cluster(queue("a", properties={"preemption.within": within}))
    run(scheduler, "a", own=4)
    assert victims_for(scheduler, priority=priority) == victims


@both_policies
def test_work_is_safe_for_its_minimum_runtime(policy):
    scheduler = cluster(queue("a", 4), queue("b", properties={"preemption.minruntime": "45s"}), preemption=policy)
    run(scheduler, "b", young=4)
    assert victims_for(scheduler) == []
    scheduler.advance(44)
    assert (evicted(scheduler), scheduler.next_deadline) == ([], 45)
    wait_out(scheduler)
    assert evicted(scheduler) == ["young"]


@both_policies
def test_a_node_whose_reserve_hook_refused_is_not_cleared_again(policy):
    refuser = plugin(reserve=lambda ask, node: "no" if ask.key == "ask" else None)
    scheduler = cluster(*RIVALS, plugins=[refuser], preemption=policy)
    run(scheduler, "b", first=4)
    assert victims_for(scheduler) == ["first"]
    scheduler.ask("again", "b", FOUR, allow_preempt_self=True)
    assert confirmed(scheduler) == {"again": "n1"}
    scheduler.advance(1000)
    assert evicted(scheduler) == []


@pytest.mark.parametrize(("named", "victims"), [(None, []), (["x"], []), (["x", "y", "z"], ["x", "y"])])
def test_of_the_victims_that_post_filter_names_only_those_needed_go(named, victims):
    scheduler = cluster(*RIVALS, nodes=[3], plugins=[plugin(post_filter=lambda ask: named)], preemption="none")
    run(scheduler, "b", x=1, y=1, z=1)
    assert victims_for(scheduler) == victims
    assert confirmed(scheduler) == ({"ask": "n1"} if victims else {})


def test_post_filter_cannot_break_a_gang():
    scheduler = cluster(*RIVALS, plugins=[plugin(post_filter=lambda ask: ["g0"])], preemption="none")
    members(scheduler, "g", 2, queue="root.b")
    decide(scheduler)
    assert victims_for(scheduler) == []


def test_why_pending_names_a_device_that_is_short():
    scheduler = cluster(nodes=[])
    scheduler.add_node("n1", FOUR, devices=2)
    run(scheduler, "default", half={"gpu": 0.5})
    scheduler.ask("ask", "default", gpu=2)
    assert reasons(scheduler, "ask") == ["1 of 1 nodes lack room; the nearest, n1, is short of 1 GPU(s)"]


@pytest.mark.parametrize(("signs", "full_scan"), [(True, False), (True, True), (False, False)])
def test_a_member_that_a_filter_refuses_does_not_speak_for_others_of_its_size(signs, full_scan):
    picky = plugin(
        sign=lambda ask: ask.key if signs else None, filter=lambda ask, node: "no" * (ask.key == "g0") or None
    )
    scheduler = cluster(*RIVALS, plugins=[picky], full_scan=full_scan)
    run(scheduler, "b", victim=4)
    members(scheduler, "g", 3, gang=2, queue="root.a", **PREEMPTOR)
    assert evicted(scheduler) == ["victim"]
    assert confirmed(scheduler) == {"g1": "n1", "g2": "n1"}


@pytest.mark.parametrize("full_scan", [False, True])
def test_on_a_large_cluster_a_plan_that_failed_is_still_tried_in_its_turn(full_scan):
    scheduler = cluster(queue("a", guaranteed=2), queue("b", guaranteed=2), nodes=[2, *[0] * 5000], full_scan=full_scan)
    run(scheduler, "b", victim=2)
    scheduler.add_node("small", ONE)
    scheduler.ask("ask", "a", TWO, **PREEMPTOR)
    assert evicted(scheduler) == []
    scheduler.ask("borrows", "b", ONE, priority=20)
    scheduler.ask("last", "b", {}, priority=-1)
    assert [each.key for each in scheduler.schedule()] == ["borrows", "victim", "last"]


@pytest.mark.parametrize("full_scan", [False, True])
def test_a_preemptor_plans_again_once_it_outranks_something(full_scan):
    scheduler = cluster(queue("a", maximum=4), preemption="priority", full_scan=full_scan)
    run(scheduler, "a", peer={"resources": FOUR, "priority": 10})
    scheduler.terminate("peer")
    assert victims_for(scheduler) == []
    scheduler.ask("lower", "a", {})
    assert (decide(scheduler), scheduler.find("ask").state) == (({"lower": "n1"}, []), "pipelined")


@both_policies
def test_a_preemptor_plans_again_when_recovered_work_takes_its_quota(policy):
    scheduler = cluster(
        queue("a", maximum=4, properties={"preemption.within": "enabled"}), nodes=[4, 4], preemption=policy
    )
    run(scheduler, "a", "n1", first=4)
    assert victims_for(scheduler, FOUR, required_node="n1") == ["first"]
    run(scheduler, "a", "n2", second=4)
    assert evicted(scheduler) == ["second"]
