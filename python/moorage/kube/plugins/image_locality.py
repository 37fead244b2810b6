from __future__ import annotations

from collections.abc import Hashable

from moorage._core import Ask, Node
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode
from moorage.kube.plugins.base import KubePlugin

_LEAST_BYTES = 23 << 20
_MOST_BYTES_PER_CONTAINER = 1000 << 20


class ImageLocality(KubePlugin):
    """Prefer nodes that hold the pod's images: the more, the larger an image is and the more nodes hold it."""

    static = True
    watches = (KubeNode,)

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._nodes = 0
        self._sizes: dict[str, dict[str, int]] = {}
        """By image, then by the node that holds it."""
        self._scored: set[str] = set()
        """The images that remembered scores rest on."""

    def object_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        before, after = _images(old), _images(new)
        changed = {image for image, _ in before.items() ^ after.items()}
        for image in changed:
            holders = self._sizes.setdefault(image, {})
            if old is not None:
                holders.pop(old.name, None)
            if new is not None and image in after:
                holders[new.name] = after[image]
            if not holders:
                del self._sizes[image]
        self._nodes += (old is None) - (new is None)
        if self._scored and (old is None or new is None or not self._scored.isdisjoint(changed)):
            self._scored.clear()
            self.context.invalidate()

    def sign(self, ask: Ask) -> Hashable:
        return ask.data.shape.images  # type: ignore[no-any-return]

    def sign_node(self, node: Node) -> Hashable:
        return node.data.status.images  # type: ignore[no-any-return]

    def score(self, ask: Ask, node: Node) -> float:
        images, total = ask.data.shape.images, 0
        for image in images:
            if node.id in (holders := self._sizes.get(image, {})):
                self._scored.add(image)
                # Where nodes disagree on a size, kube-scheduler keeps the first that it saw.
                total += int(next(iter(holders.values())) * (len(holders) / self._nodes))
        most = _MOST_BYTES_PER_CONTAINER * len(images)
        return 100 * (min(max(total, _LEAST_BYTES), most) - _LEAST_BYTES) // (most - _LEAST_BYTES)


def _images(node: KubeNode | None) -> dict[str, int]:
    return {name: image.size_bytes for image in (node.status.images if node else ()) for name in image.names}
