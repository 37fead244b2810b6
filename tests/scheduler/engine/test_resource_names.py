"""The ids of resource names are reused once nothing needs them."""

from random import Random

import pytest

from moorage import InputError, Scheduler


def scheduler_with(**options):
    scheduler = Scheduler(**options)
    scheduler.add_app("app")
    return scheduler


def churn(scheduler, count=1500):
    for index in range(count):
        scheduler.ask("passing", "app", {f"example.com/gone{index}": 1})
        scheduler.withdraw("passing")


def test_asks_long_gone_keep_no_node_out():
    scheduler = scheduler_with()
    scheduler.ask_many([{"key": f"a{index}", "resources": {f"r{index}": 1}} for index in range(1021)], app="app")
    with pytest.raises(InputError, match="limit of 1024 resource names"):
        scheduler.add_node("n", {"new": 1, "newer": 1})
    scheduler.release_many(f"a{index}" for index in range(2))
    scheduler.add_node("n", {"new": 1, "newer": 2})
    assert scheduler.node("n").capacity == {"new": 1, "newer": 2}
    scheduler.audit()


def test_names_that_one_call_has_read_are_not_freed_during_it():
    scheduler, capacity = scheduler_with(), {f"r{index}": index + 1 for index in range(500)}
    scheduler.add_node("n", capacity)
    assert scheduler.node("n").capacity == capacity


def test_what_is_in_use_or_in_a_snapshot_keeps_its_name():
    leaf = {"name": "default", "resources": {"max": {"limited": 1}}}
    config = {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [leaf]}]}]}
    scheduler = scheduler_with(config=config)
    scheduler.add_node("n", {"offered": 2})
    scheduler.set_overhead("n", {"overhead": 3})
    scheduler.add_node("removed", {"former": 4})
    scheduler.ask("waiting", "app", {"wanted": 5})
    scheduler.ask("withdrawn", "app", {"unwanted": 6})
    node, ask = scheduler.node("removed"), scheduler.find("withdrawn")
    scheduler.remove_node("removed")
    scheduler.withdraw("withdrawn")
    assert not scheduler.schedule()
    churn(scheduler)
    assert (node.capacity, ask.resources) == ({"former": 4}, {"unwanted": 6})
    assert (scheduler.node("n").capacity, scheduler.node("n").occupied) == ({"offered": 2}, {"overhead": 3})
    assert scheduler.queue("root.default").max == {"limited": 1}
    scheduler.add_node("late", {"wanted": 5})
    assert [(each.key, each.node) for each in scheduler.schedule()] == [("waiting", "late")]
    scheduler.audit()


@pytest.mark.parametrize("seed", range(3))
def test_an_answer_cached_for_a_freed_name_is_not_given_for_its_successor(seed):
    random, scheduler, offered = Random(seed), scheduler_with(), {}
    for index in range(1200):
        if (node := f"n{random.randrange(4)}") in offered:
            scheduler.remove_node(node)
        offered[node] = f"r{index}"
        scheduler.add_node(node, {offered[node]: 1})
        wanted = f"r{index - random.randrange(6)}"
        scheduler.ask("a", "app", {wanted: 1})
        assert [each.node for each in scheduler.schedule()] == [it for it in offered if offered[it] == wanted]
        scheduler.withdraw("a")
    scheduler.audit()
