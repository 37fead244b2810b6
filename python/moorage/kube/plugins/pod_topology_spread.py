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
from moorage.kube.api.pod_info import NodeRules, PodInfo
from moorage.kube.api.selectors import HOSTNAME, ZONE, LabelSelector
from moorage.kube.api.specs import SpreadConstraint
from moorage.kube.plugins.counting import CountingPlugin, DomainValue, NodeFeature, PreFilterState, count
from moorage.kube.plugins.topology_counts import DomainCounter, Topology

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = (SpreadConstraint(3, HOSTNAME, "ScheduleAnyway"), SpreadConstraint(5, ZONE, "ScheduleAnyway"))
_OWNERS: Mapping[tuple[str, str], type[ReplicaSet | StatefulSet | ReplicationController]] = {
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
    ("v1", "ReplicationController"): ReplicationController,
}

_Domain = tuple[DomainValue, ...]


class _Rule(NamedTuple):
    topology: Topology
    selector: LabelSelector | None
    max_skew: int
    min_domains: int
    selects_itself: bool


@dataclass(frozen=True, slots=True)
class _Spread(PreFilterState):
    """`counters` has one entry for each `hard` (DoNotSchedule) rule, then for each `soft` (ScheduleAnyway) rule."""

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
        self._has_default_selectors = False
        self._system_defaults = default_constraints is None
        self._defaults = (
            _SYSTEM_DEFAULTS if self._system_defaults else convert(default_constraints, tuple[SpreadConstraint, ...])
        )
        if any(constraint.label_selector is not None for constraint in self._defaults):
            raise InputError("a default constraint takes no labelSelector: it comes from the pod's services and owner")

    def object_changed(self, old: Any, new: Any) -> None:
        if not self._has_default_selectors:
            self._has_default_selectors = True
            self._collect_features()
        namespace = (new or old).namespace
        if old is None or new is None or old.spec != new.spec:
            affected = (info for info in self._states if info.namespace == namespace and not info.spread)
            if any(self._states[info].signature != self._compute_state(info).signature for info in affected):
                self._clear_states()

    def filter_domain(self, ask: Ask, domain: _Domain) -> str | None:
        state = self._states[ask.data.info]
        self._counts.refresh()
        for rule, counter, value in zip(state.hard, state.counters, domain, strict=False):
            if value is None:
                return f"{_SKEWED} (missing required label)"
            if count(counter, value) + rule.selects_itself - counter.min_count(rule.min_domains) > rule.max_skew:
                return _SKEWED
        return None

    def score_domains(self, ask: Ask, domains: Mapping[_Domain, int]) -> Mapping[_Domain, float] | Skip:
        state = self._states[ask.data.info]
        if not state.soft:
            return SKIP
        self._counts.refresh()
        first, needs_all_keys = len(state.hard), bool(state.soft[0].topology.needed)
        costs = {domain: 0.0 for domain in domains if not (needs_all_keys and None in domain[first:])}
        for index, rule in enumerate(state.soft, first):
            counter = state.counters[index]
            size = (
                sum(domains[each] for each in costs) if counter.per_node else len({each[index] or "" for each in costs})
            )
            per_pod = math.log(size + 2)
            for domain in costs:
                if domain[index] is not None:
                    costs[domain] += count(counter, domain[index]) * per_pod + (rule.max_skew - 1)
        rounded = {domain: int(cost + 0.5) for domain, cost in costs.items()}
        least, most = min(rounded.values(), default=0), max(rounded.values(), default=0)
        scores = {domain: 100 * (most + least - cost) // most if most else 100 for domain, cost in rounded.items()}
        return dict.fromkeys(domains, 0) | scores

    def _compute_state(self, info: PodInfo) -> _Spread:
        if info.spread:
            constraints = [(each, _selector_of(each, info.labels)) for each in info.spread]
        elif self._defaults and (selector := self._default_selector(info)):
            constraints = [(each, selector) for each in self._defaults]
        else:
            return _Spread(SKIP, (), (), ())
        allow_missing = self._system_defaults and not info.spread
        hard = _rules(info, [each for each in constraints if each[0].when_unsatisfiable == "DoNotSchedule"], False)
        soft = _rules(
            info, [each for each in constraints if each[0].when_unsatisfiable == "ScheduleAnyway"], allow_missing
        )
        counters = [self._counter(info.namespace, rule, per_node=False) for rule in hard]
        counters += [self._counter(info.namespace, rule, per_node=rule.topology.key == HOSTNAME) for rule in soft]
        return _Spread((info.namespace, hard, soft), counters, hard, soft)

    def _features_of(self, pod: Pod) -> Iterator[NodeFeature]:
        if not pod.spec.node_name and (pod.info.spread or self._has_default_selectors):
            constraints = pod.info.spread or self._defaults
            yield from (each.topology_key for each in constraints)
            hard = [(each, None) for each in constraints if each.when_unsatisfiable == "DoNotSchedule"]
            yield from (rule.topology for rule in _rules(pod.info, hard, False) if rule.topology.key == HOSTNAME)

    def _counter(self, namespace: str, rule: _Rule, *, per_node: bool) -> DomainCounter:
        selector = rule.selector

        def match(info: PodInfo, terminating: bool) -> bool:
            # An empty selector counts no pod, though it matches all.
            return not terminating and info.namespace == namespace and bool(selector and selector.matches(info.labels))

        return self._counts.counter(rule.topology, (namespace, selector), match, per_node=per_node)

    def _default_selector(self, info: PodInfo) -> LabelSelector:
        """The selector for default constraints: pods in all of this pod's Services that its controller selects."""
        selectors = (service.spec.selector for service in self.store.all(Service, info.namespace))
        labels = {key: each[key] for each in selectors if each.items() <= info.labels.items() for key in each}
        reference = info.controller
        kind = _OWNERS.get((reference.api_version, reference.kind)) if reference else None
        owner = self.store.get(kind, reference.name, info.namespace) if reference and kind else None
        selector = owner.spec.selector if owner else None
        if isinstance(selector, LabelSelector):
            owned = selector.narrowed(selector.match_labels, "In", selector.match_labels)
            return LabelSelector(Labels(labels), owned.match_expressions)
        return LabelSelector(Labels(labels | (selector or {})))


def _selector_of(constraint: SpreadConstraint, labels: Labels) -> LabelSelector | None:
    selector = constraint.label_selector
    return None if selector is None else selector.narrowed(constraint.match_label_keys, "In", labels)


def _rules(
    info: PodInfo, constraints: Sequence[tuple[SpreadConstraint, LabelSelector | None]], allow_missing: bool
) -> tuple[_Rule, ...]:
    """Build a rule per constraint. Unless `allow_missing`, only nodes with all the constraints' topology keys count."""
    needed = () if allow_missing else tuple(each.topology_key for each, _ in constraints)
    required = NodeRules(info.node_rules.selector, info.node_rules.required)
    return tuple(
        _Rule(
            Topology(
                each.topology_key,
                needed,
                required if each.node_affinity_policy == "Honor" else NodeRules(),
                info.tolerations if each.node_taints_policy == "Honor" else None,
            ),
            selector,
            each.max_skew,
            each.min_domains,
            selector is not None and selector.matches(info.labels),
        )
        for each, selector in constraints
    )
