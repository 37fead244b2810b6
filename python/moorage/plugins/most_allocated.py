from collections.abc import Mapping

from moorage._core import Kernel
from moorage.framework.kernel import KernelPlugin, resource_weights


class MostAllocated(KernelPlugin):
    """Pack: the weighted mean, over `resources`, of the percentage that would be in use."""

    def __init__(self, resources: Mapping[str, int] | None = None) -> None:
        self.kernel = Kernel.allocated(resource_weights(resources), most=True)
