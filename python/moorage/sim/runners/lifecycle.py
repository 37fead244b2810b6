"""The resource manager of a timed run: it submits jobs, acts on the scheduler's decisions, and ends jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from moorage._core import Decision, sort_decisions
from moorage.sim.metrics.job_log import JobLog
from moorage.sim.model import demand_milli
from moorage.sim.runners.active_job import ActiveJob
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.execution import Execution
from moorage.sim.runners.submission import Submitter
from moorage.sim.runners.timers import Timers

MAX_EVICTIONS = 100
"""Queues can preempt each other for ever, so a job is abandoned after this many evictions in a row without progress."""


@dataclass(slots=True)
class Stop:
    """Why members of one job must stop: the first decision that says so, or `None` for a node's failure."""

    cause: Decision | None
    keys: set[str | None] = field(default_factory=set)


class Lifecycle:
    """Takes each job from its submission to its end, and keeps the counts of what became of it."""

    def __init__(
        self, context: RunContext, submitter: Submitter, execution: Execution, timers: Timers, log: JobLog
    ) -> None:
        self.jobs: dict[str, ActiveJob] = {}
        """The jobs that have been submitted and have not ended."""
        self.ended = 0
        self._context, self._scheduler, self._meter = context, context.scheduler, context.meter
        self._counters, self._record = context.counters, context.record
        self._submitter, self._execution, self._timers, self._log = submitter, execution, timers, log

    def note_change(self, now: float) -> None:
        """Call this before a job arrives, starts or stops, or a node changes."""
        self._meter.advance_to(now)
        timers = self._timers
        timers.last_change, timers.firings, timers.gang_timeouts = now, 0, 0

    def submit(self, job: ActiveJob, now: float) -> None:
        self._submitter.submit(job)
        self.jobs[job.name] = job
        self.count_submitted(job, now)
        self._meter.waiting += job.size
        self._meter.jobs_waiting += 1

    def count_submitted(self, job: ActiveJob, arrival: float) -> None:
        log, index = self._log, job.index
        job.queue = log.queue[index] = self._context.counters_for(job.name, job.first)
        job.queue.submitted += job.size
        log.arrival[index], log.members[index] = arrival, job.size

    def depart(self, now: float) -> ActiveJob:
        """Finish the rows that are due next. Their job has completed if its `size` is then 0."""
        job, finished = self._execution.depart(now)
        if job.size:
            self._scheduler.release_many([key for part in finished for key in part.keys])
        else:
            self._scheduler.remove_app(job.name)
            del self.jobs[job.name]
            self.ended += 1
            self._log.end[job.index], self._log.outcome[job.index] = now, "completed"
        return job

    def act_on(self, decisions: list[Decision], now: float, failed: Mapping[str, Stop] | None = None) -> bool:
        """Act on a cycle's decisions. Returns whether that changed the scheduler's state, so another cycle is due.

        Args:
            failed: The members that were on a node that has failed, by job.
        """
        ready: list[ActiveJob] = []
        others = self._start_allocated(decisions, now, ready)
        if not (others or ready or failed):
            return False
        stops = dict(failed or {})
        while others:
            for each in others:
                if each.termination != "PLACEHOLDER_REPLACED":
                    stops.setdefault(each.app, Stop(each)).keys.add(each.key)
            if not any(each.needs_confirm for each in others):
                break
            self._scheduler.confirm()
            others = self._start_allocated(self._scheduler.take_decisions(), now, ready)
        # Resubmit only after all decisions are read, or an unread one could be taken to be about the new submission.
        for name, stop in stops.items():
            self._stop(self.jobs[name], stop, now)
        for job in ready:
            if job.name not in stops:
                self.count_placeholder_time(job, now)
                self._submitter.replace_placeholders(job)
        return True

    def count_placeholder_time(self, job: ActiveJob, now: float) -> None:
        if job.placeholders:
            for key, since in job.placeholder_starts.items():
                self._counters.gpu_time_idle += demand_milli(job.placeholders[key].gpu) * max(0.0, now - since)
            job.placeholder_starts.clear()

    def _start_allocated(self, decisions: list[Decision], now: float, ready: list[ActiveJob]) -> list[Decision]:
        """Start the allocated members, and return the rejections and the releases to confirm.

        Gangs that now have all their placeholders are added to `ready`.
        """
        if self._record:
            self._record(decisions)
        allocated, others = sort_decisions(decisions)
        for name, allocations in allocated.items():
            job = self.jobs[name]
            if job.placeholders and not (allocations := _without_placeholders(job, allocations, now, ready)):
                continue
            if self._timers.firings:  # otherwise a change has been noted in this step
                self.note_change(now)
            self._execution.start(job, allocations, now)
            if job.done and job.first.min_members:
                self._submitter.correct_estimates(job, allocations)
        return others

    def _stop(self, job: ActiveJob, stop: Stop, now: float) -> None:
        """Shrink an elastic job that keeps its minimum. Stop any other whole, and submit it again if it may be."""
        cause = stop.cause
        if job.running:
            self.note_change(now)
            self._execution.account(job, now)
        if cause is not None and cause.kind == "rejection":
            self._remove(job, now)
            self._drop(job, cause.reason or "", now)
            return
        self._counters.preemptions += cause is not None and cause.preemptor is not None
        if cause is not None and cause.termination == "TIMEOUT":
            self._counters.gang_timeouts += 1
            self._timers.gang_timeouts += 1
        elif job.done > job.best_done and self._execution.keeps_work(job, stop.keys):
            job.best_done, job.setbacks = job.done, 0
        else:
            job.setbacks += 1
        if job.setbacks >= MAX_EVICTIONS:
            self._remove(job, now)
            self._drop(job, None, now)
        elif job.can_lose(stop.keys):
            [part] = job.parts
            if self._execution.shrink(job, stop.keys, now):
                self._submitter.correct_estimates(job, part.running)
            self._submitter.ask(job, part, [key for key in part.keys if key in stop.keys], part.options)
        else:
            self._remove(job, now)
            self._submitter.submit(job)

    def _remove(self, job: ActiveJob, now: float) -> None:
        self._scheduler.remove_app(job.name)
        self.count_placeholder_time(job, now)
        self._execution.evict(job, now)

    def _drop(self, job: ActiveJob, rejection: str | None, now: float) -> None:
        """End a job that was rejected or, without a reason, evicted too often."""
        self.note_change(now)
        del self.jobs[job.name]
        self.ended += 1
        self._meter.waiting -= job.size
        self._meter.jobs_waiting -= 1
        self._log.outcome[job.index] = "abandoned"
        if rejection is None:
            self._counters.abandoned += job.size
            return
        job.queue.rejected += job.never_started
        self._counters.rejections[rejection] += job.never_started
        self._counters.abandoned += job.size - job.never_started
        if not job.has_started:
            self._log.outcome[job.index] = "rejected"
            self._log.rejections[rejection] += 1


def _without_placeholders(
    job: ActiveJob, allocations: list[Decision], now: float, ready: list[ActiveJob]
) -> list[Decision]:
    """Note the placeholders among a gang's allocations, and return the others."""
    placeholders = job.placeholders or {}
    if started := [key for each in allocations if (key := each.key or "") in placeholders]:
        job.placeholder_starts |= dict.fromkeys(started, now)
        if len(job.placeholder_starts) == len(placeholders):
            ready.append(job)
    return [each for each in allocations if each.key not in placeholders]
