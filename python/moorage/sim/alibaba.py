"""The node and pod lists of Alibaba's cluster-trace-gpu-v2023."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from moorage._core import Gpu, Resources
from moorage.errors import QuantityError
from moorage.sim import cells
from moorage.sim.model import MAX_GPUS, MILLI, NO_GPU, Job, Machine
from moorage.sim.table import Format

_amount = cells.whole(0, 1 << 40)
_devices = cells.whole(0, MAX_GPUS)


@lru_cache(4096)
def _resources(cpu_milli: int, memory_mib: int) -> Resources:
    return Resources({"cpu": f"{cpu_milli}m", "memory": memory_mib << 20})


@lru_cache(4096)
def _gpu(count: int, milli: int, models: tuple[str, ...]) -> Gpu:
    if bool(count) != bool(milli):
        raise QuantityError(f"num_gpu is {count} and gpu_milli is {milli}: either both are 0 or neither is")
    return Gpu(count, milli / MILLI, models=sorted(set(models))) if count else NO_GPU


def _machine(sn: str, cpu_milli: int, memory_mib: int, gpu: int, model: str = "") -> Machine:
    return Machine(sn, _resources(cpu_milli, memory_mib), gpu, model)


def _job(
    name: str,
    cpu_milli: int,
    memory_mib: int,
    num_gpu: int,
    gpu_milli: int,
    gpu_spec: tuple[str, ...] = (),
    qos: Mapping[str, str] | None = None,
    creation_time: float | None = 0.0,
    deletion_time: float | None = None,
    scheduled_time: float | None = None,
) -> Job:
    arrival, duration = creation_time, None
    if creation_time is not None and deletion_time is not None:
        duration = deletion_time - (creation_time if scheduled_time is None else scheduled_time)
        if duration < 0:
            arrival = duration = None
    return Job(name, _resources(cpu_milli, memory_mib), _gpu(num_gpu, gpu_milli, gpu_spec), arrival, duration, tags=qos)


NODES = Format(
    {"sn": str, "cpu_milli": _amount, "memory_mib": _amount, "gpu": _devices, "model": str},
    required=("sn", "cpu_milli", "memory_mib", "gpu"),
    build=_machine,
)

PODS = Format(
    {
        "name": str,
        "cpu_milli": _amount,
        "memory_mib": _amount,
        "num_gpu": _devices,
        "gpu_milli": cells.whole(0, MILLI),
        "gpu_spec": cells.names,
        "qos": lambda text: {"qos": text},
        "pod_phase": None,
        "creation_time": cells.seconds,
        "deletion_time": cells.seconds,
        "scheduled_time": cells.seconds,
    },
    required=("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
    build=_job,
    blank_matters=("creation_time",),
)
