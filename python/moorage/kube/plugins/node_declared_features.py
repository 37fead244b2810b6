from collections.abc import Hashable

from moorage._core import Ask, Node
from moorage.framework.plugin import SKIP
from moorage.kube.api.versions import Change
from moorage.kube.plugins.base import KubePlugin


class NodeDeclaredFeatures(KubePlugin):
    """Refuse nodes whose kubelet does not declare a feature that the pod's spec needs."""

    static = True

    def sign(self, ask: Ask) -> Hashable:
        features: Hashable = ask.data.info.features
        return features if features and Change.DECLARED_FEATURES_CHECKED in self.store.changes else SKIP

    def sign_node(self, node: Node) -> Hashable:
        return node.data.status.declared_features  # type: ignore[no-any-return]

    def filter(self, ask: Ask, node: Node) -> str | None:
        is_met = all(each in node.data.status.declared_features for each in ask.data.info.features)
        return None if is_met else "node(s) didn't match Pod's required features"
