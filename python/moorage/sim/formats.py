"""Read node lists and workloads: moorage's own formats, and the choice among all."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from moorage._core import Gpu, Resources
from moorage.errors import DuplicateError, InputError, QuantityError
from moorage.files import StrPath
from moorage.sim import alibaba, cells
from moorage.sim.model import MAX_GPUS, NO_GPU, Job, Machine
from moorage.sim.table import Format, read_table

Named = TypeVar("Named", Job, Machine)


@lru_cache(4096)
def _together(*parts: Resources | None) -> Resources:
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
) -> Machine:
    return Machine(name, _together(cpu, memory, resources), gpu, gpu_model, attributes)


def _job(
    name: str,
    cpu: Resources | None = None,
    memory: Resources | None = None,
    resources: Resources | None = None,
    gpu: float = 0.0,
    gpu_model: tuple[str, ...] = (),
    **rest: Any,
) -> Job:
    return Job(name, _together(cpu, memory, resources), _gpu(gpu, gpu_model), **rest)


_SIZE = {"cpu": cells.quantity("cpu"), "memory": cells.quantity("memory"), "resources": cells.resources}

NODES = Format(
    {"name": str, **_SIZE, "gpu": cells.whole(0, MAX_GPUS), "gpu_model": str, "attributes": cells.pairs},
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
    },
    required=("name",),
    build=_job,
)


def read_nodes(path: StrPath) -> list[Machine]:
    """The nodes in a file of moorage's format or Alibaba's."""
    return [machine for _, machine in _read_unique(path, [NODES, alibaba.NODES], "node")]


def read_workload(path: StrPath) -> list[Job]:
    """The jobs in a file of moorage's format or Alibaba's."""
    jobs = []
    leaders: dict[str, Job] = {}
    for line, job in _read_unique(path, [WORKLOAD, alibaba.PODS], "job"):
        jobs.append(job)
        if job.gang is not None:
            leader = leaders.setdefault(job.gang, job)
            for column in ("queue", "user", "groups"):
                if (ours := getattr(job, column)) != (theirs := getattr(leader, column)):
                    message = f"gang {job.gang!r} has {column} {ours!r} here but {theirs!r} for {leader.name!r}"
                    raise InputError(message, file=path, line=line)
    return jobs


def _read_unique(path: StrPath, formats: Sequence[Format[Named]], noun: str) -> Iterator[tuple[int, Named]]:
    seen: set[str] = set()
    for line, item in read_table(path, formats):
        if item.name in seen:
            raise DuplicateError(f"duplicate {noun} {item.name!r}", file=path, line=line)
        seen.add(item.name)
        yield line, item
    if not seen:
        raise InputError(f"the file has a header but no {noun}s", file=path)
    if item.name.lower() in ("total", "totals", "grand total"):
        raise InputError(f"{item.name!r} looks like a row of totals; remove or rename it", file=path, line=line)
