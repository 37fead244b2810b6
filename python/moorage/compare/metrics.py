"""The figures that are compared, and how each is read from a run."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from moorage.sim.result import JobFigures, QueueResult, Result


class Metric(NamedTuple):
    """How to show a figure, and which way it improves."""

    title: str
    unit: Literal["%", "s", "x", ""]
    higher_is_better: bool


BY_JOB: Mapping[str, str] = {
    "placed": "jobs_placed",
    "rejected": "jobs_rejected",
    "mean_wait_seconds": "mean_job_wait_seconds",
    "p99_wait_seconds": "p99_job_wait_seconds",
    "evictions": "job_evictions",
}
"""For each metric that counts a gang's members one by one, the one that counts the gang once."""

_BASIC: Mapping[str, Metric] = {
    "gpu_allocation_percent": Metric("GPU allocation", "%", True),
    "fragmentation_percent": Metric("Fragmentation", "%", False),
    "cpu_utilisation_percent": Metric("CPU utilisation", "%", True),
    "placed": Metric("Jobs placed", "", True),
    "rejected": Metric("Jobs rejected", "", False),
    "mean_wait_seconds": Metric("Mean wait", "s", False),
    "p99_wait_seconds": Metric("p99 wait", "s", False),
    "mean_completion_seconds": Metric("Mean completion time", "s", False),
    "p99_completion_seconds": Metric("p99 completion time", "s", False),
    "mean_bounded_slowdown": Metric("Mean bounded slowdown", "x", False),
    "makespan_seconds": Metric("Makespan", "s", False),
    "jobs_completed": Metric("Jobs completed", "", True),
    "evictions": Metric("Evictions", "", False),
    "gpu_hours_lost_to_evictions": Metric("GPU hours lost", "", False),
    "gpu_hours": Metric("GPU hours", "", True),
}

METRICS: Mapping[str, Metric] = {**_BASIC, **{by_job: _BASIC[name] for name, by_job in BY_JOB.items()}}

Scope = Literal["all", "queue", "user"]

_NO_JOBS = QueueResult(submitted=0, placed=0, rejected=0, unplaced=0, evictions=0, gpu_hours=0.0, wait_seconds=None)


def parts(figures: Result | JobFigures, scope: Scope) -> Mapping[str, QueueResult]:
    """The figures of each queue, or of each user."""
    return figures.queues if scope == "queue" else figures.users


def measure(result: Result, scope: Scope = "all", name: str = "") -> dict[str, float]:
    """The metrics that apply to a run, or to one of its queues or users."""
    jobs: JobFigures | QueueResult | None = result.by_job
    if scope == "all":
        found = _counts(result) | _use(result) | _completions(result.by_job)
    else:
        part = parts(result, scope).get(name, _NO_JOBS)
        found = _counts(part) | {"gpu_hours": part.gpu_hours}
        jobs = result.by_job and parts(result.by_job, scope).get(name, _NO_JOBS)
    if jobs is not None:
        found |= {BY_JOB[metric]: value for metric, value in _counts(jobs).items()}
    return {metric: found[metric] for metric in METRICS if metric in found}


def _counts(part: Result | JobFigures | QueueResult) -> dict[str, float]:
    found: dict[str, float] = {"placed": part.placed, "rejected": part.rejected, "evictions": part.evictions}
    if waits := part.wait_seconds:
        found |= {"mean_wait_seconds": waits.mean, "p99_wait_seconds": waits.p99}
    return found


def _use(result: Result) -> dict[str, float]:
    found = {}
    if "cpu" in result.utilisation_percent:
        found["cpu_utilisation_percent"] = result.utilisation_percent["cpu"]
    if result.gpus:
        found["gpu_allocation_percent"] = result.gpu_allocation_percent
        found["fragmentation_percent"] = result.fragmentation_percent
        found["gpu_hours_lost_to_evictions"] = result.gpu_hours_lost_to_evictions
    return found


def _completions(jobs: JobFigures | None) -> dict[str, float]:
    if jobs is None:
        return {}
    found: dict[str, float] = {"jobs_completed": jobs.completed}
    if (times := jobs.completion_seconds) and (slowdown := jobs.bounded_slowdown):
        found |= {"mean_completion_seconds": times.mean, "p99_completion_seconds": times.p99}
        found |= {"mean_bounded_slowdown": slowdown.mean, "makespan_seconds": jobs.makespan_seconds or 0.0}
    return found
