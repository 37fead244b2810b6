from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from moorage._core import Ask
from moorage.errors import InputError
from moorage.framework.plugin import SKIP, Skip
from moorage.kube.api.kinds import Pod, ReplicaSet, ReplicationController, Service, StatefulSet
from moorage.kube.api.objects import Labels, convert
from moorage.kube.api.pod_info import NodeRules, Shape
from moorage.kube.api.selectors import HOSTNAME, ZONE, LabelSelector
from moorage.kube.api.specs import SpreadConstraint
from moorage.kube.plugins.counting import CountingPlugin, Plan, Reading, View, count
from moorage.kube.plugins.topology_counts import Tally, Topology

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = (SpreadConstraint(3, HOSTNAME, "ScheduleAnyway"), SpreadConstraint(5, ZONE, "ScheduleAnyway"))
_OWNERS: Mapping[tuple[str, str], type[ReplicaSet | StatefulSet | ReplicationController]] = {
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
    ("v1", "ReplicationController"): ReplicationController,
}

_Domain = tuple[Reading, ...]


class _Rule(NamedTuple):
    topology: Topology
    selector: LabelSelector | None
    max_skew: int
    min_domains: int
    selects_itself: bool


@dataclass(frozen=True, slots=True)
class _Spread(Plan):
    """The tallies of the hard rules come first."""

    hard: Sequence[_Rule]
    soft: Sequence[_Rule]


class PodTopologySpread(CountingPlugin[_Spread]):
    """Spread pods over zones, hosts or any other label of nodes, as their `topologySpreadConstraints` say.

    A pod without any, which a Service selects or a controller owns, gets `default_constraints`. Without those it is
    spread softly over hosts and zones.
    """

    weight = 2
    watches = (Service, *_OWNERS.values())

    def __init__(self, default_constraints: Sequence[Mapping[str, Any]] | None = None) -> None:
        self._has_siblings = False
        self._system_defaults = default_constraints is None
        self._defaults = (
            _SYSTEM_DEFAULTS if self._system_defaults else convert(default_constraints, tuple[SpreadConstraint, ...])
        )
        if any(constraint.label_selector is not None for constraint in self._defaults):
            raise InputError("a default constraint takes no labelSelector: it comes from the pod's services and owner")

    def object_changed(self, old: Any, new: Any) -> None:
        if not self._has_siblings:
            self._has_siblings = True
            self._review()
        namespace = (new or old).namespace
        if old is None or new is None or old.spec != new.spec:
            affected = (shape for shape in self._plans if shape.namespace == namespace and not shape.spread)
            if any(self._plans[shape].signature != self._plan(shape).signature for shape in affected):
                self._replan()

    def filter_domain(self, ask: Ask, domain: _Domain) -> str | None:
        plan = self._plans[ask.data.shape]
        self._census.refresh()
        for rule, tally, reading in zip(plan.hard, plan.tallies, domain, strict=False):
            if reading is None:
                return f"{_SKEWED} (missing required label)"
            if count(tally, reading) + rule.selects_itself - tally.fewest(rule.min_domains) > rule.max_skew:
                return _SKEWED
        return None

    def score_domains(self, ask: Ask, domains: Mapping[_Domain, int]) -> Mapping[_Domain, float] | Skip:
        plan = self._plans[ask.data.shape]
        if not plan.soft:
            return SKIP
        self._census.refresh()
        first, needs_all_keys = len(plan.hard), bool(plan.soft[0].topology.needed)
        costs = {domain: 0.0 for domain in domains if not (needs_all_keys and None in domain[first:])}
        for place, rule in enumerate(plan.soft, first):
            tally = plan.tallies[place]
            size = (
                sum(domains[each] for each in costs) if tally.per_node else len({each[place] or "" for each in costs})
            )
            per_pod = math.log(size + 2)
            for domain in costs:
                if domain[place] is not None:
                    costs[domain] += count(tally, domain[place]) * per_pod + (rule.max_skew - 1)
        rounded = {domain: int(cost + 0.5) for domain, cost in costs.items()}
        least, most = min(rounded.values(), default=0), max(rounded.values(), default=0)
        scores = {domain: 100 * (most + least - cost) // most if most else 100 for domain, cost in rounded.items()}
        return dict.fromkeys(domains, 0) | scores

    def _plan(self, shape: Shape) -> _Spread:
        if shape.spread:
            selectors = [
                None
                if each.label_selector is None
                else each.label_selector.narrowed(each.match_label_keys, "In", shape.labels)
                for each in shape.spread
            ]
            constraints = list(zip(shape.spread, selectors, strict=True))
        elif self._defaults and (selector := self._siblings(shape)):
            constraints = [(each, selector) for each in self._defaults]
        else:
            return _Spread(SKIP, (), (), ())
        lenient = self._system_defaults and not shape.spread
        hard = _rules(shape, [each for each in constraints if each[0].when_unsatisfiable == "DoNotSchedule"], False)
        soft = _rules(shape, [each for each in constraints if each[0].when_unsatisfiable == "ScheduleAnyway"], lenient)
        tallies = [self._tally(shape.namespace, rule, per_node=False) for rule in hard]
        tallies += [self._tally(shape.namespace, rule, per_node=rule.topology.key == HOSTNAME) for rule in soft]
        return _Spread((shape.namespace, hard, soft), tallies, hard, soft)

    def _views(self, pod: Pod) -> Iterator[View]:
        if not pod.spec.node_name and (pod.shape.spread or self._has_siblings):
            constraints = pod.shape.spread or self._defaults
            yield from (each.topology_key for each in constraints)
            hard = [(each, None) for each in constraints if each.when_unsatisfiable == "DoNotSchedule"]
            yield from (rule.topology for rule in _rules(pod.shape, hard, False) if rule.topology.key == HOSTNAME)

    def _tally(self, namespace: str, rule: _Rule, *, per_node: bool) -> Tally:
        selector = rule.selector

        def counts(shape: Shape, terminating: bool) -> bool:
            # An empty selector counts no pod, though it matches all.
            return (
                not terminating and shape.namespace == namespace and bool(selector and selector.matches(shape.labels))
            )

        return self._census.tally(rule.topology, (namespace, selector), counts, per_node=per_node)

    def _siblings(self, shape: Shape) -> LabelSelector:
        """The pods that are in all of this pod's services, and that its controller selects."""
        selectors = (service.spec.selector for service in self.store.all(Service, shape.namespace))
        labels = {key: each[key] for each in selectors if each.items() <= shape.labels.items() for key in each}
        reference = shape.controller
        kind = _OWNERS.get((reference.api_version, reference.kind)) if reference else None
        owner = self.store.get(kind, reference.name, shape.namespace) if reference and kind else None
        selector = owner.spec.selector if owner else None
        if isinstance(selector, LabelSelector):
            owned = selector.narrowed(selector.match_labels, "In", selector.match_labels)
            return LabelSelector(Labels(labels), owned.match_expressions)
        return LabelSelector(Labels(labels | (selector or {})))


def _rules(
    shape: Shape, constraints: Sequence[tuple[SpreadConstraint, LabelSelector | None]], lenient: bool
) -> tuple[_Rule, ...]:
    """Unless `lenient`, only nodes with the keys of all these constraints count."""
    needed = () if lenient else tuple(each.topology_key for each, _ in constraints)
    required = NodeRules(shape.node_rules.selector, shape.node_rules.required)
    return tuple(
        _Rule(
            Topology(
                each.topology_key,
                needed,
                required if each.node_affinity_policy == "Honor" else NodeRules(),
                shape.tolerations if each.node_taints_policy == "Honor" else None,
            ),
            selector,
            each.max_skew,
            each.min_domains,
            selector is not None and selector.matches(shape.labels),
        )
        for each, selector in constraints
    )
