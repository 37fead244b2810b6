"""What the default plugins read of a pod, worked out once and shared between pods that are alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from moorage.kube.api.objects import NO_LABELS, Labels, Model, OwnerReference
from moorage.kube.api.selectors import LabelSelector, NodeSelector, PreferredNodes, Toleration
from moorage.kube.api.specs import Affinity, Container, PodAffinityTerm, PodSpec, SpreadConstraint

ANY_ADDRESS = "0.0.0.0"


class NodeRules(Model, frozen=True):
    """A pod's `nodeSelector` and node affinity."""

    selector: Labels = NO_LABELS
    required: NodeSelector | None = None
    preferred: tuple[PreferredNodes, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.selector or self.required or self.preferred)

    def admit(self, name: str, labels: Mapping[str, str]) -> bool:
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


class Term(Model, frozen=True):
    """A term of pod affinity, or of anti-affinity if it `repels`. One without a weight is required."""

    pods: PodSelector
    topology_key: str
    repels: bool
    weight: int | None


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    """Compared by identity, so it is a cheap key for what a plugin works out from it."""

    namespace: str
    labels: Labels
    controller: OwnerReference | None
    tolerations: tuple[Toleration, ...]
    node_rules: NodeRules
    host_ports: frozenset[HostPort]
    images: tuple[str, ...]
    spread: tuple[SpreadConstraint, ...]
    terms: tuple[Term, ...]


def shape_of(namespace: str, labels: Labels, owners: tuple[OwnerReference, ...], spec: PodSpec) -> Shape:
    """Pods that differ only in what no shape holds, such as their requests, get the same one."""
    return _shape(
        namespace,
        labels,
        next((owner for owner in owners if owner.controller), None),
        *_ports_and_images(spec.containers, spec.init_containers, spec.host_network),
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
    )


@lru_cache(maxsize=4096)
def _shape(
    namespace: str,
    labels: Labels,
    controller: OwnerReference | None,
    host_ports: frozenset[HostPort],
    images: tuple[str, ...],
    node_selector: Labels,
    affinity: Affinity,
    tolerations: tuple[Toleration, ...],
    spread: tuple[SpreadConstraint, ...],
) -> Shape:
    return Shape(
        namespace=namespace,
        labels=labels,
        controller=controller,
        tolerations=tolerations,
        node_rules=NodeRules(node_selector, affinity.node_affinity.required, affinity.node_affinity.preferred),
        host_ports=host_ports,
        images=images,
        spread=spread,
        terms=tuple(_terms(affinity, namespace, labels)),
    )


@lru_cache(maxsize=4096)
def _ports_and_images(
    containers: tuple[Container, ...], init_containers: tuple[Container, ...], host_network: bool
) -> tuple[frozenset[HostPort], tuple[str, ...]]:
    running = (*containers, *(each for each in init_containers if each.is_sidecar))
    host_ports = frozenset(
        HostPort(port.protocol or "TCP", number, port.host_ip or ANY_ADDRESS)
        for container in running
        for port in container.ports
        if (number := port.host_port or (port.container_port if host_network else 0))
    )
    return host_ports, tuple(_with_tag(each.image) for each in (*init_containers, *containers))


def _with_tag(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _terms(affinity: Affinity, namespace: str, labels: Labels) -> Iterator[Term]:
    for repels, rules in ((False, affinity.pod_affinity), (True, affinity.pod_anti_affinity)):
        required = ((None, term) for term in rules.required)
        for weight, term in (*required, *((each.weight, each.pod_affinity_term) for each in rules.preferred)):
            namespaces = term.namespaces or ((namespace,) if term.namespace_selector is None else ())
            pods = PodSelector(_with_label_keys(term, labels), namespaces, term.namespace_selector)
            yield Term(pods, term.topology_key, repels, weight)


def _with_label_keys(term: PodAffinityTerm, labels: Labels) -> LabelSelector | None:
    """The API server folds the keys into the selector when it creates the pod; a manifest has them still apart."""
    if (selector := term.label_selector) is None:
        return None
    folded = {(each.key, each.operator) for each in selector.match_expressions}
    selector = selector.narrowed((key for key in term.match_label_keys if (key, "In") not in folded), "In", labels)
    return selector.narrowed((key for key in term.mismatch_label_keys if (key, "NotIn") not in folded), "NotIn", labels)
