"""moorage's own formats for node lists and workloads."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from moorage._core import Gpu, Resources
from moorage.errors import InputError, QuantityError
from moorage.sim.model import MAX_GPUS, MAX_JOBS, NO_GPU, Job, Machine
from moorage.sim.readers import cells
from moorage.sim.readers.table import Format

node_count = cells.whole(0, 100_000)


class NodeGroup(NamedTuple):
    """A row that describes several identical nodes."""

    machine: Machine
    copies: int
    per: tuple[tuple[str, int], ...] = ()
    """Attributes, each with the number of consecutive nodes that share a value of it."""


def _nodes_per_domain(text: str) -> tuple[tuple[str, int], ...]:
    return tuple((level, cells.whole(1, 100_000)(count)) for level, count in cells.pairs(text).items())


@lru_cache(4096)
def _merge_resources(*parts: Resources | None) -> Resources:
    total = Resources()
    for part in parts:
        for name in part or ():
            if name in total:
                raise InputError(f"{name} is given both in its own column and in 'resources'")
        total += part or {}
    return total


@lru_cache(4096)
def _gpu(amount: float, models: tuple[str, ...]) -> Gpu:
    if amount == 0:
        return NO_GPU
    if amount.is_integer():
        return Gpu(int(amount), 1.0, models=models)
    if amount > 1 or round(amount, 3) != amount:
        raise QuantityError(f"gpu is {amount}: expected whole devices, or a share of one in steps of 0.001")
    return Gpu(1, amount, models=models)


def _machine(
    name: str,
    cpu: Resources | None = None,
    memory: Resources | None = None,
    resources: Resources | None = None,
    gpu: int = 0,
    gpu_model: str = "",
    attributes: Mapping[str, str] | None = None,
    count: int | None = None,
    per: tuple[tuple[str, int], ...] = (),
) -> Machine | NodeGroup:
    machine = Machine(name, _merge_resources(cpu, memory, resources), gpu, gpu_model, attributes)
    return machine if count is None and not per else NodeGroup(machine, 1 if count is None else count, per)


def _job(
    name: str,
    cpu: Resources | None = None,
    memory: Resources | None = None,
    resources: Resources | None = None,
    gpu: float = 0.0,
    gpu_model: tuple[str, ...] = (),
    members: int | None = 1,
    **rest: Any,
) -> Job:
    return Job(name, _merge_resources(cpu, memory, resources), _gpu(gpu, gpu_model), nodes=members, **rest)


_SIZE = {"cpu": cells.quantity("cpu"), "memory": cells.quantity("memory"), "resources": cells.resources}

NODES = Format(
    {
        "name": str,
        **_SIZE,
        "gpu": cells.whole(0, MAX_GPUS),
        "gpu_model": str,
        "attributes": cells.pairs,
        "count": node_count,
        "per": _nodes_per_domain,
    },
    required=("name",),
    build=_machine,
)

WORKLOAD = Format(
    {
        "name": str,
        **_SIZE,
        "gpu": cells.number(0, MAX_GPUS),
        "gpu_model": cells.names,
        "queue": sys.intern,
        "user": sys.intern,
        "groups": cells.names,
        "priority": cells.whole(-(1 << 31), (1 << 31) - 1),
        "gang": sys.intern,
        "arrival": cells.seconds,
        "duration": cells.seconds,
        "allow_preempt_self": cells.flag,
        "allow_preempt_other": cells.flag,
        "tags": cells.pairs,
        "estimate": cells.seconds,
        "members": cells.whole(1, MAX_JOBS),
        "min_members": cells.whole(1, MAX_JOBS),
        "speed": cells.speeds,
        "spread_speed": cells.spread_speeds,
        "after": cells.names,
        "think_time": cells.seconds,
        "topology": sys.intern,
        "preferred_topology": sys.intern,
        "slice_size": cells.whole(1, MAX_JOBS),
        "slice_topology": sys.intern,
    },
    required=("name",),
    build=_job,
)
