from collections import Counter
from collections.abc import Hashable

from moorage._core import Ask, Node, Program
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.kinds import CsiNode, VolumeAttachment


class NodeVolumeLimits(VolumePlugin):
    """Refuse nodes on which a CSI driver would attach more volumes than its CSINode allows."""

    _reports_limits = False
    """Whether the engine is told the limits. It stays False in a subclass whose `setup` does not call this one."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._reports_limits = True
        self.store.watch(CsiNode, self._report_limits)
        self.store.watch(VolumeAttachment, self._report_limits)

    def filter(self, ask: Ask, node: Node) -> str | None:
        if (csi_node := self.store.get(CsiNode, node.id)) is None or not (limits := csi_node.limits):
            return None
        used, left_over = self.store.volumes.attached(node.id, (other.data for other in node.allocations))
        new = Counter(driver for driver, _ in self._need(ask.data) - used if driver in limits)
        present = Counter(driver for driver, _ in used | left_over)
        is_over = any(present[driver] + count > limits[driver] for driver, count in new.items())
        return "node(s) exceed max volume count" if is_over else None

    def _need(self, pod: Pod) -> frozenset[tuple[str, str | int]]:
        return self.store.volumes.need(pod).handles

    def _signature(self, need: frozenset[tuple[str, str | int]]) -> Hashable:
        """The program admits the nodes that are well within their limits, and `filter` decides on the others."""
        return (Program.volumes([driver for driver, _ in need]), need) if self._reports_limits else need

    def _report_limits(self, *versions: CsiNode | VolumeAttachment | None) -> None:
        for node in {each.name if isinstance(each, CsiNode) else each.spec.node_name for each in versions if each}:
            csi_node, attached = self.store.get(CsiNode, node), self.store.volumes.attachment_count(node)
            limits = csi_node.limits.items() if csi_node else ()
            self._engine.set_volume_limits(node, [(driver, max(limit - attached, 0)) for driver, limit in limits])
