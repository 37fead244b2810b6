"""What a plan sees."""

import math

import pytest

from tests.plan.builders import Cluster, keys, queue
from tests.scheduler.engine.builders import plugin

FIELDS = (
    "resources",
    "gpus",
    "priority",
    "created",
    "duration",
    "remaining",
    "started",
    "attained",
    "nodes",
    "min_members",
)


def view(cluster, name):
    return cluster.plan(lambda cycle, jobs: {field: getattr(jobs[name], field) for field in FIELDS})


def test_a_gang_is_one_job_with_the_sums_of_its_members():
    cluster = Cluster(nodes=2, devices=2)
    cluster.scheduler.advance(5)
    cluster.job("gang", 3, members=2, gpu=0.5, priority=2, duration=60, user="ann", tags={"team": "x"})
    job = cluster.plan(
        lambda cycle, jobs: [(it.key, keys(it.asks), it.queue, it.user, it.tags) for it in jobs.values()]
    )
    assert job == [("gang", ["gang/0", "gang/1"], "root.default", "ann", {"team": "x"})]
    waiting = dict(zip(FIELDS, ({"cpu": 6}, 1, 2, 5, 60, 60, None, 0, (), 2), strict=True))
    assert view(cluster, "gang") == waiting
    cluster.scheduler.advance(5)
    cluster.start("gang")
    cluster.scheduler.advance(20)
    assert view(cluster, "gang") == waiting | {"started": 10, "attained": 20, "remaining": 40, "nodes": ("n1", "n2")}


def test_the_asks_of_an_ordinary_application_are_jobs_in_order_of_arrival():
    cluster = Cluster()
    cluster.scheduler.add_app("app")
    cluster.scheduler.ask_many(["b", "a", {"key": "old", "created": -1}, {"key": "urgent", "priority": 9}], app="app")
    assert cluster.plan(lambda cycle, jobs: keys(cycle.pending())) == ["old", "b", "a", "urgent"]
    assert cluster.plan(lambda cycle, jobs: keys(sorted(jobs[it] for it in ("a", "old", "b")))) == ["old", "b", "a"]
    assert view(cluster, "a")["duration"] == math.inf


def test_a_gang_is_listed_once_enough_members_have_asked():
    cluster = Cluster()
    cluster.job("gang", 1, members=2, gang=3)
    assert cluster.plan(lambda cycle, jobs: list(jobs)) == []
    cluster.scheduler.ask("last", "gang", {"cpu": 1})
    assert cluster.plan(lambda cycle, jobs: list(jobs)) == ["gang"]


@pytest.mark.parametrize("members", [None, 2])
@pytest.mark.parametrize("loss", ["evict", "remove_node"])
def test_a_job_that_asks_again_keeps_its_place_and_its_service(loss, members):
    cluster = Cluster()
    cluster.job("a", 1, members=members, duration=100)
    cluster.start("a")
    cluster.scheduler.advance(30)
    cluster.job("later")
    if loss == "evict":
        assert cluster.plan(lambda cycle, jobs: cycle.evict(jobs["a"]))
        cluster.scheduler.confirm()
    else:
        cluster.scheduler.remove_node("n1"), cluster.scheduler.add_node("n1", {"cpu": 4})
    cluster.scheduler.remove_app("a")
    cluster.scheduler.advance(10)
    cluster.job("a", 1, members=members, duration=70)
    assert cluster.plan(lambda cycle, jobs: keys(cycle.pending())) == ["a", "later"]
    cluster.start("a")
    cluster.scheduler.advance(5)
    found = view(cluster, "a")
    assert [found[it] for it in ("created", "started", "attained", "duration", "remaining")] == [0, 40, 35, 100, 65]


def test_a_job_that_has_finished_leaves_nothing_to_the_next_of_its_name():
    cluster = Cluster()
    cluster.job("a")
    cluster.start("a")
    cluster.scheduler.advance(30)
    cluster.scheduler.release("a", "a")
    cluster.job("a")
    assert (view(cluster, "a")["created"], view(cluster, "a")["attained"]) == (30, 0)


def test_a_job_keeps_its_name_under_a_new_key():
    cluster = Cluster()
    cluster.job("pod-1", job="train")
    cluster.start("train")
    cluster.scheduler.advance(30)
    cluster.plan(lambda cycle, jobs: cycle.evict(jobs["train"]))
    cluster.job("pod-2", job="train")
    assert view(cluster, "train")["attained"] == 30


def test_a_list_stays_as_it_was_made_while_the_plan_acts():
    cluster = Cluster()
    for name in "abcd":
        cluster.job(name, 1)

    def script(cycle, jobs):
        before = cycle.pending()
        cycle.start(jobs["b"]), cycle.start(jobs["c"])
        during = cycle.pending()
        cycle.evict(jobs["c"])
        assert (before[-1], before[1:3], len(before)) == (jobs["d"], [jobs["b"], jobs["c"]], 4)
        return ["".join(keys(it)) for it in (before, during, cycle.pending(), cycle.running())]

    assert cluster.plan(script) == ["abcd", "ad", "acd", "b"]


def test_nodes_and_queues_show_what_the_plan_has_done():
    cluster = Cluster()
    cluster.job("a", 3)

    def script(cycle, jobs):
        def use():
            return cycle.nodes()[0].room["cpu"], cycle.queues()[1].allocated["cpu"], cycle.queues()[1].pending["cpu"]

        with cycle.trial():
            cycle.start(jobs["a"])
            during = use()
        return during, use()

    assert cluster.plan(script) == ((1, 3, 0), (4, 0, 3))


@pytest.mark.parametrize("plugins", [(), (plugin(filter=lambda ask, node: None),)])
def test_the_earliest_start_goes_by_the_estimates(plugins):
    cluster = Cluster(*plugins, nodes=2)
    for name, node, duration in [("a", "n1", 10), ("b", "n1", 50), ("c", "n2", 30), ("d", "n2", None)]:
        cluster.job(name, 2, node=node, duration=duration)
    cluster.job("half", 2, duration=100), cluster.job("whole"), cluster.job("pair", 2, members=2)
    cluster.job("both", members=2), cluster.job("huge", 5)
    names = ("a", "half", "pair", "whole", "both", "huge")

    def starts(cycle, jobs):
        return [cycle.earliest_start(jobs[name]) for name in names]

    assert cluster.plan(starts) == [0, 10, 30, 50, math.inf, math.inf]
    cluster.scheduler.advance(20)
    assert cluster.plan(starts)[:3] == [20, 20, 30]
    cluster.scheduler.release("a", "a")
    names = ("pair", "whole")
    assert cluster.plan(lambda cycle, jobs: cycle.start(jobs["half"]) and starts(cycle, jobs)) == [50, 120]


def test_the_earliest_start_heeds_filters_quotas_and_slots():
    def earliest(*plugins, **settings):
        cluster = Cluster(*plugins, nodes=2, config=queue(**settings))
        cluster.job("a", node="n1", duration=10), cluster.job("b", 2)
        return cluster.plan(lambda cycle, jobs: cycle.earliest_start(jobs["b"]))

    assert earliest() == 0
    assert earliest(plugin(filter=lambda ask, node: "no" if node.id == "n2" else None)) == 10
    assert earliest(resources={"max": {"cpu": 5}}) == earliest(maxapplications=1) == 10
    assert earliest(resources={"max": {"cpu": 1}}) == math.inf
