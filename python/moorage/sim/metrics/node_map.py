"""How much of each node and each device was allocated, in a map of bounded size."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from moorage._core import Meter
from moorage.sim.model import MILLI, Machine, cpu_milli, percent
from moorage.sim.result import NodeUse

MAX_ENTRIES = 200
"""With more nodes than this, each entry averages several. Each kind of node may add one entry to the limit."""


def node_map(meter: Meter, machines: Sequence[Machine]) -> list[NodeUse]:
    """The entries by kind of node, kinds with most devices first, and within a kind the fullest nodes first."""
    kinds: defaultdict[tuple[int, str], list[NodeUse]] = defaultdict(list)
    for machine, (cpu, devices) in zip(machines, meter.node_means(), strict=True):
        shares = percent(cpu, cpu_milli(machine.resources)), [percent(each, MILLI) for each in devices]
        kinds[-machine.gpus, machine.gpu_model].append(NodeUse(machine.name, 1, machine.gpu_model, *shares))
    size = math.ceil(len(machines) / MAX_ENTRIES)
    entries = []
    for _, nodes in sorted(kinds.items()):
        nodes.sort(key=lambda node: (-sum(node.gpu_percent), -node.cpu_percent))
        entries += [_merge(nodes[start : start + size]) for start in range(0, len(nodes), size)]
    return entries


def _merge(nodes: Sequence[NodeUse]) -> NodeUse:
    devices = zip(*(node.gpu_percent for node in nodes), strict=True)
    cpu = round(fmean(node.cpu_percent for node in nodes), 1)
    return NodeUse(nodes[0].name, len(nodes), nodes[0].gpu_model, cpu, [round(fmean(each), 1) for each in devices])
