"""The objects that describe a cluster's network: Volcano's HyperNodes, and Kueue's and KAI's Topologies."""

from typing import Annotated, Literal

from msgspec import Meta

from moorage.config.names import MAX_LEVELS
from moorage.config.patterns import searcher
from moorage.kube.api.objects import Int32, KubeObject, Model, register
from moorage.kube.api.selectors import LabelSelector

Level = Annotated[str, Meta(max_length=317)]
"""The key of a node label."""


class ExactMatch(Model, frozen=True):
    name: str = ""


class RegexMatch(Model, frozen=True):
    pattern: str = ""

    def __post_init__(self) -> None:
        searcher(self.pattern)


class MemberSelector(Model, frozen=True):
    exact_match: ExactMatch = ExactMatch()
    regex_match: RegexMatch | None = None
    label_match: LabelSelector = LabelSelector()


class HyperNodeMember(Model, frozen=True):
    type: Literal["Node", "HyperNode"]
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Model, frozen=True):
    tier: Int32 = 0
    tier_name: str = ""
    members: tuple[HyperNodeMember, ...] = ()


@register("topology.volcano.sh", "HyperNode", namespaced=False)
class HyperNode(KubeObject, frozen=True):
    spec: HyperNodeSpec = HyperNodeSpec()


class TopologyLevel(Model, frozen=True):
    node_label: Annotated[Level, Meta(min_length=1)]


class TopologySpec(Model, frozen=True):
    levels: Annotated[tuple[TopologyLevel, ...], Meta(max_length=MAX_LEVELS)] = ()


class Topology(KubeObject, frozen=True):
    spec: TopologySpec = TopologySpec()

    @property
    def levels(self) -> tuple[str, ...]:
        """Node labels, widest first."""
        return tuple(dict.fromkeys(level.node_label for level in self.spec.levels))


@register("kueue.x-k8s.io", "Topology", namespaced=False)
class KueueTopology(Topology, frozen=True):
    pass


@register("kai.scheduler", "Topology", namespaced=False)
class KaiTopology(Topology, frozen=True):
    pass
