"""How much of each node and each device was allocated, in a map of bounded size."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from moorage.sim.model import MILLI, Machine, cpu_milli, percent
from moorage.sim.result import NodeUse

MAX_ENTRIES = 200
"""Past this many nodes, an entry stands for several. Each kind of node may add one more."""

_CPU = -1


class NodeMap:
    """For each device of a node and then its CPU: the level, and the sum of each change times its moment.

    The integral up to any later time is that time times the level, less the sum.
    """

    def __init__(self, machines: Sequence[Machine]) -> None:
        self._machines = tuple(machines)
        self._nodes = {each.name: ([0] * (each.gpus + 1), [0.0] * (each.gpus + 1)) for each in machines}

    def change(self, node: str, devices: Sequence[int], cpu: int, share: int, now: float) -> None:
        """Take thousandths of a core and of each device from a node, or give them back if negative."""
        levels, moments = self._nodes[node]
        levels[_CPU] += cpu
        moments[_CPU] += cpu * now
        for index in devices:
            levels[index] += share
            moments[index] += share * now

    def result(self, end: float) -> list[NodeUse]:
        """By kind of node, those with most devices first, and within a kind the fullest first."""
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
        levels, moments = self._nodes[machine.name]
        means = [
            max(0.0, level - moment / end) if end else level for level, moment in zip(levels, moments, strict=True)
        ]
        cpu = percent(means.pop(), cpu_milli(machine.resources))
        return NodeUse(machine.name, 1, machine.gpu_model, cpu, [percent(mean, MILLI) for mean in means])


def _merge(nodes: Sequence[NodeUse]) -> NodeUse:
    devices = zip(*(node.gpu_percent for node in nodes), strict=True)
    cpu = round(fmean(node.cpu_percent for node in nodes), 1)
    return NodeUse(nodes[0].name, len(nodes), nodes[0].gpu_model, cpu, [round(fmean(each), 1) for each in devices])
