"""The pods of DaemonSets, and others that belong to their node."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import Metadata
from moorage.kube.api.selectors import (
    NAME_FIELD,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    Toleration,
    has_untolerated_taint,
)
from moorage.kube.api.specs import NodeAffinityRules
from moorage.kube.api.store import Store
from moorage.kube.api.workload_kinds import DaemonSet
from moorage.kube.controllers.pod_sets import PENDING, OwnedPods, is_active, pod_from

_MIRROR = "kubernetes.io/config.mirror"
_TOLERATED = (
    *(Toleration(f"node.kubernetes.io/{key}", "Exists", "", "NoExecute") for key in ("not-ready", "unreachable")),
    *(
        Toleration(f"node.kubernetes.io/{key}", "Exists", "", "NoSchedule")
        for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)
_NO_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", "", "NoSchedule")


def belongs_to_node(pod: Pod) -> bool:
    """Whether a pod is a DaemonSet's or a static one. Such a pod stays through a drain, and goes with its node."""
    controller = pod.info.controller
    return _MIRROR in pod.metadata.annotations or (controller is not None and controller.kind in ("DaemonSet", "Node"))


def node_of(pod: Pod) -> str:
    """The node that a DaemonSet's pod is for, bound or not."""
    terms = pod.info.node_rules.required.node_selector_terms if pod.info.node_rules.required else ()
    return pod.spec.node_name or next((field.values[0] for term in terms for field in term.match_fields), "")


def template_of(owner: DaemonSet) -> Pod:
    """The template as a pod, with the tolerations that the controller adds."""
    pod = pod_from(owner.spec.template, owner, "apps/v1")
    added = (*_TOLERATED, _NO_NETWORK) if pod.spec.host_network else _TOLERATED
    return Pod(pod.metadata, replace(pod.spec, tolerations=(*pod.spec.tolerations, *added)), PENDING)


def runs_on(template: Pod, node: KubeNode) -> bool:
    return (
        template.spec.node_name in ("", node.name)
        and template.info.node_rules.matches(node.name, node.metadata.labels)
        and not has_untolerated_taint(node.spec.taints, template.spec.tolerations)
    )


def pod_for(template: Pod, node: str) -> Pod:
    """A pending pod that only this node can take."""
    only = NodeSelector((NodeSelectorTerm((), (Requirement(NAME_FIELD, "In", (node,)),)),))
    rules = NodeAffinityRules(only, template.spec.affinity.node_affinity.preferred)
    spec = replace(template.spec, node_name="", affinity=replace(template.spec.affinity, node_affinity=rules))
    return Pod(replace(template.metadata, name=f"{template.name[:240]}-{node[:253]}"), spec, PENDING)


class NodeDaemons:
    """The pods that a new node would get. A DaemonSet that is not among the objects is known by its pods."""

    def __init__(self, store: Store, pods: OwnedPods) -> None:
        known = [each for each in store.all(DaemonSet) if each.spec.template.spec is not None]
        self._templates = [template_of(each) for each in known if each.metadata.deletion_timestamp is None]
        self._nodes = sum(1 for _ in store.all(KubeNode))
        keys = {(each.namespace, each.KIND, each.name) for each in known}
        self._inferred = [
            {node_of(pod): pod for pod in owned if is_active(pod)}
            for key, owned in pods.by_controller.items()
            if key[1] in (DaemonSet.KIND, KubeNode.KIND) and key not in keys
        ]

    def pods_for(self, node: KubeNode, like: str | None) -> Iterator[Pod]:
        """`like` names the node that this one is a copy of. Without one it gets the pods that most nodes have."""
        yield from (pod_for(each, node.name) for each in self._templates if runs_on(each, node))
        for by_node in self._inferred:
            if like in by_node or (like is None and 2 * len(by_node) > self._nodes):
                sample = by_node.get(like or "") or next(iter(by_node.values()))
                if runs_on(template := _template_like(sample), node):
                    yield pod_for(template, node.name)


def _template_like(pod: Pod) -> Pod:
    own, controller = pod.metadata, pod.info.controller
    is_daemon = controller is not None and controller.kind == DaemonSet.KIND
    stem = controller.name if controller and is_daemon else pod.name.removesuffix(f"-{pod.spec.node_name}")
    metadata = Metadata(stem, own.namespace, "", own.labels, own.annotations, own.owner_references)
    affinity = replace(pod.spec.affinity, node_affinity=NodeAffinityRules())
    return Pod(metadata, replace(pod.spec, node_name="", affinity=affinity), PENDING)
