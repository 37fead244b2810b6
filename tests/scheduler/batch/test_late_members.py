"""Members that are asked for only once others run."""

import random

import pytest

from moorage import InputError
from tests.scheduler.batch.helpers import (
    ONE,
    PREEMPTOR,
    TWO,
    cluster,
    confirmed,
    decide,
    queue,
    run,
    started,
)

both_paths = pytest.mark.parametrize("full_scan", [False, True])
LIMITS = {
    "the nodes": {"queue": queue("default"), "nodes": (4,)},
    "a queue": {"queue": queue("default", maximum=4), "nodes": (64,)},
    "a user": {"queue": queue("default", limits=[{"users": ["*"], "maxresources": {"cpu": 4}}]), "nodes": (64,)},
}
every_limit = pytest.mark.parametrize("limit", LIMITS)


def four_cores(limit, **options):
    return cluster(LIMITS[limit]["queue"], nodes=LIMITS[limit]["nodes"], **options)


def driver(scheduler, name, cores=2, **options):
    scheduler.add_app(name, "root.default", gang={"min_members": 1, "min_resources": {"cpu": cores}})
    scheduler.ask(f"{name}-driver", name, ONE, **options)


def causes(scheduler, key):
    return [each.cause for each in scheduler.why_pending(key)]


@both_paths
@every_limit
def test_drivers_leave_room_for_their_executors_and_all_jobs_end(limit, full_scan):
    scheduler = four_cores(limit, full_scan=full_scan)
    for name in "abcd":
        driver(scheduler, name)
    for pair in ("ab", "cd"):
        assert list(started(scheduler)) == [f"{name}-driver" for name in pair]
        assert pair == "cd" or "late_members" in causes(scheduler, "c-driver")
        for name in pair:
            scheduler.ask(f"{name}-executor", name, ONE)
        assert list(started(scheduler)) == [f"{name}-executor" for name in pair]
        for name in pair:
            scheduler.remove_app(name)


@both_paths
@every_limit
@pytest.mark.parametrize("end", ["timeout", "driver ends"])
def test_other_work_waits_until_the_room_is_no_longer_kept(end, limit, full_scan):
    scheduler = four_cores(limit, full_scan=full_scan)
    driver(scheduler, "a", 3)
    assert len(started(scheduler)) == 1
    scheduler.ask_many(["x", "y"], app="default", resources=ONE)
    assert list(started(scheduler)) == ["x"]
    [blocker] = scheduler.why_pending("y")
    assert (blocker.cause, blocker.name) == ("late_members", "a")
    scheduler.advance(899)
    assert started(scheduler) == {}
    scheduler.advance(1) if end == "timeout" else scheduler.release("a", "a-driver")
    assert list(started(scheduler)) == ["y"]


def test_room_is_kept_only_until_the_gang_has_once_had_it_all():
    scheduler = four_cores("the nodes")
    driver(scheduler, "a", 4)
    started(scheduler)
    scheduler.ask("executor", "a", {"cpu": 3})
    scheduler.ask("other", "default", TWO)
    assert list(started(scheduler)) == ["executor"]
    scheduler.release("a", "executor")
    assert list(started(scheduler)) == ["other"]


@every_limit
def test_drivers_that_already_run_do_not_keep_their_executors_out(limit):
    scheduler = four_cores(limit)
    for name in "abc":
        driver(scheduler, name, node="n1")
    scheduler.ask("other", "default", ONE)
    scheduler.ask("executor", "c", ONE)
    assert list(started(scheduler)) == ["executor"]


def test_a_resource_that_no_node_has_is_not_waited_for():
    scheduler = four_cores("the nodes")
    scheduler.add_app("a", "root.default", gang={"min_members": 1, "min_resources": {"cpu": 2, "fpga": 1}})
    scheduler.ask("driver", "a", ONE)
    assert list(started(scheduler)) == ["driver"]


@both_paths
def test_a_driver_evicts_for_its_executors_too_and_no_further(full_scan):
    scheduler = four_cores("the nodes", preemption="priority", full_scan=full_scan)
    run(scheduler, "default", w=1, x=1, y=1, z=1)
    driver(scheduler, "a", 3, **PREEMPTOR)
    assert len(decide(scheduler)[1]) == 3
    scheduler.ask("again", "default", ONE)
    assert list(confirmed(scheduler)) == ["a-driver"]
    scheduler.ask_many(["e0", "e1", "spare"], app="a", resources=ONE, **PREEMPTOR)
    assert list(started(scheduler)) == ["e0", "e1"]


def test_a_driver_keeps_its_place_while_victims_leave_other_nodes():
    scheduler = cluster(queue("default"), nodes=(2, 2), preemption="priority")
    run(scheduler, "default", "n1", x=2)
    run(scheduler, "default", "n2", y=2)
    driver(scheduler, "a", 4, **PREEMPTOR)
    assert sorted(decide(scheduler)[1]) == ["x", "y"]
    near, far = ("x", "y") if scheduler.find("a-driver").node == "n1" else ("y", "x")
    scheduler.confirm(near)
    scheduler.ask("other", "default", ONE)
    assert (started(scheduler), scheduler.find("a-driver").state) == ({}, "pipelined")
    scheduler.confirm(far)
    assert list(started(scheduler)) == ["a-driver"]


def play(seed, full_scan):
    """Jobs whose drivers ask for two executors, among plain asks. Returns each cycle's starts, once all has ended."""
    draw, log, ends = random.Random(seed), [], {}
    cap = draw.choice((None, 6))
    scheduler = cluster(queue("default", maximum=cap), nodes=draw.choices((2, 4, 6), k=3), full_scan=full_scan)
    for minute in range(200):
        if minute < 12:
            driver(scheduler, f"j{minute}", 3) if draw.random() < 0.6 else scheduler.ask(f"p{minute}", "default", TWO)
        log.append(started(scheduler))
        for key in log[-1]:
            job, _, part = key.partition("-")
            if part == "driver":
                scheduler.ask_many([f"{job}-first", f"{job}-last"], app=job, resources=ONE)
            elif part != "first":
                ends[job] = minute + draw.randint(1, 6)
        for job in (job for job, end in ends.items() if end == minute):
            scheduler.remove_app(job) if job[0] == "j" else scheduler.release("default", job)
        assert all(scheduler.why_pending(ask.key) for ask in scheduler.pending()) or log[-1] or minute in ends.values()
        scheduler.advance(60)
        if len(ends) == 12:
            return log
    raise AssertionError(f"only {list(ends)} have run")


@pytest.mark.parametrize("seed", range(40))
def test_every_job_ends_as_it_would_under_a_full_scan(seed):
    assert play(seed, full_scan=False) == play(seed, full_scan=True)


def test_an_executor_within_min_resources_may_evict_and_a_further_one_may_not():
    scheduler = four_cores("the nodes", preemption="priority")
    driver(scheduler, "a", node="n1", priority=10)
    run(scheduler, "default", x=1, y=1, z=1)
    scheduler.ask_many(["needed", "spare"], app="a", resources=ONE, **PREEMPTOR)
    assert len(decide(scheduler)[1]) == 1
    assert list(confirmed(scheduler)) == ["needed"]


def test_a_stream_of_small_asks_does_not_starve_a_driver():
    scheduler = four_cores("the nodes")
    run(scheduler, "default", s0=1, s1=1, s2=1, s3=1)
    driver(scheduler, "a", 3)
    running = ["s0", "s1", "s2", "s3"]
    for number in range(4, 60):
        scheduler.advance(60)
        scheduler.release("default", running.pop(0))
        scheduler.ask(f"s{number}", "default", ONE)
        running += started(scheduler)
        if "a-driver" in running:
            break
    assert "a-driver" in running


@both_paths
def test_a_role_that_nobody_asks_for_is_waited_for_only_until_its_timeout(full_scan):
    scheduler = four_cores("the nodes", full_scan=full_scan)
    scheduler.add_app("a", "root.default", gang={"roles": {"worker": 2, "launcher": 1}, "role_timeout": 30})
    scheduler.ask("w0", "a", ONE, role="worker")
    scheduler.advance(100)
    assert started(scheduler) == {}
    scheduler.ask("w1", "a", ONE, role="worker")
    assert (started(scheduler), scheduler.next_deadline) == ({}, 130)
    scheduler.advance(30)
    assert list(started(scheduler)) == ["w0", "w1"]
    scheduler.ask("launcher", "a", ONE, role="launcher")
    assert list(started(scheduler)) == ["launcher"]


def test_a_late_role_must_be_one_of_the_roles():
    with pytest.raises(InputError, match="late_roles names 'typo'"):
        four_cores("the nodes").add_app("a", gang={"roles": {"x": 1}, "late_roles": ["typo"]})
