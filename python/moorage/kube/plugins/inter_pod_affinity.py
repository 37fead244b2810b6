from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moorage._core import Ask
from moorage.errors import InputError
from moorage.framework.plugin import SKIP, Context, Skip
from moorage.kube.api.kinds import Namespace, Pod
from moorage.kube.api.pod_info import PodSelector, Shape, Term
from moorage.kube.plugins.counting import CountingPlugin, Plan, Reading, View, count
from moorage.kube.plugins.topology_counts import Tally, Topology

_Domain = tuple[Reading, ...]


@dataclass(frozen=True, slots=True)
class _Affinity(Plan):
    """The tallies are those of the pods that it needs, then of those that it must avoid, then of those that score."""

    needs: int
    first_of_its_kind: bool
    """It matches its own required terms, so it may go anywhere until another such pod runs."""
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
        self._terms: Counter[Term] = Counter()
        """Of all pods, since one that waits now may run by the time that another is placed."""

    def object_changed(self, old: Any, new: Any) -> None:
        if self._selects_namespaces:
            self._replan(recount=True)

    def filter_domain(self, ask: Ask, domain: _Domain) -> str | None:
        plan = self._plans[ask.data.shape]
        self._census.refresh()
        if plan.needs:
            tallies, readings = plan.tallies[: plan.needs], domain[: plan.needs]
            is_first = plan.first_of_its_kind and not any(tally.in_domain for tally in tallies)
            if None in readings or not (is_first or all(map(count, tallies, readings))):
                return "node(s) didn't match pod affinity rules"
        for place, refusal in enumerate(plan.refusals, plan.needs):
            if count(plan.tallies[place], domain[place]):
                return refusal
        return None

    def score_domains(self, ask: Ask, domains: Mapping[_Domain, int]) -> Mapping[_Domain, float] | Skip:
        plan = self._plans[ask.data.shape]
        if not plan.weights:
            return SKIP
        self._census.refresh()
        places = enumerate(plan.weights, plan.needs + len(plan.refusals))
        terms = [(place, plan.tallies[place], weight) for place, weight in places if plan.tallies[place].in_domain]
        if not terms:
            return SKIP
        sums = {each: sum(weight * count(tally, each[place]) for place, tally, weight in terms) for each in domains}
        least, most = min(sums.values(), default=0), max(sums.values(), default=0)
        return {each: int(100 * ((total - least) / (most - least or 1))) for each, total in sums.items()}

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        super()._pod_changed(old, new)
        for term in new.shape.terms if new else ():
            self._terms[term] += 1
            if self._terms[term] == 1 and any(self._selects(term.pods, shape) for shape in self._plans):
                self._replan()
        for term in old.shape.terms if old else ():
            self._terms[term] -= 1
            if not self._terms[term]:
                del self._terms[term]

    def _plan(self, shape: Shape) -> _Affinity:
        own, others = shape.terms, tuple(term for term in self._terms if self._selects(term.pods, shape))
        if not own and not others:
            return _Affinity(SKIP, (), 0, False, (), ())
        needed = [term for term in own if term.weight is None and not term.repels]
        # Only a pod that matches all of these terms satisfies any of them.
        wanted = tuple(term.pods for term in needed)
        tallies = [self._selected_by(wanted, term.topology_key) for term in needed]
        shunned = [self._selected_by((term.pods,), term.topology_key) for term in own if _forbids(term)]
        shunning = [self._carrying(term) for term in others if _forbids(term)]
        refusals = ["node(s) didn't match pod anti-affinity rules"] * len(shunned)
        refusals += ["node(s) didn't satisfy existing pods anti-affinity rules"] * len(shunning)
        scored = [(self._selected_by((term.pods,), term.topology_key), term) for term in own if term.weight]
        if scored or not self._needs_own_preference:
            scored += [(self._carrying(term), term) for term in others if self._weigh(term)]
        first_of_its_kind = all(self._selects(pods, shape) for pods in wanted)
        return _Affinity(
            signature=(own, others, first_of_its_kind),
            tallies=[*tallies, *shunned, *shunning, *(tally for tally, _ in scored)],
            needs=len(needed),
            first_of_its_kind=first_of_its_kind,
            refusals=refusals,
            weights=[self._weigh(term) for _, term in scored],
        )

    def _views(self, pod: Pod) -> Iterable[View]:
        return [term.topology_key for term in pod.shape.terms]

    def _weigh(self, term: Term) -> int:
        return -(term.weight or 0) if term.repels else term.weight or self._hard_weight

    def _selected_by(self, selectors: tuple[PodSelector, ...], key: str) -> Tally:
        return self._census.tally(
            Topology(key), selectors, lambda shape, _: all(self._selects(pods, shape) for pods in selectors)
        )

    def _carrying(self, term: Term) -> Tally:
        return self._census.tally(Topology(term.topology_key), term, lambda shape, _: shape.terms.count(term))

    def _selects(self, pods: PodSelector, shape: Shape) -> bool:
        if shape.namespace not in pods.namespaces:
            if pods.namespace_selector is None:
                return False
            self._selects_namespaces = True
            namespace = self.store.get(Namespace, shape.namespace)
            labels = {
                "kubernetes.io/metadata.name": shape.namespace,
                **(namespace.metadata.labels if namespace else {}),
            }
            if not pods.namespace_selector.matches(labels):
                return False
        return pods.labels is not None and pods.labels.matches(shape.labels)


def _forbids(term: Term) -> bool:
    return term.repels and term.weight is None
