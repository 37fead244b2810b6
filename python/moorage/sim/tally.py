"""Count what became of each job."""

from __future__ import annotations

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from moorage.sim.model import MILLI, Job
from moorage.sim.result import QueueResult, Waits


def gpu_hours(milli_seconds: float) -> float:
    """Thousandths of a device times seconds, in the unit of a report."""
    return round(milli_seconds / MILLI / 3600, 4)


def summarise_waits(waits: Iterable[float]) -> Waits | None:
    """Percentiles by nearest rank, or `None` without any wait."""
    ordered = sorted(waits)
    if not ordered:
        return None
    ranks = (round(ordered[math.ceil(len(ordered) * rank / 100) - 1], 3) for rank in (50, 90, 99, 100))
    return Waits(len(ordered) - ordered.count(0), round(math.fsum(ordered) / len(ordered), 3), *ranks)


@dataclass(slots=True)
class QueueTally:
    """The counts of one queue."""

    submitted: int = 0
    placed: int = 0
    rejected: int = 0
    evictions: int = 0
    gpu_time: float = 0.0
    waits: array[float] = field(default_factory=lambda: array("d"))

    def result(self) -> QueueResult:
        """The counts as they are reported."""
        return QueueResult(
            submitted=self.submitted,
            placed=self.placed,
            rejected=self.rejected,
            unplaced=self.submitted - self.placed - self.rejected,
            evictions=self.evictions,
            gpu_hours=gpu_hours(self.gpu_time),
            wait_seconds=summarise_waits(self.waits),
        )


@dataclass(slots=True)
class Tally:
    """The counts of one run. GPU time is in thousandths of a device times seconds."""

    queues: defaultdict[str, QueueTally] = field(default_factory=lambda: defaultdict(QueueTally))
    rejections: Counter[str] = field(default_factory=Counter)
    unplaced: list[Job] = field(default_factory=list)
    still_waiting: dict[str, list[str]] = field(default_factory=dict)
    unusable: int = 0
    abandoned: int = 0
    gang_timeouts: int = 0
    gpu_time_lost: float = 0.0
    gpu_time_held: float = 0.0
    allocation_by_arrived: dict[int, float] = field(default_factory=dict)
