"""Run a workload on a virtual clock: jobs arrive, wait, run, are evicted and depart."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from moorage._core import Decision
from moorage.sim.metrics.counters import QueueCounters
from moorage.sim.metrics.idle_reserved import IdleReservedGpus
from moorage.sim.model import Job, demand_milli
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.submission import Group, app_id, arrival, group_jobs, replace_placeholders, submit

MAX_EVICTIONS = 100
"""Queues can preempt each other for ever, so an application that is evicted this often is abandoned."""

MAX_EXPLAINED = 5

_NO_ARRIVAL: tuple[float, Group] = (math.inf, ())


@dataclass(slots=True)
class _App:
    """An application that has jobs left to run."""

    jobs: dict[str, Job]
    queue: QueueCounters
    placeholders: dict[str, Job]
    placeholder_starts: dict[str, float] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    evictions: int = 0


@dataclass(slots=True)
class _Running:
    job: Job
    app: _App
    allocation: Decision
    since: float


class EventLoop:
    """The resource manager of a timed run.

    The scheduler's timers can recur for ever, as when an ask keeps trying to preempt. They fire for `timer_horizon`
    seconds after the last arrival, start or stop; then the clock jumps to the next event, or the run ends.
    """

    def __init__(
        self, context: RunContext, timer_horizon: float, idle: IdleReservedGpus, *, atomic_gangs: bool
    ) -> None:
        self._context = context
        self._submit = partial(submit, context.scheduler, context.partition, atomic=atomic_gangs)
        self._idle, self._idle_milli = idle, 0
        self._scheduler, self._meter, self._counters = context.scheduler, context.meter, context.counters
        self._timer_horizon = timer_horizon
        self._now = self._last_change = 0.0
        self._apps: dict[str, _App] = {}
        self._running: dict[str, _Running] = {}
        self._departures: list[tuple[float, int, _Running]] = []
        self._sequence = itertools.count()
        self._ended = 0

    def run(self, workload: Sequence[Job]) -> None:
        """Process arrivals, departures and timers in order of time until none is left."""
        groups = group_jobs(job for job in workload if job.arrival is not None)
        total = sum(map(len, groups))
        arrivals = ((arrival(group), group) for group in groups)
        next_arrival, group = next(arrivals, _NO_ARRIVAL)
        while (moment := min(next_arrival, self._next_departure(), self._next_timer())) < math.inf:
            self._counters.gpu_time_idle += self._idle_milli * max(0.0, moment - self._now)
            self._now = max(self._now, moment)
            self._scheduler.advance(max(0.0, moment - self._scheduler.now))
            while self._next_departure() <= self._now:
                self._depart(heapq.heappop(self._departures)[2])
            arrived = []
            while next_arrival <= self._now:
                arrived.append(self._arrive(group))
                next_arrival, group = next(arrivals, _NO_ARRIVAL)
            while self._handle_decisions(self._scheduler.schedule()):
                pass
            self._idle_milli = self._idle.gpu_milli() if self._meter.waiting and self._meter.gpu_capacity else 0
            for name in arrived:
                self._sample_wait_reason(name)
            self._context.progress(self._ended, total)
        self._finish()

    def _next_departure(self) -> float:
        while self._departures:
            time, _, running = self._departures[0]
            if self._running.get(running.job.name) is running:
                return time
            heapq.heappop(self._departures)  # the job was evicted before this departure
        return math.inf

    def _next_timer(self) -> float:
        deadline = self._scheduler.next_deadline if self._meter.waiting else None
        return math.inf if deadline is None or deadline > self._last_change + self._timer_horizon else deadline

    def _note_change(self) -> None:
        self._meter.advance_to(self._now)
        self._last_change = self._now

    # Jobs

    def _arrive(self, group: Group) -> str:
        self._note_change()
        placeholders = self._submit(group)
        name = app_id(group)
        queue = self._context.counters_for(name, group[0])
        self._apps[name] = _App({job.name: job for job in group}, queue, placeholders)
        queue.submitted += len(group)
        self._meter.waiting += len(group)
        return name

    def _sample_wait_reason(self, name: str) -> None:
        """If an application that has just arrived is waiting, pass its first pending ask to the sampler."""
        if (app := self._apps.get(name)) and not app.started:
            keys = [key for key in app.placeholders or app.jobs if key not in app.placeholder_starts]
            if keys:
                self._context.wait_reasons.observe(keys[0])

    def _start(self, job: Job, app: _App, allocation: Decision) -> None:
        self._note_change()
        self._meter.record_usage(job, allocation, app.queue.path)
        self._meter.waiting -= 1
        running = self._running[job.name] = _Running(job, app, allocation, self._now)
        if job.duration is not None:
            end = round(self._now + job.duration, 6)  # the scheduler counts microseconds; 0.1 + 0.2 must be 0.3
            heapq.heappush(self._departures, (end, next(self._sequence), running))
        if job.name not in app.started:
            app.started.add(job.name)
            app.queue.placed += 1
            app.queue.waits.append(self._now - (job.arrival or 0.0))

    def _stop(self, running: _Running) -> float:
        """Account for a job that has stopped, and return the GPU time that it used."""
        self._note_change()
        del self._running[running.job.name]
        self._meter.record_usage(running.job, running.allocation, running.app.queue.path, -1)
        gpu_time = demand_milli(running.job.gpu) * (self._now - running.since)
        running.app.queue.gpu_time += gpu_time
        return gpu_time

    def _depart(self, running: _Running) -> None:
        self._stop(running)
        self._ended += 1
        name = running.allocation.app
        del running.app.jobs[running.job.name]
        if running.app.jobs:
            self._scheduler.release(name, running.job.name)
        else:
            self._scheduler.remove_app(name)
            del self._apps[name]

    # Decisions

    def _handle_decisions(self, decisions: Sequence[Decision]) -> bool:
        """Act on a cycle's decisions. Returns whether that changed the scheduler's state, so another cycle is due."""
        ready: list[str] = []
        stopped: dict[str, Decision] = {}
        confirmed = False
        while self._read_decisions(decisions, ready, stopped):
            confirmed = True
            self._scheduler.confirm()
            decisions = self._scheduler.take_decisions()
        # Resubmit only after all decisions are read, or an unread one could be taken to be about the new submission.
        for name, cause in stopped.items():
            self._remove_or_resubmit(name, cause)
        for name in ready:
            if name not in stopped:
                app = self._apps[name]
                self._count_placeholder_time(app)
                replace_placeholders(self._scheduler, list(app.jobs.values()))
        return bool(confirmed or ready or stopped)

    def _read_decisions(self, decisions: Sequence[Decision], ready: list[str], stopped: dict[str, Decision]) -> bool:
        """Start the allocated jobs, and return whether there are releases to confirm.

        Gangs with all placeholders allocated go in `ready`; rejected, evicted or timed-out applications in `stopped`.
        """
        self._context.record(decisions)
        unconfirmed = False
        for decision in decisions:
            name, key, kind = decision.app, decision.key or "", decision.kind
            if kind == "allocation":
                app = self._apps[name]
                if key not in app.placeholders:
                    self._start(app.jobs[key], app, decision)
                    continue
                app.placeholder_starts[key] = self._now
                if len(app.placeholder_starts) == len(app.placeholders):
                    ready.append(name)
            elif kind == "rejection":
                stopped.setdefault(name, decision)
            elif decision.needs_confirm:
                unconfirmed = True
                if decision.termination != "PLACEHOLDER_REPLACED":
                    stopped.setdefault(name, decision)
        return unconfirmed

    def _remove_or_resubmit(self, name: str, cause: Decision) -> None:
        """Remove a whole application and, unless it was rejected or is abandoned, resubmit its unfinished jobs."""
        app = self._apps[name]
        self._scheduler.remove_app(name)
        self._count_placeholder_time(app)
        for running in [self._running[key] for key in app.jobs if key in self._running]:
            self._counters.gpu_time_lost += self._stop(running)
            self._meter.waiting += 1
            self._meter.evictions += 1
            app.queue.evictions += 1
        if cause.kind == "rejection":
            rejected = len(app.jobs.keys() - app.started)
            app.queue.rejected += rejected
            self._counters.rejections[cause.reason or ""] += rejected
            self._counters.abandoned += len(app.jobs) - rejected
            self._drop_app(name)
            return
        if cause.termination == "TIMEOUT":
            self._counters.gang_timeouts += 1
        else:
            app.evictions += 1
        if app.evictions < MAX_EVICTIONS:
            app.placeholders = self._submit(list(app.jobs.values()))
        else:
            self._counters.abandoned += len(app.jobs)
            self._drop_app(name)

    def _drop_app(self, name: str) -> None:
        self._note_change()
        count = len(self._apps.pop(name).jobs)
        self._meter.waiting -= count
        self._ended += count

    def _count_placeholder_time(self, app: _App) -> None:
        for key, since in app.placeholder_starts.items():
            self._counters.gpu_time_idle += demand_milli(app.placeholders[key].gpu) * max(0.0, self._now - since)
        app.placeholder_starts.clear()

    def _finish(self) -> None:
        for ask in self._scheduler.pending()[:MAX_EXPLAINED]:
            self._counters.still_waiting[ask.key] = [str(blocker) for blocker in self._scheduler.why_pending(ask.key)]
        self._now = self._last_change
        for app in self._apps.values():
            self._count_placeholder_time(app)
            self._counters.unplaced += [job for job in app.jobs.values() if job.name not in app.started]
        for running in self._running.values():
            running.app.queue.gpu_time += demand_milli(running.job.gpu) * (self._now - running.since)
