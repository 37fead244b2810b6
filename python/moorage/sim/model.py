"""What a simulation is given, whatever file it came from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from moorage._core import Gpu, Resources

MILLI = 1000
MAX_GPUS = 64
MAX_JOBS = 5_000_000
NO_GPU = Gpu(count=0)
GPU = "moorage/gpu"
"""The resource that devices and shares of them count as."""


class Machine(Struct, frozen=True):
    """A node with `gpus` devices of one model."""

    name: str
    resources: Resources
    gpus: int = 0
    gpu_model: str = ""
    attributes: Mapping[str, str] | None = None

    def as_node(self) -> dict[str, Any]:
        """The arguments of `Scheduler.add_node`."""
        devices = {"count": self.gpus, "model": self.gpu_model} if self.gpus else None
        return {"id": self.name, "capacity": self.resources, "attributes": self.attributes, "devices": devices}


class Job(Struct, frozen=True, gc=False):
    """One row of a workload, which becomes one ask. Times are in seconds."""

    name: str
    resources: Resources
    gpu: Gpu = NO_GPU
    arrival: float | None = 0.0
    """`None` marks a row whose times are unusable: it is counted, and runs only where times are ignored."""
    duration: float | None = None
    """`None` runs for ever."""
    queue: str | None = None
    user: str = "nobody"
    groups: tuple[str, ...] | None = None
    priority: int = 0
    gang: str | None = None
    allow_preempt_self: bool = False
    allow_preempt_other: bool = False
    tags: Mapping[str, str] | None = None
    nodes: int | None = 1
    """It needs its resources on each of this many nodes. With `None`, they are divided over as many as it takes."""
    unusable: str | None = None
    """What the row is, if it is no job that can run. It is then counted and never submitted."""


def share_milli(gpu: Gpu) -> int:
    """What is asked of each device, in thousandths."""
    return round(gpu.share * MILLI) if gpu else 0


def demand_milli(gpu: Gpu) -> int:
    """What is asked of all devices together, in thousandths of one."""
    return gpu.count * share_milli(gpu)


def cpu_milli(resources: Resources) -> int:
    """The CPU in `resources`, in thousandths of a core."""
    return round(resources["cpu"] * MILLI)


def percent(part: float, whole: float) -> float:
    """Rounded for a report; 0 if there is no whole."""
    return round(100 * part / whole, 4) if whole else 0.0


def resource_name(resource: str) -> str:
    """A resource as a sentence names it."""
    return {GPU: "GPU", "cpu": "CPU"}.get(resource, resource)
