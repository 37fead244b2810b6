"""How much free GPU the workload's typical job cannot use, as the FGD paper defines it."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from moorage.plugins.fgd import typical_classes
from moorage.sim.model import MILLI, Job, Machine, cpu_milli, share_milli

MAX_CLASSES = 500
"""Bounds the cost for a workload in which nearly every job has a size of its own."""


class Fragmentation:
    """Tracks the free resources of each node, and recomputes a node's fragmentation only after it has changed."""

    def __init__(self, machines: Sequence[Machine], workload: Sequence[Job]) -> None:
        typical = typical_classes(workload) if any(machine.gpus for machine in machines) else []
        classes = sorted(typical[:MAX_CLASSES], key=lambda each: each[0])
        self._cpus = [cpu for cpu, _, _ in classes]
        self._classes = [(gpu.count, share_milli(gpu), gpu.models, weight) for _, gpu, weight in classes]
        self._weight = sum(weight for _, _, weight in classes) or 1
        self._usable = lru_cache(8192)(self._usable_by_classes)
        self._nodes = {machine.name: _Free(machine) for machine in machines if machine.gpus}
        self._changed = dict.fromkeys(self._nodes.values())
        self._total = 0

    def change(self, node: str, devices: Sequence[int], cpu: int, share: int) -> None:
        """Take thousandths of a core and of each device from a node, or give them back if negative."""
        if free := self._nodes.get(node):
            free.cpu -= cpu
            for index in devices:
                free.devices[index] -= share
            self._changed[free] = None

    def set_present(self, node: str, present: bool) -> None:
        """A node that is absent has nothing free."""
        if free := self._nodes.get(node):
            free.present = present
            self._changed[free] = None

    def milli(self) -> float:
        """The whole cluster's fragmentation, in thousandths of a device."""
        for free in self._changed:
            usable = self._usable(free.model, tuple(sorted(free.devices)))[bisect_right(self._cpus, free.cpu)]
            unusable = self._weight * sum(free.devices) - usable if free.present else 0
            self._total += unusable - free.unusable
            free.unusable = unusable
        self._changed.clear()
        return self._total / self._weight

    def _usable_by_classes(self, model: str, devices: tuple[int, ...]) -> list[int]:
        """At index n, the weighted sum of what the n classes that need least CPU could use."""
        usable = []
        for count, share, models, weight in self._classes:
            with_room = devices[bisect_right(devices, share - 1) :]
            fits = 0 < count <= len(with_room) and (not models or model in models)
            usable.append(weight * sum(with_room) if fits else 0)
        return list(accumulate(usable, initial=0))


class _Free:
    __slots__ = ("cpu", "devices", "model", "present", "unusable")

    def __init__(self, machine: Machine) -> None:
        self.cpu = cpu_milli(machine.resources)
        self.devices = [MILLI] * machine.gpus
        self.model = machine.gpu_model
        self.present = True
        self.unusable = 0
