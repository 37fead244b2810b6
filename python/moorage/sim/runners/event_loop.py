"""Run a workload on its own clock: jobs arrive, wait, run, are evicted and depart."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from moorage._core import Decision
from moorage.sim.metrics.counters import QueueTally
from moorage.sim.metrics.idle_reserved import IdleHolds
from moorage.sim.model import Job, demand_milli
from moorage.sim.runners.context import Stage
from moorage.sim.runners.submission import Group, app_id, arrival, group_jobs, launch, submit

MAX_EVICTIONS = 100
"""Queues can preempt each other for ever, so an application that is evicted this often is given up."""

EXPLAINED = 5

_NO_ARRIVAL: tuple[float, Group] = (math.inf, ())


@dataclass(slots=True)
class _App:
    """An application that has jobs left to run."""

    jobs: dict[str, Job]
    queue: QueueTally
    placeholders: dict[str, Job]
    held_since: dict[str, float] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    evictions: int = 0


@dataclass(slots=True)
class _Running:
    job: Job
    app: _App
    allocation: Decision
    since: float


class Clock:
    """The resource manager of a timed run.

    The scheduler's timers can recur for ever, as when an ask keeps trying to preempt. They are followed for `patience`
    seconds after the last arrival, start or stop; then the clock jumps to the next event, or the run ends.
    """

    def __init__(self, stage: Stage, patience: float, holds: IdleHolds, *, atomic_gangs: bool) -> None:
        self._stage = stage
        self._submit = partial(submit, stage.scheduler, stage.partition, atomic=atomic_gangs)
        self._holds, self._idle_milli = holds, 0
        self._scheduler, self._meter, self._tally = stage.scheduler, stage.meter, stage.tally
        self._patience = patience
        self._now = self._last_change = 0.0
        self._apps: dict[str, _App] = {}
        self._running: dict[str, _Running] = {}
        self._departures: list[tuple[float, int, _Running]] = []
        self._sequence = itertools.count()
        self._ended = 0

    def run(self, workload: Sequence[Job]) -> None:
        """Go on until nothing more can happen."""
        groups = group_jobs(job for job in workload if job.arrival is not None)
        total = sum(map(len, groups))
        arrivals = ((arrival(group), group) for group in groups)
        next_arrival, group = next(arrivals, _NO_ARRIVAL)
        while (moment := min(next_arrival, self._next_departure(), self._next_timer())) < math.inf:
            self._tally.gpu_time_held += self._idle_milli * max(0.0, moment - self._now)
            self._now = max(self._now, moment)
            self._scheduler.advance(max(0.0, moment - self._scheduler.now))
            while self._next_departure() <= self._now:
                self._depart(heapq.heappop(self._departures)[2])
            arrived = []
            while next_arrival <= self._now:
                arrived.append(self._arrive(group))
                next_arrival, group = next(arrivals, _NO_ARRIVAL)
            while self._act_on(self._scheduler.schedule()):
                pass
            self._idle_milli = self._holds.gpu_milli() if self._meter.waiting and self._meter.gpu_capacity else 0
            for name in arrived:
                self._explain(name)
            self._stage.progress(self._ended, total)
        self._finish()

    def _next_departure(self) -> float:
        while self._departures:
            time, _, running = self._departures[0]
            if self._running.get(running.job.name) is running:
                return time
            heapq.heappop(self._departures)  # it was evicted
        return math.inf

    def _next_timer(self) -> float:
        deadline = self._scheduler.next_deadline if self._meter.waiting else None
        return math.inf if deadline is None or deadline > self._last_change + self._patience else deadline

    def _changing(self) -> None:
        self._meter.move_to(self._now)
        self._last_change = self._now

    # Jobs

    def _arrive(self, group: Group) -> str:
        self._changing()
        placeholders = self._submit(group)
        name = app_id(group)
        app = self._apps[name] = _App(
            {job.name: job for job in group}, self._stage.queue_of(name, group[0]), placeholders
        )
        app.queue.submitted += len(group)
        self._meter.waiting += len(group)
        return name

    def _explain(self, name: str) -> None:
        """Note why an application that has just arrived waits, if it does."""
        if (app := self._apps.get(name)) and not app.started:
            keys = [key for key in app.placeholders or app.jobs if key not in app.held_since]
            if keys:
                self._stage.reasons.waits(keys[0])

    def _start(self, job: Job, app: _App, allocation: Decision) -> None:
        self._changing()
        self._meter.book(job, allocation, app.queue.path)
        self._meter.waiting -= 1
        running = self._running[job.name] = _Running(job, app, allocation, self._now)
        if job.duration is not None:
            end = round(self._now + job.duration, 6)  # to the scheduler's microsecond, so that 0.1 + 0.2 is 0.3
            heapq.heappush(self._departures, (end, next(self._sequence), running))
        if job.name not in app.started:
            app.started.add(job.name)
            app.queue.placed += 1
            app.queue.waits.append(self._now - (job.arrival or 0.0))

    def _stop(self, running: _Running) -> float:
        """Returns the GPU time that the job used."""
        self._changing()
        del self._running[running.job.name]
        self._meter.book(running.job, running.allocation, running.app.queue.path, -1)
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

    def _act_on(self, decisions: Sequence[Decision]) -> bool:
        """Returns whether the scheduler was told something, and so may have more to decide."""
        ready: list[str] = []
        broken: dict[str, Decision] = {}
        confirmed = False
        while self._follow(decisions, ready, broken):
            confirmed = True
            self._scheduler.confirm()
            decisions = self._scheduler.take_decisions()
        # Applications are withdrawn last, so that no decision still to be read is about an earlier life of theirs.
        for name, cause in broken.items():
            self._withdraw(name, cause)
        for name in ready:
            if name not in broken:
                app = self._apps[name]
                self._stop_holding(app)
                launch(self._scheduler, list(app.jobs.values()))
        return bool(confirmed or ready or broken)

    def _follow(self, decisions: Sequence[Decision], ready: list[str], broken: dict[str, Decision]) -> bool:
        """Start what was allocated, and list the gangs that are complete and the applications that cannot go on.

        Returns whether there are releases to confirm.
        """
        self._stage.record(decisions)
        unconfirmed = False
        for decision in decisions:
            name, key, kind = decision.app, decision.key or "", decision.kind
            if kind == "allocation":
                app = self._apps[name]
                if key not in app.placeholders:
                    self._start(app.jobs[key], app, decision)
                    continue
                app.held_since[key] = self._now
                if len(app.held_since) == len(app.placeholders):
                    ready.append(name)
            elif kind == "rejection":
                broken.setdefault(name, decision)
            elif decision.needs_confirm:
                unconfirmed = True
                if decision.termination != "PLACEHOLDER_REPLACED":
                    broken.setdefault(name, decision)
        return unconfirmed

    def _withdraw(self, name: str, cause: Decision) -> None:
        """Take a whole application back and, unless it was rejected, submit what is left of it again."""
        app = self._apps[name]
        self._scheduler.remove_app(name)
        self._stop_holding(app)
        for running in self._running_of(app.jobs):
            self._tally.gpu_time_lost += self._stop(running)
            self._meter.waiting += 1
            self._meter.evictions += 1
            app.queue.evictions += 1
        if cause.kind == "rejection":
            rejected = len(app.jobs.keys() - app.started)
            app.queue.rejected += rejected
            self._tally.rejections[cause.reason or ""] += rejected
            self._tally.abandoned += len(app.jobs) - rejected
            self._forget(name)
            return
        if cause.termination == "TIMEOUT":
            self._tally.gang_timeouts += 1
        else:
            app.evictions += 1
        if app.evictions < MAX_EVICTIONS:
            app.placeholders = self._submit(list(app.jobs.values()))
        else:
            self._tally.abandoned += len(app.jobs)
            self._forget(name)

    def _forget(self, name: str) -> None:
        self._changing()
        count = len(self._apps.pop(name).jobs)
        self._meter.waiting -= count
        self._ended += count

    def _stop_holding(self, app: _App) -> None:
        for key, since in app.held_since.items():
            self._tally.gpu_time_held += demand_milli(app.placeholders[key].gpu) * max(0.0, self._now - since)
        app.held_since.clear()

    def _running_of(self, names: Iterable[str]) -> list[_Running]:
        return [self._running[name] for name in names if name in self._running]

    def _finish(self) -> None:
        for ask in self._scheduler.pending()[:EXPLAINED]:
            self._tally.still_waiting[ask.key] = [str(blocker) for blocker in self._scheduler.why_pending(ask.key)]
        self._now = self._last_change
        for app in self._apps.values():
            self._stop_holding(app)
            self._tally.unplaced += [job for job in app.jobs.values() if job.name not in app.started]
        for running in self._running.values():
            running.app.queue.gpu_time += demand_milli(running.job.gpu) * (self._now - running.since)
