"""An index from nodes to the volumes or devices that they can reach, and back, that avoids testing every pair."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.selectors import NAME_FIELD, NodeSelector, NodeSelectorTerm, Requirement
from moorage.kube.api.store import Store

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)
_IndexKey = tuple[str, str]
"""A label key and value. A node can match a selector only if it has one of the selector's index keys."""

_ANY_NODE: _IndexKey = ("", "")


class MultiMap(dict[_Key, set[str]]):
    """A set of names for each key. A key is removed when its set becomes empty."""

    def add(self, key: _Key, name: str) -> None:
        self.setdefault(key, set()).add(name)

    def discard(self, key: _Key, name: str) -> None:
        if key in self:
            self[key].discard(name)
            if not self[key]:
                del self[key]

    def union(self, keys: Iterable[_Key]) -> list[str]:
        return sorted({name for key in keys for name in self.get(key, ())})


class NodeSelectorIndex(Generic[_Item]):
    """Named items, each available on the nodes that its selector matches, or on all nodes if it has no selector."""

    def __init__(self, store: Store) -> None:
        self._items: dict[str, tuple[_Item, NodeSelector | None]] = {}
        self._item_names: MultiMap[_IndexKey] = MultiMap()
        self._nodes: dict[str, KubeNode] = {}
        self._node_names: MultiMap[_IndexKey] = MultiMap()
        store.watch(KubeNode, self._node_changed)

    def put(self, name: str, item: _Item, selector: NodeSelector | None) -> list[str]:
        """Add or replace an item. Returns the nodes for which earlier results of `for_node` are stale."""
        before = self.remove(name)
        self._items[name] = item, selector
        for index_key in _selector_keys(selector):
            self._item_names.add(index_key, name)
        return before + self.nodes_of(name)

    def remove(self, name: str) -> list[str]:
        """Remove an item. Returns the nodes for which earlier results of `for_node` are stale."""
        nodes = self.nodes_of(name)
        if name in self._items:
            for index_key in _selector_keys(self._items.pop(name)[1]):
                self._item_names.discard(index_key, name)
        return nodes

    def for_node(self, node: KubeNode) -> list[_Item]:
        """The items that are available on a node, sorted by name."""
        if node.name not in self._nodes:
            self._nodes[node.name] = node
            for index_key in _node_keys(node):
                self._node_names.add(index_key, node.name)
        return self.reachable(node)

    def reachable(self, node: KubeNode) -> list[_Item]:
        """`for_node`, without remembering the node for `nodes_of`."""
        near = (self._items[name] for name in self._item_names.union(_node_keys(node)))
        return [item for item, selector in near if selects(selector, node)]

    def nodes_of(self, name: str) -> list[str]:
        """The nodes on which an item is available, among those that have been passed to `for_node`."""
        if name not in self._items:
            return []
        selector = self._items[name][1]
        candidates = self._node_names.union(_selector_keys(selector))
        return [node for node in candidates if selects(selector, self._nodes[node])]

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old is not None and (known := self._nodes.pop(old.name, None)) is not None:
            for index_key in _node_keys(known):
                self._node_names.discard(index_key, known.name)
            if new is not None:
                self.for_node(new)


def selects(selector: NodeSelector | None, node: KubeNode) -> bool:
    return selector is None or selector.matches(node.name, node.metadata.labels)


def single_node_selector(node: str) -> NodeSelector:
    return NodeSelector((NodeSelectorTerm(match_fields=(Requirement(NAME_FIELD, "In", (node,)),)),))


def _node_keys(node: KubeNode) -> tuple[_IndexKey, ...]:
    return _ANY_NODE, (NAME_FIELD, node.name), *node.metadata.labels.items()


def _selector_keys(selector: NodeSelector | None) -> Iterator[_IndexKey]:
    for term in (NodeSelectorTerm(),) if selector is None else selector.node_selector_terms:
        first = next((each for each in term.match_fields + term.match_expressions if each.operator == "In"), None)
        yield from [_ANY_NODE] if first is None else ((first.key, value) for value in first.values)
