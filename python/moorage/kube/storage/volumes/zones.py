"""The zones and regions that a volume's labels confine it to."""

from collections.abc import Iterator, Mapping, Sequence

from moorage.kube.api.selectors import ZONE, NodeSelector, NodeSelectorTerm, Requirement
from moorage.kube.storage.volumes.mounts import Mount, not_found

Zones = frozenset[tuple[str, frozenset[str]]]
"""Zone and region label keys, each with its allowed values."""

_REGION = "topology.kubernetes.io/region"
_CURRENT_NAMES = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    ZONE: ZONE,
    _REGION: _REGION,
}
_UNLABELLED = NodeSelectorTerm(tuple(Requirement(label, "DoesNotExist") for label in _CURRENT_NAMES))


def zones_of(mounts: Sequence[Mount]) -> Zones | str:
    """The zones and regions that a pod's volumes require, or the reason why they cannot be determined."""
    zones = set()
    for name, _, claim, volume, storage_class in (each for each in mounts if not each.is_ephemeral):
        if claim is None:
            return not_found("persistentvolumeclaim", name)
        if volume is not None:
            for label in _CURRENT_NAMES:
                values = frozenset(each.strip() for each in volume.metadata.labels.get(label, "").split("__"))
                if "" not in values:
                    zones.add((label, values))
        elif claim.spec.volume_name:
            return not_found("persistentvolume", claim.spec.volume_name)
        elif not claim.class_name:
            return "PersistentVolumeClaim had no pv name and storageClass name"
        elif storage_class is None:
            return not_found("storageclass.storage.k8s.io", claim.class_name)
        elif not storage_class.delays_binding:
            return "PersistentVolume had no name"
    return frozenset(zones)


def is_within(zones: Zones, labels: Mapping[str, str]) -> bool:
    """Whether a node's labels satisfy `zones`. A node without any zone or region label always does."""
    return labels.keys().isdisjoint(_CURRENT_NAMES) or all(
        labels.get(label, labels.get(_CURRENT_NAMES[label])) in values for label, values in zones
    )


def node_selectors(zones: Zones) -> Iterator[NodeSelector]:
    """`is_within` as node selectors: a node is within the zones if, and only if, it matches them all."""
    for label, values in sorted((label, tuple(sorted(values))) for label, values in zones):
        renamed = Requirement(label, "DoesNotExist"), Requirement(_CURRENT_NAMES[label], "In", values)
        labelled = NodeSelectorTerm((Requirement(label, "In", values),))
        yield NodeSelector((labelled, NodeSelectorTerm(renamed), _UNLABELLED))
