"""The random baseline of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023)."""

from collections.abc import Mapping
from random import Random

from moorage._core import Ask, Node
from moorage.framework.plugin import Context, Plugin


class RandomFit(Plugin):
    """Any node that fits, each as likely as the next, and for a share any device that fits. The seed settles which."""

    static = True

    def setup(self, context: Context) -> None:
        self._random = context.random

    def sign(self, ask: Ask) -> bool:
        return True

    # With each node a domain of its own, an attempt costs one draw, where `score` would need one for every node.
    def domain(self, ask: Ask, node: Node) -> str:
        return node.id

    def score_domains(self, ask: Ask, domains: dict[str, int]) -> Mapping[str, float]:
        scores = dict.fromkeys(domains, 0)
        if ids := sorted(domains):
            scores[ids[int(self._random(ask) * len(ids))]] = 100
        return scores

    def choose_devices(self, ask: Ask, node: Node) -> list[int] | None:
        if not ask.gpu or ask.gpu.share == 1:
            return None
        fitting = [device.index for device in node.devices if device.fits(ask.gpu)]
        if len(fitting) < ask.gpu.count:
            return None
        return sorted(Random(self._random(ask, node)).sample(fitting, ask.gpu.count))
