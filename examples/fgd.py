"""Fragmentation gradient descent (FGD) in plain Python. It makes the same decisions as the built-in `fgd`.

    moorage simulate --plugin examples/fgd.py

Free GPU is *fragmented* if the workload's typical job could not use it. FGD puts each job where fragmentation grows
least. The method is from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from moorage import Ask, Context, Gpu, Node, Plugin, Resources


def milli(amount: float) -> int:
    """Cores and shares of a GPU in whole thousandths, so that sums are exact."""
    return round(amount * 1000)


class Shape(NamedTuple):
    """What a job needs: CPU, and a share of each of some GPUs."""

    cpu: int
    share: int
    gpus: int
    models: tuple[str, ...]

    @classmethod
    def of(cls, resources: Resources, gpu: Gpu) -> "Shape":
        share = milli(gpu.share) if gpu else 0
        return cls(milli(resources["cpu"]), share, gpu.count, tuple(sorted(set(gpu.models))))

    def fits(self, model: str, free: int) -> bool:
        return free >= self.share and (not self.models or model in self.models)


class Room(NamedTuple):
    """What a node has free: CPU, and the model and share of each GPU."""

    cpu: int
    gpus: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, node: Node) -> "Room":
        gpus = tuple((gpu.model, milli(gpu.free_share) if gpu.healthy else 0) for gpu in node.devices)
        return cls(milli(node.room["cpu"]), gpus)

    def after(self, shape: Shape, chosen: list[int]) -> "Room":
        gpus = list(self.gpus)
        for index in chosen:
            model, free = gpus[index]
            gpus[index] = (model, free - shape.share)
        return Room(self.cpu - shape.cpu, tuple(gpus))

    def unordered(self) -> "Room":
        """The same room with its GPUs sorted, since their order makes no difference to a score."""
        return Room(self.cpu, tuple(sorted(self.gpus)))

    def unusable_by(self, shape: Shape) -> int:
        """The free GPU that a job of this shape could not use."""
        usable = [free for model, free in self.gpus if shape.fits(model, free)]
        runs_here = shape.cpu <= self.cpu and 0 < shape.gpus <= len(usable)
        return sum(free for _, free in self.gpus) - (sum(usable) if runs_here else 0)


class Fgd(Plugin):
    def setup(self, context: Context) -> None:
        """The typical jobs are the most common shapes that cover 95% of the workload."""
        counts = Counter(Shape.of(job.resources, job.gpu) for job in context.workload)
        self.typical: dict[Shape, int] = {}
        self.covered = 0
        for shape in sorted(counts, key=lambda shape: (counts[shape], shape), reverse=True):
            if self.covered * 100 >= len(context.workload) * 95:
                break
            self.typical[shape] = counts[shape]
            self.covered += counts[shape]
        self.fragmentation = lru_cache(100_000)(self._fragmentation)

    def sign(self, ask: Ask) -> Shape:
        """Jobs of one shape get the same scores, so only the nodes that changed are scored again."""
        return Shape.of(ask.resources, ask.gpu)

    def sign_node(self, node: Node) -> Room:
        """Nodes with the same room share one score."""
        return Room.of(node).unordered()

    def score(self, ask: Ask, node: Node) -> int:
        return max(score for score, _ in self._placements(ask, node))

    def choose_devices(self, ask: Ask, node: Node) -> list[int]:
        _, chosen = max(self._placements(ask, node), key=lambda placement: placement[0])
        return chosen

    def _placements(self, ask: Ask, node: Node) -> Iterator[tuple[int, list[int]]]:
        """Each candidate choice of GPUs, with its score. A share tries every GPU that fits; others take the first."""
        shape, room = Shape.of(ask.resources, ask.gpu), Room.of(node)
        fitting = [gpu.index for gpu in node.devices if gpu.fits(ask.gpu)]
        choices = (
            [[index] for index in fitting] if 0 < shape.share < 1000 and shape.gpus == 1 else [fitting[: shape.gpus]]
        )
        before = self.fragmentation(room.unordered())
        for chosen in choices:
            growth = (self.fragmentation(room.after(shape, chosen).unordered()) - before) / max(self.covered, 1)
            # Rounding down matters: it leaves near ties to the order of the nodes, which packs better.
            yield math.floor(100 / (1 + math.exp(growth / 1000))), chosen

    def _fragmentation(self, room: Room) -> int:
        return sum(count * room.unusable_by(shape) for shape, count in self.typical.items())
