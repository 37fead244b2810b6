"""Many nodes at once, as NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage._core import Ask, Node, Resources


class ResourceColumns(dict[str, NDArray[np.float64]]):
    """One array per resource, built when it is first read. A resource that a node lacks counts as 0."""

    def __init__(self, nodes: Sequence[Node], amounts: Callable[[Node], Resources]) -> None:
        self._nodes = nodes
        self._amounts = amounts

    def __missing__(self, name: str) -> NDArray[np.float64]:
        self[name] = np.fromiter((self._amounts(node)[name] for node in self._nodes), np.float64, len(self._nodes))
        return self[name]


class Columns:
    """What `score_batch` gets: `free["cpu"]` and `capacity["cpu"]` are arrays with one entry per node."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.free = ResourceColumns(nodes, lambda node: node.free)
        self.capacity = ResourceColumns(nodes, lambda node: node.capacity)

    def __len__(self) -> int:
        return len(self.nodes)

    def attribute(self, name: str, default: str = "") -> NDArray[np.str_]:
        """One attribute of every node."""
        return np.array([node.attributes.get(name, default) for node in self.nodes], dtype=np.str_)


def score_columns(score_batch: Callable[[Ask, Columns], Any], ask: Ask, nodes: Sequence[Node]) -> Any:
    """Call a `score_batch` hook, and return one number per node."""
    scores = np.asarray(score_batch(ask, Columns(nodes)), dtype=np.float64)
    if scores.shape != (len(nodes),):
        raise ValueError(f"it returned an array of shape {scores.shape} for {len(nodes)} nodes")
    return scores.tolist()
