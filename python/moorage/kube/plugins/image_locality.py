from collections.abc import Hashable
from typing import Any

from moorage._core import Ask, Node, Program
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.pod_info import PodInfo
from moorage.kube.api.versions import Change
from moorage.kube.plugins.base import ProgramPlugin


class ImageLocality(ProgramPlugin):
    """Prefer nodes that already have the pod's images. Larger images, and those on more nodes, count for more."""

    static = True
    watches = (KubeNode,)

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._has_scored = False
        """Whether `score` has run since the last invalidation. A program's scores are not cached, so need none."""

    def object_changed(self, old: Any, new: Any) -> None:
        has_same_images = isinstance(old, KubeNode) and new and old.status.images == new.status.images
        if self._has_scored and not has_same_images:
            self._has_scored = False
            self.context.invalidate()

    def sign(self, ask: Ask) -> Hashable:
        return self._program(ask.data.info)

    def sign_node(self, node: Node) -> Hashable:
        return node.data.status.images  # type: ignore[no-any-return]

    def score(self, ask: Ask, node: Node) -> float:
        self._has_scored = True
        return int(self._engine.score_node(self._program(ask.data.info), node.id))

    def _program(self, info: PodInfo) -> Program:
        counts_volumes = info.volume_images and Change.IMAGE_VOLUMES_SCORED in self.store.changes
        return Program.images(info.images + info.volume_images if counts_volumes else info.images)
