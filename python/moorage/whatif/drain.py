"""What `kubectl drain` does: cordon the nodes, and evict every pod that does not belong to its node."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.errors import InputError, NotFoundError, suggestion
from moorage.kube.api.kinds import NO_BUDGET_STATUS, DisruptionBudget, KubeNode, Pod
from moorage.kube.api.selectors import LabelSelector, Requirement
from moorage.kube.api.store import Store
from moorage.kube.controllers.daemons import belongs_to_node
from moorage.kube.controllers.nodes import cordoned
from moorage.kube.controllers.pod_sets import is_active
from moorage.kube.controllers.replacements import is_made_again
from moorage.kube.recording.history import DELETED
from moorage.sim.pods.dump import DumpLoop
from moorage.sim.pods.work import Work
from moorage.whatif.answer import BudgetLimit

_REQUIREMENT = re.compile(r"(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^()]+)\))?")


class Drained(NamedTuple):
    pods: list[Pod]
    replacements: dict[str, Work]
    unmanaged: list[Pod]

    @property
    def stranded(self) -> list[Pod]:
        return [pod for pod in self.pods if not self.replacements[pod.key].is_running]


def select_nodes(texts: Iterable[str], store: Store) -> list[KubeNode]:
    """Each text is a name, several with commas between them, or a label selector as for `kubectl -l`."""
    found: dict[str, KubeNode] = {}
    for text in texts:
        parts = [part.strip() for part in re.split(r",(?![^()]*\))", text)]
        named = [store.get(KubeNode, re.sub(r"^nodes?/", "", part)) for part in parts]
        nodes = list(filter(None, named)) if all(named) else _matching(parts, store)
        if not nodes and re.search(r"[=(!]", text):
            raise NotFoundError(f"no node matches the selector {text!r}")
        if not nodes:
            name = parts[named.index(None)]
            raise NotFoundError(f"unknown node {name!r}{suggestion(name, [it.name for it in store.all(KubeNode)])}")
        found |= {node.name: node for node in nodes}
    return list(found.values())


def _matching(parts: Sequence[str], store: Store) -> list[KubeNode]:
    selector = LabelSelector(match_expressions=tuple(map(_requirement, parts)))
    return [node for node in store.all(KubeNode) if selector.matches(node.metadata.labels)]


def _requirement(text: str) -> Requirement:
    if not (match := _REQUIREMENT.fullmatch(text)) or (match[1] and match.lastindex != 2):
        raise InputError(f"{text!r} is neither a node's name nor a label selector, such as pool=gpu")
    absent, key, equality, value, membership, values = match.groups()
    if equality:
        return Requirement(key, "NotIn" if equality == "!=" else "In", (value,))
    if membership:
        return Requirement(key, "In" if membership == "in" else "NotIn", tuple(map(str.strip, values.split(","))))
    return Requirement(key, "DoesNotExist" if absent else "Exists")


def pods_to_evict(loop: DumpLoop, nodes: Iterable[KubeNode]) -> list[Pod]:
    store = loop.schedulers.ours.store
    asks = (ask for node in nodes for ask in loop.scheduler.node(node.name).allocations if ask.state == "running")
    pods = filter(None, (store.get(Pod, ask.data.name, ask.data.namespace) for ask in asks))
    return sorted((pod for pod in pods if is_active(pod) and not belongs_to_node(pod)), key=lambda pod: pod.key)


def drain(loop: DumpLoop, nodes: Sequence[KubeNode]) -> Drained:
    """Runs the loop until it has settled."""
    pods, store = pods_to_evict(loop, nodes), loop.schedulers.ours.store
    for node in nodes:
        loop.put(cordoned(node))
    runs = {pod.key: loop.run_of(pod.key) for pod in pods}
    for run in runs.values():
        loop.end(run, DELETED)
    managed = {pod.key for pod in pods if is_made_again(pod, store)}
    replacements: dict[str, Work] = {}
    for is_managed in (True, False):
        replacements |= {key: loop.make_again(run).work for key, run in runs.items() if (key in managed) == is_managed}
        loop.settle()
    return Drained(pods, replacements, [pod for pod in pods if pod.key not in managed])


def budget_limits(drained: Drained, store: Store) -> list[BudgetLimit]:
    """A pod that is not replaced keeps its part of a budget for good. The API refuses to evict a pod that has two."""
    covered: defaultdict[DisruptionBudget, list[Pod]] = defaultdict(list)
    doubly: set[DisruptionBudget] = set()
    for pod in (each for each in drained.pods if each.status.phase != "Pending"):
        budgets = [each for each in store.all(DisruptionBudget, pod.namespace) if _selects(each, pod)]
        doubly.update(budgets if len(budgets) > 1 else ())
        for budget in budgets:
            covered[budget].append(pod)
    lost = {pod.key for pod in (*drained.stranded, *drained.unmanaged)}
    return list(_limits(covered, doubly, lost, store))


def _limits(
    covered: dict[DisruptionBudget, list[Pod]], doubly: set[DisruptionBudget], lost: set[str], store: Store
) -> Iterator[BudgetLimit]:
    for budget, pods in covered.items():
        allowed = _allowed(budget, store)
        if len(pods) > allowed or budget in doubly:
            blocks = budget in doubly or sum(pod.key in lost for pod in pods) >= allowed
            yield BudgetLimit(budget.key, allowed, [pod.key for pod in pods], blocks)


def _selects(budget: DisruptionBudget, pod: Pod) -> bool:
    """For an eviction, unlike for preemption, an empty selector selects every pod of the namespace."""
    return budget.spec.selector is not None and budget.spec.selector.matches(pod.metadata.labels)


def _allowed(budget: DisruptionBudget, store: Store) -> int:
    """A budget from a manifest has no status. Then all its pods are taken to have been healthy before the drain."""
    if budget.status is not NO_BUDGET_STATUS:
        return max(budget.status.disruptions_allowed, 0)
    pods = sum(is_active(pod) and _selects(budget, pod) for pod in store.all(Pod, budget.namespace))
    if budget.spec.max_unavailable is not None:
        return _amount(budget, budget.spec.max_unavailable, pods)
    return max(pods - _amount(budget, budget.spec.min_available or 0, pods), 0)


def _amount(budget: DisruptionBudget, value: int | str, pods: int) -> int:
    if isinstance(value, int):
        return value
    if not re.fullmatch(r"[0-9]{1,3}%", value):
        raise InputError(f"PodDisruptionBudget {budget.key} has {value!r:.60}: expected a number or a percentage")
    return math.ceil(int(value[:-1]) * pods / 100)
