"""A standing backlog of many sizes decides as a full scan does, and an event does not cost its length."""

import heapq
from collections import Counter
from random import Random

import pytest

from moorage import Plugin, Scheduler

CONFIGS = {
    "holds": {},
    "no holds": {"reservations": "none"},
    "priority": {"preemption": "priority"},
    "weighted": {"shares": "weighted"},
    "guarantees": {"queues": [{"name": name, "resources": {"guaranteed": {"cpu": 100}}} for name in "abc"]},
}


def job(rng):
    """Sizes lie close together, so that several share a size class and only some of those fit a gap."""
    members = rng.choice((1, 1, 1, 1, 2, 3))
    size = {"cpu": rng.choice((8, 17, 18, 19, 33, 36, 39)), "memory": rng.randrange(64, 80)}
    options = {"priority": rng.randrange(3), "duration": rng.randrange(20, 900)}
    preempts = {"allow_preempt_self": rng.random() < 0.7, "allow_preempt_other": rng.random() < 0.5}
    return members, {"resources": {"cpu": 32} if members > 1 else size, **options, **preempts}


def play(config, seed, full_scan):
    rng, ends, log = Random(seed), [], []
    scheduler = Scheduler({"queues": [{"name": name} for name in "abc"], **config}, full_scan=full_scan)
    scheduler.add_nodes({"id": f"n{number}", "capacity": {"cpu": 70, "memory": 280}} for number in range(6))
    for number in range(90):
        members, fields = job(rng)
        scheduler.add_app(f"j{number}", f"root.{rng.choice('abc')}", gang=members if members > 1 else None)
        scheduler.ask_many([f"j{number}-{member}" for member in range(members)], app=f"j{number}", **fields)
        if number < 40:
            continue
        if number % 16 == 0:
            scheduler.add_node(f"m{number}", {"cpu": rng.choice((18, 300)), "memory": 300})
        for decision in scheduler.schedule():
            log.append(decision)
            if decision.kind == "allocation":
                heapq.heappush(ends, (scheduler.now + scheduler.find(decision.key).duration, decision.app))
        log.append([(ask.key, ask.state, ask.node) for ask in scheduler.pending()])
        scheduler.audit()
        scheduler.confirm()
        if ends:
            end, app = heapq.heappop(ends)
            scheduler.advance(max(0, end - scheduler.now))
            scheduler.remove_app(app)
    return log


@pytest.mark.parametrize("name", CONFIGS)
def test_a_backlog_of_many_sizes_decides_as_a_full_scan(name):
    for seed in range(12):
        assert play(CONFIGS[name], seed, False) == play(CONFIGS[name], seed, True), f"seed {seed}"


class Pools(Plugin):
    static = True

    def __init__(self):
        self.calls = Counter()

    def sign(self, ask):
        return ask.tags.get("pool", ask.key)

    def pre_filter(self, ask):
        self.calls[ask.app] += 1

    def filter(self, ask, node):
        self.calls[ask.app] += 1
        return None if ask.tags.get("pool") in (None, node.attributes.get("pool")) else "another pool"


def full_cluster(config=None):
    plugin = Pools()
    scheduler = Scheduler({"reservations": "none", **(config or {})}, [plugin])
    scheduler.add_nodes({"id": f"n{number}", "capacity": {"cpu": 8, "memory": 10_000}} for number in range(10))
    scheduler.add_app("old")
    running = ({"key": f"old{number}", "node": f"n{number}"} for number in range(10))
    scheduler.ask_many(running, app="old", resources={"cpu": 8})
    return scheduler, plugin


def test_a_release_does_not_try_each_size_that_would_fit_its_room():
    scheduler, _ = full_cluster()
    scheduler.add_app("new")
    for number in range(500):
        scheduler.ask(f"new{number}", "new", {"cpu": 8, "memory": 4096 + number})
    scheduler.schedule()
    scheduler.release("old", "old0")
    assert [each.key for each in scheduler.schedule() if each.kind == "allocation"] == ["new0"]
    # A cycle takes a step for each ask that it tries, so few steps are enough only if the others stay parked.
    scheduler.release("old", "old1")
    assert [each.key for each in scheduler.schedule(steps=5) if each.kind == "allocation"] == ["new1"]
    assert scheduler.next_deadline is None


def test_a_release_does_not_try_each_waiting_gang():
    scheduler, _ = full_cluster()
    for number in range(200):
        scheduler.add_app(f"g{number}", gang=2)
        scheduler.ask_many([f"g{number}a", f"g{number}b"], app=f"g{number}", resources={"cpu": 8}, tags={"pool": None})
    scheduler.schedule()
    scheduler.release_many(["old0", "old1"])
    assert [each.key for each in scheduler.schedule(steps=5) if each.kind == "allocation"] == ["g0a", "g0b"]
    assert scheduler.next_deadline is None


def test_a_preemptor_that_a_static_filter_keeps_out_is_asked_about_each_node_once():
    scheduler, plugin = full_cluster({"preemption": "priority"})
    scheduler.add_app("stuck")
    scheduler.ask("stuck", "stuck", {"cpu": 1}, tags={"pool": "gpu"}, priority=9, allow_preempt_other=True)
    scheduler.schedule()
    asked = plugin.calls["stuck"]
    for number in range(10):
        scheduler.release("old", f"old{number}")
        scheduler.schedule()
    assert plugin.calls["stuck"] == asked
    scheduler.update_node("n3", attributes={"pool": "gpu"})
    assert [(each.key, each.node) for each in scheduler.schedule()] == [("stuck", "n3")]
