from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

from moorage._core import Ask, Node
from moorage.framework.plugin import SKIP, Context, Skip
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import convert
from moorage.kube.api.pod_info import NodeRules
from moorage.kube.api.selectors import NAME_FIELD, NodeSelector
from moorage.kube.api.specs import NodeAffinityRules
from moorage.kube.plugins.base import KubePlugin

NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"

_SPARE_KEYS = 1024


class NodeAffinity(KubePlugin):
    """Follow a pod's `nodeSelector` and node affinity, and `added_affinity`, a `nodeAffinity` for every pod."""

    weight = 2
    static = True
    normalize = "max"
    watches = (Pod,)

    def __init__(self, added_affinity: Mapping[str, Any] | None = None) -> None:
        added = convert(added_affinity or {}, NodeAffinityRules)
        self._required, self._preferred = added.required, added.preferred
        self._applies_to_all = bool(added.required or added.preferred)

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._collect_keys()

    def object_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and not new.spec.node_name and not (keys := _keys_in(new.info.node_rules)) <= self._keys:
            self._keys |= keys
            if len(self._keys) > 2 * self._keys_collected + _SPARE_KEYS:
                self._collect_keys()
            self.context.invalidate()

    def sign(self, ask: Ask) -> Hashable:
        rules: NodeRules = ask.data.info.node_rules
        return rules if self._applies_to_all or rules else SKIP

    def sign_node(self, node: Node) -> Hashable:
        if NAME_FIELD in (keys := self._keys):
            return None
        labels = node.data.metadata.labels
        if len(keys) <= len(labels):
            return (*map(labels.get, keys),)
        return frozenset([label for label in labels.items() if label[0] in keys])

    def pre_filter(self, ask: Ask) -> str | None:
        required = ask.data.info.node_rules.required
        return "pod affinity terms conflict" if required and named_nodes(required) == frozenset() else None

    def filter(self, ask: Ask, node: Node) -> str | None:
        rules: NodeRules = ask.data.info.node_rules
        name, labels = node.id, node.data.metadata.labels
        if self._required and not self._required.matches(name, labels):
            return "node(s) didn't match scheduler-enforced node affinity"
        return None if rules.matches(name, labels) else "node(s) didn't match Pod's node affinity/selector"

    def pre_score(self, ask: Ask) -> Skip | None:
        return None if self._preferred or ask.data.info.node_rules.preferred else SKIP

    def score(self, ask: Ask, node: Node) -> float:
        terms = self._preferred + ask.data.info.node_rules.preferred
        return sum(term.weight for term in terms if term.preference.matches(node.id, node.data.metadata.labels))

    def _collect_keys(self) -> None:
        """Collect the label keys that pending pods' rules mention. Only these go into a node's signature."""
        waiting = (pod.info.node_rules for pod in self.store.all(Pod) if not pod.spec.node_name)
        added = NodeRules(required=self._required, preferred=self._preferred)
        self._keys = {key for rules in (added, *waiting) for key in _keys_in(rules)}
        self._keys_collected = len(self._keys)


@lru_cache(maxsize=1024)
def _keys_in(rules: NodeRules) -> frozenset[str]:
    required = rules.required.node_selector_terms if rules.required else ()
    terms = (*required, *(each.preference for each in rules.preferred))
    keys = (each.key for term in terms for each in (*term.match_expressions, *term.match_fields))
    return frozenset((*rules.selector, *keys))


@lru_cache(maxsize=1024)
def named_nodes(selector: NodeSelector) -> frozenset[str] | None:
    """The nodes that `matchFields` names, if every term names some. kube-scheduler's PreFilter skips all others."""
    terms = [
        [frozenset(field.values) for field in term.match_fields if field.operator == "In"]
        for term in selector.node_selector_terms
    ]
    if not terms or not all(terms):
        return None
    return frozenset().union(*(frozenset.intersection(*names) for names in terms))
