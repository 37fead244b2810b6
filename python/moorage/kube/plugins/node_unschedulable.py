from __future__ import annotations

from collections.abc import Hashable

from moorage._core import Ask, Node
from moorage.kube.plugins.base import KubePlugin
from moorage.kube.selectors import Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeUnschedulable(KubePlugin):
    """Refuse cordoned nodes, unless the pod tolerates the taint that stands for a cordon."""

    static = True

    def sign(self, ask: Ask) -> Hashable:
        return ask.data.shape.tolerations  # type: ignore[no-any-return]

    def sign_node(self, node: Node) -> Hashable:
        return bool(node.data.spec.unschedulable)

    def filter(self, ask: Ask, node: Node) -> str | None:
        if node.data.spec.unschedulable and not _CORDON.is_tolerated_by(ask.data.shape.tolerations):
            return "node(s) were unschedulable"
        return None
