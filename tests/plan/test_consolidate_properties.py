"""`consolidate` against brute force, on small clusters of lone jobs and gangs."""

from random import Random

import pytest

from moorage.plugins import Consolidate
from tests.plan.fragmented import draw, gpus_of, load, settle


def outcome(seed, policy, after):
    """Whether the job started, the GPUs moved, and the least by brute force. Whatever happens, no move is wasted."""
    scheduler = load(case := draw(seed), plugins=[Consolidate(after=after), policy])
    if after:  # The job has a hold by the time that anything is moved.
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
    ("seeds", "policy", "after"),
    [(range(200), "least-allocated", 0), (range(200, 300), "most-allocated", 0), (range(300, 400), "best-fit", 100)],
)
def test_it_nearly_always_finds_the_least_moves_and_none_is_in_vain(seeds, policy, after):
    helpable = [found for seed in seeds if (found := outcome(seed, policy, after))[2] is not None]
    started = [(gpus, least) for is_started, gpus, least in helpable if is_started]
    assert len(helpable) > len(seeds) / 2
    assert len(started) >= 0.97 * len(helpable)
    # Clearing several nodes may cost less than the least for one, which must not hide an excess elsewhere.
    assert sum(map(max, started)) <= 1.1 * sum(least for _, least in started)
