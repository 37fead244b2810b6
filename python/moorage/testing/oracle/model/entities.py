"""The model's nodes, work, applications and queues. Totals are never kept, only summed when wanted."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorage._core import Ask, Gpu, Resources
from moorage.config.model import Limit, QueueSettings

DEVICE = "moorage/gpu"
WHOLE = 1000
STOPPED = "STOPPED_BY_RM"

Amounts = Mapping[str, int]
"""Millicores, thousandths of a device, or base units."""


def amounts(resources: Resources) -> dict[str, int]:
    return {name: round(value * 1000) if name in ("cpu", DEVICE) else int(value) for name, value in resources.items()}


def bounds(quota: Resources) -> dict[str, int]:
    """The amounts of a `max`, a guarantee or a limit, in which a count of GPUs applies to devices too."""
    gpus = [int(quota[name]) for name in ("nvidia.com/gpu", "gpu") if name in quota]
    return ({DEVICE: gpus[0] * WHOLE} if gpus else {}) | amounts(quota)


def share(gpu: Gpu) -> int:
    return round(gpu.share * WHOLE)


@dataclass(eq=False)
class Queue:
    path: str
    parent: Queue | None
    settings: QueueSettings
    limits: tuple[Limit, ...] = ()

    def __post_init__(self) -> None:
        self.upwards: list[Queue] = [self, *(self.parent.upwards if self.parent else ())]


@dataclass(eq=False)
class Application:
    id: str
    fields: Mapping[str, Any]
    queue: Queue
    submitted: float
    arrival: int
    state: str = "New"
    has_run: bool = False
    """Whether it has had an allocation since it was last idle, which is what a limit's `maxapplications` counts."""
    has_lost_members: bool = False
    """The resource manager has ended some of its work, so fewer than a gang's minimum may start."""

    @property
    def user(self) -> str:
        return str(self.fields.get("user", "nobody"))

    @property
    def groups(self) -> list[str]:
        return list(self.fields.get("groups") or [self.user])

    @property
    def is_gang(self) -> bool:
        return self.fields.get("gang") is not None

    def has_its_minimum(self, allocated: Iterable[Work]) -> bool:
        """Whether it is a gang, and enough of its members are among this work and are not leaving."""
        gang = self.fields.get("gang")
        gang = gang if isinstance(gang, Mapping) else {"min_members": gang}
        roles = Counter(work.ask.role for work in allocated if work.app is self and not work.leaving)
        return self.is_gang and roles.total() >= (gang.get("min_members") or 0) and roles >= Counter(gang.get("roles"))


@dataclass(eq=False)
class Work:
    """An ask, the allocation that it became, or another scheduler's work."""

    ask: Ask
    """The view that a hook receives while the ask is pending."""
    fields: Mapping[str, Any]
    app: Application | None
    arrival: int
    node: ModelNode | None = None
    devices: tuple[int, ...] = ()
    started: float = 0
    leaving: str | None = None
    """The termination that the scheduler has asked for, or `STOPPED` for work that leaves of its own accord."""
    backoff_until: float = -math.inf
    backoffs: int = 0

    def __post_init__(self) -> None:
        self.key, self.gpu = self.ask.key, self.ask.gpu
        wanted = {**amounts(self.ask.resources), DEVICE: self.gpu.count * share(self.gpu)}
        self.charge = {name: amount for name, amount in wanted.items() if amount > 0}

    @property
    def owner(self) -> Application:
        assert self.app, "only our own work waits or is charged"
        return self.app


def total(works: Iterable[Work]) -> dict[str, int]:
    result: dict[str, int] = {}
    for work in works:
        for name, amount in work.charge.items():
            result[name] = result.get(name, 0) + amount
    return result


def by_owner(works: Iterable[Work]) -> Mapping[Application | Queue | None, list[Work]]:
    """The work of each application, and the work in or below each queue. Any other key gives an empty list."""
    groups: dict[Application | Queue | None, list[Work]] = defaultdict(list)
    for work in works:
        for owner in (work.app, *work.owner.queue.upwards):
            groups[owner].append(work)
    return groups


class DeviceSpec(NamedTuple):
    model: str
    memory: int
    slots: int | None
    healthy: bool


@dataclass(eq=False)
class ModelNode:
    id: str
    arrival: int
    fields: dict[str, Any] = field(default_factory=dict)
    capacity: Amounts = field(default_factory=dict)
    devices: list[DeviceSpec] = field(default_factory=list)
    drained: bool = False
    overhead: Resources = field(default_factory=Resources)
    work: list[Work] = field(default_factory=list)

    def allocatable(self) -> dict[str, int]:
        healthy = {DEVICE: WHOLE * sum(device.healthy for device in self.devices)} if self.devices else {}
        return {**self.capacity, **healthy}

    def free(self, resource: str) -> int:
        if resource == DEVICE:
            return sum(self.free_on(index)[0] for index in range(len(self.devices)))
        overhead = amounts(self.overhead).get(resource, 0) if self.overhead else 0
        return self.capacity.get(resource, 0) - overhead - sum(work.charge.get(resource, 0) for work in self.work)

    def free_on(self, index: int) -> tuple[int, int]:
        """A device's free share and memory. No share is free while it is unhealthy or overcommitted."""
        device, users = self.devices[index], self._users(index)
        memory = device.memory - sum(gpu.memory for gpu in users)
        usable = device.healthy and (memory >= 0 or not device.memory)
        return max(0, WHOLE - sum(map(share, users))) if usable else 0, memory

    def device_fits(self, index: int, gpu: Gpu) -> bool:
        device, users, (free_share, free_memory) = self.devices[index], self._users(index), self.free_on(index)
        return (
            free_share >= max(1, share(gpu))
            and not (share(gpu) == WHOLE and users)
            and (not gpu.memory or free_memory >= gpu.memory)
            and (device.slots is None or len(users) < device.slots)
            and (not gpu.models or device.model in gpu.models)
        )

    def lacks(self, work: Work) -> list[str]:
        """The resources of which this node has too little free for `work`."""
        short = [name for name, amount in work.charge.items() if name != DEVICE and amount > self.free(name)]
        fitting = sum(self.device_fits(index, work.gpu) for index in range(len(self.devices))) if work.gpu else 0
        return short + [DEVICE] * (fitting < work.gpu.count)

    def default_devices(self, gpu: Gpu) -> tuple[int, ...]:
        """The fullest devices that fit. Recovered work may need more: the emptiest others, then absent ones."""

        def preference(index: int) -> tuple[int, ...]:
            free_share, free_memory = self.free_on(index)
            return (0, free_share, free_memory) if self.device_fits(index, gpu) else (1, -free_share, -free_memory)

        present = sorted(range(len(self.devices)), key=preference)[: gpu.count]
        return *sorted(present), *range(len(present), gpu.count)

    def _users(self, index: int) -> list[Gpu]:
        return [work.gpu for work in self.work if index in work.devices]
