"""Extended resources that a DeviceClass backs, entered in the engine's ledger so that scores and quotas see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from moorage._core import Resources
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import NOTHING, Metadata
from moorage.kube.api.specs import Container, PodSpec
from moorage.kube.storage.dra.kinds import DeviceClass
from moorage.kube.storage.store import Inventory
from moorage.scheduler import Scheduler

_OTHER_CLAIMS = Pod(Metadata("claims", "(devices)"), PodSpec((Container(),)))


class Backing:
    """A node's capacity gains the devices of each class whose resource it lacks and some pod asks for.

    Its own pods' requests are in the ledger already. Devices that other claims hold occupy the node as one entry.
    """

    def __init__(self, store: Inventory, scheduler: Scheduler, update: Callable[[KubeNode, KubeNode], None]) -> None:
        self._store, self._scheduler, self._update = store, scheduler, update
        self._asked: Counter[str] = Counter()
        self._classes: dict[str, DeviceClass] = {}
        self._capacity: dict[str, Resources] = {}
        self._occupied: dict[str, Resources] = {}
        self._outdated: set[str] = set()
        store.watch(Pod, self._pod_changed)
        store.watch(DeviceClass, lambda _old, _new: self._choose_classes())
        store.watch(KubeNode, self._node_changed)
        store.devices.listeners.append(self._outdate)

    def offered(self, node: KubeNode) -> KubeNode:
        """As if it reported those devices itself."""
        if not (added := self._capacity.get(node.name)):
            return node
        lacking = {name: count for name, count in added.items() if not node.allocatable[name]}
        return KubeNode(node.metadata, node.spec, replace(node.status, allocatable=node.allocatable + lacking))

    def refresh(self) -> None:
        """Catch up, outside any hook."""
        while self._outdated:
            names, self._outdated = sorted(self._outdated), set()
            for node in filter(None, (self._store.get(KubeNode, name) for name in names)):
                self._enter(node)

    def _enter(self, node: KubeNode) -> None:
        resources = [name for name in self._classes if not node.allocatable[name]]
        counts = {name: self._store.devices.census(name, node) for name in resources}
        capacity = Resources({name: total for name, (total, _) in counts.items() if total})
        if capacity != self._capacity.get(node.name, NOTHING):
            as_it_was = self.offered(node)
            self._capacity[node.name] = capacity
            self._update(as_it_was, node)
        before, view = self._occupied.get(node.name, NOTHING), self._scheduler.node(node.name)
        by_pods = view.allocated + view.occupied - before
        occupied = Resources({name: used - by_pods[name] for name, (_, used) in counts.items() if used > by_pods[name]})
        if occupied != before:
            self._vacate(node.name)
            if occupied:
                self._occupied[node.name] = occupied
                self._scheduler.occupy(_key(node.name), node.name, occupied, data=_OTHER_CLAIMS)

    def _vacate(self, node: str) -> None:
        if self._occupied.pop(node, None):
            self._scheduler.vacate(_key(node))

    def _outdate(self, node: str | None) -> None:
        if node and self._classes:
            self._outdated.add(node)

    def _choose_classes(self) -> None:
        classes = {name: each for name, each in self._store.devices.classes.items() if name in self._asked}
        if classes != self._classes:
            self._classes = classes
            self._outdated.update(node.name for node in self._store.all(KubeNode))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, change in ((new, 1), (old, -1)):
            for name in pod.demand.extended if pod else ():
                self._asked[name] += change
                if not self._asked[name]:
                    del self._asked[name]
                if name in self._store.devices.classes and (name in self._asked) != (name in self._classes):
                    self._choose_classes()
            if pod and pod.demand.extended:
                self._outdate(pod.spec.node_name)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if new is not None:
            self._outdate(new.name)
        elif old is not None:
            self._capacity.pop(old.name, None)
            self._vacate(old.name)


def _key(node: str) -> str:
    return f"{_OTHER_CLAIMS.namespace}/{node}"
