"""The event loop over a workload's rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from moorage._core import Decision, IdleGpus
from moorage.sim.metrics.job_log import JobLog
from moorage.sim.model import Group, Machine, NodeEvent, job_name
from moorage.sim.readers.members import Members
from moorage.sim.runners.active_job import ActiveJob, activate
from moorage.sim.runners.arrivals import Arrivals
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.event_loop import MAX_EXPLAINED, EventLoop
from moorage.sim.runners.execution import Execution, JobModel
from moorage.sim.runners.lifecycle import Lifecycle
from moorage.sim.runners.node_changes import NodeChanges
from moorage.sim.runners.submission import Submitter
from moorage.sim.runners.timers import Timers


@dataclass(frozen=True, slots=True, kw_only=True)
class Timeline:
    """What a timed run is given to replay."""

    groups: Sequence[Group]
    members: Members
    machines: Sequence[Machine]
    node_events: Sequence[NodeEvent]


class JobLoop(EventLoop):
    """At one instant, departures come first, then node events, and then arrivals."""

    jobs: dict[str, ActiveJob]

    def __init__(
        self,
        context: RunContext,
        timeline: Timeline,
        model: JobModel,
        timers: Timers,
        idle: IdleGpus | None,
        *,
        atomic_gangs: bool,
        has_tree: bool,
    ) -> None:
        super().__init__(context.scheduler, timers, idle)
        self.log = JobLog(timeline.groups)
        self._context, self._groups, self._members = context, timeline.groups, timeline.members
        self._meter, self._counters = context.meter, context.counters
        machines = {machine.name: machine for machine in timeline.machines}
        submitter = Submitter(context.scheduler, context.partition, atomic_gangs, model.restart_seconds, has_tree)
        self._arrivals = Arrivals(timeline.groups, timeline.members)
        self._execution = Execution(context, model, machines, self.log)
        self._lifecycle = Lifecycle(context, submitter, self._execution, timers, self.log)
        self._nodes = NodeChanges(context, self._lifecycle, machines, timeline.node_events)
        self.jobs = self._lifecycle.jobs

    def _next_event(self) -> float | None:
        event = self._arrivals.next_time
        if not self.jobs and event == math.inf:
            return None
        if self._execution.next_departure < event:
            event = self._execution.next_departure
        return self._nodes.next_time if self._nodes.next_time < event else event

    def _process(self, now: float) -> None:
        arrivals, lifecycle, arrived = self._arrivals, self._lifecycle, []
        while self._execution.next_departure <= now:
            lifecycle.note_change(now)
            job = lifecycle.depart(now)
            if arrivals.blocked and not job.size:
                arrivals.complete(job.index, now)
        while self._nodes.next_time <= now:
            if self._meter.origin is not None:  # the run begins with its first arrival
                lifecycle.note_change(now)
            self._nodes.apply_next(now)
        while arrivals.next_time <= now:
            arrived.append(job := arrivals.pop())
            lifecycle.note_change(now)
            lifecycle.submit(job, now)
        self.schedule()
        for job in arrived:
            if not job.has_started and job.name in self.jobs:
                self._sample_wait_reason(job)
        if progress := self._context.progress:
            progress(lifecycle.ended, len(self._groups))

    def _decide(self) -> list[Decision]:
        return self.scheduler.schedule()

    def _act_on(self, decisions: list[Decision], now: float) -> bool:
        return self._lifecycle.act_on(decisions, now)

    def _waiting(self) -> int:
        return self._meter.waiting

    def finish(self) -> None:
        """Close the accounts of the jobs that have not ended."""
        self._counters.gpu_time_idle += self.gpu_time_idle
        for ask in self.scheduler.pending()[:MAX_EXPLAINED]:
            self._counters.still_waiting[ask.key] = [str(blocker) for blocker in self.scheduler.why_pending(ask.key)]
        if self.next_time() < math.inf:
            self._lifecycle.note_change(self.now)
        else:
            self.now = self.timers.last_change
            self._count_blocked()
        for job in self.jobs.values():
            self._lifecycle.count_placeholder_time(job, self.now)
            self._execution.account(job, self.now)
            self.log.outcome[job.index] = "running" if job.speed else "waiting"
            for part in job.parts:
                self._counters.unplaced[part.resources, part.gpu] += job.count_never_started(part)
            if not job.has_started:
                self.log.unplaced[frozenset((part.resources, part.gpu) for part in job.parts)] += 1

    def _count_blocked(self) -> None:
        """Count the jobs that come after one that never completed."""
        for index, dependencies in self._arrivals.blocked.items():
            job = activate(index, self._groups[index], self._members)
            self._lifecycle.count_submitted(job, self._arrivals.times[index])
            self.log.outcome[index] = "blocked"
            if len(self._counters.still_waiting) < MAX_EXPLAINED:
                name = job_name(self._groups[min(dependencies)])
                self._counters.still_waiting[job.name] = [f"it comes after {name}, which never completed"]

    def _sample_wait_reason(self, job: ActiveJob) -> None:
        """Pass the first pending ask of a job that has just arrived, and is waiting, to the sampler."""
        if job.placeholders:
            key = next((key for key in job.placeholders if key not in job.placeholder_starts), None)
        else:
            key = None if job.running else job.parts[0].keys[0]
        if key is not None:
            self._context.wait_reasons.observe(key)
