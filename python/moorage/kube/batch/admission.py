"""Admits Volcano's PodGroups by their `minResources`, as its action `enqueue` does. Only then may their pods start."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from moorage._core import Resources
from moorage.config.dialects.volcano_queues import DEFAULT
from moorage.config.model import QueueConfig, VolcanoSettings
from moorage.kube.api.batch_kinds import QueueObject, VolcanoGroup
from moorage.kube.api.kinds import KubeNode, Pod, PriorityClass
from moorage.kube.api.objects import NOTHING
from moorage.kube.api.store import Store
from moorage.kube.batch.group_pods import GroupIndex, reference_to
from moorage.kube.batch.queues import Queues

NOT_ADMITTED = ("", "Pending")
"""The phases in which controllers create no pods for a group."""

_NATIVE = ("cpu", "memory", "pods", "ephemeral-storage")
# A Job's minResources repeats its amounts under a ResourceQuota's names, and no node lists all of a shared GPU's.
_NOT_ON_NODES = ("requests.", "limits.", "count/", "volcano.sh/")


class _Candidate(NamedTuple):
    rank: tuple[int, float, str]
    group: VolcanoGroup


class Admission:
    """A group stays admitted until its phase goes back to `Pending`, which it does when it has lost its pods."""

    def __init__(self, store: Store, queues: Queues, index: GroupIndex) -> None:
        self._store = store
        self._queues = queues
        self._index = index
        self._capacity = sum((node.allocatable for node in store.all(KubeNode)), NOTHING)
        self._verdicts: dict[str, str | None] = {each.key: "" for each in store.all(VolcanoGroup) if _waits(each)}
        """For each group whose phase is not yet an admitted one: its refusal, None if admitted, or empty if new."""
        self.is_stale = True
        """Whether anything has happened since the last `run` that could admit a group."""
        store.watch(KubeNode, self._node_changed, first=True)
        store.watch(QueueObject, self._queue_changed, first=True)
        store.watch(Pod, self._pod_changed, first=True)
        store.watch(VolcanoGroup, self._group_changed, first=True)

    def is_admitted(self, group: VolcanoGroup) -> bool:
        return self._verdicts.get(group.key) is None

    def refusal(self, group: VolcanoGroup) -> str | None:
        """Why the last `run` has not admitted the group."""
        return self._verdicts.get(group.key) or None

    def run(self) -> list[VolcanoGroup]:
        """Admit the waiting groups that fit. Returns those whose verdict has changed."""
        self.is_stale = False
        if all(verdict is None for verdict in self._verdicts.values()):
            return []
        budget, changed = _Budget(self._queues, self._capacity, self._index.allocated), []
        waiting: defaultdict[str, list[_Candidate]] = defaultdict(list)
        for group in self._store.all(VolcanoGroup):
            pods, queue = self._index.pods_of(reference_to(group)), group.spec.queue or DEFAULT
            has_started = pods.placed >= max(group.spec.min_member, 1)
            has_ended = has_started and not (pods.unbound or any(pods.allocated.values()))
            if group.status.phase == "Completed" or pods.is_foreign or has_ended:
                continue
            if self.is_admitted(group) or has_started:
                budget.charge(queue, _minimum(group.spec.min_resources), pods.allocated)
                if self.refusal(group):
                    self._verdicts[group.key] = None
                    changed.append(group)
            else:
                waiting[queue].append(_Candidate(self._rank(group), group))
        lines = {queue: deque(sorted(candidates)) for queue, candidates in sorted(waiting.items())}
        while lines:
            line = lines[queue := min(lines, key=budget.rank)]
            # A refusal changes no queue's rank, so this one keeps its turn until a group is admitted.
            while line:
                group = line.popleft().group
                least = _minimum(group.spec.min_resources)
                if (refusal := budget.refusal(queue, least)) != self._verdicts[group.key]:
                    self._verdicts[group.key] = refusal
                    changed.append(group)
                if refusal is None:
                    budget.charge(queue, least, self._index.pods_of(reference_to(group)).allocated)
                    break
            if not line:
                del lines[queue]
        return changed

    def _rank(self, group: VolcanoGroup) -> tuple[int, float, str]:
        named, created = (
            self._store.get(PriorityClass, group.spec.priority_class_name),
            group.metadata.creation_timestamp,
        )
        return -named.value if named else 0, created.timestamp() if created else math.inf, group.key

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        before, after = (each.allocatable if each else NOTHING for each in (old, new))
        self._capacity += after - before
        self.is_stale |= after != before

    def _queue_changed(self, _old: QueueObject | None, _new: QueueObject | None) -> None:
        self.is_stale = True

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.is_stale |= old is not None and (new is None or new.finished or new.terminating)

    def _group_changed(self, old: VolcanoGroup | None, new: VolcanoGroup | None) -> None:
        self.is_stale = True
        if old is not None and (new is None or not _waits(new) or new.metadata.uid != old.metadata.uid):
            self._verdicts.pop(old.key, None)
        if new is not None and _waits(new):
            self._verdicts.setdefault(new.key, "")


class _Budget:
    """What the admitted groups leave of each queue's capability, and of the cluster under the plugin `overcommit`."""

    def __init__(self, queues: Queues, capacity: Resources, allocated: Resources) -> None:
        self._queues = queues
        self._settings = queues.config.volcano or VolcanoSettings()
        self._capacity = capacity
        self._promised = allocated
        """What is in use, and what admitted groups still lack of their minimum."""
        self._configs = {each.path: each for each in _descendants(queues.config.partitions[0].root)}
        self._minima: defaultdict[str, Resources] = defaultdict(Resources)
        """By a queue's path. Members beyond a group's minimum do not count, since they can be evicted."""
        self._lineages: dict[str, list[QueueConfig]] = {}
        self._refusals: dict[tuple[str, Resources], str] = {}

    def charge(self, queue: str, least: Resources, allocated: Resources) -> None:
        if least:
            self._promised += {name: amount for name, amount in (least - allocated).items() if amount > 0}
            for each in self._lineage(queue):
                self._minima[each.path] += least

    def rank(self, queue: str) -> tuple[int, float]:
        """A higher priority goes first, and then the lower share, so that no queue's backlog shuts others out."""
        for leaf in self._lineage(queue)[:1]:
            used = self._minima[leaf.path]
            share = max((used.get(name, 0) / whole for name, whole in self._capacity.items() if whole), default=0)
            return -leaf.settings.priority_offset, share / (leaf.settings.weight or 1)
        return 0, 0.0

    def refusal(self, queue: str, least: Resources) -> str | None:
        """The text has no amounts that are in use, so it stays the same while the group waits."""
        found = self._refusals.get((queue, least)) or self._queues.answer((queue, least))[1]
        if found := found or (next(self._shortages(queue, least), None) if self._settings.enqueues else None):
            self._refusals[queue, least] = found
        return found

    def _shortages(self, queue: str, least: Resources) -> Iterator[str]:
        if factor := self._settings.overcommit:
            limits = {name: factor * self._capacity.get(name, 0) for name in least}
            if short := _exceeded(least, self._promised, limits):
                yield f"the cluster is short of {short} for its minResources, even if overcommitted {factor:g} times"
        for each in self._lineage(queue):
            if short := _exceeded(least, self._minima[each.path], dict(each.settings.max.items())):
                yield f"the capability of queue {each.path} is short of {short} for its minResources"

    def _lineage(self, queue: str) -> list[QueueConfig]:
        """The named Queue and its ancestors. It is empty if the Queue objects are not the tree."""
        if queue not in self._lineages:
            path, self._lineages[queue] = self._queues.answer((queue, NOTHING))[0], []
            while path and path in self._configs:
                self._lineages[queue].append(self._configs[path])
                path = path.rpartition(".")[0]
        return self._lineages[queue]


def _waits(group: VolcanoGroup) -> bool:
    return group.status.phase in NOT_ADMITTED


def _descendants(queue: QueueConfig) -> Iterator[QueueConfig]:
    yield queue
    for child in queue.children:
        yield from _descendants(child)


def _exceeded(least: Resources, used: Resources, limits: Mapping[str, float]) -> str:
    total = used + least
    return ", ".join(name for name in least if round(total[name] - limits.get(name, math.inf), 3) > 0)


@lru_cache(maxsize=1024)
def _minimum(min_resources: Resources) -> Resources:
    """The amounts of a group's `minResources` that nodes provide."""
    return Resources({name: amount for name, amount in min_resources.items() if amount and _is_on_nodes(name)})


def _is_on_nodes(name: str) -> bool:
    return name in _NATIVE or name.startswith("hugepages-") or ("/" in name and not name.startswith(_NOT_ON_NODES))
