"""`consolidate` against brute force, on small clusters of lone jobs and gangs."""

from collections import Counter
from random import Random

import pytest

from moorage import Gpu, Resources
from moorage.plugins import Consolidate
from moorage.sim import Job, Simulation
from tests.plan.fragmented import draw, gpus_of, load, settle


def outcome(seed, policy, after, reservations):
    """Whether the job started, the GPUs moved, and the least by brute force. Whatever happens, no move is wasted."""
    scheduler = load(case := draw(seed), config={"reservations": reservations}, plugins=[Consolidate(after), policy])
    if after:  # The job has a hold or a reservation by the time that anything is moved.
        scheduler.advance(61), scheduler.schedule(), scheduler.advance(after)
    moved = settle(scheduler, case, Random(seed))
    waiting = {ask.app for ask in scheduler.pending()}
    running = [ask for node in scheduler.nodes() for ask in node.allocations if ask.app != "waiting"]
    assert len(running) == sum(work.members for work in case.running), f"seed {seed} lost work"
    assert not (moved and waiting), f"seed {seed} moved in vain"
    assert len(set(moved)) == len(moved), f"seed {seed} moved a job twice"
    assert not any(work.is_protected for work in moved), seed
    return not waiting, gpus_of(moved), case.least_gpus()


@pytest.mark.parametrize(
    ("seeds", "policy", "after", "reservations"),
    [
        (range(200), "least-allocated", 0, "none"),
        (range(200, 400), "best-fit", 100, "hold"),
        (range(400, 600), "most-allocated", 100, "node"),
    ],
)
def test_it_nearly_always_finds_the_least_moves_and_none_is_in_vain(seeds, policy, after, reservations):
    helpable = [found for seed in seeds if (found := outcome(seed, policy, after, reservations))[2] is not None]
    started = [(gpus, least) for is_started, gpus, least in helpable if is_started]
    assert len(helpable) > len(seeds) / 2
    assert len(started) >= 0.97 * len(helpable)
    # Clearing several nodes may cost less than the least for one, which must not hide an excess elsewhere.
    assert sum(map(max, started)) <= 1.1 * sum(least for _, least in started)


@pytest.mark.parametrize("config", [None, {"reservations": "none"}, {"reservations": "node"}])
def test_in_a_busy_run_each_move_starts_a_job_and_the_moved_job_returns_at_once(config):
    random, decisions = Random(1), []
    sizes = [(Gpu(1, 0.3), 1), (Gpu(1, 0.6), 1), (Gpu(1), 1), (Gpu(2), 1), (Gpu(1), 3), (Gpu(4), 1), (Gpu(4), 2)]
    rows = [
        Job(f"job{number}", Resources({"cpu": 2}), gpu, 40 * number, random.randint(60, 700), nodes=members)
        for number, (gpu, members) in enumerate(random.choices(sizes, k=200))
    ]
    options = {"config": config, "on_evict": "resume", "on_decisions": decisions.extend}
    (simulation := Simulation("7 x cpu=12,gpu=4", rows, plugins=["consolidate", "least-allocated"], **options)).run()
    assert simulation.result().by_job.completed == len(rows)
    moves = [(each.app, each.time) for each in decisions if each.needs_confirm]
    starts = Counter((each.app, each.time) for each in decisions if each.kind == "allocation")
    first_starts = {job.start for job in simulation.result().jobs}
    assert len(moves) > 20
    assert all(starts[move] >= count for move, count in Counter(moves).items())
    assert {round(time, 6) for _, time in moves} <= {round(time, 6) for time in first_starts}
