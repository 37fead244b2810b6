"""How jobs become applications and asks. Gangs and their placeholders are submitted here too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from moorage._core import Resources
from moorage.scheduler import Scheduler
from moorage.sim.runners.active_job import ActiveJob, Part

PLACEHOLDER_TIMEOUT = 900.0
PLACEHOLDER = "placeholder:"


@dataclass(frozen=True, slots=True)
class Submitter:
    """Without `atomic_gangs`, a gang that is not elastic asks for placeholders first."""

    scheduler: Scheduler
    partition: str
    atomic_gangs: bool
    restart_seconds: float

    def submit(self, job: ActiveJob) -> None:
        """Add an application with the asks of its unfinished rows."""
        first = job.first
        gang: dict[str, Any] = {"gang": job.minimum} if job.is_gang else {}
        if job.is_gang and not self.atomic_gangs and first.min_members is None:
            job.placeholders = {PLACEHOLDER + key: part for part in job.parts for key in part.keys}
            job.placeholder_starts = {}
            total = sum((part.resources for part in job.placeholders.values()), Resources())
            gang = {"placeholder_ask": total, "gang_style": "Hard", "placeholder_timeout": PLACEHOLDER_TIMEOUT}
        self.scheduler.add_app(
            job.name, first.queue, first.user, groups=first.groups, tags=first.tags, partition=self.partition, **gang
        )
        if job.placeholders:
            for key, part in job.placeholders.items():
                self.ask(job, part, (key,), task_group=key.removeprefix(PLACEHOLDER), placeholder=True)
        else:
            for part in job.parts:
                self.ask(job, part, part.keys)

    def replace_placeholders(self, job: ActiveJob) -> None:
        """Replace a gang's placeholders, once all are allocated, so that its members start together."""
        for part in job.parts:
            for key in part.keys:
                self.ask(job, part, (key,), task_group=key)

    def ask(self, job: ActiveJob, part: Part, keys: Sequence[str], **options: Any) -> None:
        """Ask for some members of one part. Their duration is the estimate of what is left."""
        row = part.row
        estimate = row.duration if row.estimate is None else row.estimate
        if estimate is not None and job.has_started:
            estimate = max(0.0, estimate - job.done) + self.restart_seconds
        # Each option costs the engine time to read, so those with default values are left out.
        if part.gpu:
            options["gpu"] = part.gpu
        if row.priority:
            options["priority"] = row.priority
        if row.tags:
            options["tags"] = row.tags
        if row.allow_preempt_self is not None:
            options["allow_preempt_self"] = row.allow_preempt_self
        if row.allow_preempt_other:
            options["allow_preempt_other"] = True
        if len(keys) == 1:
            self.scheduler.ask(keys[0], job.name, part.resources, duration=estimate, **options)
        else:
            self.scheduler.ask_many(keys, app=job.name, resources=part.resources, duration=estimate, **options)
