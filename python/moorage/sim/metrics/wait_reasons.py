"""Why jobs cannot start on arrival. An explanation looks at every node, so only a sample is explained."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from random import Random

from moorage._core import Blocker
from moorage.scheduler import Scheduler
from moorage.sim.model import resource_name

SAMPLE_SIZE = 200


class Reasons:
    """A uniform sample of the asks that had to wait (reservoir sampling)."""

    def __init__(self, scheduler: Scheduler, nodes: int) -> None:
        self._scheduler, self._nodes = scheduler, nodes
        self._random = Random(0)
        self._seen = 0
        self._sample: dict[int, str] = {}

    def waits(self, key: str) -> None:
        """An ask has just been offered, and was not placed."""
        slot = self._seen if self._seen < SAMPLE_SIZE else self._random.randrange(self._seen + 1)
        self._seen += 1
        if slot < SAMPLE_SIZE:
            self._sample[slot] = _reason(self._scheduler.why_pending(key), self._nodes)

    def counts(self) -> dict[str, int]:
        """How often each reason is in the sample, the commonest first."""
        return dict(Counter(self._sample.values()).most_common())


def _reason(blockers: Sequence[Blocker], nodes: int) -> str:
    """The first obstacle, without the amounts and the nodes that would make every reason unique."""
    if not blockers:
        return "It had room, and was not yet started"
    first = blockers[0]
    bound = resource_name(first.resource) if first.resource else "applications"
    match first.kind:
        case "queue" if first.name == "root":
            return f"The whole cluster is at its maximum of {bound}"
        case "queue":
            return f"Queue {first.name} is at its maximum of {bound}"
        case "limit":
            return f"User or group {first.name} is at its limit of {bound}"
        case "gang":
            return "Its gang cannot start as a whole"
        case "nodes" if first.nodes:
            return _lack_of_nodes([each for each in blockers if each.kind == "nodes" and each.nodes], nodes)
        case "nodes":
            return "It waits for other work to leave its node"
    return "A plugin holds it back"


def _lack_of_nodes(blockers: Sequence[Blocker], nodes: int) -> str:
    """`blockers` begins with the one that rules out most nodes."""
    for blocker in blockers:
        what = str(blocker).partition(" nodes ")[2]
        # Only a node with room is refused or promised, so that is what decides, however few such nodes there are.
        if blocker.resource is None and (blocker is blockers[0] or what.startswith(("are refused", "have room"))):
            return f"Some nodes {what}"
    names = [resource_name(each.resource) for each in blockers if each.resource]
    if blockers[0].nodes == nodes:
        return f"No node has enough free {names[0]}"
    if len(names) == 1:
        return f"No node has enough free {names[0]}, apart from reserved or drained ones"
    return f"No node has enough {' and '.join(sorted(names[:2], key=str.lower))} free together"
