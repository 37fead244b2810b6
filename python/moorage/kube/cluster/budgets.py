"""Which disruption budgets cover which pods, found in either direction without a scan of the other side."""

from collections.abc import Iterator

from moorage.kube.api.index import Index
from moorage.kube.api.kinds import DisruptionBudget, Pod
from moorage.kube.api.objects import Labels

_Term = tuple[str, str | None, str | None]
"""A namespace, and a label's key and value. None stands for any."""


class _LabelSet:
    """The pods of a namespace that have the same labels, and the keys of the budgets that select them."""

    __slots__ = ("budgets", "labels", "pods")

    def __init__(self, labels: Labels, budgets: tuple[str, ...]) -> None:
        self.labels, self.budgets = labels, budgets
        self.pods: dict[str, None] = {}


class Budgets:
    """As in kube-scheduler, an empty selector selects no pod here, and no selector selects a pod without labels."""

    def __init__(self) -> None:
        self._label_sets: dict[tuple[str, Labels], _LabelSet] = {}
        self._sets_by_term: Index[_Term, _LabelSet, None] = Index()
        self._budgets_by_term: Index[_Term, str, DisruptionBudget] = Index()
        self._terms_by_budget: dict[str, list[_Term]] = {}
        self._disrupted: Index[str, str, None] = Index()
        """By pod, the budgets that list it in `disruptedPods` and so have already counted its eviction."""

    def covering(self, pod: Pod) -> tuple[str, ...]:
        """The keys of the budgets that evicting a pod would use."""
        found = self._label_sets.get((pod.namespace, pod.metadata.labels))
        return () if found is None else self._not_disrupted(pod, found.budgets)

    def add(self, pod: Pod) -> tuple[str, ...]:
        """File a pod under its labels, unless it is there. Returns what `covering` would."""
        if not (labels := pod.metadata.labels):
            return ()
        found = self._label_sets.get((pod.namespace, labels)) or self._add_label_set(pod.namespace, labels)
        found.pods[pod.key] = None
        return found.budgets and self._not_disrupted(pod, found.budgets)

    def remove(self, pod: Pod) -> None:
        if labels := pod.metadata.labels:
            found = self._label_sets[pod.namespace, labels]
            del found.pods[pod.key]
            if not found.pods:
                del self._label_sets[pod.namespace, labels]
                for term in _terms_of_labels(pod.namespace, labels):
                    self._sets_by_term.discard(term, found)

    def budget_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> list[str]:
        """Returns the keys of the pods whose budgets may have changed. Some of those pods may not exist."""
        budget = new or old
        assert budget is not None
        before, after = (set(each.status.disrupted_pods if each else ()) for each in (old, new))
        touched = []
        for name in sorted(before ^ after):
            touched.append(key := f"{budget.namespace}/{name}")
            if name in after:
                self._disrupted.add(key, budget.key, None)
            else:
                self._disrupted.discard(key, budget.key)
        if old is not None and new is not None and old.spec == new.spec:
            return touched
        old_terms, new_terms = self._terms_by_budget.pop(budget.key, []), []
        if new is not None and new.spec.selector:
            anywhere: list[_Term] = [(new.namespace, None, None)]
            new_terms = min(_required_labels(new), key=self._popularity, default=anywhere)
            self._terms_by_budget[new.key] = new_terms
        for term in old_terms:
            self._budgets_by_term.discard(term, budget.key)
        for term in new_terms:
            self._budgets_by_term.add(term, budget.key, budget)
        for found in (each for term in (*old_terms, *new_terms) for each in self._sets_by_term.get(term, ())):
            if (budget.key in found.budgets) != (new is not None and new.selects(found.labels)):
                found.budgets = tuple(sorted({*found.budgets} ^ {budget.key}))
                touched += found.pods
        return touched

    def _not_disrupted(self, pod: Pod, budgets: tuple[str, ...]) -> tuple[str, ...]:
        counted = self._disrupted.get(pod.key)
        return tuple(key for key in budgets if key not in counted) if counted else budgets

    def _popularity(self, terms: list[_Term]) -> int:
        """How much is filed under these terms. A budget goes under its rarest label, not one such as `env: prod`."""
        return sum(len(self._sets_by_term.get(it, ())) + len(self._budgets_by_term.get(it, ())) for it in terms)

    def _add_label_set(self, namespace: str, labels: Labels) -> _LabelSet:
        terms, by_term = _terms_of_labels(namespace, labels), self._budgets_by_term
        keys = [key for term in terms if term in by_term for key, it in by_term[term].items() if it.selects(labels)]
        found = self._label_sets[namespace, labels] = _LabelSet(labels, tuple(sorted(keys)))
        for term in terms:
            self._sets_by_term.add(term, found, None)
        return found


def _terms_of_labels(namespace: str, labels: Labels) -> list[_Term]:
    return [(namespace, None, None), *[(namespace, key, value) for key, value in labels.items()]]


def _required_labels(budget: DisruptionBudget) -> Iterator[list[_Term]]:
    """For each requirement of the selector that can be looked up, terms of which a selected pod has exactly one."""
    if selector := budget.spec.selector:
        for key, value in selector.match_labels.items():
            yield [(budget.namespace, key, value)]
        for each in selector.match_expressions:
            if each.operator == "In":
                yield [(budget.namespace, each.key, value) for value in dict.fromkeys(each.values)]
