from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moorage._core import Ask
from moorage.errors import InputError
from moorage.framework.plugin import SKIP, Context, Skip
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import Namespace, Pod
from moorage.kube.api.pod_info import AffinityTerm, PodInfo, PodSelector
from moorage.kube.plugins.counting import CountingPlugin, DomainValue, NodeFeature, PreFilterState, count
from moorage.kube.plugins.topology_counts import DomainCounter, Topology

_Domain = tuple[DomainValue, ...]


@dataclass(frozen=True, slots=True)
class _Affinity(PreFilterState):
    """`counters` has the `required` affinity terms, then one entry for each of `refusals`, then of `weights`."""

    required: int
    matches_self: bool
    """Whether the pod matches its own required terms. If so, it may go anywhere until another matching pod runs."""
    refusals: Sequence[str]
    weights: Sequence[int]


class InterPodAffinity(CountingPlugin[_Affinity]):
    """Follow a pod's affinity and anti-affinity to other pods, and theirs to it.

    Args:
        hard_pod_affinity_weight: What a running pod's required affinity to this one adds to the score.
        ignore_preferred_terms_of_existing_pods: Score only pods that have preferred terms of their own.
    """

    weight = 2
    watches = (Namespace,)

    def __init__(
        self, hard_pod_affinity_weight: int = 1, ignore_preferred_terms_of_existing_pods: bool = False
    ) -> None:
        if not 0 <= hard_pod_affinity_weight <= 100:
            raise InputError(f"the weight of hard pod affinity is from 0 to 100, not {hard_pod_affinity_weight}")
        self._hard_weight = hard_pod_affinity_weight
        self._needs_own_preference = ignore_preferred_terms_of_existing_pods

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._selects_namespaces = False
        self._terms: Counter[AffinityTerm] = Counter()
        """The terms of all pods. Pending pods are included, since they may be placed earlier in the same cycle."""

    def object_changed(self, old: Any, new: Any) -> None:
        if self._selects_namespaces:
            self._clear_states(recount=True)

    def filter_domain(self, ask: Ask, domain: _Domain) -> str | None:
        state = self._states[ask.data.info]
        self._counts.refresh()
        if state.required:
            counters, values = state.counters[: state.required], domain[: state.required]
            is_first = state.matches_self and not any(counter.in_domain for counter in counters)
            if None in values or not (is_first or all(map(count, counters, values))):
                return "node(s) didn't match pod affinity rules"
        for index, refusal in enumerate(state.refusals, state.required):
            if count(state.counters[index], domain[index]):
                return refusal
        return None

    def score_domains(self, ask: Ask, domains: Mapping[_Domain, int]) -> Mapping[_Domain, float] | Skip:
        state = self._states[ask.data.info]
        if not state.weights:
            return SKIP
        self._counts.refresh()
        indexed = enumerate(state.weights, state.required + len(state.refusals))
        terms = [(index, state.counters[index], weight) for index, weight in indexed if state.counters[index].in_domain]
        if not terms:
            return SKIP
        sums = {each: sum(weight * count(counter, each[index]) for index, counter, weight in terms) for each in domains}
        least, most = min(sums.values(), default=0), max(sums.values(), default=0)
        return {each: int(100 * ((total - least) / (most - least or 1))) for each, total in sums.items()}

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        super()._pod_changed(old, new)
        for term in new.info.terms if new else ():
            if add_count(self._terms, term, 1) == 1 and any(self._selects(term.pods, info) for info in self._states):
                self._clear_states()
        for term in old.info.terms if old else ():
            add_count(self._terms, term, -1)

    def _compute_state(self, info: PodInfo) -> _Affinity:
        own, others = info.terms, tuple(term for term in self._terms if self._selects(term.pods, info))
        if not own and not others:
            return _Affinity(SKIP, (), 0, False, (), ())
        needed = [term for term in own if term.weight is None and not term.is_anti]
        # Only a pod that matches all of these terms satisfies any of them.
        wanted = tuple(term.pods for term in needed)
        counters = [self._pods_matching(wanted, term.topology_key) for term in needed]
        own_anti = [self._pods_matching((term.pods,), term.topology_key) for term in own if _is_required_anti(term)]
        existing_anti = [self._pods_with_term(term) for term in others if _is_required_anti(term)]
        refusals = ["node(s) didn't match pod anti-affinity rules"] * len(own_anti)
        refusals += ["node(s) didn't satisfy existing pods anti-affinity rules"] * len(existing_anti)
        scored = [(self._pods_matching((term.pods,), term.topology_key), term) for term in own if term.weight]
        if scored or not self._needs_own_preference:
            scored += [(self._pods_with_term(term), term) for term in others if self._weigh(term)]
        matches_self = all(self._selects(pods, info) for pods in wanted)
        return _Affinity(
            signature=(own, others, matches_self),
            counters=[*counters, *own_anti, *existing_anti, *(counter for counter, _ in scored)],
            required=len(needed),
            matches_self=matches_self,
            refusals=refusals,
            weights=[self._weigh(term) for _, term in scored],
        )

    def _features_of(self, pod: Pod) -> Iterable[NodeFeature]:
        return [term.topology_key for term in pod.info.terms]

    def _weigh(self, term: AffinityTerm) -> int:
        return -(term.weight or 0) if term.is_anti else term.weight or self._hard_weight

    def _pods_matching(self, selectors: tuple[PodSelector, ...], key: str) -> DomainCounter:
        return self._counts.counter(
            Topology(key), selectors, lambda info, _: all(self._selects(pods, info) for pods in selectors)
        )

    def _pods_with_term(self, term: AffinityTerm) -> DomainCounter:
        return self._counts.counter(Topology(term.topology_key), term, lambda info, _: info.terms.count(term))

    def _selects(self, pods: PodSelector, info: PodInfo) -> bool:
        if info.namespace not in pods.namespaces:
            if pods.namespace_selector is None:
                return False
            self._selects_namespaces = True
            namespace = self.store.get(Namespace, info.namespace)
            labels = {"kubernetes.io/metadata.name": info.namespace} | (namespace.metadata.labels if namespace else {})
            if not pods.namespace_selector.matches(labels):
                return False
        return pods.labels is not None and pods.labels.matches(info.labels)


def _is_required_anti(term: AffinityTerm) -> bool:
    return term.is_anti and term.weight is None
