"""Jobs as they run: their progress, their departures, and the accounts of what they use."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from moorage._core import Decision
from moorage.errors import InputError
from moorage.sim.metrics.job_log import JobLog
from moorage.sim.model import CLOCK_LIMIT, Machine, OnEvict, SpeedFunction
from moorage.sim.runners.active_job import ActiveJob, Part, first_finish
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.speed import speed_from_columns

_TICK = 1e-6


@dataclass(frozen=True, slots=True)
class JobModel:
    """How jobs behave, beyond what their rows say."""

    on_evict: OnEvict = "restart"
    restart_seconds: float = 0.0
    speed: SpeedFunction | None = None


class Execution:
    """Counts the work of running jobs, without calling the scheduler. The caller first moves the meter to `now`."""

    def __init__(self, context: RunContext, model: JobModel, machines: Mapping[str, Machine], log: JobLog) -> None:
        self.next_departure = math.inf
        """When the next row of a job finishes."""
        self._meter, self._counters = context.meter, context.counters
        self._model, self._machines, self._log = model, machines, log
        self._departures: list[tuple[float, int, ActiveJob]] = []
        self._serial = 0

    def start(self, job: ActiveJob, allocations: list[Decision], now: float) -> None:
        """Start some members. The job works once its minimum of them run."""
        if job.running:
            self.account(job, now)
        job.accounted = now
        meter, queue, count = self._meter, job.queue, len(allocations)
        starts_whole = count == job.size == job.never_started
        for part, started in job.by_part(allocations):
            part.running += started
            job.gpu_milli += meter.record_usage(part.resources, part.gpu, started, queue.path, 1)
            if job.never_started:
                first_starts = len(started) if starts_whole else job.count_first_starts(started)
                # A gang's row waits from its own arrival, unless a dependency delays it.
                since = self._log.arrival[job.index] if part.row.after else part.row.arrival or 0.0
                job.never_started -= first_starts
                queue.placed += first_starts
                queue.waits.fromlist([now - since] * first_starts)
        job.running += count
        meter.waiting -= count
        if job.running < job.minimum:
            return
        if not job.has_started:
            job.has_started, job.works_from, self._log.start[job.index] = True, now, now
        elif not job.speed or now > self._log.start[job.index]:  # members that join a first start cost nothing
            job.works_from = now + self._model.restart_seconds
        if not job.speed:
            meter.jobs_waiting -= 1
        if job.running > 1 and self._counters.spread:
            names = {each.node or "" for part in job.parts for each in part.running}
            self._counters.spread.record(job.index, [(name, self._machines[name].attributes) for name in names])
        self._set_speed(job, now)

    def depart(self, now: float) -> tuple[ActiveJob, Sequence[Part]]:
        """Stop the rows that are due at `next_departure`, and return them with their job."""
        job = heappop(self._departures)[2]
        self.account(job, now)
        finished, gpu_before = job.parts, job.gpu_milli
        if len(finished) > 1:
            finished = [part for part in job.parts if part.row.duration == job.next_finish]
        for part in finished:
            # The spare members of an elastic job stop waiting.
            self._meter.waiting -= len(part.keys) - len(part.running)
            job.gpu_milli += self._meter.record_usage(part.resources, part.gpu, part.running, job.queue.path, -1)
            job.size -= len(part.keys)
        if job.size:
            job.parts = [part for part in job.parts if part.row.duration != job.next_finish]
            job.done, job.next_finish = float(job.next_finish or 0), first_finish(job.parts)
            job.minimum = job.running = job.size
            job.gpu_time_at_risk *= job.gpu_milli / (gpu_before or 1)
            self._set_speed(job, now)
        else:
            self._find_next_departure()
        return job, finished

    def shrink(self, job: ActiveJob, keys: Collection[str | None], now: float) -> bool:
        """Stop some members of an elastic job, which goes on with the rest.

        Returns whether the job as a whole counts as evicted. It does if every member that stays started at this
        instant, as after a move that gave the new nodes to its spare members.
        """
        self.account(job, now)
        [part] = job.parts
        stopped = [each for each in part.running if each.key in keys]
        part.running = [each for each in part.running if each.key not in keys]
        self._interrupt(job, part, stopped)
        before_now = now - _TICK / 2
        is_evicted = min((it.time for it in stopped), default=now) < before_now < min(it.time for it in part.running)
        if is_evicted:
            self._count_eviction(job)
        job.works_from = now + self._model.restart_seconds
        self._set_speed(job, now)
        return is_evicted

    def evict(self, job: ActiveJob, now: float) -> None:
        """Stop every member that runs. The job keeps its work only if jobs resume."""
        self.account(job, now)
        for part in job.parts:
            self._interrupt(job, part, part.running)
            part.running = []
        if job.speed:
            self._meter.jobs_waiting += 1
            self._count_eviction(job)
        job.speed, job.departure = 0.0, -1
        self._find_next_departure()

    def keeps_work(self, job: ActiveJob, lost: Collection[str | None]) -> bool:
        """Whether the work so far still brings the job nearer to an end once it has lost these members."""
        return (self._model.on_evict == "resume" or job.can_lose(lost)) and job.next_finish is not None

    def account(self, job: ActiveJob, now: float) -> None:
        """Count the job's work and use up to `now`. Call this before its members or its speed change."""
        if job.running and (elapsed := now - job.accounted) > 0:
            restarting = min(elapsed, job.works_from - job.accounted) if job.works_from > job.accounted else 0.0
            job.done += job.speed * (elapsed - restarting)
            self._log.attained[job.index] += elapsed
            if gpu_milli := job.gpu_milli:
                job.queue.gpu_time += gpu_milli * elapsed
                job.gpu_time_at_risk += gpu_milli * (elapsed - restarting)
                self._counters.gpu_time_lost += gpu_milli * restarting
        job.accounted = now

    def _count_eviction(self, job: ActiveJob) -> None:
        self._meter.job_evictions += 1
        self._log.evictions[job.index] += 1
        if self._model.on_evict == "restart":
            self._counters.gpu_time_lost += job.gpu_time_at_risk
            job.done = job.gpu_time_at_risk = 0.0

    def _interrupt(self, job: ActiveJob, part: Part, allocations: list[Decision]) -> None:
        job.gpu_milli += self._meter.record_usage(part.resources, part.gpu, allocations, job.queue.path, -1)
        job.running -= len(allocations)
        job.queue.evictions += len(allocations)
        self._meter.evictions += len(allocations)
        self._meter.waiting += len(allocations)

    def _set_speed(self, job: ActiveJob, now: float) -> None:
        """Work out the job's speed where it now runs, and when its next row finishes at that speed."""
        row, function = job.first, self._model.speed
        if function or row.speed or row.spread_speed or row.min_members:
            machines = [self._machines[each.node or ""] for part in job.parts for each in part.running]
            job.speed = (function or speed_from_columns)(row, machines)
        else:
            job.speed = 1.0
        if (work := job.next_finish) is not None:
            left = (float(work) - job.done) / job.speed if work > job.done and job.speed else 0.0
            end = (job.works_from if job.works_from > now else now) + left
            if not job.speed or end > CLOCK_LIMIT:
                message = f"job {job.name!r} runs at a speed of {job.speed:g} where it was placed, so it never ends"
                raise InputError(message)
            if end % 1:  # the scheduler counts microseconds, and 0.1 + 0.2 must be 0.3
                end = max(now, round(end, 6))
            job.departure = self._serial = self._serial + 1
            heappush(self._departures, (end, job.departure, job))
        self._find_next_departure()

    def _find_next_departure(self) -> None:
        departures = self._departures
        while departures:
            self.next_departure, serial, job = departures[0]
            if job.departure == serial:
                return
            heappop(departures)  # the job has stopped or changed its speed
        self.next_departure = math.inf
