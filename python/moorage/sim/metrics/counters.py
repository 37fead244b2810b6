"""Count what became of each job."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

from msgspec.structs import astuple

from moorage._core import Gpu, Queue, Resources
from moorage.sim.metrics.spread import SpreadLog
from moorage.sim.model import MILLI
from moorage.sim.result import Distribution, QueueResult, WaitRange, Waits

WAIT_BOUNDS = (0, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400)


def gpu_hours(milli_seconds: float) -> float:
    """Convert thousandths of a device times seconds to GPU hours."""
    return round(milli_seconds / MILLI / 3600, 4)


def distribution(values: Iterable[float]) -> Distribution | None:
    """The mean and the percentiles, or `None` without any value."""
    if not (ordered := sorted(values)):
        return None
    ranks = (round(ordered[math.ceil(len(ordered) * rank / 100) - 1], 3) for rank in (50, 90, 99, 100))
    return Distribution(round(math.fsum(ordered) / len(ordered), 3), *ranks)


def summarise_waits(waits: Iterable[float]) -> Waits | None:
    """The distribution of waits, and how many are not zero."""
    ordered = sorted(waits)
    figures = distribution(ordered)
    return Waits(len(ordered) - bisect_right(ordered, 0), *astuple(figures)) if figures else None


def wait_histogram(ordered: Sequence[float]) -> list[WaitRange]:
    """A histogram of sorted waits, which ends at the last bucket that is not empty."""
    ranges, below = [], 0
    for bound in (*WAIT_BOUNDS, None):
        if below < len(ordered):
            end = len(ordered) if bound is None else bisect_right(ordered, bound)
            ranges.append(WaitRange(bound, end - below))
            below = end
    return ranges


@dataclass(slots=True, eq=False)
class QueueCounters:
    """The counts of one user in one queue."""

    path: str
    user: str
    submitted: int = 0
    placed: int = 0
    rejected: int = 0
    evictions: int = 0
    gpu_time: float = 0.0
    waits: array[float] = field(default_factory=lambda: array("d"))


def sum_counters(counters: Iterable[QueueCounters], by: Callable[[QueueCounters], str]) -> dict[str, QueueResult]:
    """Sum the counters by queue or by user, whichever `by` returns."""
    results = {}
    for name, group in groupby(sorted(counters, key=by), by):
        parts = list(group)
        submitted, placed = sum(each.submitted for each in parts), sum(each.placed for each in parts)
        rejected = sum(each.rejected for each in parts)
        results[name] = QueueResult(
            submitted=submitted,
            placed=placed,
            rejected=rejected,
            unplaced=submitted - placed - rejected,
            evictions=sum(each.evictions for each in parts),
            gpu_hours=gpu_hours(sum(each.gpu_time for each in parts)),
            wait_seconds=summarise_waits(chain.from_iterable(each.waits for each in parts)),
        )
    return results


@dataclass(slots=True)
class RunCounters:
    """The counts of one run. GPU time is in thousandths of a device times seconds."""

    queues: dict[tuple[str, str], QueueCounters] = field(default_factory=dict)
    queue_quotas: dict[str, Queue] = field(default_factory=dict)
    """Each queue as first seen, kept because a queue that a placement rule created is removed once it is empty."""
    rejections: Counter[str] = field(default_factory=Counter)
    unplaced: Counter[tuple[Resources, Gpu]] = field(default_factory=Counter)
    """The members that never started, by size."""
    still_waiting: dict[str, list[str]] = field(default_factory=dict)
    spread: SpreadLog = field(default_factory=SpreadLog)
    abandoned: int = 0
    gang_timeouts: int = 0
    preemptions: int = 0
    gpu_time_lost: float = 0.0
    gpu_time_idle: float = 0.0
    allocation_by_arrived: dict[int, float] = field(default_factory=dict)
    fragmentation_by_arrived: dict[int, float] = field(default_factory=dict)
