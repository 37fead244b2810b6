"""What became of each job, kept in columns so that a million jobs take little memory."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse

from moorage._core import Gpu, Resources
from moorage.sim.metrics.counters import QueueCounters, distribution, sum_counters, summarise_waits, wait_histogram
from moorage.sim.model import Group, job_name
from moorage.sim.result import JobFigures, JobOutcome, JobResult

SLOWDOWN_BOUND = 10.0
"""Bounded slowdown takes a shorter job to have run this many seconds, so that very short jobs do not dominate it."""


class JobLog:
    """Each column has an entry for every job, in the workload's order. A time that has not come is NaN."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self.arrival, self.start, self.end = (array("d", [math.nan]) * len(groups) for _ in range(3))
        self.attained = array("d", [0]) * len(groups)
        self.members, self.evictions = (array("I", [0]) * len(groups) for _ in range(2))
        self.queue: list[QueueCounters | None] = [None] * len(groups)
        """`None` until the job is submitted."""
        self.outcome: list[JobOutcome] = ["waiting"] * len(groups)
        self.already_running: set[int] = set()
        """The jobs that ran when the run began, whose waits it has not seen."""
        self.rejections: Counter[str] = Counter()
        self.unplaced: Counter[frozenset[tuple[Resources, Gpu]]] = Counter()
        """The jobs that never started, by the sizes of their members."""

    def __iter__(self) -> Iterator[JobResult]:
        for index, queue in enumerate(self.queue):
            if queue is None:
                continue
            group, arrival, start, end = self._groups[index], self.arrival[index], self.start[index], self.end[index]
            has_started, has_ended, duration = not math.isnan(start), not math.isnan(end), _duration(group)
            yield JobResult(
                name=job_name(group),
                queue=queue.path,
                user=queue.user,
                members=self.members[index],
                outcome=self.outcome[index],
                arrival=arrival,
                start=start if has_started else None,
                end=end if has_ended else None,
                evictions=self.evictions[index],
                duration=duration,
                attained=round(self.attained[index], 6),
                wait=round(start - arrival, 6) if has_started else None,
                completion_time=round(end - arrival, 6) if has_ended else None,
                bounded_slowdown=round(_slowdown(end - arrival, duration), 6) if has_ended else None,
            )

    def figures(self, never_fit: int) -> JobFigures:
        """The totals and distributions over the jobs that were submitted."""
        by_queue: dict[QueueCounters, QueueCounters] = {}
        completions, slowdowns = array("d"), array("d")
        columns = (self.queue, self._groups, self.outcome, self.arrival, self.start, self.end, self.evictions)
        for index, (queue, group, outcome, arrival, start, end, evictions) in enumerate(zip(*columns, strict=True)):
            if queue is None:
                continue
            if (counts := by_queue.get(queue)) is None:
                counts = by_queue[queue] = QueueCounters(queue.path, queue.user, gpu_time=queue.gpu_time)
            counts.submitted += 1
            counts.evictions += evictions
            if outcome == "rejected":
                counts.rejected += 1
            elif not math.isnan(start):
                counts.placed += 1
                if index not in self.already_running:
                    counts.waits.append(start - arrival)
            if outcome == "completed":
                completions.append(end - arrival)
                slowdowns.append(_slowdown(end - arrival, _duration(group)))
        queues = sum_counters(by_queue.values(), lambda each: each.path)
        waits = sorted(chain.from_iterable(each.waits for each in by_queue.values()))
        return JobFigures(
            completed=len(completions),
            completion_seconds=distribution(completions),
            bounded_slowdown=distribution(slowdowns),
            makespan_seconds=round(max(_known(self.end)) - min(_known(self.arrival)), 6) if completions else None,
            submitted=sum(each.submitted for each in queues.values()),
            placed=sum(each.placed for each in queues.values()),
            rejected=sum(each.rejected for each in queues.values()),
            unplaced=sum(each.unplaced for each in queues.values()),
            never_fit=never_fit,
            evictions=sum(self.evictions),
            abandoned=self.outcome.count("abandoned"),
            wait_seconds=summarise_waits(waits),
            wait_histogram=wait_histogram(waits),
            queues=queues,
            users=sum_counters(by_queue.values(), lambda each: each.user),
            rejections=dict(self.rejections.most_common()),
        )


def _known(times: Sequence[float]) -> Iterator[float]:
    return filterfalse(math.isnan, times)


def _duration(group: Group) -> float | None:
    """The duration of a job's longest row."""
    if len(group) == 1:
        return group[0].duration
    durations = [row.duration for row in group if row.duration is not None]
    return max(durations) if len(durations) == len(group) else None


def _slowdown(completion_time: float, duration: float | None) -> float:
    return max(1.0, completion_time / max(duration or 0.0, SLOWDOWN_BOUND))
