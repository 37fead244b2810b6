from collections.abc import Hashable, Mapping

from moorage._core import Ask, Node
from moorage.framework.kernel import resource_weights
from moorage.framework.plugin import Plugin


class Binpack(Plugin):
    """Volcano's binpack. Unlike `MostAllocated`, it weighs only the resources that the ask wants, unrounded."""

    def __init__(self, resources: Mapping[str, int] | None = None) -> None:
        self._weights = resource_weights(resources)

    def sign(self, ask: Ask) -> Hashable:
        return tuple(ask.resources[name] for name, _ in self._weights)

    def sign_node(self, node: Node) -> Hashable:
        return node.capacity, node.free

    def score(self, ask: Ask, node: Node) -> float:
        wanted, capacity, free = ask.resources, node.capacity, node.free
        weights = [(name, weight) for name, weight in self._weights if wanted[name] and weight]
        fullness = sum(
            weight * min(1, (capacity[name] - free[name] + wanted[name]) / capacity[name])
            for name, weight in weights
            if capacity[name]
        )
        return 100 * fullness / sum(weight for _, weight in weights) if weights else 0
