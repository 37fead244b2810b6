"""Counts of pods per topology domain, kept up to date from the nodes that change."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from moorage._core import Node
from moorage.framework.plugin import Context
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.objects import Model
from moorage.kube.api.pod_info import NodeRules, PodInfo
from moorage.kube.api.selectors import Toleration, has_untolerated_taint

_PodKind = tuple[PodInfo, bool]
"""A pod's `PodInfo`, and whether the pod is terminating."""
Matcher = Callable[[PodInfo, bool], int]
"""Given a `_PodKind`, returns how many times a counter counts each such pod."""


class Topology(Model, frozen=True):
    """The domains of the label `key`, over the nodes that have all `needed` labels and pass `rules` and taints."""

    key: str
    needed: tuple[str, ...] = ()
    rules: NodeRules = NodeRules()
    tolerations: tuple[Toleration, ...] | None = None

    def domain_of(self, node: KubeNode) -> str | None:
        labels = node.metadata.labels
        if self.needed and not all(key in labels for key in self.needed):
            return None
        if self.tolerations is not None and has_untolerated_taint(node.spec.taints, self.tolerations):
            return None
        return labels.get(self.key) if not self.rules or self.rules.matches(node.name, labels) else None


class _DomainMap:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.domains: dict[str, str] = {}
        """The domain of each node."""
        self.sizes: dict[str, int] = {}

    def move(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old is not None and (domain := self.domains.pop(old.name, None)) is not None:
            add_count(self.sizes, domain, -1)
        if new is not None and (domain := self.topology.domain_of(new)) is not None:
            self.domains[new.name] = domain
            add_count(self.sizes, domain, 1)


class DomainCounter:
    """The number of matching pods in each domain and on each node. Counts of 0 are left out."""

    def __init__(self, domain_map: _DomainMap, match: Matcher, per_node: bool) -> None:
        self.key = domain_map.topology.key
        self.per_node = per_node
        """Whether the count is read per node, even where nodes share a domain."""
        self.match = match
        self.in_domain: dict[str, int] = {}
        self.on_node: dict[str, int] = {}
        """The count on each node, including nodes that are in no domain."""
        self._domain_map = domain_map
        self._domains_by_count: dict[int, int] = {}

    def min_count(self, min_domains: int) -> int:
        """The count of the emptiest domain; 0 while there are fewer than `min_domains`."""
        domains = len(self._domain_map.sizes)
        return 0 if domains < min_domains or domains > len(self.in_domain) else min(self._domains_by_count)

    def add(self, node: str, pods: int) -> None:
        add_count(self.on_node, node, pods)
        if (domain := self._domain_map.domains.get(node)) is not None:
            after = add_count(self.in_domain, domain, pods)
            if after != pods:
                add_count(self._domains_by_count, after - pods, -1)
            if after:
                add_count(self._domains_by_count, after, 1)


class _KindCounts(NamedTuple):
    """For one kind of pod: how many are on each node, and the counters that match it, each with its multiplier."""

    on_node: dict[str, int]
    counters: list[tuple[DomainCounter, int]]


class TopologyCounts:
    """One plugin's counters. Adding or removing a pod updates only the counters that match it."""

    def __init__(self, context: Context) -> None:
        self._changes = context.changes
        self._cursor = 0
        self._slots: dict[int, KubeNode] = {}
        self._pod_kinds: dict[str, Mapping[_PodKind, int]] = {}
        self._by_kind: dict[_PodKind, _KindCounts] = {}
        self._domain_maps: dict[Topology, _DomainMap] = {}
        self._counters: dict[tuple[Topology, Hashable, bool], DomainCounter] = {}

    def __len__(self) -> int:
        return len(self._counters)

    def counter(self, topology: Topology, group: Hashable, match: Matcher, *, per_node: bool = False) -> DomainCounter:
        """The counter of the pods that `match` picks. Calls with an equal `group` share one counter."""
        if (counter := self._counters.get(key := (topology, group, per_node))) is None:
            counter = self._counters[key] = DomainCounter(self._domain_map(topology), match, per_node)
            for kind, entry in self._by_kind.items():
                if times := match(*kind):
                    entry.counters.append((counter, times))
                    for node, pods in entry.on_node.items():
                        counter.add(node, pods * times)
        return counter

    def pod_kinds(self, node: str) -> Hashable:
        """A key that is equal for nodes with the same numbers of each kind of pod."""
        return frozenset(self._pod_kinds[node].items())

    def refresh(self) -> None:
        """Apply the node changes since the last call, including those of a preemption or gang dry run."""
        self._cursor, changes = self._changes(self._cursor)
        if not changes:
            return
        # A node may have been added again in another slot, so remove all stale nodes before adding any.
        for slot, node in changes:
            if slot in self._slots and (node is None or node.data is not self._slots[slot]):
                old = self._slots.pop(slot)
                self._recount(old.name, self._pod_kinds.pop(old.name), {})
                for domain_map in self._domain_maps.values():
                    domain_map.move(old, None)
        for slot, node in changes:
            if node is not None:
                self._visit(slot, node)

    def _visit(self, slot: int, node: Node) -> None:
        if slot not in self._slots:
            self._slots[slot] = node.data
            for domain_map in self._domain_maps.values():
                domain_map.move(None, node.data)
        pod_kinds: dict[_PodKind, int] = {}
        for ask in node.allocations:
            add_count(pod_kinds, (ask.data.info, ask.state == "releasing"), 1)
        self._recount(node.id, self._pod_kinds.get(node.id, {}), pod_kinds)
        self._pod_kinds[node.id] = pod_kinds

    def _recount(self, node: str, before: Mapping[_PodKind, int], after: Mapping[_PodKind, int]) -> None:
        for kind, pods in after.items():
            if change := pods - before.get(kind, 0):
                self._count(kind, node, change)
        for kind, pods in before.items():
            if kind not in after:
                self._count(kind, node, -pods)

    def _count(self, kind: _PodKind, node: str, pods: int) -> None:
        if (entry := self._by_kind.get(kind)) is None:
            counters = [(counter, times) for counter in self._counters.values() if (times := counter.match(*kind))]
            entry = self._by_kind[kind] = _KindCounts({}, counters)
        for counter, times in entry.counters:
            counter.add(node, pods * times)
        if not add_count(entry.on_node, node, pods) and not entry.on_node:
            del self._by_kind[kind]

    def _domain_map(self, topology: Topology) -> _DomainMap:
        if (domain_map := self._domain_maps.get(topology)) is None:
            domain_map = self._domain_maps[topology] = _DomainMap(topology)
            for node in self._slots.values():
                domain_map.move(None, node)
        return domain_map
