"""How jobs become applications and asks. Gangs and their placeholders are submitted here too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from moorage._core import Resources
from moorage.errors import DuplicateError
from moorage.scheduler import Scheduler
from moorage.sim.model import Job

PLACEHOLDER_TIMEOUT = 900.0
PLACEHOLDER = "placeholder:"

Group = Sequence[Job]
"""The jobs of one application: a gang's members, or one job."""


def app_id(group: Group) -> str:
    """A gang's name, or the job's."""
    return group[0].gang or group[0].name


def arrival(group: Group) -> float:
    """The arrival time of the group's last member."""
    return max(job.arrival or 0.0 for job in group)


def group_jobs(jobs: Iterable[Job]) -> Sequence[Group]:
    """Group jobs into applications, sorted by arrival. Ties keep the order of the file."""
    groups: list[Group] = []
    gangs: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        if not job.gang:
            groups.append((job,))
            continue
        if job.gang not in gangs:
            groups.append(gangs[job.gang])
        gangs[job.gang].append(job)
    for first, *_ in groups:
        if not first.gang and first.name in gangs:
            raise DuplicateError(f"{first.name!r} names both a gang and a job outside it")
    return tuple(map(tuple, sorted(groups, key=arrival)))  # the garbage collector untracks tuples, but not lists


def submit(scheduler: Scheduler, partition: str, group: Group, *, atomic: bool) -> dict[str, Job]:
    """Add an application with its asks. A gang that is not `atomic` asks for placeholders, returned by key."""
    first, app = group[0], app_id(group)
    placeholders = {PLACEHOLDER + job.name: job for job in group} if first.gang and not atomic else {}
    scheduler.add_app(
        app,
        first.queue,
        first.user,
        groups=first.groups,
        tags=first.tags,
        gang=len(group) if first.gang and atomic else None,
        placeholder_ask=sum((job.resources for job in group), Resources()) if placeholders else None,
        gang_style="Hard",
        placeholder_timeout=PLACEHOLDER_TIMEOUT,
        partition=partition,
    )
    for key, job in placeholders.items():
        _ask(scheduler, app, key, job, task_group=job.name, placeholder=True)
    for job in () if placeholders else group:
        _ask(scheduler, app, job.name, job)
    return placeholders


def replace_placeholders(scheduler: Scheduler, group: Group) -> None:
    """Replace a gang's placeholders, once all are allocated, so that its members start together."""
    for job in group:
        _ask(scheduler, app_id(group), job.name, job, task_group=job.name)


def _ask(
    scheduler: Scheduler, app: str, key: str, job: Job, task_group: str | None = None, placeholder: bool = False
) -> None:
    scheduler.ask(
        key,
        app,
        job.resources,
        gpu=job.gpu,
        priority=job.priority,
        duration=job.duration,
        tags=job.tags,
        task_group=task_group,
        placeholder=placeholder,
        allow_preempt_self=job.allow_preempt_self,
        allow_preempt_other=job.allow_preempt_other,
    )
