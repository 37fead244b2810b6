"""The base of plugins that count pods per topology domain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from moorage._core import Ask, Node
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.pod_info import Shape
from moorage.kube.api.selectors import HOSTNAME
from moorage.kube.plugins.base import KubePlugin
from moorage.kube.plugins.topology_counts import Census, Tally, Topology

Reading = str | int | None
"""What a node shows for one tally: its domain; or the count itself, if it is a domain on its own; or None."""

View = str | Topology
"""What readings depend on: a label, or whether a node counts in a topology of hosts."""

_SPARE_PLANS = 1024


@dataclass(frozen=True, slots=True)
class Plan:
    """What one plugin needs for one shape of pod. A node's domain holds one reading for each of `tallies`."""

    signature: Hashable
    tallies: Sequence[Tally]


_Plan = TypeVar("_Plan", bound=Plan)


class _Plans(dict[Shape, _Plan]):
    def __init__(self, make: Callable[[Shape], _Plan]) -> None:
        self._make = make

    def __missing__(self, shape: Shape) -> _Plan:
        self[shape] = self._make(shape)
        return self[shape]


class CountingPlugin(KubePlugin, Generic[_Plan]):
    """Groups nodes by their readings, so that a decision costs as much as there are distinct ones."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._census = Census(context)
        self._plans = _Plans(self._plan)
        self._pending = 0
        self._in_use: dict[View, None] = {}
        self._hostnames: Counter[str] = Counter()
        self._shared_hostnames: set[str] = set()
        self.store.watch(Pod, self._pod_changed)
        self.store.watch(KubeNode, self._node_changed)

    def sign(self, ask: Ask) -> Hashable:
        return self._plans[ask.data.shape].signature

    def sign_node(self, node: Node) -> Hashable:
        return tuple([self._look(node, view) for view in self._in_use])

    def domain(self, ask: Ask, node: Node) -> Hashable:
        self._census.refresh()
        labels = node.data.metadata.labels
        readings: list[Reading] = []
        for tally in self._plans[ask.data.shape].tallies:
            reading = labels.get(tally.key)
            if tally.per_node and reading is not None:
                reading = tally.on_node.get(node.id, 0)
            elif tally.key == HOSTNAME and reading is not None and reading not in self._shared_hostnames:
                reading = tally.in_domain.get(reading, 0)
            readings.append(reading)
        return tuple(readings)

    def _plan(self, shape: Shape) -> _Plan:
        raise NotImplementedError

    def _views(self, pod: Pod) -> Iterable[View]:
        """Those that this pod can bring into any plan."""
        raise NotImplementedError

    def _look(self, node: Node, view: View) -> Hashable:
        if isinstance(view, Topology):
            return view.domain_of(node.data) is None
        label: str | None = node.data.metadata.labels.get(view)
        if view != HOSTNAME or label is None:
            return label
        self._census.refresh()
        return label in self._shared_hostnames and label, self._census.residents(node.id)

    def _replan(self, *, recount: bool = False) -> None:
        if self._plans:
            self._plans.clear()
            self.context.invalidate()
        if recount:
            self._census = Census(self.context)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._pending += (new is not None and not new.spec.node_name) - (old is not None and not old.spec.node_name)
        if max(len(self._plans), len(self._census) // 8, len(self._in_use)) > _SPARE_PLANS + 2 * self._pending:
            self._replan(recount=True)
            self._review()
        elif new is not None and (added := [view for view in self._views(new) if view not in self._in_use]):
            self._in_use |= dict.fromkeys(added)
            self.context.invalidate()

    def _review(self) -> None:
        self._in_use = {view: None for pod in self.store.all(Pod) for view in self._views(pod)}
        self.context.invalidate()

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        before, after = (node.metadata.labels.get(HOSTNAME) if node else None for node in (old, new))
        for hostname, change in ((before, -1), (after, 1)) if before != after else ():
            if hostname is not None:
                self._hostnames[hostname] += change
                if (self._hostnames[hostname] > 1) != (hostname in self._shared_hostnames):
                    self._shared_hostnames ^= {hostname}
                    self._replan()
                if not self._hostnames[hostname]:
                    del self._hostnames[hostname]


def count(tally: Tally, reading: Reading) -> int:
    """How many of a tally's pods are in the domain of a node with this reading."""
    return tally.in_domain.get(reading, 0) if isinstance(reading, str) else reading or 0
