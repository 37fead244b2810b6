"""Changing the priority, size or duration of an ask."""

import pytest

from moorage import InputError, NotFoundError, QuantityError
from tests.scheduler.engine.builders import APP, cluster, everything, pending, place, placed

QUEUE_MAX = {"queues": [{"name": "default", "resources": {"max": {"cpu": 3}}}]}
USER_MAX = {"queues": [{"name": "default", "limits": [{"limit": "each", "users": ["*"], "maxresources": {"cpu": 3}}]}]}


def test_a_higher_priority_moves_a_pending_ask_ahead():
    scheduler = cluster(nodes=1)
    place(scheduler, "running", {"cpu": 4})
    assert (place(scheduler, "a", {"cpu": 4}), place(scheduler, "b", {"cpu": 4})) == (None, None)
    scheduler.advance(5)
    assert scheduler.update_ask("b", priority=1)
    assert (pending(scheduler), scheduler.find("b").created) == (["b", "a"], 0)
    scheduler.release(APP, "running")
    assert placed(scheduler) == {"b": "n1"}


def test_a_pending_ask_starts_once_it_is_small_enough():
    scheduler = cluster(config=QUEUE_MAX)
    assert place(scheduler, "a", {"cpu": 9}) is None
    assert scheduler.update_ask("a", {"cpu": 4})
    assert (placed(scheduler), scheduler.queue("root").pending["cpu"]) == ({}, 4)
    assert scheduler.update_ask("a", {"cpu": 3})
    assert placed(scheduler) == {"a": "n1"}


@pytest.mark.parametrize(("config", "most"), [(None, 3), (QUEUE_MAX, 2), (USER_MAX, 2)])
def test_running_work_grows_only_within_room_and_quota(config, most):
    scheduler = cluster(nodes=1, config=config)
    assert place(scheduler, "a") == place(scheduler, "b") == "n1"
    before = everything(scheduler)
    assert not scheduler.update_ask("a", {"cpu": most + 1}, priority=7)
    assert not scheduler.update_ask("a", {"cpu": 1, "memory": 1})
    assert (everything(scheduler), scheduler.find("a").priority) == (before, 0)
    assert scheduler.update_ask("a", {"cpu": most})
    assert scheduler.find("a").resources == {"cpu": most}
    assert scheduler.node("n1").allocated["cpu"] == scheduler.queue("root").allocated["cpu"] == most + 1


@pytest.mark.parametrize("config", [None, QUEUE_MAX, USER_MAX])
def test_shrinking_wakes_the_asks_that_then_fit(config):
    scheduler = cluster(nodes=1, config=config)
    assert (place(scheduler, "a", {"cpu": 3}), place(scheduler, "b", {"cpu": 2})) == ("n1", None)
    assert scheduler.update_ask("a", {"cpu": 1})
    assert placed(scheduler) == {"b": "n1"}


def test_work_may_shrink_on_a_node_that_stays_overdrawn():
    scheduler = cluster(nodes=1)
    scheduler.ask("a", APP, {"cpu": 9}, node="n1")
    assert scheduler.update_ask("a", {"cpu": 8})
    assert scheduler.node("n1").free["cpu"] == -4


def test_running_work_does_not_grow_into_earmarked_room():
    scheduler = cluster(nodes=1)
    assert place(scheduler, "a") == place(scheduler, "b") == "n1"
    scheduler.terminate("b")
    assert place(scheduler, "next", {"cpu": 3}) is None
    assert scheduler.find("next").state == "pipelined"
    assert not scheduler.update_ask("a", {"cpu": 2})


def test_a_share_grows_only_on_its_own_device():
    scheduler = cluster(nodes=0)
    scheduler.add_node("n", {"cpu": 4}, devices=2)
    assert place(scheduler, "a", gpu=0.25) == place(scheduler, "b", gpu=0.5) == "n"
    assert not scheduler.update_ask("a", gpu=0.75)
    assert scheduler.update_ask("a", gpu=0.5)
    assert [device.free_share for device in scheduler.node("n").devices] == [0, 1]
    with pytest.raises(InputError, match="number of devices"):
        scheduler.update_ask("a", gpu=2)


def test_lowering_the_priority_of_running_work_lets_it_be_preempted():
    scheduler = cluster(nodes=1, config={"preemption": "priority"})
    place(scheduler, "a", {"cpu": 4}, priority=5)
    assert place(scheduler, "b", {"cpu": 4}, priority=3, allow_preempt_other=True) is None
    assert scheduler.update_ask("a", priority=1)
    assert [(each.key, each.preemptor) for each in scheduler.schedule()] == [("a", "b")]


def test_a_bad_update_changes_nothing():
    scheduler = cluster()
    place(scheduler, "a"), place(scheduler, "leaving")
    scheduler.terminate("leaving")
    scheduler.occupy("foreign", "n1", {"cpu": 1})
    before = everything(scheduler)
    for error, key, changes in [
        (NotFoundError, "unknown", {"priority": 1}),
        (InputError, "leaving", {"priority": 1}),
        (InputError, "foreign", {"priority": 1}),
        (InputError, "a", {"resources": {"cpu": 2}, "priority": "high"}),
        (InputError, "a", {"duration": -1}),
        (QuantityError, "a", {"resources": {"cpu": -1}}),
    ]:
        with pytest.raises(error):
            scheduler.update_ask(key, **changes)
    assert everything(scheduler) == before
