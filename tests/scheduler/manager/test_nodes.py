"""Reservations, replacement and events on one node: the facts that YuniKorn's own node tests check."""

import pytest

from moorage import InputError, Scheduler
from tests.scheduler.manager.helpers import FOUR, ONE, REPLACED, STOPPED, TWO, Recorder, cluster, decide, queue


@pytest.fixture
def busy():
    """Another scheduler uses 3 of n1's 4 cores, and the cluster's quota is no obstacle."""
    scheduler = cluster(queue("a"), queue("ab"), cpus=[4, 100])
    scheduler.drain_node("n2")
    scheduler.occupy("other", "n1", {"cpu": 3})
    return scheduler


def reserve(scheduler, key="big", resources=TWO):
    scheduler.ask(key, "a", resources)
    scheduler.advance(3)
    assert decide(scheduler) == []
    return scheduler.node("n1").reserved_for


def test_only_an_ask_older_than_two_seconds_reserves(busy):
    busy.ask("big", "a", TWO)
    busy.advance(2)
    assert (decide(busy), busy.node("n1").reserved_for) == ([], ())
    busy.advance(0.001)
    assert (decide(busy), busy.node("n1").reserved_for) == ([], ("big",))


@pytest.mark.parametrize("resources", [{"cpu": 5}, {"fpga": 1}])
def test_a_node_that_could_never_hold_the_ask_is_not_reserved(busy, resources):
    assert reserve(busy, resources=resources) == ()


def test_a_node_is_reserved_once(busy):
    assert reserve(busy, "first") == reserve(busy, "second") == ("first",)


@pytest.mark.parametrize("app", ["a", "ab"])
def test_a_reserved_node_takes_only_its_ask(busy, app):
    reserve(busy)
    busy.ask("bi", app, ONE, priority=9)
    assert decide(busy) == []
    busy.vacate("other")
    assert decide(busy) == [("big", "n1"), ("bi", "n1")]
    assert busy.node("n1").reserved_for == ()


def test_only_its_own_ask_ends_a_reservation(busy):
    reserve(busy)
    busy.ask("small", "ab", ONE)
    busy.remove_app("ab")
    with pytest.raises(InputError, match="belongs to application 'a'"):
        busy.release("ab", "big")
    assert not busy.release("big", "ab")
    assert busy.node("n1").reserved_for == ("big",)
    busy.release("a", "big")
    assert busy.node("n1").reserved_for == ()


def test_a_reservation_is_not_honoured_on_a_drained_node(busy):
    reserve(busy)
    busy.drain_node("n1")
    busy.vacate("other")
    assert decide(busy) == []
    busy.undrain_node("n1")
    assert decide(busy) == [("big", "n1")]


def test_a_smaller_replacement_frees_the_difference_once_confirmed():
    scheduler = Scheduler()
    scheduler.add_node("n1", {"first": 100, "second": 200})
    scheduler.add_app("a")
    scheduler.ask("held", "a", {"first": 50, "second": 100}, task_group="g", placeholder=True)
    scheduler.schedule()
    scheduler.ask("real", "a", {"first": 25, "second": 50}, task_group="g")
    assert decide(scheduler) == [("held", REPLACED)]
    assert scheduler.node("n1").free == {"first": 50, "second": 100}
    scheduler.confirm("held")
    assert decide(scheduler) == [("real", "n1")]
    node = scheduler.node("n1")
    assert [each.key for each in node.allocations] == ["real"]
    assert (node.allocated, node.free) == ({"first": 25, "second": 50}, {"first": 75, "second": 150})
    scheduler.release("a", "real")
    assert decide(scheduler) == [("real", STOPPED)]
    assert scheduler.node("n1").free == node.capacity


def test_each_change_to_a_node_is_one_event():
    scheduler = cluster(manager=(manager := Recorder()))
    scheduler.ask("k", "a", ONE)
    scheduler.schedule()
    scheduler.release("a", "k")
    scheduler.take_decisions()
    scheduler.occupy("other", "n1", FOUR)
    scheduler.update_node("n1", {"cpu": 5})
    reserve(scheduler)
    scheduler.release("a", "big")
    scheduler.drain_node("n1")
    scheduler.drain_node("n1")
    scheduler.undrain_node("n1")
    scheduler.vacate("other")
    scheduler.remove_node("n1")
    assert [(it.time, it.kind, it.key, it.resources["cpu"]) for it in manager.events if it.node == "n1"] == [
        (0, "node_added", None, 4),
        (0, "node_allocated", "k", 1),
        (0, "node_released", "k", 1),
        (0, "node_occupied", None, 4),
        (0, "node_updated", None, 5),
        (3, "node_reserved", "big", 2),
        (3, "node_unreserved", "big", 2),
        (3, "node_drained", None, 5),
        (3, "node_undrained", None, 5),
        (3, "node_occupied", None, 0),
        (3, "node_removed", None, 5),
    ]


def test_a_manager_hears_only_its_own_scheduler():
    cluster(manager=(first := Recorder()))
    heard = len(first.events)
    cluster(manager=(second := Recorder())).drain_node("n1")
    assert (len(first.events), len(second.events)) == (heard, heard + 1)
