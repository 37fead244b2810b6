"""Label selectors, node selectors, taints and tolerations, and how each matches."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta

from moorage.kube.api.objects import NO_LABELS, Labels, Model

NAME_FIELD = "metadata.name"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"

Weight = Annotated[int, Meta(ge=1, le=100)]

_INTEGER = re.compile(r"[-+]?0*[0-9]{1,19}")


def _compares(operator: str, value: str, bound: str) -> bool:
    """Evaluate `Gt` or `Lt`. Both are false unless the two operands are 64-bit integers."""
    if not all(len(text) < 256 and _INTEGER.fullmatch(text) and abs(int(text)) < 2**63 for text in (value, bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


class Requirement(Model, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"{self.operator} needs values")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"{self.operator} takes no values")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise ValueError(f"{self.operator} needs exactly one value")

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case _:
                return value is not None and _compares(self.operator, value, self.values[0])


class LabelSelector(Model, frozen=True):
    """An empty selector matches every object, and is falsy."""

    match_labels: Labels = NO_LABELS
    match_expressions: tuple[Requirement, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.match_labels or self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            each.matches(labels) for each in self.match_expressions
        )

    def narrowed(self, keys: Iterable[str], operator: Literal["In", "NotIn"], labels: Labels) -> LabelSelector:
        """A copy of this selector with one more requirement for each of `keys`, on the value that `labels` gives it."""
        added = (Requirement(key, operator, (labels[key],)) for key in keys if key in labels)
        return LabelSelector(self.match_labels, tuple(dict.fromkeys((*self.match_expressions, *added))))


class NodeSelectorTerm(Model, frozen=True, omit_defaults=False):
    """An empty term matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        for each in self.match_fields:
            if each.key != NAME_FIELD or each.operator not in ("In", "NotIn") or len(each.values) != 1:
                raise ValueError("matchFields takes only the key metadata.name, with In or NotIn and one value")

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({NAME_FIELD: name}) for each in self.match_fields)
        )


class NodeSelector(Model, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class PreferredNodes(Model, frozen=True):
    weight: Weight
    preference: NodeSelectorTerm = NodeSelectorTerm()


class Taint(Model, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    def is_tolerated_by(self, tolerations: Iterable[Toleration]) -> bool:
        return any(toleration.tolerates(self) for toleration in tolerations)


class Toleration(Model, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(self.operator, taint.value, self.value)
        return self.operator == "Exists" or self.value == taint.value


def has_untolerated_taint(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> bool:
    """Whether a taint keeps a pod with these tolerations off a node."""
    return any(taint.effect != "PreferNoSchedule" and not taint.is_tolerated_by(tolerations) for taint in taints)
