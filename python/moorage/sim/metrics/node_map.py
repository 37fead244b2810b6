"""How much of each node and each device was allocated, in a map of bounded size."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from moorage._core import Decision
from moorage.sim.model import MILLI, Machine, cpu_milli, percent
from moorage.sim.result import NodeUse

MAX_ENTRIES = 200
"""With more nodes than this, each entry averages several. Each kind of node may add one entry to the limit."""

_CPU = -1


class NodeMap:
    """Keeps two numbers for each node's devices and CPU: the allocation, and the sum of each change times its time.

    The integral of the allocation up to a later time `t` is `t` times the current allocation, minus that sum.
    """

    def __init__(self, machines: Sequence[Machine]) -> None:
        self._machines = tuple(machines)
        self._nodes = {each.name: ([0] * (each.gpus + 1), [0.0] * (each.gpus + 1)) for each in machines}

    def change(self, allocations: Sequence[Decision], cpu: int, share: int, now: float) -> None:
        """For each allocation, take thousandths of a core and of each device, or give them back if negative."""
        nodes, cpu_time = self._nodes, cpu * now
        for allocation in allocations:
            levels, weighted = nodes[allocation.node or ""]
            levels[_CPU] += cpu
            weighted[_CPU] += cpu_time
            if share:
                for index in allocation.devices:
                    levels[index] += share
                    weighted[index] += share * now

    def result(self, end: float) -> list[NodeUse]:
        """The entries by kind of node, kinds with most devices first, and within a kind the fullest nodes first."""
        kinds: defaultdict[tuple[int, str], list[NodeUse]] = defaultdict(list)
        for machine in self._machines:
            kinds[-machine.gpus, machine.gpu_model].append(self._use(machine, end))
        size = math.ceil(len(self._machines) / MAX_ENTRIES)
        entries = []
        for _, nodes in sorted(kinds.items()):
            nodes.sort(key=lambda node: (-sum(node.gpu_percent), -node.cpu_percent))
            entries += [_merge(nodes[start : start + size]) for start in range(0, len(nodes), size)]
        return entries

    def _use(self, machine: Machine, end: float) -> NodeUse:
        levels, weighted = self._nodes[machine.name]
        means = [
            max(0.0, level - offset / end) if end else level for level, offset in zip(levels, weighted, strict=True)
        ]
        cpu = percent(means.pop(), cpu_milli(machine.resources))
        return NodeUse(machine.name, 1, machine.gpu_model, cpu, [percent(mean, MILLI) for mean in means])


def _merge(nodes: Sequence[NodeUse]) -> NodeUse:
    devices = zip(*(node.gpu_percent for node in nodes), strict=True)
    cpu = round(fmean(node.cpu_percent for node in nodes), 1)
    return NodeUse(nodes[0].name, len(nodes), nodes[0].gpu_model, cpu, [round(fmean(each), 1) for each in devices])
