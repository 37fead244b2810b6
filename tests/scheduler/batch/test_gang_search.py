"""The search for a gang's layout, with plugins that the engine cannot see into."""

import random
from collections import Counter
from itertools import product

import pytest

from moorage import Gpu, Plugin, PluginError, ResourceManager, Scheduler
from tests.properties.policies import FewPerNode
from tests.scheduler.batch.helpers import PREEMPTOR, cluster, confirmed, decide, held, members, queue, run, started

both_paths = pytest.mark.parametrize("full_scan", [False, True])


def gang(scheduler, *asks, **options):
    """Each ask is cores, or the arguments of `ask`."""
    scheduler.add_app("m", "root.default", gang=len(asks))
    for index, each in enumerate(asks):
        scheduler.ask(f"m{index}", "m", **({"resources": {"cpu": each}} if isinstance(each, int) else each), **options)


class OnePerNode(Plugin):
    """Refuses only in `reserve`."""

    def __init__(self):
        self.taken = set()

    def reserve(self, ask, node):
        if ask.app == "m":
            if node.id in self.taken:
                return "a member is there"
            self.taken.add(node.id)
        return None

    def unreserve(self, ask, node):
        if ask.app == "m":
            self.taken.remove(node.id)


@both_paths
def test_a_gang_evicts_where_reserve_will_accept_its_members(full_scan):
    scheduler = cluster(
        queue("default"), nodes=(4, 4), plugins=[OnePerNode], full_scan=full_scan, preemption="priority"
    )
    run(scheduler, "default", "n1", a=4)
    run(scheduler, "default", "n2", b=4)
    members(scheduler, "m", 2, **PREEMPTOR)
    assert sorted(decide(scheduler)[1]) == ["a", "b"]
    assert sorted(confirmed(scheduler).values()) == ["n1", "n2"]


@both_paths
@pytest.mark.parametrize("plugin", [OnePerNode, FewPerNode])
def test_a_gang_that_reserve_would_stop_evicts_nothing_and_holds_nothing(plugin, full_scan):
    scheduler = cluster(queue("default"), nodes=(8,), plugins=[plugin], full_scan=full_scan, preemption="priority")
    run(scheduler, "default", victim=8)
    members(scheduler, "m", 4, **PREEMPTOR | {"created": -9999})
    assert (decide(scheduler), held(scheduler)) == (({}, []), {})


def test_room_is_held_where_reserve_will_accept_the_members():
    plugin = OnePerNode()
    scheduler = cluster(queue("default"), nodes=(4, 4), plugins=[plugin], hold_share=1)
    run(scheduler, "default", "n1", a=4)
    run(scheduler, "default", "n2", b=4)
    members(scheduler, "m", 2, created=-9999)
    assert started(scheduler) == {}
    assert (sorted(held(scheduler)), plugin.taken) == (["n1", "n2"], set())


@both_paths
@pytest.mark.parametrize("nodes", [2, 30])
def test_a_member_may_wait_for_another_to_be_placed(nodes, full_scan):
    class BesideChief(Plugin):
        def filter(self, ask, node):
            is_there = any("chief" in each.tags for each in node.allocations)
            return None if "chief" in ask.tags or is_there else "no chief"

        def score(self, ask, node):
            return 0 if node.id == "n1" else 100

    scheduler = cluster(queue("default"), nodes=(4, *[3] * (nodes - 1)), plugins=[BesideChief], full_scan=full_scan)
    gang(scheduler, 2, {"resources": {"cpu": 2}, "tags": {"chief": ""}})
    assert started(scheduler) == {"m0": "n1", "m1": "n1"}


def test_shares_of_devices_are_tried_in_other_orders():
    scheduler = cluster(queue("default"), nodes=())
    scheduler.add_node("n", {"cpu": 8}, devices={"count": 2})
    gang(scheduler, *({"gpu": Gpu(share=share)} for share in (0.4, 0.4, 0.3, 0.3, 0.3, 0.3)))
    assert len(started(scheduler)) == 6


def test_members_of_several_sizes_start_whenever_they_can_be_packed():
    fates = Counter()
    for seed in range(300):
        draw = random.Random(seed)
        nodes, sizes = draw.choices(range(5, 11), k=3), draw.choices(range(2, 7), k=6)
        loads = (
            [sum(size for size, on in zip(sizes, layout, strict=True) if on == node) for node in range(3)]
            for layout in product(range(3), repeat=6)
        )
        fits = sum(sizes) <= sum(nodes) and any(all(map(int.__le__, load, nodes)) for load in loads)
        scheduler = cluster(queue("default"), nodes=nodes)
        gang(scheduler, *sizes)
        assert bool(started(scheduler)) == fits, (nodes, sizes)
        fates[fits] += 1
    assert min(fates.values()) > 50


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("pools", "size"), [(100, 1), (8, 50)])
def test_equal_members_with_overlapping_selectors_fill_every_node(pools, size, seed):
    class Pools(Plugin):
        static = True

        def sign(self, ask):
            return ask.tags["pools"]

        def filter(self, ask, node):
            return None if node.attributes["pool"] in ask.tags["pools"].split() else "another pool"

    draw, asks = random.Random(seed), []
    scheduler = cluster(queue("default"), nodes=(), plugins=[Pools])
    for pool in range(pools):
        cores, allowed = draw.randint(4, 7), " ".join(map(str, [pool, *draw.sample(range(pools), 2)]))
        for index in range(size):
            scheduler.add_node(f"n{pool}-{index}", {"cpu": cores}, {"pool": str(pool)})
            asks.append({"resources": {"cpu": 4}, "tags": {"pools": allowed}})
    draw.shuffle(asks)
    gang(scheduler, *asks)
    assert len(started(scheduler)) == pools * size


def test_the_predicate_may_tell_equal_members_apart():
    class Manager(ResourceManager):
        def predicate(self, ask, node):
            return None if ask.key != "m19" or node.id == "n0" else "only n0"

    scheduler = Scheduler(manager=Manager())
    scheduler.add_nodes({"id": f"n{index}", "capacity": {"cpu": 2}} for index in range(20))
    members(scheduler, "m", 20)
    assert started(scheduler)["m19"] == "n0"


def test_a_fault_in_the_search_leaves_nothing_reserved():
    class Fails(OnePerNode):
        calls = 0

        def reserve(self, ask, node):
            self.calls += 1
            assert self.calls != failing
            return super().reserve(ask, node) if ask.key != "m1" or node.id == "n1" else "only n1"

    faults = 0
    for failing in range(1, 60):  # noqa: B007
        plugin = Fails()
        scheduler = cluster(queue("default"), nodes=(8, 4, 4), plugins=[plugin])
        gang(scheduler, 2, 2, 2)
        try:
            assert started(scheduler)["m1"] == "n1"
        except PluginError:
            faults += 1
            scheduler.audit()
            assert plugin.taken == set()
    assert 10 < faults < 59
