"""The base of plugins that count pods per topology domain."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from moorage._core import Ask, Node
from moorage.framework.plugin import Context
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.pod_info import PodInfo
from moorage.kube.api.selectors import HOSTNAME
from moorage.kube.plugins.base import KubePlugin
from moorage.kube.plugins.topology_counts import DomainCounter, Topology, TopologyCounts

DomainValue = str | int | None
"""A node's value for one counter: its domain's name, the pod count if it is a domain by itself, or None if in none."""

NodeFeature = str | Topology
"""A property of nodes that domain values depend on: a label key, or membership of a per-host topology."""

_SPARE_STATES = 1024


@dataclass(frozen=True, slots=True)
class PreFilterState:
    """What a plugin precomputes for one `PodInfo`. A node's `domain` has one value for each of `counters`."""

    signature: Hashable
    counters: Sequence[DomainCounter]


_State = TypeVar("_State", bound=PreFilterState)


class _StateCache(dict[PodInfo, _State]):
    def __init__(self, make: Callable[[PodInfo], _State]) -> None:
        self._make = make

    def __missing__(self, info: PodInfo) -> _State:
        self[info] = self._make(info)
        return self[info]


class CountingPlugin(KubePlugin, Generic[_State]):
    """Groups nodes by their domain values, so that a filter or score runs once per group rather than once per node."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self._counts = TopologyCounts(context)
        self._states = _StateCache(self._compute_state)
        self._pending = 0
        self._features: dict[NodeFeature, None] = {}
        self._hostnames: Counter[str] = Counter()
        self._shared_hostnames: set[str] = set()
        self.store.watch(Pod, self._pod_changed)
        self.store.watch(KubeNode, self._node_changed)

    def sign(self, ask: Ask) -> Hashable:
        return self._states[ask.data.info].signature

    def sign_node(self, node: Node) -> Hashable:
        return tuple([self._feature_value(node, feature) for feature in self._features])

    def domain(self, ask: Ask, node: Node) -> Hashable:
        self._counts.refresh()
        labels = node.data.metadata.labels
        values: list[DomainValue] = []
        for counter in self._states[ask.data.info].counters:
            value = labels.get(counter.key)
            if counter.per_node and value is not None:
                value = counter.on_node.get(node.id, 0)
            elif counter.key == HOSTNAME and value is not None and value not in self._shared_hostnames:
                value = counter.in_domain.get(value, 0)
            values.append(value)
        return tuple(values)

    def _compute_state(self, info: PodInfo) -> _State:
        raise NotImplementedError

    def _features_of(self, pod: Pod) -> Iterable[NodeFeature]:
        """The node features that this pod can make any pod's state depend on."""
        raise NotImplementedError

    def _feature_value(self, node: Node, feature: NodeFeature) -> Hashable:
        if isinstance(feature, Topology):
            return feature.domain_of(node.data) is None
        label: str | None = node.data.metadata.labels.get(feature)
        if feature != HOSTNAME or label is None:
            return label
        self._counts.refresh()
        return label in self._shared_hostnames and label, self._counts.pod_kinds(node.id)

    def _clear_states(self, *, recount: bool = False) -> None:
        if self._states:
            self._states.clear()
            self.context.invalidate()
        if recount:
            self._counts = TopologyCounts(self.context)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._pending += (new is not None and not new.spec.node_name) - (old is not None and not old.spec.node_name)
        if max(len(self._states), len(self._counts) // 8, len(self._features)) > _SPARE_STATES + 2 * self._pending:
            self._clear_states(recount=True)
            self._collect_features()
        elif new is not None and (added := [each for each in self._features_of(new) if each not in self._features]):
            self._features |= dict.fromkeys(added)
            self.context.invalidate()

    def _collect_features(self) -> None:
        self._features = {feature: None for pod in self.store.all(Pod) for feature in self._features_of(pod)}
        self.context.invalidate()

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        before, after = (node.metadata.labels.get(HOSTNAME) if node else None for node in (old, new))
        for hostname, change in ((before, -1), (after, 1)) if before != after else ():
            is_shared = hostname is not None and add_count(self._hostnames, hostname, change) > 1
            if hostname is not None and is_shared != (hostname in self._shared_hostnames):
                self._shared_hostnames ^= {hostname}
                self._clear_states()


def count(counter: DomainCounter, value: DomainValue) -> int:
    """How many of a counter's pods are in the domain of a node with this value."""
    return counter.in_domain.get(value, 0) if isinstance(value, str) else value or 0
