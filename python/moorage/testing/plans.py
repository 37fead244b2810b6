"""What one call of `plan` did, kept after the call, for a state machine's invariants."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps

from moorage._core import Cycle, Job, Resources
from moorage.framework.compile import Hook
from moorage.framework.plugin import Context, Plugin


@dataclass(frozen=True)
class JobRecord:
    """A job's attributes when the plan ended or, if the plan evicted it, when the plan began."""

    key: str
    resources: Resources
    gpus: float
    priority: int
    created: float
    duration: float
    remaining: float
    attained: float
    nodes: tuple[str, ...]
    queue: str
    user: str
    tags: Mapping[str, str]
    delay: float = 0
    """For a job that waits: by how long the later jobs that this plan started put off its earliest start."""


@dataclass(frozen=True)
class PlanRecord:
    """Each list is in order of arrival. To be promised room counts as starting."""

    now: float
    started: Sequence[JobRecord] = ()
    evicted: Sequence[JobRecord] = ()
    running: Sequence[JobRecord] = ()
    waiting: Sequence[JobRecord] = ()


class PlanRecorder:
    """A `PluginObserver` that records each call of `plan` that returns."""

    def __init__(self) -> None:
        self.records: list[PlanRecord] = []
        self.has_plans = False

    def instrument(self, plugin: Plugin, hooks: dict[str, Hook]) -> tuple[dict[str, Hook], Callable[..., Context]]:
        if (plan := hooks.get("plan")) is None:
            return hooks, Context
        self.has_plans = True
        return hooks | {"plan": wraps(plan)(partial(self._record, plan))}, Context

    def _record(self, plan: Hook, cycle: Cycle) -> object:
        # A gang that has lost members may wait although some of it runs, and may go on waiting after a start.
        # One that has its minimum, and is pending only because it can grow, neither waits nor starts.
        before = {job: _copy(job) for job in cycle.running()}
        members_before = {job: len(job.nodes) for job in cycle.pending() if job not in before}
        reply = plan(cycle)
        started = [job for job, members in members_before.items() if len(job.nodes) > members]
        running = sorted({*cycle.running(), *started})
        waiting = [job for job in cycle.pending() if job not in running]
        # Evicting a gang that already ran in part would undo more than its start, so it counts in no `delay`.
        undoable = [job for job in started if not members_before[job]]
        record = PlanRecord(
            cycle.now,
            started=[_copy(job) for job in started],
            evicted=[was for job, was in before.items() if not job.nodes],
            running=[_copy(job) for job in running],
            waiting=[_copy(job, _delay(cycle, job, [other for other in undoable if other > job])) for job in waiting],
        )
        self.records.append(record)
        return reply


def _delay(cycle: Cycle, job: Job, overtakers: Sequence[Job]) -> float:
    if not overtakers:
        return 0
    with cycle.trial():
        for other in overtakers:
            cycle.evict(other)
        unhindered = cycle.earliest_start(job)
    return 0 if unhindered == math.inf else max(0.0, cycle.earliest_start(job) - unhindered)


def _copy(job: Job, delay: float = 0) -> JobRecord:
    names = JobRecord.__dataclass_fields__.keys() - {"delay"}
    return JobRecord(**{name: getattr(job, name) for name in names}, delay=delay)
