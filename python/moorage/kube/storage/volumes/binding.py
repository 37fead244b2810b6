"""Whether a node can reach a pod's bound volumes, and has or can make one for each claim that waits for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.selectors import NodeSelector
from moorage.kube.storage.assume import is_made_for
from moorage.kube.storage.node_index import selects
from moorage.kube.storage.volumes.kinds import ClaimSpec, PersistentVolume, StorageCapacity, StorageClass
from moorage.kube.storage.volumes.mounts import Mount, not_found

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class VolumeChoice(NamedTuple):
    """For a claim that waits for its first consumer."""

    key: str
    """The claim's `NAMESPACE/NAME`."""
    uid: str
    node: str
    volume: str | None
    """The PersistentVolume to give it, through `claimRef`. None to have one made, by annotating the selected node."""


class Waiting(NamedTuple):
    """A claim that waits for its first consumer. Those of a StatefulSet's pods are equal."""

    spec: ClaimSpec
    storage_class: StorageClass
    checks_capacity: bool
    selected_node: str | None
    promised: PersistentVolume | None
    """The volume that names the claim, or is assumed to."""
    shared_as: str | None

    @property
    def size(self) -> float:
        return self.spec.resources.requests["storage"]


class Binding(NamedTuple):
    bound: tuple[NodeSelector, ...]
    """The nodes of each bound volume that not all can reach, up to the first that is missing."""
    lacks_volume: bool
    waiting: tuple[Waiting, ...]


def unusable(pod: Pod, mounts: Sequence[Mount]) -> str | None:
    """Why no node will do."""
    for name, is_ephemeral, claim, _, _ in mounts:
        if claim is None and is_ephemeral:
            return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
        if claim is None:
            return not_found("persistentvolumeclaim", name)
        if claim.status.phase == "Lost":
            return f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{claim.spec.volume_name}"'
        if claim.metadata.deletion_timestamp:
            return f'persistentvolumeclaim "{name}" is being deleted'
        if is_ephemeral and not is_made_for(claim, pod):
            return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
    for _, _, claim, _, storage_class in mounts:
        if claim and not claim.is_bound and (claim.spec.volume_name or not (storage_class and storage_class.waits)):
            return "pod has unbound immediate PersistentVolumeClaims"
    return None


def could_serve(volume: PersistentVolume, claim: ClaimSpec, class_name: str) -> bool:
    """What holds even of a volume that names the claim."""
    spec = volume.spec
    return (
        volume.class_name == class_name
        and spec.capacity["storage"] >= claim.resources.requests["storage"]
        and spec.volume_mode == claim.volume_mode
        and spec.volume_attributes_class_name == claim.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


def bind(
    need: Binding, node: KubeNode, free: Sequence[PersistentVolume], capacities: Sequence[StorageCapacity]
) -> list[str | None] | str:
    """For each waiting claim its volume, or None if one is to be made; or else the reasons, one a line."""
    is_reached = all(selects(nodes, node) for nodes in need.bound)
    volumes, problem = _serve(need.waiting, node, free, capacities)
    reasons = (not is_reached and _OUT_OF_REACH, problem, is_reached and need.lacks_volume and _VOLUME_GONE)
    return "\n".join(reason for reason in reasons if reason) or volumes


def _serve(
    claims: Sequence[Waiting], node: KubeNode, free: Sequence[PersistentVolume], capacities: Sequence[StorageCapacity]
) -> tuple[list[str | None], str | None]:
    if any(claim.selected_node not in (None, node.name) for claim in claims):
        return [], _NO_VOLUME
    volumes: list[str | None] = [None] * len(claims)
    for index, claim in sorted(enumerate(claims), key=lambda pair: (pair[1].selected_node is None, pair[1].size)):
        if claim.selected_node is None:
            volumes[index] = _smallest(claim, node, (each for each in free if each.name not in volumes))
        if volumes[index] is None and (problem := _cannot_make(claim, node, capacities)):
            return [], problem
    return volumes, None


def _smallest(claim: Waiting, node: KubeNode, free: Iterable[PersistentVolume]) -> str | None:
    if claim.promised is not None:
        return claim.promised.name if selects(claim.promised.nodes, node) else None
    spec = claim.spec
    suitable = (
        (volume.spec.capacity["storage"], volume.name)
        for volume in free
        if could_serve(volume, spec, claim.storage_class.name)
        and set(spec.access_modes).issubset(volume.spec.access_modes)
        and (spec.selector is None or spec.selector.matches(volume.metadata.labels))
    )
    return min(suitable, default=(0, None))[1]


def _cannot_make(claim: Waiting, node: KubeNode, capacities: Sequence[StorageCapacity]) -> str | None:
    maker = claim.storage_class
    is_allowed = not maker.allowed_topologies or any(
        term.matches(node.metadata.labels) for term in maker.allowed_topologies
    )
    if maker.provisioner in _NO_PROVISIONER or not is_allowed:
        return _NO_VOLUME
    sizes = (each.largest for each in capacities if each.storage_class_name == maker.name)
    return _NO_SPACE if claim.checks_capacity and max(sizes, default=-1) < claim.size else None
