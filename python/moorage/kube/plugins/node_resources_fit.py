from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from moorage._core import Kernel
from moorage.errors import InputError, suggestion
from moorage.framework.kernel import KernelPlugin, resource_weights
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.base import KubePlugin

_STRATEGIES: Mapping[str, Literal["least", "most", "ratio"]] = {
    "LeastAllocated": "least",
    "MostAllocated": "most",
    "RequestedToCapacityRatio": "ratio",
}


class NodeResourcesFit(KernelPlugin, KubePlugin):
    """Score by how full a node would be. While it is among a profile's filters, the engine checks for room.

    Args:
        strategy: `LeastAllocated`, `MostAllocated` or `RequestedToCapacityRatio`.
        resources: What is scored, with weights.
        shape: For the ratio, pairs of a utilisation from 0 to 100 and its score from 0 to 10.
        ignored_resources: Extended resources for which a node need not have room.
        ignored_resource_groups: The same, by the part of the name before the slash.
    """

    def __init__(
        self,
        strategy: str = "LeastAllocated",
        resources: Mapping[str, int] | None = None,
        shape: Sequence[tuple[int, int]] = (),
        ignored_resources: Iterable[str] = (),
        ignored_resource_groups: Iterable[str] = (),
    ) -> None:
        if strategy not in _STRATEGIES:
            raise InputError(f"{strategy!r} is not one of {', '.join(_STRATEGIES)}{suggestion(strategy, _STRATEGIES)}")
        points = _checked(shape) if _STRATEGIES[strategy] == "ratio" else []
        self.kernel = Kernel.fit(resource_weights(resources), _STRATEGIES[strategy], points)
        self._ignored, self._ignored_groups = set(ignored_resources), set(ignored_resource_groups)

    def unchecked_resources(self, pod: Pod) -> Iterable[str]:
        if not (self._ignored or self._ignored_groups):
            return ()
        extended = (name for name in pod.demand.resources if "/" in name and "kubernetes.io/" not in name)
        return [name for name in extended if name in self._ignored or name.partition("/")[0] in self._ignored_groups]


def _checked(shape: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    points = [(used, score) for used, score in shape]
    if not points:
        raise InputError("RequestedToCapacityRatio needs a shape of at least one point")
    for used, score in points:
        if not (0 <= used <= 100 and 0 <= score <= 10):
            raise InputError(
                f"a point has a utilization from 0 to 100 and a score from 0 to 10, not {used} and {score}"
            )
    if any(before >= after for (before, _), (after, _) in pairwise(points)):
        raise InputError("the utilization must rise from each point of the shape to the next")
    return points
