"""Workloads on which an engine's cost easily grows faster than its input."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benches.drivers import storm
from benches.drivers.backlog import Backlog, Mix
from benches.harness import Options, Row, cpu_timed, growth, least
from benches.workloads import hpc
from moorage import sim

TITLE = "Cliffs: the CPU time at ten times the input"
SHARES_MACHINE = True

LIMIT = 10
WAITING = 200
STEPS = 1000
STEP_SECONDS = 4.0
"""A backlog's steps end early after this much CPU time, at the same step for both sizes."""
NODES = 500
REPEAT_SECONDS = 3.0
"""A storm is repeated, up to five times, until it has taken this long."""
JOBS = 2000
LOG_REPEAT_SECONDS = 60.0
NOTE = "A backlog's cost is that of one job ending and another arriving, on 500 full nodes of 8 GPUs."

_WEIGHTED = {"shares": "weighted"}


def rows(options: Options) -> Iterator[Row]:
    yield from _backlogs(options)
    yield from _storms(options.sized(NODES, least=40))
    jobs = options.sized(JOBS)
    yield _row(f"An HPC log, from {jobs:,} jobs", *_at_both_sizes(_simulate_log, jobs, LOG_REPEAT_SECONDS))


def _row(name: str, before: float, after: float) -> Row:
    return growth(name, 1000 * before, 1000 * after, LIMIT)


def _backlogs(options: Options) -> Iterator[Row]:
    few, many, steps = options.sized(WAITING), options.sized(10 * WAITING), options.sized(STEPS)
    for name, mix, waiting in (
        ("that preempts by priority", Mix({"preemption": "priority"}, preempts=True, priorities=True), few),
        ("that reclaims guarantees", Mix(guarantees=True, preempts=True), few),
        ("that reclaims weighted shares", Mix(_WEIGHTED, preempts=True), few),
        ("under weighted shares with a half-life", Mix({**_WEIGHTED, "half_life": 3600}), few),
        ("of four sizes", Mix(), many),
        ("with gangs", Mix(gangs=True), few),
        ("of distinct sizes", Mix(distinct_sizes=True), few),
        ("of distinct sizes", Mix(distinct_sizes=True), many),
    ):
        costs = _step_seconds(Backlog(mix, waiting), Backlog(mix, 10 * waiting), steps)
        yield _row(f"A backlog {name}, from {waiting:,} jobs", *costs)
    costs = _step_seconds(Backlog(Mix(_WEIGHTED), many, queues=10), Backlog(Mix(_WEIGHTED), many, queues=100), steps)
    yield replace(_row(f"A backlog of {many:,} under weighted shares, from 10 queues", *costs), note=NOTE)


def _step_seconds(small: Backlog, large: Backlog, steps: int) -> tuple[float, float]:
    """The mean cost of a step in each. They take turns of several steps, so that each runs with warm caches."""
    before = after = 0.0
    taken, turn = 0, 10
    while taken < steps and before + after < STEP_SECONDS:
        before += sum(cpu_timed(small.step) for _ in range(turn))
        after += sum(cpu_timed(large.step) for _ in range(turn))
        taken += turn
    small.scheduler.audit()
    large.scheduler.audit()
    return before / taken, after / taken


def _storms(usual: int) -> Iterator[Row]:
    for name, case, nodes in (
        ("A preemptor against gangs of a fifth of the nodes", storm.large_victim_gangs, usual),
        ("A preemptor against gangs of 16", storm.small_victim_gangs, usual),
        ("A gang that preempts a fifth of the nodes", storm.preempting_gang, usual),
        # Both the nodes and the preemptors grow here, so the whole storm may take a hundred times as long.
        ("Each of a storm of preemptors", storm.many_preemptors, usual // 5),
        ("Churn while 50 preemptors cannot win", storm.hopeless_preemptors, usual),
    ):
        for policy in ("priority", "reclaim"):
            costs = _at_both_sizes(partial(case, policy=policy), nodes)
            yield _row(f"{name}, under {policy}, from {nodes:,} nodes", *costs)


def _at_both_sizes(seconds: Callable[[int], float], size: int, repeat_for: float = REPEAT_SECONDS) -> list[float]:
    """The small case is a mean of ten runs. One short run can dodge the machine's noise, and a long one cannot."""
    small, large = lambda: fmean(seconds(size) for _ in range(10)), lambda: seconds(10 * size)
    return least(small, large, seconds=repeat_for)


def _simulate_log(jobs: int) -> float:
    with TemporaryDirectory() as folder:
        log = Path(folder, "jobs.swf")
        hpc.write_log(log, jobs)
        start = time.process_time()
        result = sim.simulate(f"{hpc.NODES} x cpu={hpc.CORES}", log)
        seconds = time.process_time() - start
    if result.unplaced:
        raise RuntimeError(f"{result.unplaced} jobs of the log never ran")
    return seconds
