"""Run a workload on a virtual clock: jobs arrive, wait, run, are evicted and depart, and nodes come and go."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from moorage._core import Decision
from moorage.sim.metrics.idle_reserved import IdleReservedGpus
from moorage.sim.metrics.job_log import JobLog
from moorage.sim.model import Group, Machine, NodeEvent, demand_milli, job_name
from moorage.sim.readers.members import Members
from moorage.sim.readers.node_events import absent_at_first
from moorage.sim.runners.active_job import ActiveJob
from moorage.sim.runners.arrivals import Arrivals
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.execution import Execution, JobModel
from moorage.sim.runners.submission import Submitter
from moorage.sim.runners.timers import Timers

MAX_EVICTIONS = 100
"""Queues can preempt each other for ever, so a job is abandoned after this many evictions in a row without progress."""

MAX_EXPLAINED = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeline:
    """What a timed run is given to replay."""

    groups: Sequence[Group]
    members: Members
    machines: Sequence[Machine]
    node_events: Sequence[NodeEvent]


@dataclass(slots=True)
class _Stop:
    """Why members of one job must stop: the first decision that says so, or `None` for a node's failure."""

    cause: Decision | None
    keys: set[str | None] = field(default_factory=set)


class EventLoop:
    """The resource manager of a timed run. At one instant, departures come first, then node events, then arrivals."""

    def __init__(
        self,
        context: RunContext,
        timeline: Timeline,
        model: JobModel,
        timers: Timers,
        idle: IdleReservedGpus | None,
        *,
        atomic_gangs: bool,
    ) -> None:
        self.now = 0.0
        self.log = JobLog(timeline.groups)
        self.jobs: dict[str, ActiveJob] = {}
        """The jobs that have been submitted and have not ended."""
        self._context, self._groups, self._members = context, timeline.groups, timeline.members
        self._scheduler, self._meter, self._counters = context.scheduler, context.meter, context.counters
        self._machines = {machine.name: machine for machine in timeline.machines}
        self._node_events = deque(timeline.node_events)
        self._absent = absent_at_first(timeline.node_events)
        for name in self._absent:
            self._meter.record_node(self._machines[name], present=False, now=0.0)
        self._arrivals = Arrivals(timeline.groups)
        self._execution = Execution(context, model, self._machines, self.log)
        self._submitter = Submitter(context.scheduler, context.partition, atomic_gangs, model.restart_seconds)
        self._timers = timers
        self._idle, self._idle_milli = idle, 0
        self._ended = 0

    def next_time(self) -> float:
        """The next instant at which anything happens, or infinity if the run is over."""
        arrival, departure = self._arrivals.next_time, self._execution.next_departure()
        if not self.jobs and arrival == math.inf:
            return math.inf
        event = arrival if arrival < departure else departure
        if self._node_events:
            event = min(event, self._node_events[0].time)
        return self._timers.next_time(event, self._meter.waiting) if self.jobs else event

    def step(self, moment: float) -> None:
        """Move the clock to `moment`, which is not after `next_time`, and process all that is due."""
        if moment > self.now:
            if self._idle_milli:
                self._counters.gpu_time_idle += self._idle_milli * (moment - self.now)
            self.now = moment
        if (seconds := moment - self._scheduler.now) >= 0:
            self._scheduler.advance(seconds)
        self._timers.firings += 1
        now, arrivals, arrived = self.now, self._arrivals, []
        while self._execution.next_departure() <= now:
            self._depart()
        while self._node_events and self._node_events[0].time <= now:
            self._change_node(self._node_events.popleft())
        while arrivals.next_time <= now:
            arrived.append(self._arrive(arrivals.pop()))
        self.schedule()
        for job in arrived:
            if not job.has_started and job.name in self.jobs:
                self._sample_wait_reason(job)
        self._context.progress(self._ended, len(self._groups))

    def schedule(self) -> None:
        """Run cycles, and act on their decisions, until nothing more happens at this instant."""
        while (decisions := self._scheduler.schedule()) and self._handle_decisions(decisions):
            pass
        if self._idle is not None:
            self._idle_milli = self._idle.gpu_milli() if self._meter.waiting else 0

    def finish(self) -> None:
        """Close the accounts of the jobs that have not ended."""
        for ask in self._scheduler.pending()[:MAX_EXPLAINED]:
            self._counters.still_waiting[ask.key] = [str(blocker) for blocker in self._scheduler.why_pending(ask.key)]
        if self.next_time() < math.inf:
            self._note_change()
        else:
            self.now = self._timers.last_change
            self._count_blocked()
        for job in self.jobs.values():
            self._count_placeholder_time(job)
            self._execution.account(job, self.now)
            self.log.outcome[job.index] = "running" if job.speed else "waiting"
            for part in job.parts:
                self._counters.unplaced[part.resources, part.gpu] += job.count_never_started(part)
            if not job.has_started:
                self.log.unplaced[frozenset((part.resources, part.gpu) for part in job.parts)] += 1

    def _note_change(self) -> None:
        self._meter.advance_to(self.now)
        self._timers.note_change(self.now)

    # Jobs

    def _arrive(self, index: int) -> ActiveJob:
        self._note_change()
        job = ActiveJob(index, self._groups[index], self._members)
        self._submitter.submit(job)
        self.jobs[job.name] = job
        self._count_submitted(job, self.now)
        self._meter.waiting += job.size
        self._meter.jobs_waiting += 1
        return job

    def _count_submitted(self, job: ActiveJob, arrival: float) -> None:
        job.queue = self.log.queue[job.index] = self._context.counters_for(job.name, job.first)
        job.queue.submitted += job.size
        self.log.arrival[job.index], self.log.members[job.index] = arrival, job.size

    def _count_blocked(self) -> None:
        """Count the jobs that come after one that never completed."""
        for index in self._arrivals.blocked:
            job = ActiveJob(index, self._groups[index], self._members)
            self._count_submitted(job, self._arrivals.times[index])
            self.log.outcome[index] = "blocked"
            if len(self._counters.still_waiting) < MAX_EXPLAINED:
                name = job_name(self._groups[min(self._arrivals.blocked[index])])
                self._counters.still_waiting[job.name] = [f"it comes after {name}, which never completed"]

    def _sample_wait_reason(self, job: ActiveJob) -> None:
        """Pass the first pending ask of a job that has just arrived, and is waiting, to the sampler."""
        if job.placeholders:
            key = next((key for key in job.placeholders if key not in job.placeholder_starts), None)
        else:
            key = None if job.running else job.parts[0].keys[0]
        if key is not None:
            self._context.wait_reasons.observe(key)

    def _depart(self) -> None:
        self._note_change()
        job, finished = self._execution.depart(self.now)
        if job.size:
            self._scheduler.release_many([key for part in finished for key in part.keys])
            return
        self._scheduler.remove_app(job.name)
        del self.jobs[job.name]
        self._ended += 1
        self.log.end[job.index], self.log.outcome[job.index] = self.now, "completed"
        if self._arrivals.blocked:
            self._arrivals.complete(job.index, self.now)

    # Nodes

    def _change_node(self, event: NodeEvent) -> None:
        name, machine = event.node, self._machines[event.node]
        self._timers.note_change(self.now)
        if name in self._absent:
            if event.event == "join":
                self._absent.remove(name)
                self._meter.record_node(machine, present=True, now=self.now)
                self._scheduler.add_nodes([{**machine.as_node(), "partition": self._context.partition}])
        elif event.event == "join":
            self._scheduler.undrain_node(name)
        elif event.event == "drain":
            self._scheduler.drain_node(name)
        else:
            self._fail_node(machine)

    def _fail_node(self, machine: Machine) -> None:
        # Decisions that timers have made come first, so that the releases below are all due to the failure.
        self._handle_decisions(self._scheduler.take_decisions())
        self._absent.add(machine.name)
        self._meter.record_node(machine, present=False, now=self.now)
        self._scheduler.remove_node(machine.name)
        decisions = self._scheduler.take_decisions()
        stops: dict[str, _Stop] = {}
        for each in decisions:
            if each.kind == "release" and each.node == machine.name and each.app in self.jobs:
                stops.setdefault(each.app, _Stop(None)).keys.add(each.key)
        self._handle_decisions(decisions, stops)

    # Decisions

    def _handle_decisions(self, decisions: Sequence[Decision], stops: dict[str, _Stop] | None = None) -> bool:
        """Act on a cycle's decisions. Returns whether that changed the scheduler's state, so another cycle is due."""
        ready: list[ActiveJob] = []
        stops, confirmed = stops or {}, False
        while self._read_decisions(decisions, ready, stops):
            confirmed = True
            self._scheduler.confirm()
            decisions = self._scheduler.take_decisions()
        # Resubmit only after all decisions are read, or an unread one could be taken to be about the new submission.
        for name, stop in stops.items():
            self._stop(self.jobs[name], stop)
        for job in ready:
            if job.name not in stops:
                self._count_placeholder_time(job)
                self._submitter.replace_placeholders(job)
        return bool(confirmed or ready or stops)

    def _read_decisions(self, decisions: Sequence[Decision], ready: list[ActiveJob], stops: dict[str, _Stop]) -> bool:
        """Start the allocated members, and return whether there are releases to confirm.

        Gangs with all placeholders allocated go in `ready`; rejected, evicted or timed-out jobs in `stops`.
        """
        self._context.record(decisions)
        allocated: dict[str, list[Decision]] = {}
        unconfirmed = False
        for decision in decisions:
            kind = decision.kind
            if kind == "allocation":
                if (name := decision.app) in allocated:
                    allocated[name].append(decision)
                else:
                    allocated[name] = [decision]
            elif decision.needs_confirm or kind == "rejection":
                unconfirmed |= decision.needs_confirm
                if decision.termination != "PLACEHOLDER_REPLACED":
                    stops.setdefault(decision.app, _Stop(decision)).keys.add(decision.key)
        for name, allocations in allocated.items():
            job = self.jobs[name]
            if job.placeholders and not (allocations := self._without_placeholders(job, allocations, ready)):
                continue
            self._note_change()
            self._execution.start(job, allocations, self.now)
        return unconfirmed

    def _without_placeholders(
        self, job: ActiveJob, allocations: list[Decision], ready: list[ActiveJob]
    ) -> list[Decision]:
        """Note the placeholders among a gang's allocations, and return the others."""
        placeholders = job.placeholders or {}
        if started := [key for each in allocations if (key := each.key or "") in placeholders]:
            job.placeholder_starts |= dict.fromkeys(started, self.now)
            if len(job.placeholder_starts) == len(placeholders):
                ready.append(job)
        return [each for each in allocations if each.key not in placeholders]

    def _stop(self, job: ActiveJob, stop: _Stop) -> None:
        """Shrink an elastic job that keeps its minimum. Stop any other whole, and submit it again if it may be."""
        cause = stop.cause
        if job.running:
            self._note_change()
            self._execution.account(job, self.now)
        if cause is not None and cause.kind == "rejection":
            self._remove(job)
            self._drop(job, cause.reason or "")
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
            self._remove(job)
            self._drop(job, None)
        elif job.can_lose(stop.keys):
            self._execution.shrink(job, stop.keys, self.now)
            self._submitter.ask(job, job.parts[0], [key for key in job.parts[0].keys if key in stop.keys])
        else:
            self._remove(job)
            self._submitter.submit(job)

    def _remove(self, job: ActiveJob) -> None:
        self._scheduler.remove_app(job.name)
        self._count_placeholder_time(job)
        self._execution.evict(job, self.now)

    def _drop(self, job: ActiveJob, rejection: str | None) -> None:
        """End a job that was rejected or, without a reason, evicted too often."""
        self._note_change()
        del self.jobs[job.name]
        self._ended += 1
        self._meter.waiting -= job.size
        self._meter.jobs_waiting -= 1
        self.log.outcome[job.index] = "abandoned"
        if rejection is None:
            self._counters.abandoned += job.size
            return
        job.queue.rejected += job.never_started
        self._counters.rejections[rejection] += job.never_started
        self._counters.abandoned += job.size - job.never_started
        if not job.has_started:
            self.log.outcome[job.index] = "rejected"
            self.log.rejections[rejection] += 1

    def _count_placeholder_time(self, job: ActiveJob) -> None:
        if job.placeholders:
            for key, since in job.placeholder_starts.items():
                self._counters.gpu_time_idle += demand_milli(job.placeholders[key].gpu) * max(0.0, self.now - since)
            job.placeholder_starts.clear()
