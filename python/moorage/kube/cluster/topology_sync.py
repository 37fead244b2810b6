"""Keeps nodes' attributes and gangs' topologies in step with the objects that describe the network."""

from collections.abc import Callable, Iterable, Mapping

from moorage.config.names import NODE_LEVELS
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.api.topology_kinds import HyperNode, KaiTopology, KueueTopology
from moorage.kube.batch.hypernodes import NodeSelectors, child_names
from moorage.kube.batch.membership import Memberships
from moorage.kube.batch.topology_annotations import KEYS
from moorage.kube.batch.topology_reader import CONTROLLERS, TopologyReader, controller_of, size_of


class TopologySync:
    def __init__(
        self,
        store: Store,
        reader: TopologyReader,
        memberships: Memberships,
        sync_node: Callable[[KubeNode], None],
        sync_pods: Callable[[Iterable[Pod]], None],
    ) -> None:
        self._store = store
        self._reader = reader
        self._memberships = memberships
        self._sync_node = sync_node
        self._sync_pods = sync_pods
        self._added: dict[str, dict[str, str]] = {}
        """The attributes that HyperNodes give each node that is in one."""
        self._tiers: object = None
        """What the topology of Volcano's groups depends on, as it was when they were last read."""
        store.watch(HyperNode, self._hypernode_changed)
        store.watch(KubeNode, self._node_changed)
        store.watch(KueueTopology, self._tree_changed)
        store.watch(KaiTopology, self._tree_changed)
        for kind in CONTROLLERS.values():
            store.watch(kind, self._controller_changed)

    @property
    def levels(self) -> tuple[str, ...]:
        reader = self._reader
        trees = (reader.trees.configured, reader.hypernodes.levels, *(each.levels for each in reader.trees.objects()))
        return tuple(level for level in next(filter(None, trees), ()) if level not in NODE_LEVELS)

    def attributes(self, node: KubeNode) -> Mapping[str, str]:
        """The node's labels, and its place among the HyperNodes."""
        if added := (hypernodes := self._reader.hypernodes) and hypernodes.attributes(node):
            self._added[node.name] = added
            return node.metadata.labels | added
        self._added.pop(node.name, None)
        return node.metadata.labels

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if old is not None and new is None:
            self._added.pop(old.name, None)

    def _hypernode_changed(self, old: HyperNode | None, new: HyperNode | None) -> None:
        self._reader.forget_hypernodes()
        # A first list has the HyperNodes before any node or pod, and must not build the tree for each.
        if not any(self._store.all(KubeNode)) and not any(self._store.all(Pod)):
            self._tiers = None
            return
        hypernodes, versions = self._reader.hypernodes, list(filter(None, (old, new)))
        before, self._tiers = self._tiers, (hypernodes.tiers, hypernodes.tiers_by_name, hypernodes.fault)
        selectors, names = NodeSelectors(versions), {versions[0].name}.union(*map(child_names, versions))
        for node in list(self._store.all(KubeNode)):
            added = self._added.get(node.name, {})
            may_move = before != self._tiers or not names.isdisjoint(added.values()) or selectors.selecting(node)
            if may_move and hypernodes.attributes(node) != added:
                self._sync_node(node)
        if before != self._tiers:
            self._tree_changed(old, new)

    def _tree_changed(self, _old: KubeObject | None, _new: KubeObject | None) -> None:
        infos = ((pod, self._memberships.group_info(pod)) for pod in self._store.all(Pod))
        self._sync_pods([pod for pod, info in infos if info and (info.defined_by or self._reader.is_annotated(pod))])

    def _controller_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        controller = new or old
        assert controller is not None
        reference, reader = (type(controller), controller.namespace, controller.name), self._reader
        if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
            self._memberships.deleted_successes.group_deleted(reference)
        if old and new and (size_of(old), old.metadata.annotations) == (size_of(new), new.metadata.annotations):
            return
        is_annotated = new is not None and not KEYS.isdisjoint(new.metadata.annotations)
        (reader.annotated_controllers.add if is_annotated else reader.annotated_controllers.discard)(reference)
        if is_annotated or reference in reader.consulted_controllers:
            reader.consulted_controllers.discard(reference)
            pods = self._store.all(Pod, controller.namespace)
            self._sync_pods([pod for pod in pods if controller_of(pod) == reference])
