"""Counts of pods per topology domain, kept up to date from the nodes that change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

from moorage._core import Node
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.objects import Model
from moorage.kube.api.pod_info import NodeRules, Shape
from moorage.kube.api.selectors import Toleration, repels

_Key = TypeVar("_Key")
_Resident = tuple[Shape, bool]
"""A kind of pod, and whether it is terminating."""
Counts = Callable[[Shape, bool], int]
"""How many times a tally counts such a pod."""


class Topology(Model, frozen=True):
    """The domains of a label, over the nodes that have all `needed` labels and that these rules let in."""

    key: str
    needed: tuple[str, ...] = ()
    rules: NodeRules = NodeRules()
    tolerations: tuple[Toleration, ...] | None = None

    def domain_of(self, node: KubeNode) -> str | None:
        labels = node.metadata.labels
        if self.needed and not all(key in labels for key in self.needed):
            return None
        if self.tolerations is not None and repels(node.spec.taints, self.tolerations):
            return None
        return labels.get(self.key) if not self.rules or self.rules.admit(node.name, labels) else None


class _Layout:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.domains: dict[str, str] = {}
        """By node."""
        self.sizes: dict[str, int] = {}

    def move(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old is not None and (domain := self.domains.pop(old.name, None)) is not None:
            _add(self.sizes, domain, -1)
        if new is not None and (domain := self.topology.domain_of(new)) is not None:
            self.domains[new.name] = domain
            _add(self.sizes, domain, 1)


class Tally:
    """How many pods of one group there are. Zeros are left out."""

    def __init__(self, layout: _Layout, counts: Counts, per_node: bool) -> None:
        self.key = layout.topology.key
        self.per_node = per_node
        """Whether it is read by node, even where nodes share a domain."""
        self.counts = counts
        self.in_domain: dict[str, int] = {}
        self.on_node: dict[str, int] = {}
        """Also for nodes that are in no domain."""
        self._layout = layout
        self._domains_by_count: dict[int, int] = {}

    def fewest(self, min_domains: int) -> int:
        """The count of the emptiest domain; 0 while there are fewer than `min_domains`."""
        domains = len(self._layout.sizes)
        return 0 if domains < min_domains or domains > len(self.in_domain) else min(self._domains_by_count)

    def add(self, node: str, pods: int) -> None:
        _add(self.on_node, node, pods)
        if (domain := self._layout.domains.get(node)) is not None:
            after = _add(self.in_domain, domain, pods)
            if after != pods:
                _add(self._domains_by_count, after - pods, -1)
            if after:
                _add(self._domains_by_count, after, 1)


class _Presence(NamedTuple):
    """Where the pods of one kind are, and who counts them."""

    on_node: dict[str, int]
    tallies: list[tuple[Tally, int]]


class Census:
    """One plugin's tallies. A pod that comes or goes costs only the tallies that count it."""

    def __init__(self, context: Context) -> None:
        self._changes = context.changes
        self._cursor = 0
        self._slots: dict[int, KubeNode] = {}
        self._residents: dict[str, Mapping[_Resident, int]] = {}
        self._presences: dict[_Resident, _Presence] = {}
        self._layouts: dict[Topology, _Layout] = {}
        self._tallies: dict[tuple[Topology, Hashable, bool], Tally] = {}

    def __len__(self) -> int:
        return len(self._tallies)

    def tally(self, topology: Topology, group: Hashable, counts: Counts, *, per_node: bool = False) -> Tally:
        """The tally of the pods that `counts` picks. `group` names that choice, so that equal ones share a tally."""
        if (tally := self._tallies.get((topology, group, per_node))) is None:
            tally = self._tallies[topology, group, per_node] = Tally(self._layout(topology), counts, per_node)
            for resident, presence in self._presences.items():
                if times := counts(*resident):
                    presence.tallies.append((tally, times))
                    for node, pods in presence.on_node.items():
                        tally.add(node, pods * times)
        return tally

    def residents(self, node: str) -> Hashable:
        """Equal for nodes with the same pods."""
        return frozenset(self._residents[node].items())

    def refresh(self) -> None:
        """Catch up with the scheduler, or with the trial that it is making."""
        self._cursor, changes = self._changes(self._cursor)
        if not changes:
            return
        # A node may have come back in another slot, so all that is outdated goes before anything is added.
        for slot, node in changes:
            if slot in self._slots and (node is None or node.data is not self._slots[slot]):
                old = self._slots.pop(slot)
                self._recount(old.name, self._residents.pop(old.name), {})
                for layout in self._layouts.values():
                    layout.move(old, None)
        for slot, node in changes:
            if node is not None:
                self._visit(slot, node)

    def _visit(self, slot: int, node: Node) -> None:
        if slot not in self._slots:
            self._slots[slot] = node.data
            for layout in self._layouts.values():
                layout.move(None, node.data)
        residents: dict[_Resident, int] = {}
        for ask in node.allocations:
            _add(residents, (ask.data.shape, ask.state == "releasing"), 1)
        self._recount(node.id, self._residents.get(node.id, {}), residents)
        self._residents[node.id] = residents

    def _recount(self, node: str, before: Mapping[_Resident, int], after: Mapping[_Resident, int]) -> None:
        for resident, pods in after.items():
            if change := pods - before.get(resident, 0):
                self._count(resident, node, change)
        for resident, pods in before.items():
            if resident not in after:
                self._count(resident, node, -pods)

    def _count(self, resident: _Resident, node: str, pods: int) -> None:
        if (presence := self._presences.get(resident)) is None:
            tallies = [(tally, times) for tally in self._tallies.values() if (times := tally.counts(*resident))]
            presence = self._presences[resident] = _Presence({}, tallies)
        for tally, times in presence.tallies:
            tally.add(node, pods * times)
        if not _add(presence.on_node, node, pods) and not presence.on_node:
            del self._presences[resident]

    def _layout(self, topology: Topology) -> _Layout:
        if (layout := self._layouts.get(topology)) is None:
            layout = self._layouts[topology] = _Layout(topology)
            for node in self._slots.values():
                layout.move(None, node)
        return layout


def _add(counts: dict[_Key, int], key: _Key, amount: int) -> int:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        del counts[key]
    return total
