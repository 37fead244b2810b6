"""Checks a node against a pod's bound volumes, and finds or provisions a volume for each of its unbound PVCs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from moorage.kube.storage.assume import is_owned_by
from moorage.kube.storage.node_index import selects, single_node_selector
from moorage.kube.storage.volumes.kinds import ClaimSpec, PersistentVolume, StorageCapacity, StorageClass
from moorage.kube.storage.volumes.mounts import Mount, not_found

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
_AFFINITY_CONFLICT = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class VolumeChoice(NamedTuple):
    """The volume chosen for a WaitForFirstConsumer PVC."""

    key: str
    """The claim's `NAMESPACE/NAME`."""
    uid: str
    node: str
    volume: str | None
    """The PersistentVolume to bind through `claimRef`, or None to provision one by annotating the selected node."""


class DelayedClaim(NamedTuple):
    """An unbound WaitForFirstConsumer PVC. Its name is left out, so the PVCs of a StatefulSet's pods are equal."""

    spec: ClaimSpec
    storage_class: StorageClass
    checks_capacity: bool
    selected_node: str | None
    prebound: PersistentVolume | None
    """The volume whose `claimRef` names the PVC, or that is assumed for it."""
    shared_as: str | None
    has_free_volumes: bool
    """Whether any volume of its class is unclaimed."""

    @property
    def size(self) -> float:
        return self.spec.resources.requests["storage"]


class PodVolumeClaims(NamedTuple):
    bound: tuple[NodeSelector, ...]
    """The node affinity of each bound volume that has one, up to the first volume that is missing."""
    lacks_volume: bool
    delayed: tuple[DelayedClaim, ...]


def pre_filter_error(pod: Pod, mounts: Sequence[Mount]) -> str | None:
    """Why the pod's PVCs rule out every node, if they do."""
    for name, is_ephemeral, claim, _, _ in mounts:
        if claim is None and is_ephemeral:
            return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
        if claim is None:
            return not_found("persistentvolumeclaim", name)
        if claim.status.phase == "Lost":
            return f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{claim.spec.volume_name}"'
        if claim.metadata.deletion_timestamp:
            return f'persistentvolumeclaim "{name}" is being deleted'
        if is_ephemeral and not is_owned_by(claim, pod):
            return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
    for _, _, claim, _, storage_class in mounts:
        is_delayed = storage_class and storage_class.delays_binding
        if claim and not claim.is_bound and (claim.spec.volume_name or not is_delayed):
            return "pod has unbound immediate PersistentVolumeClaims"
    return None


def volume_matches(volume: PersistentVolume, claim: ClaimSpec, class_name: str) -> bool:
    """The checks that every volume must pass for a PVC, even a prebound one."""
    spec = volume.spec
    return (
        volume.class_name == class_name
        and spec.capacity["storage"] >= claim.resources.requests["storage"]
        and spec.volume_mode == claim.volume_mode
        and spec.volume_attributes_class_name == claim.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


def find_pod_volumes(
    need: PodVolumeClaims, node: KubeNode, free: Sequence[PersistentVolume], space: Sequence[StorageCapacity]
) -> list[str | None] | str:
    """The volume for each delayed PVC (None to provision one), or the reasons to refuse the node, one per line."""
    is_reached = all(selects(nodes, node) for nodes in need.bound)
    volumes, problem = _match_delayed(need.delayed, node, free, space)
    reasons = (not is_reached and _AFFINITY_CONFLICT, problem, is_reached and need.lacks_volume and _VOLUME_GONE)
    return "\n".join(reason for reason in reasons if reason) or volumes


def as_node_selectors(need: PodVolumeClaims) -> tuple[Sequence[NodeSelector], str] | None:
    """Selectors that admit the nodes which `find_pod_volumes` does, and its reason to refuse the others.

    None if its answer depends on more than a node's labels and name, or if it could give two reasons.
    """
    selectors = []
    for claim in need.delayed:
        if claim.has_free_volumes or claim.prebound or claim.checks_capacity or claim.shared_as:
            return None
        if claim.storage_class.provisioner in _NO_PROVISIONER:
            selectors.append(NodeSelector())
        if claim.selected_node is not None:
            selectors.append(single_node_selector(claim.selected_node))
        if terms := [term.match_label_expressions for term in claim.storage_class.allowed_topologies]:
            possible = (labels for labels in terms if all(each.values for each in labels))
            required = (tuple(Requirement(each.key, "In", each.values) for each in labels) for labels in possible)
            selectors.append(NodeSelector(tuple(map(NodeSelectorTerm, required))))
    if need.lacks_volume or (selectors and need.bound):
        return None
    return (selectors, _NO_VOLUME) if selectors else (need.bound, _AFFINITY_CONFLICT)


def _match_delayed(
    claims: Sequence[DelayedClaim], node: KubeNode, free: Sequence[PersistentVolume], space: Sequence[StorageCapacity]
) -> tuple[list[str | None], str | None]:
    if any(claim.selected_node not in (None, node.name) for claim in claims):
        return [], _NO_VOLUME
    volumes: list[str | None] = [None] * len(claims)
    for index, claim in sorted(enumerate(claims), key=lambda pair: (pair[1].selected_node is None, pair[1].size)):
        if claim.selected_node is None:
            volumes[index] = _smallest(claim, node, (each for each in free if each.name not in volumes))
        if volumes[index] is None and (problem := _provisioning_error(claim, node, space)):
            return [], problem
    return volumes, None


def _smallest(claim: DelayedClaim, node: KubeNode, free: Iterable[PersistentVolume]) -> str | None:
    if claim.prebound is not None:
        return claim.prebound.name if selects(claim.prebound.nodes, node) else None
    spec = claim.spec
    suitable = (
        (volume.spec.capacity["storage"], volume.name)
        for volume in free
        if volume_matches(volume, spec, claim.storage_class.name)
        and set(spec.access_modes).issubset(volume.spec.access_modes)
        and (spec.selector is None or spec.selector.matches(volume.metadata.labels))
    )
    return min(suitable, default=(0, None))[1]


def _provisioning_error(claim: DelayedClaim, node: KubeNode, space: Sequence[StorageCapacity]) -> str | None:
    storage_class = claim.storage_class
    is_allowed = not storage_class.allowed_topologies or any(
        term.matches(node.metadata.labels) for term in storage_class.allowed_topologies
    )
    if storage_class.provisioner in _NO_PROVISIONER or not is_allowed:
        return _NO_VOLUME
    sizes = (each.largest for each in space if each.storage_class_name == storage_class.name)
    return _NO_SPACE if claim.checks_capacity and max(sizes, default=-1) < claim.size else None
