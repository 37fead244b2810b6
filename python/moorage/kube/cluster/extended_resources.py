"""Reports extended resources that a DeviceClass backs to the engine, so that scores and quotas count them."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from moorage._core import Resources
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import NOTHING
from moorage.kube.storage.dra.kinds import DeviceClass
from moorage.kube.storage.store import ClusterStore
from moorage.scheduler import Scheduler


class ExtendedResourceSync:
    """Adds DRA devices to a node's capacity, for each extended resource that some pod requests and the node lacks.

    The engine already counts what the node's pods request. Devices that other claims use are the node's overhead.
    """

    def __init__(self, store: ClusterStore, scheduler: Scheduler, update: Callable[[KubeNode, KubeNode], None]) -> None:
        self._store, self._scheduler, self._update = store, scheduler, update
        self._requested: Counter[str] = Counter()
        self._classes: dict[str, DeviceClass] = {}
        self._capacity: dict[str, Resources] = {}
        self._overhead: dict[str, Resources] = {}
        self._stale: set[str] = set()
        store.watch(Pod, self._pod_changed)
        store.watch(DeviceClass, lambda _old, _new: self._choose_classes())
        store.watch(KubeNode, self._node_changed)
        store.devices.listeners.append(self._mark_stale)

    def with_devices(self, node: KubeNode) -> KubeNode:
        """A copy of the node whose allocatable includes those devices."""
        if not (added := self._capacity.get(node.name)):
            return node
        lacking = {name: count for name, count in added.items() if not node.allocatable[name]}
        return KubeNode(node.metadata, node.spec, replace(node.status, allocatable=node.allocatable + lacking))

    def refresh(self) -> None:
        """Update the scheduler for the nodes that have changed. It must not be called from a plugin hook."""
        if self._classes:
            self._stale.update(self._store.devices.engine.take_nodes_with_changed_pools())
        while self._stale:
            names, self._stale = sorted(self._stale), set()
            for node in filter(None, (self._store.get(KubeNode, name) for name in names)):
                self._sync_node(node)

    def _sync_node(self, node: KubeNode) -> None:
        resources = [name for name in self._classes if not node.allocatable[name]]
        counts = {name: self._store.devices.count_devices(name, node) for name in resources}
        capacity = Resources({name: total for name, (total, _) in counts.items() if total})
        if capacity != self._capacity.get(node.name, NOTHING):
            old = self.with_devices(node)
            self._capacity[node.name] = capacity
            self._update(old, node)
        before, view = self._overhead.get(node.name, NOTHING), self._scheduler.node(node.name)
        by_pods = view.allocated + view.occupied + view.pipelined + view.reserved - before
        overhead = Resources({name: used - by_pods[name] for name, (_, used) in counts.items() if used > by_pods[name]})
        if overhead != before:
            self._overhead[node.name] = overhead
            self._scheduler.set_overhead(node.name, overhead)

    def _mark_stale(self, node: str | None) -> None:
        if node and self._classes:
            self._stale.add(node)

    def _choose_classes(self) -> None:
        classes = {name: each for name, each in self._store.devices.classes.items() if name in self._requested}
        if classes != self._classes:
            self._classes = classes
            self._stale.update(node.name for node in self._store.all(KubeNode))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (new is None or not new.demand.extended) and (old is None or not old.demand.extended):
            return
        for pod, change in ((new, 1), (old, -1)):
            for name in pod.demand.extended if pod else ():
                add_count(self._requested, name, change)
                if name in self._store.devices.classes and (name in self._requested) != (name in self._classes):
                    self._choose_classes()
            if pod and pod.demand.extended:
                self._mark_stale(pod.spec.node_name)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if new is not None:
            self._mark_stale(new.name)
        elif old is not None:
            self._capacity.pop(old.name, None)
            self._overhead.pop(old.name, None)
