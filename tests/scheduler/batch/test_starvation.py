"""Who gets a hold, where it lies, and that no stream of other work keeps a large job waiting for ever."""

from functools import partial
from itertools import count
from random import Random

import pytest

from tests.scheduler.batch.helpers import FOUR, ONE, TWO, cluster, held, members, queue, run, started
from tests.scheduler.engine.builders import plugin, reasons

OLD = {"created": -60}
HOUR = 3600


def busy_until(scheduler, app="default", **ends):
    """Fill each node of four cores with work that ends at the given time."""
    for node, duration in ends.items():
        run(scheduler, app, node, **{f"on-{node}": {"resources": FOUR, "duration": duration}})


def test_a_gang_holds_the_nodes_that_it_can_have_soonest_and_leaves_idle_ones_in_use():
    scheduler = cluster(nodes=[4] * 5)
    busy_until(scheduler, n1=100, n2=100, n3=100, n4=900)
    members(scheduler, "g", 3, FOUR, **OLD)
    assert (started(scheduler), sorted(held(scheduler))) == ({}, ["n1", "n2", "n3"])
    scheduler.ask("endless", "default", FOUR)
    assert started(scheduler) == {"endless": "n5"}


@pytest.mark.parametrize("duration", [900, None])
def test_the_head_takes_room_that_is_freed_elsewhere_before_a_younger_job_does(duration):
    scheduler = cluster(nodes=[4] * 3)
    busy_until(scheduler, n1=duration and 100, n2=duration and 200, n3=duration)
    members(scheduler, "g", 2, FOUR, **OLD)
    scheduler.ask("young", "default", FOUR)
    assert (started(scheduler), sorted(held(scheduler))) == ({}, ["n1", "n2"])
    scheduler.release("default", "on-n3")
    assert (started(scheduler), sorted(held(scheduler))) == ({}, ["n1", "n3"])


def test_freed_room_goes_to_a_higher_priority_before_the_head_moves_to_it():
    scheduler = cluster(nodes=[4] * 3)
    busy_until(scheduler, n1=100, n2=200, n3=900)
    members(scheduler, "g", 2, FOUR, **OLD)
    started(scheduler)
    scheduler.ask("urgent", "default", FOUR, priority=5)
    scheduler.release("default", "on-n3")
    assert started(scheduler) == {"urgent": "n3"}


def test_gangs_backfill_shortest_first_if_they_end_in_time():
    scheduler = cluster(nodes=[4] * 3)
    busy_until(scheduler, n1=100)
    members(scheduler, "head", 3, FOUR, **OLD)
    started(scheduler)
    for name, duration in (("late", 101), ("fits", 100), ("short", 10)):
        members(scheduler, name, 2, FOUR, duration=duration)
    assert sorted(started(scheduler)) == ["short0", "short1"]
    scheduler.release_many(["short0", "short1"])
    assert sorted(started(scheduler)) == ["fits0", "fits1"]
    scheduler.release_many(["fits0", "fits1"])
    assert started(scheduler) == {}


@pytest.mark.parametrize(("waited", "delay"), [(HOUR, 0), (5 * HOUR, 180), (100 * HOUR, 600)])
def test_short_jobs_delay_the_head_by_a_hundredth_of_its_wait_in_all(waited, delay):
    scheduler = cluster()
    run(scheduler, "default", first={"resources": FOUR, "duration": 60})
    scheduler.ask("head", "default", FOUR, created=-waited)
    scheduler.ask_many([f"short{number}" for number in range(20)], app="default", resources=FOUR, duration=60)
    started(scheduler)
    running = "first"
    while running != "head":
        scheduler.advance(60)
        scheduler.release("default", running)
        [running] = started(scheduler)
    assert scheduler.now == 60 + delay


@pytest.mark.parametrize(("waited", "holds"), [(60, 2), (8 * HOUR, 100)])
def test_extra_holds_are_few_until_the_head_has_waited_for_hours(waited, holds):
    scheduler = cluster(nodes=[4] * 200)
    for node in scheduler.nodes():
        run(scheduler, "default", node.id, **{f"on-{node.id}": 1})
    scheduler.ask_many([f"big{index}" for index in range(300)], app="default", resources=FOUR, created=-waited)
    assert (started(scheduler), len(held(scheduler))) == ({}, holds)


def test_an_urgent_gang_displaces_the_holds_of_its_queue():
    scheduler = cluster(nodes=[4] * 3, hold_share=1)
    busy_until(scheduler, n1=100, n2=200, n3=300)
    scheduler.ask_many(["a", "b", "c"], app="default", resources=FOUR, **OLD)
    started(scheduler)
    members(scheduler, "g", 3, FOUR, priority=5, **OLD)
    assert (started(scheduler), sorted(key for [key] in held(scheduler).values())) == ({}, ["g0", "g1", "g2"])


def test_gangs_in_separate_pools_do_not_wait_for_each_other():
    pools = plugin(
        static=True,
        sign=lambda ask: ask.app,
        filter=lambda ask, node: None if (ask.app == "a") == (node.id in ("n1", "n2")) else "other pool",
    )
    scheduler = cluster(nodes=[4] * 4, plugins=[pools])
    busy_until(scheduler, n1=100, n3=100)
    members(scheduler, "a", 2, FOUR, **OLD)
    members(scheduler, "b", 2, FOUR, **OLD)
    assert (started(scheduler), len(held(scheduler))) == ({}, 4)


def test_a_head_that_waits_for_a_service_lets_the_next_gang_go_first():
    scheduler = cluster(nodes=[4] * 3)
    run(scheduler, "default", "n1", service=1)
    run(scheduler, "default", "n2", job={"resources": ONE, "duration": 2 * HOUR})
    for name in ("hopeless", "also-hopeless"):
        members(scheduler, name, 3, FOUR, **OLD)
    members(scheduler, "next", 2, FOUR, **OLD)
    holders = []
    for _ in range(3):
        started(scheduler)
        holders.append(held(scheduler)["n3"][0][:-1])
        scheduler.advance(scheduler.next_deadline - scheduler.now)
    assert holders == ["hopeless", "also-hopeless", "next"]


def test_a_hold_that_keeps_gaining_room_does_not_expire():
    scheduler = cluster()
    run(scheduler, "default", a=1, b=1, c=1, d=1)
    scheduler.ask("big", "default", FOUR, **OLD)
    scheduler.ask("small", "default", ONE)
    placed = started(scheduler)
    for key in "abcd":
        scheduler.advance(500)
        scheduler.release("default", key)
        placed |= started(scheduler)
    assert placed == {"big": "n1"}


CAPS = {"max": {"maximum": 8}, "limit": {"limits": [{"users": ["*"], "maxresources": {"cpu": 8}}]}}


@pytest.mark.parametrize("cap", CAPS)
def test_a_held_quota_is_named_lends_itself_to_short_work_and_idles_no_node(cap):
    scheduler = cluster(queue("capped", **CAPS[cap]), queue("other"), nodes=[8, 8])
    run(scheduler, "capped", first={"resources": FOUR, "duration": 100})
    scheduler.ask("big", "capped", {"cpu": 8}, **OLD)
    scheduler.ask("long", "capped", TWO, duration=101)
    scheduler.ask("short", "capped", TWO, duration=100)
    scheduler.ask("theirs", "other", {"cpu": 6})
    assert sorted(started(scheduler)) == ["short", "theirs"]
    assert reasons(scheduler, "long")[0].endswith("counting what is held for big")


def stream(scheduler, random, queues, estimates, submit):
    """Keep a backlog of small jobs in each queue, and `submit` after an hour. Returns whether big0 starts in a day."""
    ends, numbers, lengths = {}, count(), {}
    while scheduler.now < 24 * HOUR:
        if submit and scheduler.now > HOUR:
            submit = submit()
        for name in queues:
            while sum(ask.app == name for ask in scheduler.pending()) < 4:
                key = f"small{next(numbers)}"
                lengths[key] = random.randint(200, 900)
                duration = lengths[key] * random.choice((1, 3)) if estimates else None
                scheduler.ask(key, name, random.choice((ONE, ONE, TWO)), duration=duration)
        if "big0" in (placed := started(scheduler)):
            return True
        ends |= {key: scheduler.now + lengths[key] for key in placed}
        if not placed:
            scheduler.advance(min([*ends.values(), scheduler.next_deadline or 1e9]) - scheduler.now)
            scheduler.release_many([key for key in ends if ends[key] <= scheduler.now])
            ends = {key: end for key, end in ends.items() if end > scheduler.now}
    return False


@pytest.mark.parametrize("estimates", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_a_large_job_starts_whatever_its_shape_quota_and_rivals(seed, estimates):
    random = Random(seed)
    nodes, cap = random.choice((1, 3, 5)), random.choice((None, 4, 12))
    switches = {"ask_order": "priority"} | random.choice(({}, {"hold_share": 1}))
    scheduler = cluster(queue("ours", maximum=cap), queue("theirs"), nodes=[4] * nodes, **switches)
    submit = partial(members, scheduler, "big", min(nodes, (cap or 99) // 4), FOUR, queue="root.ours")
    assert stream(scheduler, random, random.choice((["ours"], ["ours", "theirs"])), estimates, submit)
