"""Volcano's Queue objects, which name their parents, as a queue tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import structs

from moorage._core import Resources
from moorage.config.amounts import excess
from moorage.config.dialects.volcano_hierarchy import place_queues
from moorage.config.model import QueueConfig, QueueSettings, VolcanoQueue, VolcanoSettings
from moorage.config.names import MAX_QUEUE_DEPTH, QUEUE, QUEUE_RULE
from moorage.errors import suggestion

ROOT = "root"
DEFAULT = "default"


class QueueTree:
    """The tree of Volcano's Queues. An unusable queue is left out with its descendants; the others are kept.

    Of two queues with one name the later counts. As in Volcano, `root` and `default` always exist.
    """

    def __init__(self, queues: Iterable[VolcanoQueue], settings: VolcanoSettings) -> None:
        self._settings = settings
        self._queues = {DEFAULT: VolcanoQueue(name=DEFAULT)} | {it.name: it for it in queues if it.name != ROOT}
        self._misplaced: dict[str, str] = {}
        if settings.follows_hierarchy:
            placed, self._misplaced = place_queues(self._queues.values())
            self._queues = {queue.name: queue for queue in placed}
        self._children: defaultdict[str, list[VolcanoQueue]] = defaultdict(list)
        for _, queue in sorted(self._queues.items()):
            self._children[queue.parent or ROOT].append(queue)
        self._paths: dict[str, str] = {}
        self._ceilings: dict[str, Resources] = {}
        self.faults: dict[str, str] = {}
        """What is wrong with a queue, by its name."""
        self.root = QueueConfig(path=ROOT, leaf=False, children=self._build_children(ROOT, ROOT, Resources()))
        detached = sorted(self._queues.keys() - self._paths.keys() - self.faults.keys())
        self.faults |= {name: self._why_detached(name) for name in detached}

    def leaf(self, name: str) -> str | None:
        """The path of the named queue, or None if it is not a usable leaf."""
        return None if self._children.get(name) else self._paths.get(name)

    def refusal(self, name: str, least: Resources) -> str | None:
        """Why the named queue cannot start a PodGroup whose minResources are `least`, or None if it can."""
        if name != ROOT and name not in self._queues:
            return f"its Queue {name!r} is not among the objects{suggestion(name, self._queues)}"
        if name != ROOT and name not in self._paths:
            return f"its Queue {name!r} cannot be used: {self.faults[name]}"
        if self._children.get(name):
            return f"its Queue {name!r} is a parent, and only leaves take pods"
        if (state := self._queues[name].state) != "Open":
            return f"its Queue {name!r} is {state}, not Open"
        if over := excess(least, self._ceilings[name]):
            return f"its group can never start: minResources exceeds the capability of Queue {name!r} ({over})"
        return None

    def _build_children(self, parent: str, above: str, ceiling: Resources) -> tuple[QueueConfig, ...]:
        children_by_path: dict[str, QueueConfig] = {}
        children = self._children.get(parent, ())
        guaranteed = sum((child.guarantee for child in children), Resources())
        for queue in children:
            label = queue.level[0] if queue.level else queue.name
            path = f"{above}.{label.replace('.', '_dot_').lower()}"
            if fault := self._misplaced.get(queue.name) or _amounts_fault(queue) or _name_fault(path, children_by_path):
                self.faults[queue.name] = fault
                continue
            if fault := next(self._admission_faults(queue, ceiling), None):
                self.faults[queue.name] = fault
            is_leaf = not self._children.get(queue.name)
            settings = self._settings_of(queue, is_leaf, _left_by_siblings(ceiling, guaranteed, queue.guarantee))
            self._paths[queue.name], self._ceilings[queue.name] = path, _tightest(ceiling, settings.max)
            below = self._build_children(queue.name, path, self._ceilings[queue.name])
            children_by_path[path] = QueueConfig(path=path, leaf=is_leaf, settings=settings, children=below)
        return tuple(children_by_path.values())

    def _admission_faults(self, queue: VolcanoQueue, ceiling: Resources) -> Iterator[str]:
        """The faults that Volcano's admission webhook rejects, but that leave the queue usable."""
        if over := excess(_capability(queue), ceiling):
            yield f"its capability exceeds a parent's ({over})"
        for field in ("guarantee", "deserved"):
            promised = sum((getattr(child, field) for child in self._children.get(queue.name, ())), Resources())
            if over := excess(promised, getattr(queue, field)) or excess(promised, _capability(queue)):
                yield f"its children's {field} amounts add up to more than it has ({over})"

    def _settings_of(self, queue: VolcanoQueue, is_leaf: bool, left: Resources) -> QueueSettings:
        given = self._settings
        base = given.leaf if is_leaf else QueueSettings(priority_fence=given.leaf.priority_fence)
        weight = queue.level[1] if queue.level else (queue.weight or 1) if given.by_weight else 1
        base = structs.replace(base, weight=weight, reclaimable=queue.reclaimable or not (is_leaf and given.reclaims))
        if not (given.by_weight or given.by_deserved):
            return base
        return structs.replace(
            base,
            guaranteed=queue.guarantee,
            max=_tightest(_capability(queue), left),
            deserved=queue.deserved if given.by_deserved else Resources(),
            priority_offset=queue.priority,
        )

    def _why_detached(self, name: str) -> str:
        trail = [name]
        while len(trail) <= MAX_QUEUE_DEPTH:
            parent = self._queues[trail[-1]].parent
            if parent in trail:
                return f"the parents form a cycle: {' -> '.join([*trail, parent])}"
            if parent in self.faults:
                break
            if parent not in self._queues:
                return f"the parent {parent!r} of {trail[-1]!r} is not among the objects"
            trail.append(parent)
        return f"the Queue {parent!r} above it cannot be used"


def _amounts_fault(queue: VolcanoQueue) -> str | None:
    if queue.weight < 0:
        return f"its weight must be positive, not {queue.weight}"
    amounts = {"guarantee": queue.guarantee, "deserved": queue.deserved, "capability": _capability(queue)}
    for low, high in (("guarantee", "capability"), ("deserved", "capability"), ("guarantee", "deserved")):
        if over := excess(amounts[low], amounts[high]):
            return f"its {low} exceeds its {high} ({over})"
    return None


def _name_fault(path: str, siblings: dict[str, QueueConfig]) -> str | None:
    if not QUEUE.fullmatch(path.rpartition(".")[2]):
        return QUEUE_RULE
    if path.count(".") >= MAX_QUEUE_DEPTH:
        return f"queues are nested deeper than the limit of {MAX_QUEUE_DEPTH} levels"
    return "a sibling has the same name; case is ignored" if path in siblings else None


def _capability(queue: VolcanoQueue) -> Resources:
    """Volcano takes a capability of no CPU, or of no memory, as unlimited, and ignores one of pods."""
    limits = {name: it for name, it in queue.capability.items() if it or name not in ("cpu", "memory")}
    return Resources({name: it for name, it in limits.items() if name != "pods"})


def _left_by_siblings(ceiling: Resources, guaranteed: Resources, own: Resources) -> Resources:
    """What a parent's capability leaves a queue, in the resources of which its siblings are guaranteed some."""
    others = guaranteed - own
    left = ceiling - others
    return Resources({name: max(left[name], own[name]) for name in ceiling if others[name] > 0})


def _tightest(one: Resources, other: Resources) -> Resources:
    return Resources({name: min(it[name] for it in (one, other) if name in it) for name in (*one, *other)})
