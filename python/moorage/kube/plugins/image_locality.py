from collections.abc import Hashable

from moorage._core import Ask, Node
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode
from moorage.kube.plugins.base import KubePlugin

_LEAST_BYTES = 23 << 20
_MOST_BYTES_PER_CONTAINER = 1000 << 20


class ImageLocality(KubePlugin):
    """Prefer nodes that already have the pod's images. Larger images, and those on more nodes, count for more."""

    static = True
    watches = (KubeNode,)

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._nodes = 0
        self._sizes: dict[str, dict[str, int]] = {}
        """Each image's size on each node that has it."""
        self._scored: set[str] = set()
        """The images that cached scores depend on."""

    def object_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        before, after = _images(old), _images(new)
        changed = {image for image, _ in before.items() ^ after.items()}
        for image in changed:
            sizes = self._sizes.setdefault(image, {})
            if old is not None:
                sizes.pop(old.name, None)
            if new is not None and image in after:
                sizes[new.name] = after[image]
            if not sizes:
                del self._sizes[image]
        self._nodes += (old is None) - (new is None)
        if self._scored and (old is None or new is None or not self._scored.isdisjoint(changed)):
            self._scored.clear()
            self.context.invalidate()

    def sign(self, ask: Ask) -> Hashable:
        return ask.data.info.images  # type: ignore[no-any-return]

    def sign_node(self, node: Node) -> Hashable:
        return node.data.status.images  # type: ignore[no-any-return]

    def score(self, ask: Ask, node: Node) -> float:
        images, total = ask.data.info.images, 0
        for image in images:
            if node.id in (sizes := self._sizes.get(image, {})):
                self._scored.add(image)
                # Where nodes disagree on a size, kube-scheduler keeps the first that it saw.
                total += int(next(iter(sizes.values())) * (len(sizes) / self._nodes))
        most = _MOST_BYTES_PER_CONTAINER * len(images)
        return 100 * (min(max(total, _LEAST_BYTES), most) - _LEAST_BYTES) // (most - _LEAST_BYTES)


def _images(node: KubeNode | None) -> dict[str, int]:
    return {name: image.size_bytes for image in (node.status.images if node else ()) for name in image.names}
