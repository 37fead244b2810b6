"""Measure the GPUs that stand idle because the scheduler keeps them for a job that waits."""

from __future__ import annotations

from moorage._core import Node
from moorage.framework.plugin import Context, Plugin
from moorage.sim.model import MILLI, demand_milli


class IdleHolds(Plugin):
    """It decides nothing: as a plugin it is told which nodes have changed. A reservation keeps a `whole_node`."""

    def __init__(self, whole_node: bool) -> None:
        self._whole_node = whole_node
        self._cursor = self._total = 0
        self._by_slot: dict[int, int] = {}

    def setup(self, context: Context) -> None:
        self._context = context

    def gpu_milli(self) -> int:
        """What is idle now, in thousandths of a device."""
        self._cursor, changed = self._context.changes(self._cursor)
        for slot, node in changed:
            idle = self._idle_on(node) if node is not None and node.reserved_for else 0
            self._total += idle - self._by_slot.get(slot, 0)
            self._by_slot[slot] = idle
        return self._total

    def _idle_on(self, node: Node) -> int:
        used = sum(demand_milli(ask.gpu) for ask in node.allocations if ask.state in ("running", "releasing"))
        open_to_all = 0 if self._whole_node else sum(round(device.free_share * MILLI) for device in node.devices)
        return len(node.devices) * MILLI - used - open_to_all
