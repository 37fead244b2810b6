"""A node's accounts, in the situations of Volcano's and YuniKorn's node tests."""

import pytest

from moorage import DuplicateError, InputError, NotFoundError, QuantityError
from tests.scheduler.engine.builders import APP, cluster, nonzero, pending, place, placed, reasons


def pod(size):
    return {"cpu": size, "memory": f"{size}G", "pods": 1}


def node_running(capacity, *sizes):
    scheduler = cluster(nodes=1, capacity=capacity)
    for size in sizes:
        scheduler.ask(f"p{size}", APP, pod(size), node="n1")
    return scheduler


def keys_on(node):
    return sorted(ask.key for ask in node.allocations)


def test_running_work_moves_from_free_to_allocated():
    node = node_running({"cpu": "8000m", "memory": "10G", "pods": 20}, 1, 2).node("n1")
    assert node.free == {"cpu": 5, "memory": "7G", "pods": 18}
    assert node.allocated == {"cpu": 3, "memory": "3G", "pods": 2}
    assert node.capacity == {"cpu": 8, "memory": "10G", "pods": 20}
    assert (nonzero(node.releasing), nonzero(node.pipelined), keys_on(node)) == ({}, {}, ["p1", "p2"])


def test_recovered_work_may_overdraw_a_node_which_stays_open():
    scheduler = node_running({"cpu": 2, "memory": "1G", "pods": 20})
    scheduler.ask("heavy", APP, {"cpu": 1, "memory": "2G", "pods": 1}, node="n1")
    assert scheduler.node("n1").free == {"cpu": 1, "memory": "-1G", "pods": 19}
    assert place(scheduler, "wants memory", {"memory": 1}) is None
    assert place(scheduler, "wants cpu", {"cpu": 1}) == "n1"


def test_a_release_gives_back_only_its_own_share():
    scheduler = node_running({"cpu": 8, "memory": "10G", "pods": 10}, 1, 2, 3)
    assert scheduler.release(APP, "p2")
    node = scheduler.node("n1")
    assert node.free == {"cpu": 4, "memory": "6G", "pods": 8}
    assert node.allocated == {"cpu": 4, "memory": "4G", "pods": 2}
    assert keys_on(node) == ["p1", "p3"]


def test_a_node_shrinks_below_its_work_and_recovers():
    whole = {"cpu": 10, "memory": "10G", "pods": 15}
    scheduler = node_running(whole, 1, 2, 6)
    scheduler.update_node("n1", {"cpu": 8, "memory": "8G", "pods": 10})
    shrunk = scheduler.node("n1")
    assert shrunk.free == {"cpu": -1, "memory": "-1G", "pods": 7}
    assert place(scheduler, "late", pod(1)) is None

    scheduler.update_node("n1", whole)
    recovered = scheduler.node("n1")
    assert recovered.free == {"cpu": 1, "memory": "1G", "pods": 12}
    for node in (shrunk, recovered):
        assert node.allocated == {"cpu": 9, "memory": "9G", "pods": 3}
        assert (keys_on(node), node.drained) == (["p1", "p2", "p6"], False)
    assert placed(scheduler) == {"late": "n1"}


def pair(first, second):
    return {"first": first, "second": second}


def test_a_new_node_is_all_free_and_open():
    node = cluster(nodes=1, capacity=pair(100, 100)).node("n1")
    assert node.capacity == node.free == pair(100, 100)
    assert (node.id, node.partition, node.drained) == ("n1", "default", False)
    assert (node.allocations, node.reserved_for, node.devices, dict(node.attributes)) == ((), (), (), {})
    assert nonzero(node.allocated) == nonzero(node.occupied) == {}


def test_a_node_needs_an_id_and_a_capacity():
    for fields in (None, {"capacity": {}}, {"id": "n9"}):
        with pytest.raises(InputError, match="node"):
            cluster().add_nodes([fields])


def test_attributes_and_the_partition_are_kept_as_given():
    partitions = [{"name": name, "queues": [{"name": "default", "submitacl": "*"}]} for name in ("default", "lab")]
    scheduler = cluster(nodes=0, config={"version": 1, "partitions": partitions})
    attributes = {"si/hostname": "h1", "si/instance-type": "HighMem", "GPU-type": "3090", "note": "some words"}
    scheduler.add_node("n1", {"cpu": 4}, attributes, partition="lab")
    assert (scheduler.node("n1").attributes, scheduler.node("n1").partition) == (attributes, "lab")
    assert place(scheduler, "in another partition") is None


@pytest.mark.parametrize(
    ("capacity", "asked", "fits"),
    [
        ({}, {}, True),
        ({}, pair(1, 1), False),
        (pair(10, 10), pair(1, 1), True),
        (pair(10, 1), pair(10, 1), True),
        (pair(10, 10), {"first": 5}, True),
        (pair(10, 1), {"first": 15}, False),
        (pair(10, 10), pair(11, 11), False),
        (pair(10, 10), pair(1, 1) | {"third": 1}, False),
        (pair(10, 10), {"third": 1}, False),
        (pair(10, 10), {"third": 0}, True),
    ],
)
def test_an_ask_fits_if_each_of_its_resources_does(capacity, asked, fits):
    assert (place(cluster(nodes=1, capacity=capacity), "a", asked) == "n1") == fits


def test_fit_is_judged_against_what_is_left():
    scheduler = cluster(nodes=1, capacity=pair(10, 1))
    assert place(scheduler, "half", {"first": 5}) == "n1"
    assert place(scheduler, "whole", pair(10, 1)) is None
    assert place(scheduler, "other half", {"first": 5}) == "n1"


def test_a_negative_ask_never_makes_room():
    with pytest.raises(QuantityError, match="first is negative"):
        place(cluster(nodes=1, capacity=pair(10, 1)), "a", {"first": -1})


def test_allocations_add_up_and_come_off_again():
    scheduler = cluster(nodes=1, capacity=pair(100, 200))
    place(scheduler, "half", pair(50, 100))
    assert scheduler.node("n1").allocated == scheduler.node("n1").free == pair(50, 100)
    place(scheduler, "quarter", pair(25, 50))
    assert (scheduler.node("n1").allocated, scheduler.node("n1").free) == (pair(75, 150), pair(25, 50))
    assert not scheduler.release(APP, "never asked")
    assert scheduler.release(APP, "half")
    assert not scheduler.release(APP, "half")
    assert (scheduler.node("n1").allocated, scheduler.node("n1").free) == (pair(25, 50), pair(75, 150))


def test_an_allocation_is_found_by_its_key_and_listed_once():
    scheduler = cluster(nodes=1)
    scheduler.ask_many(["a", "b"], app=APP, node="n1")
    with pytest.raises(DuplicateError, match="'b'"):
        scheduler.ask("b", APP, node="n1")
    assert keys_on(scheduler.node("n1")) == ["a", "b"]
    assert (scheduler.find("a").node, scheduler.find("a").state) == ("n1", "running")
    with pytest.raises(NotFoundError, match="'c'"):
        scheduler.find("c")


def test_a_smaller_ask_replaces_a_placeholder_and_frees_the_difference():
    scheduler = cluster(nodes=1, capacity=pair(100, 200))
    scheduler.add_app("gang", placeholder_ask=pair(50, 100))
    scheduler.ask("seat", "gang", pair(50, 100), task_group="workers", placeholder=True)
    assert placed(scheduler) == {"seat": "n1"}
    assert scheduler.node("n1").allocated == scheduler.node("n1").free == pair(50, 100)

    scheduler.ask("worker", "gang", pair(25, 50), task_group="workers")
    assert placed(scheduler) == {}
    swapping = scheduler.node("n1")
    assert (swapping.releasing, swapping.pipelined) == (pair(50, 100), pair(25, 50))

    scheduler.confirm("seat")
    assert placed(scheduler) == {"worker": "n1"}
    assert (scheduler.node("n1").allocated, scheduler.node("n1").free) == (pair(25, 50), pair(75, 150))
    scheduler.release("gang", "worker")
    assert (nonzero(scheduler.node("n1").allocated), scheduler.node("n1").free) == ({}, pair(100, 200))


def test_free_follows_capacity_and_the_work_of_other_schedulers():
    scheduler = cluster(nodes=1, capacity=pair(10, 10))
    scheduler.occupy("agent", "n1", pair(1, 1))
    assert (scheduler.node("n1").occupied, scheduler.node("n1").free) == (pair(1, 1), pair(9, 9))
    scheduler.update_node("n1", pair(5, 5))
    assert scheduler.node("n1").free == pair(4, 4)
    scheduler.occupy("hog", "n1", pair(1, 9))
    assert (scheduler.node("n1").occupied, scheduler.node("n1").free) == (pair(2, 10), pair(3, -5))
    assert place(scheduler, "a", pair(1, 1)) is None

    assert (scheduler.vacate("hog"), scheduler.vacate("hog")) == (True, False)
    assert placed(scheduler) == {"a": "n1"}
    node = scheduler.node("n1")
    assert (node.allocated, node.occupied, node.free) == (pair(1, 1), pair(1, 1), pair(3, 3))
    assert scheduler.queue("root").allocated == pair(1, 1)


def test_a_drained_node_keeps_its_work_and_takes_no_more():
    scheduler = cluster(nodes=1)
    place(scheduler, "before")
    scheduler.drain_node("n1")
    assert place(scheduler, "after") is None
    assert (scheduler.node("n1").drained, keys_on(scheduler.node("n1"))) == (True, ["before"])
    assert reasons(scheduler, "after") == ["1 of 1 nodes are drained"]
    scheduler.undrain_node("n1")
    assert placed(scheduler) == {"after": "n1"}


def test_removing_a_node_releases_its_work():
    scheduler = cluster(nodes=1)
    place(scheduler, "ours")
    scheduler.occupy("theirs", "n1", {"cpu": 1})
    scheduler.remove_node("n1")
    assert [(each.kind, each.key, each.needs_confirm) for each in scheduler.schedule()] == [("release", "ours", False)]
    assert (nonzero(scheduler.queue("root").allocated), pending(scheduler)) == ({}, [])
    scheduler.add_node("n1", {"cpu": 4})
    assert scheduler.node("n1").free == {"cpu": 4}


def with_old_ask(resources):
    """A node with 3 of 10 free, and an ask that has waited long enough to reserve."""
    scheduler = cluster(nodes=1, capacity={"first": 10}, config={"reservations": "node"})
    place(scheduler, "running", {"first": 7})
    place(scheduler, "old", resources)
    scheduler.advance(3)
    assert placed(scheduler) == {}
    return scheduler


@pytest.mark.parametrize("resources", [{"first": 15}, {"third": 1}])
def test_an_ask_that_the_node_could_never_hold_does_not_reserve_it(resources):
    assert with_old_ask(resources).node("n1").reserved_for == ()


def test_a_reserved_node_takes_only_the_ask_that_reserved_it():
    scheduler = with_old_ask({"first": 5})
    scheduler.add_app("ap")
    scheduler.ask("ol", "ap", {"first": 1})
    scheduler.ask("sibling", APP, {"first": 1})
    assert placed(scheduler) == {}
    scheduler.advance(3)
    assert (placed(scheduler), scheduler.node("n1").reserved_for) == ({}, ("old",))
    scheduler.release(APP, "running")
    assert next(iter(placed(scheduler).items())) == ("old", "n1")
    assert scheduler.node("n1").reserved_for == ()


def test_only_its_own_ask_ends_a_reservation():
    scheduler = with_old_ask({"first": 5})
    place(scheduler, "other", {"first": 5})
    scheduler.release(APP, "other")
    assert scheduler.node("n1").reserved_for == ("old",)
    scheduler.release(APP, "old")
    assert scheduler.node("n1").reserved_for == ()
