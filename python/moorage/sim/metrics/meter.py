"""Figures from the meter, which integrates allocation, backlog and fragmentation from the first change to the last.

Mean percentages are of the nodes that were present, drained ones included.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from moorage._core import Meter, Queue
from moorage.plugins.fgd import typical_classes
from moorage.sim.model import GPU, MILLI, Job, Machine, percent
from moorage.sim.result import Period, Use

MAX_CLASSES = 500
"""Bounds the cost of fragmentation for a workload in which nearly every job has a size of its own."""


def new_meter(machines: Sequence[Machine], workload: Sequence[Job]) -> Meter:
    """A meter for these nodes, all present. The workload's typical jobs define fragmentation."""
    typical = typical_classes(workload) if any(machine.gpus for machine in machines) else []
    return Meter([(it.name, it.resources, it.gpus, it.gpu_model or "") for it in machines], typical[:MAX_CLASSES])


def allocation_percent(meter: Meter) -> dict[str, float]:
    """The allocated share of each resource, GPUs included."""
    columns = zip(meter.resources, meter.usage(), meter.mean_capacity(), strict=True)
    return {name: percent(mean, capacity) for name, (mean, _), capacity in columns}


def peak_gpu_percent(meter: Meter) -> float:
    """The greatest share of all GPUs that was allocated."""
    _, peak = meter.usage()[meter.resources.index(GPU)]
    return percent(peak, meter.gpu_capacity)


def fragmentation_percent(meter: Meter) -> float:
    """The share of all GPUs that was free but of no use to the typical job."""
    return percent(meter.mean_fragmentation(), meter.mean_capacity()[meter.resources.index(GPU)])


def queue_use(meter: Meter, queue: Queue) -> dict[str, Use]:
    """The allocation of each of the cluster's resources to a queue and its descendants."""
    return {
        name: Use(round(mean / MILLI, 3), peak / MILLI, queue.guaranteed.get(name), queue.max.get(name))
        for name, (mean, peak), capacity in zip(meter.resources, meter.usage(queue.path), meter.capacity, strict=True)
        if capacity
    }


def timeline(meter: Meter) -> list[Period]:
    """The run as periods of equal length, except that the last may be shorter."""
    return [_period(meter, before, after) for before, after in pairwise(meter.checkpoints())]


def _period(meter: Meter, before: Mapping[str, Any], after: Mapping[str, Any]) -> Period:
    def change(name: str) -> Any:
        return after[name] - before[name]

    def changes(name: str) -> dict[str, float]:
        return {it: new - old for it, old, new in zip(meter.resources, before[name], after[name], strict=True)}

    present = changes("present")
    used = {name: percent(area, present[name]) for name, area in changes("used").items()}
    return Period(
        start=(meter.origin or 0) + before["time"],
        gpu_allocation_percent=used.pop(GPU),
        waiting=round(change("waiting") / change("time"), 2),
        fragmentation_percent=percent(change("fragmentation"), present[GPU]),
        utilisation_percent=used,
        evictions=change("evictions"),
        jobs_waiting=round(change("jobs_waiting") / change("time"), 2),
        job_evictions=change("job_evictions"),
    )
