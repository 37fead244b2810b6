from collections.abc import Hashable

from moorage._core import Ask, Node
from moorage.framework.plugin import SKIP, Context
from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.selectors import Taint
from moorage.kube.plugins.base import KubePlugin

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeUnschedulable(KubePlugin):
    """Refuse cordoned nodes, unless the pod tolerates the taint that stands for a cordon."""

    static = True
    watches = (KubeNode,)

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._cordoned = 0

    def object_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        was, now = (node is not None and node.spec.unschedulable for node in (old, new))
        if now and not self._cordoned:
            self.context.invalidate()
        self._cordoned += now - was

    def sign(self, ask: Ask) -> Hashable:
        return ask.data.info.tolerations if self._cordoned else SKIP

    def sign_node(self, node: Node) -> Hashable:
        return bool(node.data.spec.unschedulable)

    def filter(self, ask: Ask, node: Node) -> str | None:
        if node.data.spec.unschedulable and not _CORDON.is_tolerated_by(ask.data.info.tolerations):
            return "node(s) were unschedulable"
        return None
