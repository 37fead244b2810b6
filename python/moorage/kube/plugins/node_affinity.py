from collections.abc import Hashable, Mapping
from typing import Any

from moorage._core import Ask, Node, Program
from moorage.framework.plugin import SKIP, Skip
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import convert
from moorage.kube.api.pod_info import NodeRules
from moorage.kube.api.selectors import NodeSelector
from moorage.kube.api.specs import NodeAffinityRules
from moorage.kube.plugins.base import ProgramPlugin

NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
_NOT_ENFORCED = "node(s) didn't match scheduler-enforced node affinity"
_UNMATCHED = "node(s) didn't match Pod's node affinity/selector"


class NodeAffinity(ProgramPlugin):
    """Follow a pod's `nodeSelector` and node affinity, and `added_affinity`, a `nodeAffinity` for every pod."""

    weight = 2
    static = True
    normalize = "max"
    watches = _followed = (Pod,)

    def __init__(self, added_affinity: Mapping[str, Any] | None = None) -> None:
        added = convert(added_affinity or {}, NodeAffinityRules)
        self._added = NodeRules(required=added.required, preferred=added.preferred)

    def sign(self, ask: Ask) -> Hashable:
        rules: NodeRules = ask.data.info.node_rules
        if not (rules or self._added):
            return SKIP
        # A program cannot refuse a pod outright, so that case is left to `pre_filter`.
        return rules if _conflicts(rules) else Program.node_rules([(self._added, _NOT_ENFORCED), (rules, _UNMATCHED)])

    def sign_node(self, node: Node) -> Hashable:
        return node.id, node.data.metadata.labels

    def pre_filter(self, ask: Ask) -> str | None:
        return "pod affinity terms conflict" if _conflicts(ask.data.info.node_rules) else None

    def filter(self, ask: Ask, node: Node) -> str | None:
        name, labels = node.id, node.data.metadata.labels
        if not self._added.matches(name, labels):
            return _NOT_ENFORCED
        return None if ask.data.info.node_rules.matches(name, labels) else _UNMATCHED

    def pre_score(self, ask: Ask) -> Skip | None:
        return None if self._added.preferred or ask.data.info.node_rules.preferred else SKIP

    def score(self, ask: Ask, node: Node) -> float:
        terms = self._added.preferred + ask.data.info.node_rules.preferred
        return sum(term.weight for term in terms if term.preference.matches(node.id, node.data.metadata.labels))


def _conflicts(rules: NodeRules) -> bool:
    """Whether each required term names two different nodes."""
    terms = rules.required.node_selector_terms if rules.required else ()
    for term in terms:
        if len(term.match_fields) < 2 or len({it.values for it in term.match_fields if it.operator == "In"}) < 2:
            return False
    return bool(terms)


def named_nodes(selector: NodeSelector) -> frozenset[str] | None:
    """The nodes that `matchFields` names, if every term names some. kube-scheduler's PreFilter skips all others."""
    terms = [
        [frozenset(field.values) for field in term.match_fields if field.operator == "In"]
        for term in selector.node_selector_terms
    ]
    if not terms or not all(terms):
        return None
    return frozenset().union(*(frozenset.intersection(*names) for names in terms))
