"""Faults that users reported against other schedulers, under both of moorage's own policies.

The cases that involve no eviction are with their subjects: devices in tests/engine/test_devices.py, placeholders and
usage in tests/manager/test_field_cases.py, and BalancedAllocation in tests/plugins/test_balanced_allocation.py.
"""

from functools import partial

import pytest

from moorage import Gpu
from tests.scheduler.batch import helpers
from tests.scheduler.batch.helpers import (
    FOUR,
    ONE,
    PREEMPTOR,
    TWO,
    confirmed,
    decide,
    evicted,
    held,
    members,
    queue,
    run,
    started,
)


@pytest.fixture(params=["reclaim", "priority"])
def policy(request):
    return request.param


@pytest.fixture
def cluster(policy):
    return partial(helpers.cluster, preemption=policy)


@pytest.fixture
def rivals(cluster):
    return partial(cluster, queue("a", guaranteed=4), queue("b"))


def test_yunikorn_1147_releasing_every_allocation_clears_usage_and_keeps_the_application(cluster):
    scheduler = cluster(queue("a", limits=[{"users": ["*"], "maxresources": TWO}]))
    scheduler.ask_many(["first", "second"], app="a", resources=TWO)
    assert started(scheduler) == {"first": "n1"}
    scheduler.release("a", "first")
    assert not any(scheduler.app("a").allocated.values())
    assert started(scheduler) == {"second": "n1"}


def test_yunikorn_1157_free_room_counts(rivals):
    scheduler = rivals()
    run(scheduler, "b", victim=2)
    scheduler.ask("ask", "a", FOUR, **PREEMPTOR)
    assert evicted(scheduler) == ["victim"]
    assert confirmed(scheduler) == {"ask": "n1"}


def test_yunikorn_639_a_queue_without_a_guarantee_does_not_preempt_for_its_share(cluster):
    scheduler = cluster(queue("a"), queue("b"))
    run(scheduler, "b", peer={"resources": FOUR, "priority": PREEMPTOR["priority"]})
    scheduler.ask("ask", "a", ONE, **PREEMPTOR)
    assert decide(scheduler) == ({}, [])


def test_yunikorn_527_a_resource_that_no_guarantee_names_does_not_stop_preemption(cluster):
    guarantee, size = {"cpu": 2, "memory": 2}, {"cpu": 2, "memory": 2, "pods": 1}
    scheduler = cluster(queue("a", guarantee), queue("b", guarantee), nodes=[{"cpu": 4, "memory": 4, "pods": 110}])
    run(scheduler, "b", old={"resources": size}, new={"resources": size, "created": 1})
    scheduler.ask("ask", "a", size, **PREEMPTOR)
    assert len(evicted(scheduler)) == 1
    assert confirmed(scheduler) == {"ask": "n1"}


def test_yunikorn_447_a_real_ask_does_not_wait_for_a_placeholder_that_was_evicted(rivals):
    scheduler = rivals()
    scheduler.add_app("gang", "root.b", placeholder_ask=FOUR)
    scheduler.ask("hold", "gang", FOUR, task_group="t", placeholder=True, allow_preempt_self=True)
    started(scheduler)
    scheduler.ask("ask", "a", TWO, **PREEMPTOR)
    assert evicted(scheduler) == ["hold"]
    scheduler.ask("real", "gang", TWO, task_group="t")
    assert confirmed(scheduler) == {"ask": "n1", "real": "n1"}


def test_yunikorn_996_an_ask_that_fits_elsewhere_gives_its_hold_up(cluster):
    scheduler = cluster()
    run(scheduler, "default", small=1)
    scheduler.ask("ask", "default", FOUR, created=-60)
    assert (started(scheduler), held(scheduler)) == ({}, {"n1": ["ask"]})
    scheduler.add_node("n2", FOUR)
    assert (started(scheduler), held(scheduler)) == ({"ask": "n2"}, {})


@pytest.mark.parametrize(("running", "victims"), [({"only": 2}, []), ({"old": 2, "new": 2}, ["old"])])
def test_yunikorn_1006_a_victim_that_is_leaving_is_neither_chosen_nor_counted_again(rivals, running, victims):
    scheduler = rivals(nodes=[2 * len(running)])
    run(scheduler, "b", **running)
    scheduler.ask("first", "a", TWO, **PREEMPTOR)
    assert evicted(scheduler) == [*running][-1:]
    scheduler.ask("second", "a", TWO, **PREEMPTOR)
    assert evicted(scheduler) == victims
    assert list(confirmed(scheduler)) == ["first", "second"][: len(running)]


@pytest.mark.parametrize("guarantee", [None, 6, 12])
def test_volcano_377_alike_jobs_do_not_evict_each_other(cluster, guarantee):
    scheduler = cluster(queue("a", guarantee), queue("b", guarantee), nodes=[4, 4, 4])
    for index in range(24):
        scheduler.add_app(f"job{index}", f"root.{'ab'[index % 2]}")
        scheduler.ask(f"pod{index}", f"job{index}", ONE, allow_preempt_self=True, allow_preempt_other=True)
    for _ in range(2):
        wave = started(scheduler)
        assert len(wave) == 12
        scheduler.advance(100)
        assert started(scheduler) == {}
        scheduler.release_many([*wave])
    assert scheduler.pending() == []


def test_volcano_3673_a_gang_that_would_still_not_fit_evicts_nothing(rivals):
    scheduler = rivals()
    run(scheduler, "b", victim=2, safe={"resources": TWO, "allow_preempt_self": False, "priority": 99})
    members(scheduler, "gang", 2, queue="root.a", **PREEMPTOR)
    assert decide(scheduler) == ({}, [])
    scheduler.release("b", "safe")
    assert evicted(scheduler) == ["victim"]


@pytest.mark.parametrize("cap", [{"maximum": 4}, {"limits": [{"users": ["*"], "maxresources": FOUR}]}])
@pytest.mark.parametrize("gang", [None, 1])
def test_volcano_5011_nothing_is_evicted_for_an_ask_that_its_quota_would_still_stop(cluster, cap, gang):
    scheduler = cluster(queue("a", guaranteed=4, **cap), queue("b"), nodes=[8])
    run(scheduler, "a", own={"resources": {"cpu": 3}, "priority": 99})
    run(scheduler, "b", victim=5)
    scheduler.add_app("job", "root.a", gang=gang)
    scheduler.ask("ask", "job", TWO, **PREEMPTOR)
    assert decide(scheduler) == ({}, [])


def test_volcano_3207_work_that_is_bound_and_has_not_begun_is_a_victim(rivals):
    scheduler = rivals()
    scheduler.ask("stuck", "b", FOUR, allow_preempt_self=True)
    assert started(scheduler) == {"stuck": "n1"}
    scheduler.ask("ask", "a", FOUR, **PREEMPTOR)
    assert evicted(scheduler) == ["stuck"]


def test_volcano_5335_a_trial_that_is_rolled_back_leaves_no_device_chosen(cluster):
    scheduler = cluster(nodes=[])
    scheduler.add_node("n1", {"cpu": 8}, devices=3)
    run(scheduler, "default", other={"gpu": 1, "devices": [1]})
    members(scheduler, "gang", 3, ONE, gpu=1)
    assert started(scheduler) == {}
    assert [device.free_share for device in scheduler.node("n1").devices] == [1, 0, 1]
    scheduler.release("default", "other")
    assert sorted(each.devices for each in scheduler.schedule() if each.kind == "allocation") == [(0,), (1,), (2,)]


def test_kubernetes_128307_with_equal_violations_the_lower_top_priority_goes(rivals):
    scheduler = rivals(nodes=[4, 4])
    scheduler.set_budget("pdb", 0)
    run(scheduler, "b", high={"resources": TWO, "priority": 8}, low={"resources": TWO, "budgets": ["pdb"]})
    run(scheduler, "b", "n2", mid={"resources": FOUR, "priority": 4, "budgets": ["pdb"]})
    scheduler.ask("ask", "a", FOUR, **PREEMPTOR)
    assert evicted(scheduler) == ["mid"]


def test_kubernetes_85447_a_preemptor_that_is_withdrawn_frees_its_room(rivals):
    scheduler = rivals()
    run(scheduler, "b", victim=2)
    scheduler.ask("ask", "a", FOUR, **PREEMPTOR)
    scheduler.ask("small", "b", TWO)
    assert decide(scheduler) == ({}, ["victim"])
    scheduler.release("a", "ask")
    assert started(scheduler) == {"small": "n1"}


@pytest.mark.parametrize("reservations", ["hold", "none"])
def test_kubernetes_72124_the_room_is_held_for_the_preemptor_at_once(rivals, reservations):
    scheduler = rivals(reservations=reservations)
    run(scheduler, "b", first=2, second=1)
    scheduler.ask("ask", "a", FOUR, **PREEMPTOR)
    scheduler.ask("small", "a", ONE, priority=PREEMPTOR["priority"])
    assert decide(scheduler) == ({}, ["second", "first"])
    scheduler.confirm("first")
    assert started(scheduler) == {}
    assert confirmed(scheduler) == {"ask": "n1"}


def test_kubernetes_89908_a_node_may_go_before_its_victims_do(rivals):
    scheduler = rivals()
    run(scheduler, "b", first=2, second=2)
    scheduler.ask("ask", "a", FOUR, **PREEMPTOR)
    assert len(evicted(scheduler)) == 2
    scheduler.remove_node("n1")
    assert (scheduler.confirm(), scheduler.release_many(["first", "second"])) == (0, 0)
    assert not any(scheduler.queue("root").allocated.values())
    scheduler.add_node("n2", FOUR)
    assert "ask" in decide(scheduler)[0]


def test_kai_313_a_share_is_pipelined_on_the_cpu_of_terminating_work(cluster):
    scheduler = cluster(nodes=[])
    scheduler.add_node("n1", FOUR, devices=1)
    run(scheduler, "default", old=4)
    scheduler.terminate("old")
    scheduler.ask("share", "default", TWO, gpu=Gpu(share=0.5), **PREEMPTOR)
    assert (started(scheduler), scheduler.find("share").state) == ({}, "pipelined")
    scheduler.release("default", "old")
    assert started(scheduler) == {"share": "n1"}
