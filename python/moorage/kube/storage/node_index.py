"""Which volumes or devices a node can reach, and the reverse, without trying every pair."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.selectors import NAME_FIELD, NodeSelector, NodeSelectorTerm, Requirement
from moorage.kube.api.store import Store

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)
_Anchor = tuple[str, str]
"""A label and its value, one of which a node must have to match."""

_ANY_NODE: _Anchor = ("", "")


class Groups(dict[_Key, set[str]]):
    """Names by key. A key that has none is absent."""

    def add(self, key: _Key, name: str) -> None:
        self.setdefault(key, set()).add(name)

    def discard(self, key: _Key, name: str) -> None:
        if key in self:
            self[key].discard(name)
            if not self[key]:
                del self[key]

    def union(self, keys: Iterable[_Key]) -> list[str]:
        return sorted({name for key in keys for name in self.get(key, ())})


class Reach(Generic[_Item]):
    """Named items, each for the nodes that its selector matches, or for all if it has none."""

    def __init__(self, store: Store) -> None:
        self._items: dict[str, tuple[_Item, NodeSelector | None]] = {}
        self._item_names: Groups[_Anchor] = Groups()
        self._nodes: dict[str, KubeNode] = {}
        self._node_names: Groups[_Anchor] = Groups()
        store.watch(KubeNode, self._node_changed)

    def put(self, name: str, item: _Item, selector: NodeSelector | None) -> list[str]:
        """Returns the nodes for which `at` now has another answer than it gave."""
        before = self.remove(name)
        self._items[name] = item, selector
        for anchor in _anchors(selector):
            self._item_names.add(anchor, name)
        return before + self.nodes_of(name)

    def remove(self, name: str) -> list[str]:
        """Returns the same as `put`."""
        nodes = self.nodes_of(name)
        if name in self._items:
            for anchor in _anchors(self._items.pop(name)[1]):
                self._item_names.discard(anchor, name)
        return nodes

    def at(self, node: KubeNode) -> list[_Item]:
        """In the order of their names."""
        if node.name not in self._nodes:
            self._nodes[node.name] = node
            for anchor in _marks(node):
                self._node_names.add(anchor, node.name)
        near = (self._items[name] for name in self._item_names.union(_marks(node)))
        return [item for item, selector in near if selects(selector, node)]

    def nodes_of(self, name: str) -> list[str]:
        """The nodes that reach an item, among those that `at` has been asked about."""
        if name not in self._items:
            return []
        selector = self._items[name][1]
        return [node for node in self._node_names.union(_anchors(selector)) if selects(selector, self._nodes[node])]

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old is not None and (known := self._nodes.pop(old.name, None)) is not None:
            for anchor in _marks(known):
                self._node_names.discard(anchor, known.name)
            if new is not None:
                self.at(new)


def selects(selector: NodeSelector | None, node: KubeNode) -> bool:
    return selector is None or selector.matches(node.name, node.metadata.labels)


def only(node: str) -> NodeSelector:
    return NodeSelector((NodeSelectorTerm(match_fields=(Requirement(NAME_FIELD, "In", (node,)),)),))


def _marks(node: KubeNode) -> tuple[_Anchor, ...]:
    return _ANY_NODE, (NAME_FIELD, node.name), *node.metadata.labels.items()


def _anchors(selector: NodeSelector | None) -> Iterator[_Anchor]:
    for term in (NodeSelectorTerm(),) if selector is None else selector.node_selector_terms:
        first = next((each for each in term.match_fields + term.match_expressions if each.operator == "In"), None)
        yield from [_ANY_NODE] if first is None else ((first.key, value) for value in first.values)
