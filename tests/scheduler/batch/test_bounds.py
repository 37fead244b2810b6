"""Volcano's shares and kept guarantees, as switches of moorage's own file."""

from collections import Counter

import pytest

from tests.scheduler.batch.helpers import ONE, cluster, held, members, queue, started


def want(scheduler, **counts):
    for app, count in counts.items():
        scheduler.ask_many([f"{app}{index}" for index in range(count)], app=app, resources=ONE)


def by_app(scheduler):
    return Counter(key[0] for key in started(scheduler))


def test_a_share_by_proportion_is_a_bound_and_grows_when_others_want_less():
    scheduler = cluster(queue("a"), queue("b"), nodes=[5], shares="proportion")
    want(scheduler, a=5, b=3)
    assert by_app(scheduler) == {"a": 2, "b": 2}
    blocker = scheduler.why_pending("a4")[0]
    assert (blocker.kind, blocker.name, blocker.resource, blocker.shortfall) == ("share", "root.a", "cpu", 0.5)
    scheduler.withdraw("b2")
    assert by_app(scheduler) == {"a": 1}


def test_a_queue_that_has_the_cluster_to_itself_is_short_of_nodes_and_not_of_its_share():
    scheduler = cluster(queue("a"), queue("b"), nodes=[2], shares="proportion")
    want(scheduler, a=3)
    assert by_app(scheduler) == {"a": 2}
    assert "share" not in [blocker.kind for blocker in scheduler.why_pending("a2")]


def test_a_gang_larger_than_its_share_holds_nothing_and_starts_once_the_share_has_grown():
    scheduler = cluster(queue("a"), queue("b"), nodes=[4], shares="proportion")
    members(scheduler, "g", 3, ONE, queue="root.a", created=-100)
    members(scheduler, "h", 3, ONE, queue="root.b", created=-100)
    assert (started(scheduler), held(scheduler)) == ({}, {})
    scheduler.remove_app("h")
    assert by_app(scheduler) == {"g": 3}


def test_under_capacity_room_is_borrowed_in_proportion_to_what_is_deserved():
    scheduler = cluster(queue("a", deserved=1), queue("b", deserved=3), nodes=[8], shares="capacity")
    want(scheduler, a=8, b=8)
    assert by_app(scheduler) == {"a": 2, "b": 6}


@pytest.mark.parametrize("shares", ["guarantee", "weighted", "proportion", "capacity"])
def test_a_kept_guarantee_stays_idle_however_the_cluster_grows(shares):
    scheduler = cluster(queue("a"), queue("b", guaranteed=3), nodes=[4], shares=shares, keep_guarantees=True)
    want(scheduler, a=8)
    assert by_app(scheduler) == {"a": 1}
    scheduler.add_node("more", {"cpu": 2})
    assert by_app(scheduler) == {"a": 2}
