"""Keep a part of a workload, such as one of Philly's virtual clusters."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage._util.files import StrPath
from moorage._util.text import some
from moorage.errors import InputError
from moorage.sim.model import Job
from moorage.sim.readers import cells

Only = str | Mapping[str, str]
"""Pairs of `user`, `queue` or the name of a tag, and the values to keep, with `|` between them."""


def select(jobs: Sequence[Job], only: Only | None, path: StrPath, *, drop_unknown_dependencies: bool) -> list[Job]:
    """The jobs that match every pair, without their dependencies on the jobs that are left out."""
    try:
        wanted = cells.pairs(only) if isinstance(only, str) else only or {}
    except InputError as error:
        raise InputError(f"only is {only!r}: {error.message}") from None
    kept = jobs
    for field, text in wanted.items():
        values = cells.names(text)
        if not (matching := [job for job in kept if _value(job, field) in values]):
            found = some(sorted({value for job in kept if (value := _value(job, field))}), most=12)
            raise InputError(f"no job has the {field} {text!r}; found {found or 'none with that field'}", file=path)
        kept = matching
    present, known = _names(kept), _names(jobs)

    def stays(name: str) -> bool:
        return name in present or not (drop_unknown_dependencies or name in known)

    return [replace(job, after=tuple(filter(stays, job.after))) if job.after else job for job in kept]


def _value(job: Job, field: str) -> str | None:
    if field == "user":
        return job.user
    return (field == "queue" and job.queue) or (job.tags or {}).get(field)


def _names(jobs: Sequence[Job]) -> set[str]:
    return {name for job in jobs for name in (job.name, job.gang) if name}
