"""Turn the rows of a workload into the jobs that are submitted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from moorage._core import Resources
from moorage.errors import InputError
from moorage.sim.model import MAX_JOBS, MILLI, Job, Machine, cpu_milli

NO_TIMES = "times that are missing or run backwards"


def count_unusable(rows: Sequence[Job], timed: bool) -> dict[str, int]:
    """How many rows are not submitted for each reason, the commonest first."""
    reasons = (job.unusable or NO_TIMES for job in rows if job.unusable or (timed and job.arrival is None))
    return dict(Counter(reasons).most_common())


def compress_arrivals(jobs: Sequence[Job], factor: float) -> Sequence[Job]:
    """The same jobs, arriving `factor` times as fast from the first arrival on."""
    if factor == 1:
        return jobs
    first = min((job.arrival for job in jobs if job.arrival is not None), default=0.0)
    return tuple(
        job if job.arrival is None else replace(job, arrival=round(first + (job.arrival - first) / factor, 6))
        for job in jobs
    )


def spread_over_nodes(jobs: Sequence[Job], machines: Sequence[Machine]) -> Sequence[Job]:
    """Each job that spans nodes becomes a gang with one member a node."""
    if all(job.nodes == 1 for job in jobs):
        return jobs
    sizes = Counter(cpu_milli(machine.resources) for machine in machines)
    [(usual, _)], total = sizes.most_common(1), sum(size * count for size, count in sizes.items())

    def members(job: Job) -> int:
        if job.nodes is not None:
            return job.nodes
        # A job too large for the whole cluster stays whole, and is reported as one that can never fit.
        cpu = cpu_milli(job.resources)
        return math.ceil(cpu / usual) if 0 < usual < cpu <= total else 1

    if (count := sum(map(members, jobs))) > MAX_JOBS:
        raise InputError(f"with one for each node of a job there are {count:,} asks, and the limit is {MAX_JOBS:,}")
    return tuple(member for job in jobs for member in _gang(job, members(job)))


def _gang(job: Job, size: int) -> Iterator[Job]:
    if size == 1:
        yield job
        return
    for index in range(size):
        resources = job.resources if job.nodes else _part(job.resources, size, index)
        yield replace(job, name=f"{job.name}/{index}", resources=resources, gang=job.gang or job.name, nodes=1)


@lru_cache(4096)
def _part(whole: Resources, parts: int, index: int) -> Resources:
    """One member's part of `whole`: whole cores split as evenly as possible, and other resources in proportion."""
    cores = math.ceil(cpu_milli(whole) / MILLI)
    own = cores // parts + (index < cores % parts)
    return Resources({name: int(amount) * own // cores for name, amount in whole.items()} | {"cpu": own})
