"""The GPU clustering baseline of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023)."""

from collections.abc import Hashable

from moorage._core import Ask, Gpu, Node
from moorage.framework.plugin import SKIP, Plugin
from moorage.plugins._milli import LARGEST_GPU, free_gpu

_SHARING = 0
_BAND = 25


class GpuClustering(Plugin):
    """Keep asks of a kind together: all that share a device are one kind, and each number of whole devices another.

    Best is a node with only this kind, then one with it among others, then an idle one. Within each, fuller is better.
    """

    def sign(self, ask: Ask) -> Hashable:
        return _kind(ask.gpu) if ask.gpu else SKIP

    def sign_node(self, node: Node) -> Hashable:
        return _kinds_on(node), free_gpu(node)

    def score(self, ask: Ask, node: Node) -> int:
        fullness = _BAND * max(LARGEST_GPU - free_gpu(node), 0) // LARGEST_GPU
        return _BAND * _affinity(_kind(ask.gpu), _kinds_on(node)) + fullness


def _affinity(kind: int, present: frozenset[int]) -> int:
    if kind in present:
        return 3 if len(present) == 1 else 2
    return 0 if present else 1


def _kind(gpu: Gpu) -> int:
    return gpu.count if gpu.share == 1 else _SHARING


def _kinds_on(node: Node) -> frozenset[int]:
    return frozenset(_kind(each.gpu) for each in node.allocations if each.gpu)
