from collections.abc import Hashable

from moorage._core import Ask, Node, Program
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.binding import PodVolumeClaims, as_node_selectors


class VolumeBinding(VolumePlugin):
    """Refuse nodes that fail a bound volume's node affinity, or cannot find or provision one for an unbound PVC."""

    static = True

    def filter(self, ask: Ask, node: Node) -> str | None:
        if not isinstance(need := self._need(ask.data), PodVolumeClaims):
            return need
        return found if isinstance(found := self.store.volumes.find_pod_volumes(need, node.data), str) else None

    def reserve(self, ask: Ask, node: Node) -> str | None:
        if not ask.data.storage:
            return None
        return self.store.volumes.reserve(ask.data, node.data, is_placed=ask.state in ("running", "releasing"))

    def unreserve(self, ask: Ask, node: Node) -> None:
        self.store.volumes.unreserve(ask.data)

    def _need(self, pod: Pod) -> PodVolumeClaims | str | None:
        return self.store.volumes.need(pod).binding

    def _signature(self, need: PodVolumeClaims | str) -> Hashable:
        selectors = None if isinstance(need, str) else as_node_selectors(need)
        return need if selectors is None else Program.node_selectors(*selectors)
