from collections import Counter

from moorage._core import Ask, Node
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.kinds import CsiNode


class NodeVolumeLimits(VolumePlugin):
    """Refuse nodes on which a CSI driver would attach more volumes than its CSINode allows."""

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
