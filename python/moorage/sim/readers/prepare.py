"""Turn the rows of a workload into the jobs that are submitted."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage._core import Gpu
from moorage.errors import InputError
from moorage.sim.model import CLOCK_LIMIT, Job, Machine, factor_for

NO_TIMES = "times that are missing or run backwards"
SPEED_TAG = "speed/"
NO_MODEL = "(one on which its speed is above 0)"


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


def check_jobs(jobs: Sequence[Job], timed: bool) -> None:
    """Refuse fields that contradict each other. A file's cells are checked as they are read, but not a caller's."""
    for job in jobs:
        if timed and not -math.inf < (job.arrival or 0.0) <= CLOCK_LIMIT:
            raise InputError(f"job {job.name!r} arrives at {job.arrival}: expected at most {CLOCK_LIMIT:g} seconds")
        if timed and not (0 <= (job.duration or 0.0) <= CLOCK_LIMIT and 0 <= job.think_time <= CLOCK_LIMIT):
            raise InputError(f"job {job.name!r} has a duration or a think_time outside 0 to {CLOCK_LIMIT:g} seconds")
        if job.nodes is not None and job.nodes < 1:
            raise InputError(f"job {job.name!r} has {job.nodes} members: expected at least 1")
        if job.min_members is not None and job.gang:
            raise InputError(f"job {job.name!r} has min_members and a gang; an elastic job is one row, with members")
        if job.min_members is not None and not 1 <= job.min_members <= (job.nodes or 0):
            raise InputError(f"job {job.name!r} has min_members {job.min_members}: expected from 1 to its members")
        if bool(job.slice_size) != bool(job.slice_topology):
            raise InputError(f"job {job.name!r} has one of slice_size and slice_topology: give both, or neither")
        if job.speed or job.spread_speed:
            _check_speeds(job)


def _check_speeds(job: Job) -> None:
    speed, spread_speed = job.speed or {}, job.spread_speed or {}
    if not isinstance(speed, Mapping) or not isinstance(spread_speed, Mapping):
        raise InputError(
            f"job {job.name!r}: expected speeds such as {{'V100': 2}}, and a spread such as {{'node': 0.8}}"
        )
    if not all(0 <= each < math.inf for each in speed.values()):
        raise InputError(f"job {job.name!r} has a speed that is negative or not finite")
    if not all(0 < each < math.inf for each in spread_speed.values()):
        raise InputError(f"job {job.name!r} has a spread_speed that is not above 0")


def drop_unusable(rows: Sequence[Job], timed: bool) -> Sequence[Job]:
    """The rows that can run, without their dependencies on those that cannot."""
    # A tuple, because the garbage collector untracks a tuple of jobs but would traverse a list in every collection.
    usable = tuple(job for job in rows if not job.unusable)
    if not timed or not any(job.after for job in usable):
        return usable
    running = [job for job in usable if job.arrival is not None]
    dropped = {name for job in rows for name in (job.name, job.gang)}
    dropped.difference_update(name for job in running for name in (job.name, job.gang))
    return tuple(
        job if dropped.isdisjoint(job.after) else replace(job, after=tuple(it for it in job.after if it not in dropped))
        for job in usable
    )


def announce_speeds(jobs: Sequence[Job], machines: Sequence[Machine]) -> Sequence[Job]:
    """Tag each job that has speeds with its speed on every GPU model of the cluster, and keep it off those of 0."""
    if not any(job.speed for job in jobs):
        return jobs
    models = sorted({machine.gpu_model for machine in machines if machine.gpus})

    def announced(job: Job) -> Job:
        speeds = {model: factor_for(job.speed, model) for model in models}
        tags = {**(job.tags or {}), **{SPEED_TAG + model: str(speed) for model, speed in speeds.items()}}
        if not job.gpu or all(speeds.values()):
            return replace(job, tags=tags)
        allowed = [model for model in job.gpu.models or models if speeds.get(model)] or [NO_MODEL]
        gpu = Gpu(job.gpu.count, job.gpu.share, job.gpu.memory, allowed, job.gpu.memory_share)
        return replace(job, tags=tags, gpu=gpu)

    return tuple(announced(job) if job.speed else job for job in jobs)
