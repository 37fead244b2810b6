"""Nodes as a node list has them, and as Kubernetes objects."""

from collections.abc import Iterable

from moorage._core import Resources
from moorage.kube.api.kinds import KubeNode, NodeStatus, Pod
from moorage.kube.api.objects import KubeObject, Labels, Metadata
from moorage.kube.api.requests import GPU
from moorage.kube.api.selectors import HOSTNAME
from moorage.kube.api.store import Store
from moorage.kube.batch.gpu_sharing import GPU_MODEL_LABEL
from moorage.kube.controllers.daemons import NodeDaemons
from moorage.kube.controllers.nodes import copy_of
from moorage.kube.controllers.replacements import bound
from moorage.sim.model import Machine
from moorage.sim.readers.recordings import NODE_NAME

_USUAL_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_USUAL_PODS = {"pods": 110}


def joining(machine: Machine, store: Store, daemons: NodeDaemons) -> list[KubeObject]:
    """A new node with its drivers' objects and its DaemonSets' pods. Those that fit are bound, as they come first."""
    original = store.get(KubeNode, (machine.attributes or {}).get(NODE_NAME, ""))
    objects = [_described(machine)] if original is None else list(copy_of(original, machine.name, store))
    node = objects[0]
    assert isinstance(node, KubeNode)
    return [*objects, *_bound_if_fitting(daemons.pods_for(node, original.name if original else None), node)]


def _described(machine: Machine) -> KubeNode:
    labels = _USUAL_LABELS | {GPU_MODEL_LABEL: machine.gpu_model} if machine.gpu_model else _USUAL_LABELS
    labels = {**labels, **(machine.attributes or {}), HOSTNAME: machine.name}
    amounts = Resources(_USUAL_PODS | ({GPU: machine.gpus} if machine.gpus else {}) | dict(machine.resources.items()))
    return KubeNode(Metadata(machine.name, labels=Labels(labels)), status=NodeStatus(amounts, amounts))


def _bound_if_fitting(pods: Iterable[Pod], node: KubeNode) -> list[Pod]:
    free, found = node.allocatable, []
    for pod in pods:
        if min((left := free - pod.demand.resources).values(), default=0) >= 0:
            free = left
            found.append(bound(pod, node.name))
        else:
            found.append(pod)
    return found
