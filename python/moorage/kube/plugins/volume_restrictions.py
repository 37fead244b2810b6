from collections import Counter
from collections.abc import Hashable, Iterator

from moorage._core import Ask, Node
from moorage.framework.plugin import Context
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.volume_base import VolumePlugin

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class VolumeRestrictions(VolumePlugin):
    """Refuse a node where another pod uses a conflicting disk, and all nodes while a ReadWriteOncePod PVC is in use."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._cursor = 0
        self._claims_by_slot: dict[int, Counter[str]] = {}
        self._in_use: Counter[str] = Counter()

    def domain(self, ask: Ask, node: Node) -> bool:
        """Whether the pod's own disks clash with those of a pod on the node."""
        wanted = list(_disks(ask.data))
        taken = [each for other in node.allocations for each in _disks(other.data)] if wanted else []
        return any(disk == other and not (shares and also) for disk, shares in wanted for other, also in taken)

    def filter_domain(self, ask: Ask, domain: bool) -> str | None:
        if domain:
            return "node(s) had no available disk"
        if not (claims := self.store.volumes.need(ask.data).exclusive):
            return None
        self._catch_up()
        return _IN_USE if any(claim in self._in_use for claim in claims) else None

    def _need(self, pod: Pod) -> Hashable:
        claims = self.store.volumes.need(pod).exclusive
        return claims if isinstance(claims, str) else claims.union(_disks(pod))

    def _catch_up(self) -> None:
        self._cursor, changes = self.context.changes(self._cursor)
        for slot, node in changes:
            for claim, pods in self._claims_by_slot.pop(slot, Counter()).items():
                add_count(self._in_use, claim, -pods)
            if node and (claims := Counter(claim for other in node.allocations for claim in _claims(other.data))):
                self._claims_by_slot[slot] = claims
                self._in_use.update(claims)


def _claims(pod: Pod) -> Iterator[str]:
    sources = filter(None, (volume.persistent_volume_claim for volume in pod.storage))
    return (f"{pod.namespace}/{source.claim_name}" for source in sources)


def _disks(pod: Pod) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each in-tree disk in the pod's spec, and whether the pod's use of it allows sharing."""
    for volume in pod.storage:
        if disk := volume.aws_elastic_block_store:
            yield ("ebs", disk.volume_id), False
        if disk := volume.gce_persistent_disk:
            yield ("gce", disk.pd_name), disk.read_only
        if disk := volume.iscsi:
            yield ("iscsi", disk.iqn), disk.read_only
        if disk := volume.rbd:
            yield from ((("rbd", monitor, disk.pool, disk.image), disk.read_only) for monitor in disk.monitors)
