from collections.abc import Hashable

from moorage._core import Ask, Claim, Node, Program
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.plugins.base import ClaimPlugin
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.binding import PodVolumeClaims, as_node_selectors


class VolumeBinding(VolumePlugin, ClaimPlugin):
    """Refuse nodes that fail a bound volume's node affinity, or cannot find or provision one for an unbound PVC."""

    static = True

    def filter(self, ask: Ask, node: Node) -> str | None:
        if not isinstance(need := self._need(ask.data), PodVolumeClaims):
            return need
        return found if isinstance(found := self.store.volumes.find_pod_volumes(need, node.data), str) else None

    def _choose_claims(self, ask: Ask, node: KubeNode) -> list[Claim] | str:
        return self.store.volumes.choose(ask.data, node) if ask.data.storage else []

    def _need(self, pod: Pod) -> PodVolumeClaims | str | None:
        return self.store.volumes.need(pod).binding

    def _signature(self, need: PodVolumeClaims | str) -> Hashable:
        selectors = None if isinstance(need, str) else as_node_selectors(need)
        return need if selectors is None else Program.node_selectors(*selectors)
