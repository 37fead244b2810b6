from collections import Counter
from collections.abc import Hashable

from moorage._core import Ask, Node, Program
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.kinds import CsiDriver, CsiNode, VolumeAttachment

_Need = tuple[frozenset[tuple[str, str | int]], tuple[str, ...]]
"""The volumes to attach, and the drivers that must be installed."""


class NodeVolumeLimits(VolumePlugin):
    """Refuse nodes on which a CSI driver would attach more volumes than its CSINode allows.

    A node that lacks a driver with `preventPodSchedulingIfMissing` is refused too.
    """

    _reports_limits = False
    """Whether the engine is told the limits. It stays False in a subclass whose `setup` does not call this one."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._reports_limits = True
        self.store.watch(CsiNode, self._report_limits)
        self.store.watch(VolumeAttachment, self._report_limits)
        self._required: set[str] = set()
        self.store.watch(CsiDriver, self._driver_changed)
        self.store.watch(KubeNode, self._node_changed)

    def filter(self, ask: Ask, node: Node) -> str | None:
        csi_node, need = self.store.get(CsiNode, node.id), self.store.volumes.need(ask.data)
        for driver in need.required_drivers:
            if csi_node is None or driver not in csi_node.drivers:
                return f"{driver} CSI driver is not installed on the node"
        if csi_node is None or not (limits := csi_node.limits):
            return None
        used, left_over = self.store.volumes.attached(node.id, (other.data for other in node.allocations))
        new = Counter(driver for driver, _ in need.handles - used if driver in limits)
        present = Counter(driver for driver, _ in used | left_over)
        is_over = any(present[driver] + count > limits[driver] for driver, count in new.items())
        return "node(s) exceed max volume count" if is_over else None

    def _need(self, pod: Pod) -> _Need | None:
        need = self.store.volumes.need(pod)
        return (need.handles, need.required_drivers) if need.handles or need.required_drivers else None

    def _signature(self, need: _Need) -> Hashable:
        """The program admits the nodes that are well within their limits, and `filter` decides on the others."""
        drivers = [driver for driver, _ in need[0]]
        drivers += [driver for driver in need[1] if driver not in drivers]
        return (Program.volumes(drivers), need) if self._reports_limits else need

    def _report_limits(self, *versions: CsiNode | VolumeAttachment | None) -> None:
        for node in {each.name if isinstance(each, CsiNode) else each.spec.node_name for each in versions if each}:
            self._report(node)

    def _report(self, node: str) -> None:
        """A required driver that the node lacks has a limit of 0 there, so that the program leaves it to `filter`."""
        csi_node, attached = self.store.get(CsiNode, node), self.store.volumes.attachment_count(node)
        limits = [(driver, max(limit - attached, 0)) for driver, limit in (csi_node.limits if csi_node else {}).items()]
        if self._required and self.store.get(KubeNode, node):
            limits += [
                (driver, 0) for driver in sorted(self._required.difference(csi_node.drivers if csi_node else ()))
            ]
        self._engine.set_volume_limits(node, limits)

    def _driver_changed(self, _old: CsiDriver | None, _new: CsiDriver | None) -> None:
        required = {each.name for each in self.store.all(CsiDriver) if each.spec.prevent_pod_scheduling_if_missing}
        if required != self._required:
            self._required = required
            for node in self.store.all(KubeNode):
                self._report(node.name)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if self._required and (old is None) != (new is None):
            self._report(next(each.name for each in (old, new) if each))
