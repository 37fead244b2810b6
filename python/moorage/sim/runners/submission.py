"""How jobs become applications and asks. Gangs and their placeholders are submitted here too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moorage._core import Decision, Resources
from moorage.scheduler import Scheduler
from moorage.sim.model import topology_of
from moorage.sim.runners.active_job import ActiveJob, Part

PLACEHOLDER_TIMEOUT = 900.0
PLACEHOLDER = "placeholder:"


@dataclass(frozen=True, slots=True)
class Submitter:
    """Submits jobs. Without `atomic_gangs`, a rigid gang with no topology asks for placeholders first."""

    scheduler: Scheduler
    partition: str
    atomic_gangs: bool
    restart_seconds: float
    has_tree: bool = False
    """Whether the configuration has a `topology`."""

    def submit(self, job: ActiveJob) -> None:
        """Add an application with the asks of its unfinished rows."""
        row = job.first
        topology = job.is_gang and topology_of(row, has_tree=self.has_tree)
        if not self.atomic_gangs and job.is_gang and row.min_members is None and not topology:
            self._submit_placeholders(job)
            return
        gang = {"min_members": job.minimum, **topology} if topology else job.minimum if job.is_gang else None
        self.scheduler.add_app(
            job.name, row.queue, row.user, groups=row.groups, tags=row.tags, gang=gang, partition=self.partition
        )
        for part in job.parts:
            self.ask(job, part, part.keys, part.options)

    def replace_placeholders(self, job: ActiveJob) -> None:
        """Replace a gang's placeholders, once all are allocated, so that its members start together."""
        for part in job.parts:
            for key in part.keys:
                self.ask(job, part, (key,), {**part.options, "task_group": key})

    def ask(self, job: ActiveJob, part: Part, keys: Sequence[str], options: Mapping[str, Any]) -> None:
        """Ask for some members of one part. Once the job has run, their duration is the estimate of what is left."""
        if job.has_started:
            options = {**options, "duration": self._estimate_left(job, part)}
        if len(keys) == 1:
            self.scheduler.ask(keys[0], job.name, part.resources, **options)
        else:
            self.scheduler.ask_many(keys, app=job.name, resources=part.resources, **options)

    def correct_estimates(self, job: ActiveJob, joined: Sequence[Decision]) -> None:
        """Shorten the durations of members that join a running job, by the work done since they asked."""
        if (left := self._estimate_left(job, job.parts[0])) is not None:
            for each in joined:
                self.scheduler.update_ask(each.key or "", duration=left)

    def _estimate_left(self, job: ActiveJob, part: Part) -> float | None:
        estimate = part.options["duration"]
        return None if estimate is None else max(0.0, estimate - job.done) + self.restart_seconds

    def _submit_placeholders(self, job: ActiveJob) -> None:
        row = job.first
        job.placeholders = {PLACEHOLDER + key: part for part in job.parts for key in part.keys}
        self.scheduler.add_app(
            job.name,
            row.queue,
            row.user,
            groups=row.groups,
            tags=row.tags,
            placeholder_ask=sum((part.resources for part in job.placeholders.values()), Resources()),
            gang_style="Hard",
            placeholder_timeout=PLACEHOLDER_TIMEOUT,
            partition=self.partition,
        )
        for key, part in job.placeholders.items():
            options = {**part.options, "task_group": key.removeprefix(PLACEHOLDER), "placeholder": True}
            self.ask(job, part, (key,), options)
