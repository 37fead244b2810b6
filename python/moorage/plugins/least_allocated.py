from collections.abc import Mapping

from moorage._core import Kernel
from moorage.framework.kernel import KernelPlugin, resource_weights


class LeastAllocated(KernelPlugin):
    """Spread: the weighted mean, over `resources`, of the percentage that would still be free."""

    def __init__(self, resources: Mapping[str, int] | None = None) -> None:
        self.kernel = Kernel.allocated(resource_weights(resources), most=False)
