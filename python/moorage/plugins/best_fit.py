from moorage._core import Kernel
from moorage.framework.kernel import KernelPlugin


class BestFit(KernelPlugin):
    """Prefer the node that would have the least CPU and GPU left, measured against 128 cores and 8 devices."""

    def __init__(self) -> None:
        self.kernel = Kernel.best_fit()
