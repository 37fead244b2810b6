"""A node that joins as a copy of another, with the objects that its drivers would publish."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.kube.api.kinds import KubeNode, NodeSpec
from moorage.kube.api.objects import KubeObject, Labels, Metadata
from moorage.kube.api.selectors import HOSTNAME
from moorage.kube.api.store import Store
from moorage.kube.storage.dra.kinds import ResourceSlice
from moorage.kube.storage.volumes.kinds import CsiNode

_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/disrupt"),
    *("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"),
)
"""Prefixes of the taints that describe one node's state, and not its pool."""


def copy_of(node: KubeNode, name: str, store: Store) -> Iterator[KubeObject]:
    """The new node comes first. It is healthy, and has pulled no images."""
    labels = {key: name if value == node.name else value for key, value in node.metadata.labels.items()}
    taints = tuple(each for each in node.spec.taints if not each.key.startswith(_PASSING_TAINTS))
    metadata = Metadata(name, labels=Labels(labels | {HOSTNAME: name}), annotations=node.metadata.annotations)
    yield KubeNode(metadata, NodeSpec(taints=taints), replace(node.status, images=()))
    if drivers := store.get(CsiNode, node.name):
        yield CsiNode(Metadata(name), drivers.spec)
    for number, each in enumerate(it for it in store.all(ResourceSlice) if it.spec.node_name == node.name):
        pool = replace(each.spec.pool, name=f"{name}/{each.spec.pool.name}")
        yield ResourceSlice(Metadata(f"{name}-{number}"), replace(each.spec, node_name=name, pool=pool))


def cordoned(node: KubeNode) -> KubeNode:
    return replace(node, spec=replace(node.spec, unschedulable=True))
