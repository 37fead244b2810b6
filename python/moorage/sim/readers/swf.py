"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, with -1 for unknown."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from moorage._core import Resources
from moorage.errors import InputError
from moorage.sim.model import Job
from moorage.sim.readers import cells
from moorage.sim.readers.table import Format, Row

_NUMBERS = re.compile(r"\d++[ \t]++-?[\d.]++[ \t][^,;|]*+$")
_PARTIAL_RUNS = (2, 3, 4)
"""The statuses of lines that each cover a part of a swapped-out job. The whole job has a line of its own."""

_count = cells.whole(-1, 1 << 31)
_seconds = cells.number(-1, cells.MAX_SECONDS)


def recognises(text: str) -> bool:
    """Whether the first line that is not a comment begins with a job's number and its time."""
    first = re.search(r"^[ \t]*+([^;\s].*)", text, re.MULTILINE)
    return first is not None and _NUMBERS.match(first[1]) is not None


def rows(lines: Iterable[str]) -> Iterator[Row]:
    """The lines that are not comments, under the names that the format gives its fields."""
    header = tuple(JOBS.columns)
    for number, line in enumerate(lines, 1):
        if fields := line.partition(";")[0].split():
            if len(fields) != len(header):
                raise InputError(f"a job in SWF has {len(header)} fields, and this has {len(fields)}", line=number)
            yield number, header, fields


def _label(prefix: str) -> Callable[[str], str | None]:
    return lambda text: None if (number := _count(text)) < 0 else f"{prefix}{number}"


@lru_cache(4096)
def _resources(processors: int, kib_each: float) -> Resources:
    return Resources({"cpu": processors} | ({"memory": round(kib_each * 1024) * processors} if kib_each > 0 else {}))


@lru_cache(4096)
def _tags(queue: str | None, partition: str | None) -> Mapping[str, str]:
    return {name: value for name, value in (("queue", queue), ("partition", partition)) if value}


def _job(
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
) -> Job:
    name = f"job-{job_number}"
    processors = allocated_processors if allocated_processors > 0 else requested_processors
    if status in _PARTIAL_RUNS:
        return Job(name, Resources(), unusable="a partial run of a job")
    if processors <= 0:
        return Job(name, Resources(), unusable="no count of processors")
    if submit_time < 0 or run_time < 0:
        return Job(name, Resources(), unusable="no submit time or no run time")
    return Job(
        name,
        _resources(processors, requested_memory),
        arrival=submit_time,
        duration=run_time,
        user=user_id or "nobody",
        groups=(group_id,) if group_id else None,
        tags=_tags(queue_number, partition_number),
        nodes=None,
        estimate=requested_time if requested_time > 0 else None,
        after=(f"job-{preceding_job}",) if 0 < preceding_job < job_number else (),
        think_time=think_time if think_time > 0 else 0.0,
    )


JOBS = Format(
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
    build=_job,
)

JOBS_WITH_FEEDBACK = replace(JOBS, columns={**JOBS.columns, "preceding_job": _count, "think_time": _seconds})
"""Adds each job's dependency. It is read only on request, because published figures replay submit times alone."""
