"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, with -1 for unknown."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from msgspec import structs

from moorage._core import Resources
from moorage._util.files import StrPath
from moorage.errors import InputError
from moorage.sim.model import NO_USER, Job
from moorage.sim.readers import cells
from moorage.sim.readers.starts import with_start
from moorage.sim.readers.table import Format, Row, read_table

_FIELDS = 18
_LINE = re.compile(r"^[ \t]*+([^;#\s].*)", re.MULTILINE)
_START_OF_JOB = re.compile(r"\d++[ \t]++-?[\d.]++[ \t][^,;|]*+$")
_WHOLE_JOB = re.compile(rf"\d++(?:[ \t]++-?[\d.]++){{{_FIELDS - 1}}}(?![^\s;])")
_HEADINGS = re.compile(r"\s*[a-z][^,;|]*?submit[^,;|]*?wait[^,;|]*?run[^,;|]*$", re.IGNORECASE)
_PARTIAL_RUNS = (2, 3, 4)
"""The statuses of lines that each cover a part of a swapped-out job. The whole job may have a line of its own."""
_NO_TIMES = "no submit time or no run time"

_count = cells.whole(-1, 1 << 31)
_seconds = cells.number(-cells.MAX_SECONDS, cells.MAX_SECONDS)
"""Any negative time is unknown: converters subtract a start from an end that was never set."""


_Line = tuple[Job, bool]
"""A line's job, and whether it is only a part of that job."""


def recognises(text: str) -> bool:
    """Whether the first line that is neither a comment nor headings begins with a job's number and its time."""
    first, second, *_ = [*(line[1][:4096] for line in islice(_LINE.finditer(text), 2)), "", ""]
    if _START_OF_JOB.match(first) or _WHOLE_JOB.match(first):
        return True
    return bool(_WHOLE_JOB.match(second) and _HEADINGS.match(first[:512]))


def read_jobs(path: StrPath, text: str, *, feedback: bool, as_recorded: bool) -> Iterator[tuple[int, Job]]:
    """Each job with its line. Parts are added up, unless a line of its own has the whole job."""
    table = _STARTED_JOBS if as_recorded else _JOBS_WITH_FEEDBACK if feedback else _JOBS
    lines = list(read_table(path, text, [table], _rows))
    parts: dict[str, list[Job]] = {}
    for _, (job, is_part) in lines:
        if is_part:
            parts.setdefault(job.name, []).append(job)
    summed_up = {job.name for _, (job, is_part) in (lines if parts else ()) if not is_part and job.name in parts}
    for number, (job, is_part) in lines:
        if not is_part:
            yield number, job
        elif job.name in summed_up:
            yield number, Job(job.name, Resources(), unusable="a partial run of a job")
        elif own := parts.pop(job.name, None):
            yield number, _joined(own)


def _joined(parts: Sequence[Job]) -> Job:
    """One job that runs for as long as all its parts, at the size of the largest. Only the first has a submit time."""
    usable = [part for part in parts if not part.unusable]
    if not (arrivals := [part.arrival for part in usable if part.arrival is not None]):
        return structs.replace(parts[0], unusable=parts[0].unusable or _NO_TIMES)
    largest = max(usable, key=lambda part: part.resources["cpu"])
    duration = sum(part.duration or 0.0 for part in usable)
    return structs.replace(usable[0], resources=largest.resources, arrival=min(arrivals), duration=duration)


def _rows(lines: Iterable[str]) -> Iterator[Row]:
    """The standard fields of each job, under the names that the format gives them. Simulators add others after them."""
    header, is_first = tuple(_JOBS.columns), True
    for number, line in enumerate(lines, 1):
        if not (fields := line.partition(";")[0].split(maxsplit=_FIELDS)) or fields[0].startswith("#"):
            continue
        if not (is_first and _HEADINGS.match(line[:512])):
            if len(fields) < _FIELDS:
                raise InputError(f"a job in SWF has {_FIELDS} fields, and this has {len(fields)}", line=number)
            yield number, header, fields[:_FIELDS]
        is_first = False


def _label(prefix: str) -> Callable[[str], str | None]:
    return lambda text: None if (number := _count(text)) < 0 else f"{prefix}{number}"


@lru_cache(4096)
def _resources(processors: int, kib_each: float) -> Resources:
    return Resources({"cpu": processors} | ({"memory": round(kib_each * 1024) * processors} if kib_each > 0 else {}))


@lru_cache(4096)
def _tags(queue: str | None, partition: str | None) -> Mapping[str, str]:
    return {name: value for name, value in (("queue", queue), ("partition", partition)) if value}


def _line(
    job_number: int,
    submit_time: float,
    run_time: float,
    allocated_processors: int,
    requested_processors: int,
    requested_time: float,
    requested_memory: float,
    status: int,
    user_id: str | None,
    group_id: str | None,
    queue_number: str | None,
    partition_number: str | None,
    preceding_job: int = -1,
    think_time: float = -1,
) -> _Line:
    name, is_part = f"job-{job_number}", status in _PARTIAL_RUNS
    processors = allocated_processors if allocated_processors > 0 else requested_processors
    if processors <= 0:
        return Job(name, Resources(), unusable="no count of processors"), is_part
    if (submit_time < 0 and not is_part) or run_time < 0:
        return Job(name, Resources(), unusable=_NO_TIMES), is_part
    job = Job(
        name,
        _resources(processors, requested_memory),
        arrival=submit_time if submit_time >= 0 else None,
        duration=run_time,
        user=user_id or NO_USER,
        groups=(group_id,) if group_id else None,
        tags=_tags(queue_number, partition_number),
        nodes=None,
        estimate=requested_time if requested_time > 0 else None,
        after=(f"job-{preceding_job}",) if 0 < preceding_job < job_number else (),
        think_time=think_time if think_time > 0 else 0.0,
    )
    return job, is_part


def _started_line(wait_time: float, **fields: Any) -> _Line:
    job, is_part = _line(**fields)
    return with_start(job, round((job.arrival or 0.0) + wait_time, 6)), is_part


_JOBS = Format(
    {
        "job_number": _count,
        "submit_time": _seconds,
        "wait_time": None,
        "run_time": _seconds,
        "allocated_processors": _count,
        "average_cpu_time": None,
        "used_memory": None,
        "requested_processors": _count,
        "requested_time": _seconds,
        "requested_memory": cells.number(-1, 1 << 40),
        "status": _count,
        "user_id": _label("user-"),
        "group_id": _label("group-"),
        "executable_number": None,
        "queue_number": _label("queue-"),
        "partition_number": _label("partition-"),
        "preceding_job": None,
        "think_time": None,
    },
    required=(),
    build=_line,
)

_STARTED_JOBS = replace(_JOBS, columns={**_JOBS.columns, "wait_time": _seconds}, build=_started_line)

_JOBS_WITH_FEEDBACK = replace(_JOBS, columns={**_JOBS.columns, "preceding_job": _count, "think_time": _seconds})
"""Adds each job's dependency. It is read only on request, because published figures replay submit times alone."""
