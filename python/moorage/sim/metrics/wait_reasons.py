"""Why jobs cannot start on arrival. An explanation looks at every node, so only a sample is explained."""

from collections import Counter
from collections.abc import Hashable, Sequence
from random import Random

from moorage._core import Blocker
from moorage.scheduler import Scheduler
from moorage.sim.model import resource_name

SAMPLE_SIZE = 200

_NODE_CAUSES = {
    "gpu_model": "have no GPU of the model {detail}",
    "filter": "are refused by {name}: {detail}",
    "predicate": "are refused by the resource manager: {detail}",
    "earmarked": "have room, but it is promised to other asks",
    "drained": "are drained",
    "reserved": "are reserved for other asks",
}


class WaitReasonSampler:
    """A uniform sample of the asks that had to wait (reservoir sampling)."""

    def __init__(self, scheduler: Scheduler, nodes: int) -> None:
        self._scheduler, self._nodes = scheduler, nodes
        self._random = Random(0)
        self._seen = 0
        self._sample: dict[int, str] = {}
        self._last: tuple[Hashable, str] = None, ""

    def observe(self, key: str, batch: Hashable = None) -> None:
        """Count an ask that was not placed on arrival, and explain it if it falls in the sample.

        Consecutive asks of one `batch` share an explanation, since a member's takes a look at its whole gang.
        """
        slot = self._seen if self._seen < SAMPLE_SIZE else self._random.randrange(self._seen + 1)
        self._seen += 1
        if slot < SAMPLE_SIZE:
            if batch is None or batch != self._last[0]:
                self._last = batch, _reason(self._scheduler.why_pending(key), self._nodes)
            self._sample[slot] = self._last[1]

    def counts(self) -> dict[str, int]:
        """How often each reason is in the sample, the commonest first."""
        return dict(Counter(self._sample.values()).most_common())


def _reason(blockers: Sequence[Blocker], nodes: int) -> str:
    """Describe the first blocker, without the amounts and node names that would make every reason unique."""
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
        case "plan":
            return "It fits, but the plan has not started it"
        case "nodes" if first.nodes:
            return _node_reason([each for each in blockers if each.kind == "nodes" and each.nodes], nodes)
        case "nodes":
            return "It waits for other work to leave its node"
    return "A plugin holds it back"


def _node_reason(blockers: Sequence[Blocker], nodes: int) -> str:
    """Say why no node takes an ask. `blockers` begins with the one that rules out most nodes."""
    for blocker in blockers:
        # These causes apply only to nodes that have room, so they are the reason however few nodes they rule out.
        has_room = blocker.cause in ("filter", "predicate", "earmarked")
        if has_room or (blocker is blockers[0] and blocker.cause in _NODE_CAUSES):
            return "Some nodes " + _NODE_CAUSES[blocker.cause].format(name=blocker.name, detail=blocker.detail)
    names = [resource_name(each.resource) for each in blockers if each.resource]
    if blockers[0].nodes == nodes:
        return f"No node has enough free {names[0]}"
    if len(names) == 1:
        return f"No node has enough free {names[0]}, apart from reserved or drained ones"
    return f"No node has enough {' and '.join(sorted(names[:2], key=str.lower))} free together"
