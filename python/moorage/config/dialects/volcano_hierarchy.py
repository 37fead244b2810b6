"""The annotations by which a Queue gives its place and weights in the tree of Volcano's hierarchical `drf`."""

import math
from collections.abc import Iterable

from msgspec import structs

from moorage.config.model import VolcanoQueue

HIERARCHY = "volcano.sh/hierarchy"
WEIGHTS = "volcano.sh/hierarchy-weights"


def place_queues(queues: Iterable[VolcanoQueue]) -> tuple[list[VolcanoQueue], dict[str, str]]:
    """The queues with the parents and weights of their annotations, and the faults of those that stay where they were.

    Each level above a queue becomes a queue too. Its name has a slash, so that no object can have it. Where queues
    disagree on a level's weight, the first by name counts.
    """
    placed: dict[str, VolcanoQueue] = {}
    faults = {}
    for queue in sorted(queues, key=lambda queue: queue.name):
        placed[queue.name] = queue
        if not is_annotated(queue):
            continue
        try:
            *above, (label, weight) = _levels(queue)
        except ValueError as error:
            faults[queue.name] = str(error)
            continue
        parent = ""
        for level, level_weight in above:
            name = f"{parent or 'root'}/{level}"
            placed.setdefault(name, VolcanoQueue(name=name, parent=parent, level=(level, level_weight)))
            parent = name
        placed[queue.name] = structs.replace(queue, parent=parent, level=(label, weight))
    return list(placed.values()), faults


def is_annotated(queue: VolcanoQueue) -> bool:
    """Whether the annotations place the queue. A `parent` in its spec wins over them."""
    return queue.hierarchy.strip("/") not in ("", "root") and queue.parent in ("", "root")


def _levels(queue: VolcanoQueue) -> list[tuple[str, float]]:
    """The name and weight of each level below root. As Volcano's webhook does, it accepts a path without `root`."""
    names = queue.hierarchy.strip("/").split("/")
    weights = queue.hierarchy_weights.strip("/").split("/") if queue.hierarchy_weights else ["1"] * len(names)
    if len(names) != len(weights):
        raise ValueError(f"{HIERARCHY} has {len(names)} levels, but {WEIGHTS} has {len(weights)}")
    levels = list(zip(names, map(_weight, weights), strict=True))
    return levels[1:] if names[0] == "root" else levels


def _weight(text: str) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 < weight < 2**31:
        raise ValueError(f"{WEIGHTS} has {text!r:.40}, which is not a positive number of 32 bits")
    return weight
