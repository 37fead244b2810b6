"""Divide the rows that span several nodes into members."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, overload

from msgspec.structs import replace

from moorage._core import Gpu, Resources
from moorage.errors import InputError
from moorage.sim.model import MAX_JOBS, MILLI, Job, Machine, cpu_milli


class Size(NamedTuple):
    """What each of some consecutive members asks for."""

    resources: Resources
    gpu: Gpu
    members: int


class Members(Sequence[Job]):
    """A workload as a row for each member, which is how plugins see it. The rows are made only if they are read."""

    def __init__(self, jobs: Sequence[Job], machines: Sequence[Machine]) -> None:
        self._jobs = jobs
        self._cpu = _usual_and_total([cpu_milli(machine.resources) for machine in machines])
        self._gpus = _usual_and_total([machine.gpus for machine in machines if machine.gpus])
        self.sizes = lru_cache(4096)(self._sizes)
        """The members of a row, given its `resources`, `gpu` and `nodes`."""
        spanning = Counter((job.resources, job.gpu, job.nodes) for job in jobs if job.nodes != 1)
        extra = sum(rows * (sum(it.members for it in self.sizes(*row)) - 1) for row, rows in spanning.items())
        self._length = len(jobs) + extra
        if spanning and self._length > MAX_JOBS:
            message = f"with one for each node of a job there are {self._length:,} asks, and the limit is {MAX_JOBS:,}"
            raise InputError(message)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Job]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> Job: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Job]: ...
    def __getitem__(self, index: int | slice) -> Job | Sequence[Job]:
        return self._rows[index]

    @cached_property
    def _rows(self) -> Sequence[Job]:
        if self._length == len(self._jobs):
            return self._jobs
        return tuple(member for job in self._jobs for member in self._members_of(job))

    def _members_of(self, job: Job) -> list[Job]:
        sizes = [size for size in self.sizes(job.resources, job.gpu, job.nodes) for _ in range(size.members)]
        if len(sizes) == 1:
            return [job]
        gang = job.gang or job.name
        return [
            replace(job, name=f"{job.name}/{index}", resources=resources, gpu=gpu, gang=gang, nodes=1)
            for index, (resources, gpu, _) in enumerate(sizes)
        ]

    def _sizes(self, resources: Resources, gpu: Gpu, nodes: int | None) -> tuple[Size, ...]:
        """Whole GPUs, or else whole cores, are split as evenly as possible, and the other resources in proportion."""
        cpu = cpu_milli(resources)
        by_cpu = _nodes_needed(cpu, *self._cpu)
        members = min(max(_nodes_needed(gpu.count, *self._gpus), by_cpu), gpu.count) if gpu else by_cpu
        if nodes is not None or members == 1:
            return (Size(resources, gpu, int(nodes or 1)),)
        units = gpu.count or math.ceil(cpu / MILLI)

        def size(own: int, count: int) -> Size:
            part = {name: int(amount) * own // units for name, amount in resources.items()}
            if not gpu:
                return Size(Resources(part | {"cpu": own}), gpu, count)
            cores = {"cpu": f"{cpu * own // units}m"} if cpu else {}
            return Size(Resources({**part, **cores}), Gpu(own, gpu.share, gpu.memory, gpu.models), count)

        each, larger = divmod(units, members)
        return tuple(size(own, count) for own, count in ((each + 1, larger), (each, members - larger)) if count)


def _usual_and_total(amounts: Sequence[int]) -> tuple[int, int]:
    return (Counter(amounts).most_common(1)[0][0], sum(amounts)) if amounts else (0, 0)


def _nodes_needed(amount: int, usual: int, total: int) -> int:
    # A job too large for the whole cluster stays whole, and is reported as one that can never fit.
    return math.ceil(amount / usual) if 0 < usual < amount <= total else 1
