"""Replay a log of jobs as it happened: each starts at its recorded time, and no scheduler decides."""

import math
from collections.abc import Iterator
from dataclasses import replace
from heapq import heapify, heappop, heappush
from typing import Any

from msgspec import structs

from moorage._core import Decision
from moorage.sim.metrics.job_log import JobLog
from moorage.sim.metrics.meter import new_meter
from moorage.sim.model import Group, demand_milli, job_name, resource_name
from moorage.sim.readers.loading import Loaded
from moorage.sim.readers.starts import StartedJob
from moorage.sim.result import Result, amended
from moorage.sim.runners.active_job import ActiveJob, Part, activate
from moorage.sim.runners.arrivals import arrival_of, group_jobs
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.event_loop import EventLoop
from moorage.sim.runners.summary import summarise
from moorage.sim.runners.timers import Timers

_END, _ARRIVAL, _START = range(3)
"""The order of the events of one instant."""


class RecordedLoop(EventLoop):
    """The scheduler only names each job's queue. A log does not say where jobs ran, so only totals are measured."""

    jobs: dict[str, ActiveJob]

    def __init__(self, context: RunContext, inputs: Loaded) -> None:
        super().__init__(context.scheduler, Timers(0.0), None)
        self._meter = new_meter(inputs.machines, ())
        self._context, self._inputs = replace(context, meter=self._meter), inputs
        self._groups = group_jobs(row for row in inputs.rows if row.arrival is not None)
        self._log, self.jobs, self._ended = JobLog(self._groups), {}, 0
        self._events: list[tuple[float, int, int, int]] = [
            (arrival_of(group), _ARRIVAL, index, 0) for index, group in enumerate(self._groups)
        ]
        """A heap of times, each with the kind of event, the index of the job and that of its part."""
        heapify(self._events)

    def report(self, description: dict[str, Any]) -> Result:
        result = summarise(self._context, self._log, self._inputs.machines, **description)
        timeline = [structs.replace(each, fragmentation_percent=0.0) for each in result.timeline]
        notes = [*result.notes, *self._notes_on_capacity()]
        return amended(result, node_map=[], fragmentation_percent=0.0, timeline=timeline, notes=notes)

    def finish(self) -> None:
        self._meter.advance_to(self.now)
        for job in self.jobs.values():
            for part in job.parts if job.has_started else ():
                if self._end_of(job, part) > self.now:
                    self._account(job, part)

    def _next_event(self) -> float | None:
        return self._events[0][0] if self._events else None

    def _process(self, now: float) -> None:
        while self._events and self._events[0][0] <= now:
            self._meter.advance_to(now)
            _, kind, index, part = heappop(self._events)
            if kind == _ARRIVAL:
                self._arrive(index)
            elif kind == _START:
                self._start(self._job(index))
            else:
                self._end(self._job(index), part)
        if progress := self._context.progress:
            progress(self._ended, len(self._groups))

    def _decide(self) -> list[Decision]:
        return []

    def _act_on(self, decisions: list[Decision], now: float) -> bool:
        return False

    def _waiting(self) -> int:
        return self._meter.waiting

    def _job(self, index: int) -> ActiveJob:
        return self.jobs[job_name(self._groups[index])]

    def _arrive(self, index: int) -> None:
        job = activate(index, self._groups[index], self._inputs.members)
        self.jobs[job.name] = job
        row, scheduler, log = job.first, self.scheduler, self._log
        partition = self._context.partition
        scheduler.add_app(job.name, row.queue, row.user, groups=row.groups, tags=row.tags, partition=partition)
        job.queue = log.queue[index] = self._context.counters_for(job.name, row)
        scheduler.remove_app(job.name)
        scheduler.take_decisions()
        job.queue.submitted += job.size
        log.arrival[index], log.members[index] = self.now, job.size
        self._meter.waiting += job.size
        self._meter.jobs_waiting += 1
        heappush(self._events, (_start_of(self._groups[index]), _START, index, 0))

    def _start(self, job: ActiveJob) -> None:
        job.has_started = True
        job.queue.placed += job.size
        job.queue.waits.fromlist([self.now - self._log.arrival[job.index]] * job.size)
        self._log.start[job.index], self._log.outcome[job.index] = self.now, "running"
        self._meter.waiting -= job.size
        self._meter.jobs_waiting -= 1
        for number, part in enumerate(job.parts):
            self._measure(job, part, 1)
            if (end := self._end_of(job, part)) < math.inf:
                heappush(self._events, (end, _END, job.index, number))

    def _end(self, job: ActiveJob, number: int) -> None:
        self._measure(job, part := job.parts[number], -1)
        self._account(job, part)
        job.size -= len(part.keys)
        if not job.size:
            del self.jobs[job.name]
            self._ended += 1
            self._log.end[job.index], self._log.outcome[job.index] = self.now, "completed"

    def _end_of(self, job: ActiveJob, part: Part) -> float:
        return math.inf if part.row.duration is None else round(self._log.start[job.index] + part.row.duration, 6)

    def _account(self, job: ActiveJob, part: Part) -> None:
        seconds = self._log.attained[job.index] = self.now - self._log.start[job.index]
        job.queue.gpu_time += demand_milli(part.gpu) * len(part.keys) * seconds

    def _measure(self, job: ActiveJob, part: Part, sign: int) -> None:
        """The meter needs a node and a device, so the first stand for all. `report` drops the figures of nodes."""
        place = self._inputs.machines[0].name, (0,)
        self._meter.record_pod(part.resources, place, demand_milli(part.gpu), job.queue.path, sign * len(part.keys))

    def _notes_on_capacity(self) -> Iterator[str]:
        meter = self._meter
        for name, (_, peak), capacity in zip(meter.resources, meter.usage(), meter.capacity, strict=True):
            if peak > capacity:
                share = f"{peak / capacity:.0%} of the nodes'" if capacity else "more than the nodes'"
                yield f"At the peak, jobs held {share} {resource_name(name)}, so --nodes may lack some."


def _start_of(group: Group) -> float:
    """A gang starts with its last row."""
    return max(row.start for row in group if isinstance(row, StartedJob))
