"""A gang that has its minimum gets its other members as room allows, under any plan that starts what is pending."""

import pytest

from moorage import Plugin, Scheduler
from tests.plan.builders import Cluster, keys


class ShortestFirst(Plugin):
    exclusive = True

    def plan(self, cycle):
        for job in sorted(cycle.pending(), key=lambda job: job.duration):
            if not cycle.start(job):
                break


every_policy = pytest.mark.parametrize("policy", ["fcfs", "sjf", "easy", "srtf", "tiresias", ShortestFirst])


def running_gang(policy, cores):
    scheduler = Scheduler(plugins=[policy])
    scheduler.add_node("n", {"cpu": cores})
    scheduler.add_app("gang", gang=2), scheduler.add_app("app")
    scheduler.ask_many(["g0", "g1"], app="gang", resources={"cpu": 2}, duration=100)
    assert decided(scheduler) == ["g0", "g1"]
    scheduler.advance(1)
    return scheduler


def decided(scheduler):
    decisions = scheduler.schedule()
    scheduler.audit()
    assert {each.kind for each in decisions} <= {"allocation"}
    return keys(decisions)


@every_policy
def test_late_members_and_replacements_start(policy):
    scheduler = running_gang(policy, 6)
    scheduler.ask("late", "gang", {"cpu": 2}, duration=100)
    assert decided(scheduler) == ["late"]
    scheduler.release("gang", "g0"), scheduler.take_decisions()
    scheduler.ask("replacement", "gang", {"cpu": 2}, duration=100)
    assert decided(scheduler) == ["replacement"]


@every_policy
def test_a_member_that_does_not_fit_blocks_no_job_and_starts_when_there_is_room(policy):
    scheduler = running_gang(policy, 5)
    scheduler.ask("late", "gang", {"cpu": 2}, duration=100)
    scheduler.ask("small", "app", {"cpu": 1}, duration=1000)
    assert decided(scheduler) == ["small"]
    scheduler.add_node("more", {"cpu": 2})
    assert decided(scheduler) == ["late"]


@pytest.mark.parametrize("policy", ["fcfs", "sjf", "easy", "srtf", "tiresias"])
def test_a_gang_that_loses_the_room_to_another_blocks_no_job(policy):
    scheduler = running_gang(policy, 9)
    scheduler.add_app("second", gang=2)
    scheduler.ask_many(["s0", "s1"], app="second", resources={"cpu": 1}, node="n", duration=100)
    scheduler.ask("g2", "gang", {"cpu": 2}, duration=100), scheduler.ask("s2", "second", {"cpu": 2}, duration=100)
    scheduler.ask("small", "app", {"cpu": 1}, duration=1000)
    scheduler.take_decisions()
    assert decided(scheduler) == ["g2", "small"]


def test_easy_grows_no_gang_at_the_heads_cost():
    scheduler = Scheduler(plugins=["easy"])
    scheduler.add_node("n", {"cpu": 7})
    scheduler.add_app("app"), scheduler.add_app("gang", gang=2)
    scheduler.ask("running", "app", {"cpu": 3}, duration=10), scheduler.ask("head", "app", {"cpu": 5})
    scheduler.ask_many(["g0", "g1"], app="gang", resources={"cpu": 1}, duration=100)
    assert decided(scheduler) == ["running", "g0", "g1"]
    scheduler.ask("late", "gang", {"cpu": 1}, duration=100)
    assert decided(scheduler) == []


def test_a_gang_that_can_grow_is_in_both_lists_and_once_in_their_sum():
    cluster = Cluster()
    cluster.job("first"), cluster.job("gang", 1, members=3, gang=2), cluster.job("last")

    def script(cycle, jobs):
        cycle.resize(jobs["gang"], 2)
        before = cycle.pending()
        assert keys(cycle.running() + cycle.pending()) == ["gang", "first", "last"]
        cycle.start(jobs["gang"])
        return len(before), keys(before), keys(cycle.pending())

    assert cluster.plan(script) == (3, ["first", "gang", "last"], ["first", "last"])
