"""Which devices each node can reach, kept up to date with the ResourceSlices, and what the ledger leaves of them."""

from collections.abc import Callable, Iterable

from moorage._core import Engine
from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.store import Store
from moorage.kube.api.versions import Change
from moorage.kube.storage.assume import Draw
from moorage.kube.storage.dra.capacity import items_of
from moorage.kube.storage.dra.kinds import Allocation, ResourceSlice
from moorage.kube.storage.dra.pools import DevicePool, NodeDevices
from moorage.kube.storage.dra.search import Supply
from moorage.kube.storage.node_index import MultiMap, NodeSelectorIndex


class Inventory:
    """Pools go by their names in the ledger."""

    engine: Engine

    def __init__(self, store: Store, notify: Callable[[Iterable[str]], None]) -> None:
        self._store, self._notify = store, notify
        self._slices: NodeSelectorIndex[ResourceSlice] = NodeSelectorIndex(store)
        self._slices_by_pool: MultiMap[str] = MultiMap()
        self._pools: dict[str, DevicePool] = {}
        self._nodes_by_pool: MultiMap[str] = MultiMap()
        self._devices: dict[str, tuple[NodeDevices, list[str]]] = {}
        """Each node's devices, with the names of their `pools`."""
        self._supplies: dict[str, tuple[list[int], Supply]] = {}
        """What was left on each node at these versions of its pools."""
        store.watch(ResourceSlice, self._slice_changed)
        store.watch(KubeNode, self._node_changed)

    def on(self, node: KubeNode) -> tuple[NodeDevices, Supply]:
        if node.name not in self._devices:
            self._devices[node.name] = self._find(node)
        devices, pools = self._devices[node.name]
        versions, known = self.engine.read_pools(pools, node.name), self._supplies.get(node.name)
        if known is None or known[0] != versions:
            known = self._supplies[node.name] = versions, devices.supply([self.engine.drawn(each) for each in pools])
        return devices, known[1]

    def _find(self, node: KubeNode) -> tuple[NodeDevices, list[str]]:
        names = {_pool_of(each) for each in self._slices.for_node(node)}
        for name in names:
            self._nodes_by_pool.add(name, node.name)
            if name not in self._pools:
                slices = (self._store.get(ResourceSlice, each) for each in self._slices_by_pool.union([name]))
                self._pools[name] = DevicePool(list(filter(None, slices)))
        skips = Change.INCOMPLETE_POOLS_SKIPPED in self._store.changes
        devices = NodeDevices(node, map(self._pools.__getitem__, names), skips_incomplete=skips)
        return devices, [_pool_of(each.slices[0]) for each in devices.pools]

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        nodes: set[str] = set()
        if old is not None:
            self._slices_by_pool.discard(_pool_of(old), old.name)
            nodes.update(self._slices.remove(old.name))
        if new is not None:
            self._slices_by_pool.add(_pool_of(new), new.name)
            nodes.update(self._slices.put(new.name, new, new.spec.nodes))
        # A slice that a node cannot reach may still complete its pool, outdate it or hold its counters.
        for pool in {_pool_of(each) for each in (old, new) if each}:
            self._pools.pop(pool, None)
            nodes.update(self._nodes_by_pool.pop(pool, ()))
            if pool not in self._slices_by_pool:
                self.engine.forget_pool(pool)
        for node in nodes:
            self._forget(node)
        self._notify(sorted(nodes))

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old is not None and (new is None or new.metadata.labels != old.metadata.labels):
            self._forget(old.name)
            for each in self._slices.reachable(old):
                self._nodes_by_pool.discard(_pool_of(each), old.name)

    def _forget(self, node: str) -> None:
        self._devices.pop(node, None)
        self._supplies.pop(node, None)


def draws_of(allocation: Allocation | None) -> list[Draw]:
    results = allocation.devices.results if allocation else ()
    return [(_pool(each.driver, each.pool), item, amount) for each in results for item, amount in items_of(each)]


def _pool_of(resource_slice: ResourceSlice) -> str:
    return _pool(resource_slice.spec.driver, resource_slice.spec.pool.name)


def _pool(driver: str, pool: str) -> str:
    return f"ResourcePool/{driver}/{pool}"
