"""The dot-product baseline of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023)."""

from moorage._core import Ask, Node
from moorage.framework.plugin import Plugin
from moorage.plugins._milli import LARGEST_CPU, LARGEST_GPU, free_gpu, milli


class DotProduct(Plugin):
    """Prefer the node whose free CPU and GPU have the smallest dot product with the ask's."""

    def sign(self, ask: Ask) -> tuple[int, int]:
        return _wanted(ask)

    def sign_node(self, node: Node) -> tuple[int, int]:
        return _free(node)

    def score(self, ask: Ask, node: Node) -> int:
        (cpu, gpu), (cpu_left, gpu_left) = _wanted(ask), _free(node)
        product = cpu * max(cpu_left, 0) / LARGEST_CPU**2 + gpu * gpu_left / LARGEST_GPU**2
        return max(0, int(100 * (1 - product / 2)))


def _wanted(ask: Ask) -> tuple[int, int]:
    return milli(ask.resources["cpu"]), ask.gpu.count * milli(ask.gpu.share)


def _free(node: Node) -> tuple[int, int]:
    return milli(node.free["cpu"]), free_gpu(node)
