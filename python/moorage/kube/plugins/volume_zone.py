from collections.abc import Hashable

from moorage._core import Ask, Node, Program
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.zones import Zones, is_within, node_selectors

_OUTSIDE = "node(s) had no available volume zone"


class VolumeZone(VolumePlugin):
    """Refuse nodes outside the zones and regions that the pod's volumes are labelled with."""

    static = True

    def filter(self, ask: Ask, node: Node) -> str | None:
        if isinstance(zones := self._need(ask.data), str):
            return zones
        return None if is_within(zones, node.data.metadata.labels) else _OUTSIDE

    def _need(self, pod: Pod) -> Zones | str:
        return self.store.volumes.need(pod).zones

    def _signature(self, need: Zones | str) -> Hashable:
        return need if isinstance(need, str) else Program.node_selectors(node_selectors(need), _OUTSIDE)
