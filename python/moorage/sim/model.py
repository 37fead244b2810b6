"""The nodes and jobs that a simulation takes, independent of the file format."""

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
    """The job needs `resources` on each of this many nodes. With `None`, they are split over as many as needed."""
    unusable: str | None = None
    """Why the row cannot run as a job, if it cannot. Such a row is counted and never submitted."""


def share_milli(gpu: Gpu) -> int:
    """The share requested of each device, in thousandths."""
    return round(gpu.share * MILLI) if gpu else 0


def demand_milli(gpu: Gpu) -> int:
    """The total GPU request, in thousandths of a device."""
    return gpu.count * share_milli(gpu)


def cpu_milli(resources: Resources) -> int:
    """The CPU in `resources`, in thousandths of a core."""
    return round(resources["cpu"] * MILLI)


def percent(part: float, whole: float) -> float:
    """`part` as a percentage of `whole`, rounded for a report; 0 if `whole` is 0."""
    return round(100 * part / whole, 4) if whole else 0.0


def resource_name(resource: str) -> str:
    """The name of a resource as it is shown to users."""
    return {GPU: "GPU", "cpu": "CPU"}.get(resource, resource)
