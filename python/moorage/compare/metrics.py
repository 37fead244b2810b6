"""The figures that are compared, and how each is read from a run."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from moorage.sim.result import QueueResult, Result


class Metric(NamedTuple):
    """How to show a figure, and which way it improves."""

    title: str
    unit: Literal["%", "s", ""]
    higher_is_better: bool


METRICS: Mapping[str, Metric] = {
    "gpu_allocation_percent": Metric("GPU allocation", "%", True),
    "fragmentation_percent": Metric("Fragmentation", "%", False),
    "cpu_utilisation_percent": Metric("CPU utilisation", "%", True),
    "placed": Metric("Jobs placed", "", True),
    "rejected": Metric("Jobs rejected", "", False),
    "mean_wait_seconds": Metric("Mean wait", "s", False),
    "p99_wait_seconds": Metric("p99 wait", "s", False),
    "evictions": Metric("Evictions", "", False),
    "gpu_hours_lost_to_evictions": Metric("GPU hours lost", "", False),
    "gpu_hours": Metric("GPU hours", "", True),
}


def measure(part: Result | QueueResult) -> dict[str, float]:
    """The metrics that apply to a run, or to one of its queues or users."""
    found: dict[str, float] = {"placed": part.placed, "rejected": part.rejected, "evictions": part.evictions}
    if waits := part.wait_seconds:
        found |= {"mean_wait_seconds": waits.mean, "p99_wait_seconds": waits.p99}
    if isinstance(part, QueueResult):
        found["gpu_hours"] = part.gpu_hours
    else:
        if "cpu" in part.utilisation_percent:
            found["cpu_utilisation_percent"] = part.utilisation_percent["cpu"]
        if part.gpus:
            found["gpu_allocation_percent"] = part.gpu_allocation_percent
            found["fragmentation_percent"] = part.fragmentation_percent
            found["gpu_hours_lost_to_evictions"] = part.gpu_hours_lost_to_evictions
    return {name: found[name] for name in METRICS if name in found}
