"""The GPU packing baseline of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023)."""

from collections.abc import Hashable

from moorage._core import Ask, Node
from moorage.framework.plugin import SKIP, Plugin
from moorage.plugins._milli import WHOLE, free_shares, milli


class GpuPacking(Plugin):
    """Prefer devices that are in use, then idle devices on nodes that are in use, then the smallest idle node."""

    def sign(self, ask: Ask) -> Hashable:
        return (ask.gpu.count, ask.gpu.share) if ask.gpu else SKIP

    def sign_node(self, node: Node) -> tuple[int, ...]:
        return free_shares(node)

    def score(self, ask: Ask, node: Node) -> int:
        shares = free_shares(node)
        if shares.count(WHOLE) == len(shares):
            # The paper's score turns upwards past 16 devices; here an idle node never outranks one in use.
            return max(33 - len(shares), 0)
        wanted = max(milli(ask.gpu.share), 1)
        fullest = [free for free in shares if free >= wanted][: ask.gpu.count]
        if idle := fullest.count(WHOLE):
            return max(50 - idle, 33)
        percent_free = sum(free * 100 // WHOLE for free in fullest)
        return max(100 - percent_free // 10, 50)
