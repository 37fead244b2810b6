"""Pack GPUs by the waste that a node can expect once the rest of the workload has filled it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from moorage._core import Ask, Gpu, Node, Resources
from moorage.framework.plugin import Context, Plugin, Request
from moorage.plugins._milli import WHOLE, free_shares, milli
from moorage.plugins._share_values import share_values
from moorage.plugins.fgd import COMMON_SIZES

GROUP_VALUE = 0.1
"""The extra value of an idle device, as a fraction of a device, if a multi-GPU ask could use it with others."""
CACHE_SIZE = 50_000

Sizes = Counter[tuple[Resources, Gpu]]
Shares = tuple[int, ...]
"""The free thousandths of each device, in rising order."""


class LeastWaste(Plugin):
    """Put each ask where it adds least to the GPU that is likely to stay unused.

    That is what shares will leave over on each device, and what the node will lack the CPU or memory to fill. The mix
    of asks comes from `workload`, else from the scheduler's, else from an even mix of common sizes.
    """

    def __init__(self, workload: Sequence[Request] = ()) -> None:
        self._workload = workload

    def setup(self, context: Context) -> None:
        sizes = Counter(
            (ask.resources, ask.gpu) for ask in self._workload or context.workload if ask.gpu.count and ask.gpu.share
        )
        self._forecast = _Forecast(
            sizes or Counter((Resources({"cpu": 8 * gpu.count * gpu.share}), gpu) for gpu in COMMON_SIZES)
        )

    def sign(self, ask: Ask) -> Hashable:
        return ask.resources, ask.gpu.count, ask.gpu.share

    def sign_node(self, node: Node) -> Hashable:
        return node.free, free_shares(node)

    def score(self, ask: Ask, node: Node) -> float:
        shares = free_shares(node)
        after = min((waste for waste, _ in self._placements(ask, node, shares)), default=math.inf)
        return 50 - 50 * math.tanh((after - self._forecast.waste(node.free, shares)) / (8 * WHOLE))

    def choose_devices(self, ask: Ask, node: Node) -> list[int] | None:
        if ask.gpu.count != 1:
            return None
        fitting = {milli(device.free_share): device.index for device in reversed(node.devices) if device.fits(ask.gpu)}
        ranked = sorted(self._placements(ask, node, free_shares(node)))
        return next(([fitting[free]] for _, (free,) in ranked if free in fitting), None)

    def _placements(self, ask: Ask, node: Node, shares: Shares) -> Iterator[tuple[float, Shares]]:
        """The node's waste after each choice of devices. One device may be any with room; several are the fullest."""
        count, wanted, left = ask.gpu.count, milli(ask.gpu.share), node.free - ask.resources
        fitting = [free for free in shares if free >= max(wanted, 1)]
        for chosen in [(free,) for free in set(fitting)] if count == 1 else [tuple(fitting[:count])]:
            after = list(shares)
            for free in chosen:
                after[after.index(free)] -= wanted
            yield self._forecast.waste(left, tuple(sorted(after))), chosen


class _ResourcePerGpu(NamedTuple):
    """How much of a resource asks request per thousandth of a device."""

    mean: float
    variance: float

    def stranded(self, gpu: float, free: float) -> float:
        """How much of `gpu` is expected to find too little of `free`, if the demand that fills it is normal."""
        excess, spread = self.mean * gpu - free, math.sqrt(self.variance * gpu)
        if not spread:
            return max(excess, 0) / self.mean
        z = excess / spread
        shortfall = spread * math.exp(-z * z / 2) / math.sqrt(math.tau) + excess * math.erfc(-z / math.sqrt(2)) / 2
        return shortfall / self.mean


class _Forecast:
    """A node's expected waste, in thousandths of a device."""

    def __init__(self, sizes: Sizes) -> None:
        shares: Counter[int] = Counter()
        demand_by_count: Counter[int] = Counter()
        for (_, gpu), asks in sizes.items():
            demand_by_count[gpu.count] += asks * _demand(gpu)
            if gpu.share < 1:
                shares[milli(gpu.share)] += asks * gpu.count
        total = demand_by_count.total()
        self._values = share_values(shares)
        self._groups = {count: demand / total for count, demand in sorted(demand_by_count.items()) if count > 1}
        names = sorted({name for resources, _ in sizes for name, amount in resources.items() if amount})
        self._per_gpu = {name: _resource_per_gpu(name, sizes, total) for name in names}
        self._of_devices = lru_cache(CACHE_SIZE)(self._weigh_devices)

    def waste(self, free: Resources, shares: Shares) -> float:
        waste, usable = self._of_devices(shares)
        if not usable:
            return waste
        return waste + sum(per_gpu.stranded(usable, max(free[name], 0)) for name, per_gpu in self._per_gpu.items())

    def _weigh_devices(self, shares: Shares) -> tuple[float, float]:
        """The devices' waste if no other resource runs short, and how much of them will then be used."""
        idle = shares.count(WHOLE)
        grouped = sum(part * (idle - idle % count) for count, part in self._groups.items())
        waste = sum(self._values.waste[free] for free in shares) - GROUP_VALUE * WHOLE * grouped
        return waste, sum(self._values.usable[free] for free in shares)


def _resource_per_gpu(name: str, sizes: Sizes, total_demand: int) -> _ResourcePerGpu:
    mean = math.fsum(asks * resources[name] for (resources, _), asks in sizes.items()) / total_demand
    squares = (asks * (resources[name] - mean * _demand(gpu)) ** 2 for (resources, gpu), asks in sizes.items())
    return _ResourcePerGpu(mean, math.fsum(squares) / total_demand)


def _demand(gpu: Gpu) -> int:
    return gpu.count * milli(gpu.share)
