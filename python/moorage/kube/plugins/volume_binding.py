from collections.abc import Hashable
from itertools import pairwise

from moorage._core import Ask, Claim, Node, Program
from moorage.errors import InputError
from moorage.framework.plugin import SKIP, Skip
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.versions import Change
from moorage.kube.plugins.base import ClaimPlugin
from moorage.kube.plugins.volume_base import VolumePlugin
from moorage.kube.storage.volumes.binding import PodVolumeClaims, as_node_selectors
from moorage.kube.storage.volumes.scoring import Shape


class VolumeBinding(VolumePlugin, ClaimPlugin):
    """Refuse nodes that fail a bound volume's node affinity, or cannot find or provision one for an unbound PVC.

    Args:
        shape: Pairs of a utilisation from 0 to 100 and a score from 0 to 10, for how much of a node's storage the
            unbound PVCs would use. By default the node with the most to spare is preferred.
    """

    static = True
    _shape: Shape = ((0, 10), (100, 0))

    def __init__(self, shape: Shape | None = None) -> None:
        if shape:
            is_in_range = all(0 <= used <= 100 and 0 <= score <= 10 for used, score in shape)
            if not is_in_range or any(one[0] >= other[0] for one, other in pairwise(shape)):
                raise InputError("shape must have rising utilisations from 0 to 100, with scores from 0 to 10")
            self._shape = shape

    def filter(self, ask: Ask, node: Node) -> str | None:
        if not isinstance(need := self._need(ask.data), PodVolumeClaims):
            return need
        return found if isinstance(found := self.store.volumes.find_pod_volumes(need, node.data), str) else None

    def pre_score(self, ask: Ask) -> Skip | None:
        need = self._need(ask.data)
        claims = need.delayed if isinstance(need, PodVolumeClaims) else ()
        has_sizes = any(each.has_free_volumes or each.prebound or each.checks_capacity for each in claims)
        return None if has_sizes and Change.STORAGE_CAPACITY_SCORED in self.store.changes else SKIP

    def score(self, ask: Ask, node: Node) -> float:
        need = self._need(ask.data)
        return self.store.volumes.score(need, node.data, self._shape) if isinstance(need, PodVolumeClaims) else 0

    def _choose_claims(self, ask: Ask, node: KubeNode) -> list[Claim] | str:
        return self.store.volumes.choose(ask.data, node) if ask.data.storage else []

    def _need(self, pod: Pod) -> PodVolumeClaims | str | None:
        return self.store.volumes.need(pod).binding

    def _signature(self, need: PodVolumeClaims | str) -> Hashable:
        selectors = None if isinstance(need, str) else as_node_selectors(need)
        return need if selectors is None else Program.node_selectors(*selectors)
