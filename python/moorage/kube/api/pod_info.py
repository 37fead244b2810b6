"""The fields of a pod that the default plugins read, computed once and shared by pods that agree on them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct

from moorage._util.memory import Memo
from moorage.kube.api.objects import NO_LABELS, Labels, Model, OwnerReference
from moorage.kube.api.selectors import LabelSelector, NodeSelector, PreferredNodes, Toleration
from moorage.kube.api.specs import Affinity, Container, PodAffinityRules, PodAffinityTerm, PodSpec, SpreadConstraint

ANY_ADDRESS = "0.0.0.0"

_NO_TERMS = PodAffinityRules()
_is_controller = attrgetter("controller")
_NO_PORTS: frozenset["HostPort"] = frozenset()


class NodeRules(Model, frozen=True):
    """A pod's `nodeSelector` and node affinity."""

    selector: Labels = NO_LABELS
    required: NodeSelector | None = None
    preferred: tuple[PreferredNodes, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.selector or self.required or self.preferred)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.selector.items() <= labels.items() and (not self.required or self.required.matches(name, labels))


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


class PodSelector(Model, frozen=True):
    """The pods that match `labels`, in `namespaces` or in one that `namespace_selector` matches."""

    labels: LabelSelector | None
    namespaces: tuple[str, ...]
    namespace_selector: LabelSelector | None = None


class AffinityTerm(Model, frozen=True):
    """A pod affinity or anti-affinity term. It is required if `weight` is None, and otherwise preferred."""

    pods: PodSelector
    topology_key: str
    is_anti: bool
    weight: int | None


class PodInfo(Struct, frozen=True, eq=False, gc=False):
    """Like kube-scheduler's PodInfo. Instances are interned and compared by identity, so they are cheap cache keys."""

    namespace: str
    labels: Labels
    controller: OwnerReference | None
    tolerations: tuple[Toleration, ...]
    node_rules: NodeRules
    host_ports: frozenset[HostPort]
    images: tuple[str, ...]
    spread: tuple[SpreadConstraint, ...]
    terms: tuple[AffinityTerm, ...]
    features: tuple[str, ...] = ()
    """The features that a node must declare."""
    volume_images: tuple[str, ...] = ()


def pod_info_of(namespace: str, labels: Labels, owners: tuple[OwnerReference, ...], spec: PodSpec) -> PodInfo:
    """Pods that differ only in fields outside `PodInfo`, such as their requests, get the same instance."""
    return _pod_infos[
        namespace,
        labels,
        next(filter(_is_controller, owners), None),
        *_of_containers(spec.containers, spec.init_containers, spec.host_network, spec.host_users),
        tuple([_with_tag(it.image.reference) for it in spec.volumes if it.image]) if spec.volumes else (),
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
    ]


def _pod_info(
    namespace: str,
    labels: Labels,
    controller: OwnerReference | None,
    host_ports: frozenset[HostPort],
    images: tuple[str, ...],
    features: tuple[str, ...],
    volume_images: tuple[str, ...],
    node_selector: Labels,
    affinity: Affinity,
    tolerations: tuple[Toleration, ...],
    spread: tuple[SpreadConstraint, ...],
) -> PodInfo:
    node_rules = NodeRules(node_selector, affinity.node_affinity.required, affinity.node_affinity.preferred)
    has_terms = not (affinity.pod_affinity == affinity.pod_anti_affinity == _NO_TERMS)
    terms = tuple(_terms(affinity, namespace, labels)) if has_terms else ()
    return PodInfo(
        namespace,
        labels,
        controller,
        tolerations,
        node_rules,
        host_ports,
        images,
        spread,
        terms,
        features,
        volume_images,
    )


_pod_infos: Memo[tuple[Any, ...], PodInfo] = Memo(lambda key: _pod_info(*key))


@lru_cache(maxsize=256)
def _of_containers(
    containers: tuple[Container, ...], init_containers: tuple[Container, ...], host_network: bool, host_users: bool
) -> tuple[frozenset[HostPort], tuple[str, ...], tuple[str, ...]]:
    """The host ports, the images, and the features that a node must declare."""
    running = (*containers, *[each for each in init_containers if each.is_sidecar]) if init_containers else containers
    host_ports = [
        HostPort(port.protocol or "TCP", number, port.host_ip or ANY_ADDRESS)
        for container in running
        for port in container.ports
        if (number := port.host_port or (port.container_port if host_network else 0))
    ]
    images = tuple([_with_tag(each.image) for each in init_containers + containers])
    actions = [rule.action for each in init_containers + containers for rule in each.restart_policy_rules]
    features = ["RestartAllContainersOnContainerExits"] if "RestartAllContainers" in actions else []
    features += ["UserNamespacesHostNetworkSupport"] if host_network and not host_users else []
    return frozenset(host_ports) if host_ports else _NO_PORTS, images, tuple(features)


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _terms(affinity: Affinity, namespace: str, labels: Labels) -> Iterator[AffinityTerm]:
    for is_anti, rules in ((False, affinity.pod_affinity), (True, affinity.pod_anti_affinity)):
        required = ((None, term) for term in rules.required)
        for weight, term in (*required, *((each.weight, each.pod_affinity_term) for each in rules.preferred)):
            namespaces = term.namespaces or ((namespace,) if term.namespace_selector is None else ())
            pods = PodSelector(_with_label_keys(term, labels), namespaces, term.namespace_selector)
            yield AffinityTerm(pods, term.topology_key, is_anti, weight)


def _with_label_keys(term: PodAffinityTerm, labels: Labels) -> LabelSelector | None:
    """Merge `matchLabelKeys` and `mismatchLabelKeys` into the selector, unless the API server has already done so."""
    if (selector := term.label_selector) is None:
        return None
    folded = {(each.key, each.operator) for each in selector.match_expressions}
    selector = selector.narrowed((key for key in term.match_label_keys if (key, "In") not in folded), "In", labels)
    return selector.narrowed((key for key in term.mismatch_label_keys if (key, "NotIn") not in folded), "NotIn", labels)
