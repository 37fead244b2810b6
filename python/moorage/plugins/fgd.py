"""Fragmentation gradient descent (Weng et al., USENIX ATC 2023)."""

from collections import Counter
from collections.abc import Iterable, Sequence

from moorage._core import Gpu, Kernel
from moorage.framework.kernel import KernelPlugin
from moorage.framework.plugin import Context, Request

TYPICAL_PERCENT = 95
COMMON_SIZES = (Gpu(share=0.25), Gpu(share=0.5), Gpu(1), Gpu(2), Gpu(4), Gpu(8))
"""The GPU requests that are assumed when there is no workload."""

TypicalClass = tuple[int, Gpu, int]
"""Millicores, devices, and how many asks are of that size."""


class Fgd(KernelPlugin):
    """Put each ask where it leaves the least GPU that the typical asks could not use.

    The typical asks come from `workload`, else from the scheduler's, else from an even mix of common sizes.
    """

    def __init__(self, workload: Sequence[Request] = ()) -> None:
        self._has_workload = bool(workload)
        common = [(round(gpu.count * gpu.share * 8000), gpu, 1) for gpu in COMMON_SIZES]
        self.kernel = Kernel.fgd(typical_classes(workload) or common)

    def setup(self, context: Context) -> None:
        if context.workload and not self._has_workload:
            self.kernel = Kernel.fgd(typical_classes(context.workload))


def typical_classes(workload: Iterable[Request]) -> list[TypicalClass]:
    """The most common sizes, as few as cover 95% of the asks."""
    counts: Counter[tuple[int, Gpu]] = Counter()
    for (resources, gpu), count in Counter((ask.resources, ask.gpu) for ask in workload).items():
        counts[round(resources["cpu"] * 1000), gpu] += count
    classes = [(cpu, gpu, count) for (cpu, gpu), count in counts.items()]
    classes.sort(key=lambda it: (it[2], it[0], it[1].share, it[1].count, it[1].models), reverse=True)
    covered, total = 0, counts.total()
    for kept, (_, _, count) in enumerate(classes, start=1):
        covered += count
        if covered * 100 >= total * TYPICAL_PERCENT:
            return classes[:kept]
    return classes
