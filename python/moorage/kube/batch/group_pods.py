"""Counts the pods of each PodGroup, and what they request, for admission and for the objects' status."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage._core import Resources
from moorage.config.dialects.volcano_queues import DEFAULT
from moorage.kube.api.batch_kinds import CoschedulingGroup, KubeGroup, QueueObject, VolcanoGroup
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import NOTHING, KubeObject
from moorage.kube.api.store import Store
from moorage.kube.batch.pod_groups import COSCHEDULING_GROUP, VOLCANO_QUEUE, Reference, names_volcano, volcano_group


class _State(NamedTuple):
    phase: str
    is_bound: bool
    is_terminating: bool
    is_ours: bool


@dataclass(slots=True)
class GroupPods:
    """The pods that name one PodGroup, including those that have failed."""

    states: dict[_State, int] = field(default_factory=dict)
    unbound: dict[str, None] = field(default_factory=dict)
    """The keys of those that wait for a node."""
    allocated: Resources = NOTHING
    """The requests of those that are bound, and neither finished nor terminating."""

    @property
    def total(self) -> int:
        return sum(self.states.values())

    @property
    def placed(self) -> int:
        """How many have a node, even if they have finished or are terminating."""
        return sum(count for state, count in self.states.items() if state.is_bound)

    @property
    def is_foreign(self) -> bool:
        """Whether there are pods, and all name other schedulers."""
        return bool(self.states) and not any(state.is_ours for state in self.states)

    def phases(self, *, terminating: bool = False) -> Counter[str]:
        """The phases of the bound pods that are, or are not, terminating."""
        found: Counter[str] = Counter()
        for state, count in self.states.items():
            found[state.phase] += count if state.is_bound and state.is_terminating == terminating else 0
        return found


def reference_to(group: KubeObject) -> Reference:
    return type(group), group.namespace, group.name


def group_of(pod: Pod) -> Reference | None:
    """The PodGroup that a pod names. It may not exist."""
    if (group := pod.spec.scheduling_group) is not None:
        return KubeGroup, pod.namespace, group.pod_group_name
    if name := volcano_group(pod):
        return VolcanoGroup, pod.namespace, name
    if name := pod.metadata.labels.get(COSCHEDULING_GROUP):
        return CoschedulingGroup, pod.namespace, name
    return None


class GroupIndex:
    """Follows the store's pods from its creation on. A Volcano pod without a PodGroup counts under its Queue."""

    def __init__(self, store: Store, is_ours: Callable[[Pod], bool], *, volcano_by_default: bool) -> None:
        self.on_change: Callable[[Reference | None], None] = lambda _reference: None
        """Called with the group of a pod whose state has changed, or None if it is in none."""
        self.allocated = NOTHING
        """The requests of all the bound pods that are neither finished nor terminating."""
        self._store = store
        self._is_ours = is_ours
        self._volcano_by_default = volcano_by_default
        self._groups: defaultdict[Reference, GroupPods] = defaultdict(GroupPods)
        for pod in store.all(Pod):
            self._count(pod, 1)
        store.watch(Pod, self._pod_changed, first=True)

    def pods_of(self, reference: Reference) -> GroupPods:
        return self._groups.get(reference) or GroupPods()

    def allocated_by_queue(self) -> dict[str, Resources]:
        """By the name of each Queue object, without its children."""
        sums: defaultdict[str, Resources] = defaultdict(Resources)
        for (kind, namespace, name), pods in self._groups.items():
            if kind is QueueObject:
                sums[name] += pods.allocated
            elif kind is VolcanoGroup and (group := self._store.get(VolcanoGroup, name, namespace)):
                sums[group.spec.queue or DEFAULT] += pods.allocated
            elif self._volcano_by_default and not pods.is_foreign:
                sums[DEFAULT] += pods.allocated
        return sums

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for reference in {self._count(pod, sign) for pod, sign in ((old, -1), (new, 1)) if pod is not None}:
            self.on_change(reference)

    def _count(self, pod: Pod, sign: int) -> Reference | None:
        is_active, is_bound = not (pod.finished or pod.terminating), bool(pod.spec.node_name)
        requests = NOTHING
        if is_active and is_bound:
            requests = pod.demand.resources if sign > 0 else NOTHING - pod.demand.resources
            self.allocated += requests
        if (reference := group_of(pod) or self._queue_of(pod)) is None:
            return None
        pods = self._groups[reference]
        add_count(pods.states, _State(pod.status.phase, is_bound, pod.terminating, self._is_ours(pod)), sign)
        pods.allocated += requests
        if sign < 0:
            pods.unbound.pop(pod.key, None)
        elif is_active and not is_bound:
            pods.unbound[pod.key] = None
        if not pods.states:
            del self._groups[reference]
        return reference

    def _queue_of(self, pod: Pod) -> Reference | None:
        if (self._volcano_by_default or names_volcano(pod)) and self._is_ours(pod):
            return QueueObject, "", pod.metadata.annotations.get(VOLCANO_QUEUE) or DEFAULT
        return None
