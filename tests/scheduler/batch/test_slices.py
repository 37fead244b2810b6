"""`schedule` with a bound."""

import random
import time
from collections import Counter

import pytest

from moorage import InputError, Plugin, Scheduler
from tests.scheduler.batch.world import PLUGINS, Faulty, World

POLICIES = ("priority", "reclaim", "none")
STEADY_PLUGINS = [kinds for kinds in PLUGINS if Faulty not in kinds]


def in_slices(schedule, scheduler, bound, between=lambda: None):
    """The decisions of each slice, up to the end of the cycle."""
    slices = [schedule(**bound())]
    while scheduler.paused_after:
        assert scheduler.next_deadline == scheduler.now
        assert len(slices) < 2000, "the cycle does not end"
        between()
        slices.append(schedule(**bound()))
    return slices


def joined(slices):
    return [decision for decisions in slices for decision in decisions]


def world_with_a_plain_twin(seed):
    world = World(seed, POLICIES[seed % 3], STEADY_PLUGINS[seed % len(STEADY_PLUGINS)])
    world.twins = [twin := Scheduler(world.loaded, world.kinds)]
    for node, fields in world.nodes.items():
        twin.add_node(node, **fields)
    return world, twin


@pytest.mark.parametrize("seed", range(42))
def test_slices_with_nothing_between_them_decide_as_one_cycle(seed):
    world, twin = world_with_a_plain_twin(seed)
    schedule, rng, counts = twin.schedule, random.Random(seed), []

    def sliced(**_bound):
        slices = in_slices(schedule, twin, lambda: rng.choice([{"steps": 1}, {"steps": 3}, {"seconds": 0}]))
        counts.append(len(slices))
        return joined(slices)

    twin.schedule = sliced
    world.churn(60)  # It compares the twin's decisions and earmarks with those of whole cycles.
    assert max(counts) > 1


@pytest.mark.parametrize("seed", range(42))
def test_with_changes_between_slices_the_queue_drains(seed):
    world, rng = World(seed, POLICIES[seed % 3], STEADY_PLUGINS[seed % len(STEADY_PLUGINS)]), random.Random(seed)
    scheduler, schedule, world.twins = world.scheduler, world.scheduler.schedule, []
    world.decide = lambda: schedule(steps=rng.choice((1, 2, 5)))
    moves_in_a_pause = 0
    for _ in range(6):
        for _ in range(12):
            moves_in_a_pause += bool(scheduler.paused_after)
            world.move()
            world.schedule()  # It audits, and checks each decision against the model.
        in_slices(world.schedule, scheduler, dict)
        assert schedule() == []
    assert moves_in_a_pause


class Doorman(Plugin):
    """Refuses a fixed third of the pairs of an ask and a node."""

    def permit(self, ask, node):
        return "not you" if (int(ask.key) + int(node.id)) % 3 == 0 else None

    def bind(self, ask, node):
        return None


def backlog(plugin, sizes, nodes=4):
    scheduler = Scheduler(plugins=[plugin])
    for number in range(nodes):
        scheduler.add_node(str(number), {"cpu": 8})
    scheduler.add_app("a")
    for number, size in enumerate(sizes):
        scheduler.ask(str(number), "a", {"cpu": size})
    return scheduler


@pytest.mark.parametrize("seed", range(10))
def test_binding_hooks_decide_alike_in_slices(seed):
    rng = random.Random(seed)
    sizes = rng.choices((1, 2, 3, 5), k=30)
    whole, sliced = backlog(Doorman, sizes), backlog(Doorman, sizes)
    for _ in range(3):
        assert joined(in_slices(sliced.schedule, sliced, lambda: {"steps": rng.choice((1, 2, 7))})) == whole.schedule()
        for scheduler in (whole, sliced):
            scheduler.advance(10)
            scheduler.audit()
    assert any(whole.refusals(ask.key) for ask in whole.pending())


class Dawdler(Doorman):
    def pre_filter(self, ask):
        time.sleep(0.0002)

    def pre_bind(self, ask, node):
        time.sleep(0.0003)


def test_the_steps_of_a_timed_slice_repeat_it():
    timed, counted = (backlog(Dawdler, [1] * 40) for _ in range(2))
    while True:
        decisions = timed.schedule(seconds=0.001)
        assert counted.schedule(steps=timed.paused_after) == decisions
        assert counted.paused_after == timed.paused_after
        if not timed.paused_after:
            break
        timed.advance(0.001)
        counted.advance(0.001)
    assert timed.stats() == counted.stats()


def test_binding_hooks_count_as_steps_and_run_before_the_cycle_ends_once_the_clock_moves():
    class Approver(Plugin):
        def permit(self, ask, node):
            return None

    scheduler = backlog(Approver, [1] * 30)
    slices = in_slices(scheduler.schedule, scheduler, lambda: {"steps": 4}, lambda: scheduler.advance(0.01))
    assert len(joined(slices)) == 30
    assert max(map(len, slices)) <= 4
    assert joined(slices[:3])


@pytest.mark.parametrize("invalidates", [False, True])
def test_a_cycle_of_hopeless_asks_ends_although_the_clock_moves(invalidates):
    tries = Counter()

    class Refuser(Plugin):
        def setup(self, context):
            self.context = context

        def pre_filter(self, ask):
            tries[ask.key] += 1
            if invalidates:
                self.context.invalidate()
            return "never"

    scheduler = backlog(Refuser, [1, 2, 3, 4])
    in_slices(scheduler.schedule, scheduler, lambda: {"steps": 1}, lambda: scheduler.advance(0.001))
    sliced = tries.copy()
    tries.clear()
    backlog(Refuser, [1, 2, 3, 4]).schedule()
    assert sliced == tries
    assert len(tries) == 4


def test_the_heartbeat_changes_between_hooks_and_not_within_one():
    beats = []

    class Listener(Plugin):
        def score(self, ask, node):
            before = scheduler.heartbeat
            scheduler.nodes()
            beats.append((before, scheduler.heartbeat))
            return 0

    scheduler = backlog(Listener, [1])
    scheduler.schedule()
    assert len(set(beats)) == len(beats) == 4
    assert all(before == after for before, after in beats)


def test_the_heartbeat_changes_for_each_member_of_a_gang_without_any_hook():
    scheduler = Scheduler()
    scheduler.add_node("n1", {"cpu": 100})
    scheduler.add_app("train", gang={"min_members": 100})
    scheduler.ask_many([f"worker-{number}" for number in range(100)], app="train", resources={"cpu": 1})
    before = scheduler.heartbeat
    assert len(scheduler.schedule()) == 100
    assert scheduler.heartbeat - before >= 100


@pytest.mark.parametrize(
    "bound",
    [{"seconds": -1}, {"seconds": float("nan")}, {"seconds": "1"}, {"steps": 0}, {"steps": 1.5}, {"steps": True}],
)
def test_a_bad_bound_is_named(bound):
    with pytest.raises(InputError, match=f"{next(iter(bound))} must be"):
        Scheduler().schedule(**bound)


def test_a_huge_bound_is_no_bound():
    scheduler = backlog(Plugin, [1] * 5)
    assert len(scheduler.schedule(seconds=float("inf"), steps=10**30)) == 5
    assert scheduler.paused_after is None
