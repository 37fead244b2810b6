"""The one validated configuration that every dialect is read into."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from moorage._core import Resources
from moorage.framework.plugin import Plugin


class QueueSettings(Struct, frozen=True, kw_only=True):
    """What the engine knows of a queue, with inherited properties resolved. An empty `max` is unlimited."""

    guaranteed: Resources = field(default_factory=Resources)
    max: Resources = field(default_factory=Resources)
    max_applications: int = 0
    sort: Literal["fifo", "fair", "drf", "priority"] = "fifo"
    sort_by_priority: bool = True
    priority_offset: int = 0
    priority_fence: bool = False
    preemption: Literal["default", "fence", "disabled"] = "default"
    preemption_delay: float = 30.0
    preempt_within: bool = False
    reclaimable: bool = True
    allows_opt_out: bool = False
    min_runtime: float = 0.0
    weight: float = 1.0
    deserved: Resources = field(default_factory=Resources)


class Limit(Struct, frozen=True, kw_only=True):
    """A quota for each of the listed users or groups; `*` stands for all the others."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: Resources = field(default_factory=Resources)
    max_applications: int = 0


class Acl(Struct, frozen=True, kw_only=True):
    """Who may submit to a queue."""

    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def admits(self, user: str, groups: Sequence[str]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


class RuleFilter(Struct, frozen=True, kw_only=True):
    """Whom a placement rule is for, or with `deny` is not for: a set of names, or a regular expression."""

    deny: bool = False
    users: frozenset[str] | str = frozenset()
    groups: frozenset[str] | str = frozenset()


class PlacementRule(Struct, frozen=True, kw_only=True):
    """One way to find an application's queue. `value` is a fixed queue or the name of a tag, in lower case."""

    name: Literal["provided", "user", "tag", "fixed"]
    value: str = ""
    create: bool = False
    filter: RuleFilter | None = None
    parent: PlacementRule | None = None


class QueueConfig(Struct, frozen=True, kw_only=True):
    """A configured queue. `path` is in lower case.

    `acl` includes whom its ancestors admit, and `template` is what a leaf created below it gets.
    """

    path: str
    leaf: bool
    settings: QueueSettings = field(default_factory=QueueSettings)
    limits: tuple[Limit, ...] = ()
    children: tuple[QueueConfig, ...] = ()
    acl: Acl = Acl(everyone=True)
    template: QueueSettings = field(default_factory=QueueSettings)

    def walk(self) -> Iterator[QueueConfig]:
        """This queue and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


class PartitionConfig(Struct, frozen=True, kw_only=True, dict=True):
    """A set of nodes with a queue tree of its own.

    With `catch_all`, `root.default` also takes an application that named another queue and did not get it.
    """

    name: str
    root: QueueConfig
    node_order: Literal["fair", "binpacking", "registration"] = "fair"
    resource_weights: tuple[tuple[str, float], ...] = (("cpu", 1.0), ("memory", 1.0))
    preempt: bool = True
    rules: tuple[PlacementRule, ...] = (PlacementRule(name="provided"),)
    catch_all: bool = True

    @cached_property
    def queues(self) -> Mapping[str, QueueConfig]:
        """Every configured queue, by path."""
        return {queue.path: queue for queue in self.root.walk()}


class PluginEntry(Struct, frozen=True, kw_only=True):
    """A plugin in a profile. A file in `use` is an absolute path. `filters` and `scores` can turn its hooks off."""

    use: str | Plugin
    weight: float | None = None
    filters: bool = True
    scores: bool | UnsetType = UNSET  # Only a Cluster sets it. Unset means on, and is left out of JSON.
    args: Mapping[str, Any] = field(default_factory=dict)


class ProfileConfig(Struct, frozen=True, kw_only=True):
    """The plugins that place an ask. The first profile is the default.

    On Kubernetes, its pods may `preempt`, and an `exclusive` one takes only the pods that name it.
    """

    name: str = "default"
    plugins: tuple[PluginEntry, ...] = ()
    preempt: bool = True
    exclusive: bool = False


class VolcanoQueue(Struct, frozen=True, kw_only=True):
    """A Queue object, as it is written."""

    name: str
    parent: str = ""
    weight: int = 1
    priority: int = 0
    guarantee: Resources = field(default_factory=Resources)
    deserved: Resources = field(default_factory=Resources)
    capability: Resources = field(default_factory=Resources)
    reclaimable: bool = True
    state: str = "Open"
    hierarchy: str = ""
    hierarchy_weights: str = ""
    level: tuple[str, float] | None = None
    """Its name and weight in the tree, once those two annotations have placed it."""


class VolcanoSettings(Struct, frozen=True, kw_only=True):
    """How Volcano's objects are read. `leaf` is what a Queue starts from, and `queues` came with the configuration."""

    leaf: QueueSettings = field(default_factory=QueueSettings)
    queues: tuple[VolcanoQueue, ...] = ()
    by_weight: bool = True
    by_deserved: bool = True
    reclaims: bool = False
    enqueues: bool = True
    overcommit: float | None = None
    """The factor of the plugin `overcommit`, if it is listed."""
    follows_hierarchy: bool = True
    """Whether the annotation `volcano.sh/hierarchy` places a Queue."""
    groups_opt_out: bool = True
    """Whether `volcano.sh/preemptable` counts on a PodGroup as it does on a pod."""
    gangs: bool = True
    spares_critical: bool = False
    gpu_policy: Literal["", "binpack", "spread"] = ""
    gpu_weight: int = 0
    node_lock: bool = False


Condition = Literal["lower_priority", "spare_member", "above_share", "larger_share"]
Tier = tuple[Condition, ...]


class VictimTiers(Struct, frozen=True, kw_only=True):
    """Volcano's rules for victims, in the preemptor's own leaf and in the others.

    On each node, the first tier whose conditions some work meets decides. `by_gang` is the order of `gangpreempt`.
    """

    within: tuple[Tier, ...] = ()
    between: tuple[Tier, ...] = ()
    by_gang: bool = False


class Config(Struct, frozen=True, kw_only=True):
    """Everything a scheduler is configured with."""

    partitions: tuple[PartitionConfig, ...]
    dialect: Literal["moorage", "yunikorn", "kubernetes", "volcano"] = "moorage"
    profiles: tuple[ProfileConfig, ...] = (ProfileConfig(),)
    reservations: Literal["none", "node", "hold"] = "hold"
    hold_after: float = 60.0
    hold_share: float = 0.5
    extra_holds_after: float = 28800.0
    shares: Literal["guarantee", "weighted", "proportion", "capacity"] = "guarantee"
    keep_guarantees: bool = False
    half_life: float | None = None
    idle_timeout: float | None = None
    empty_asks: Literal["place", "reject"] = "place"
    cluster_quota: bool = False
    preemption: Literal["none", "yunikorn", "priority", "reclaim"] = "reclaim"
    priority_across: bool = False
    """Set by `preemption: [reclaim, priority]`."""
    strict_budgets: bool = False
    release_timeout: float | None = 600.0
    victim_tiers: VictimTiers | None = None
    volcano: VolcanoSettings | None = None
    topology: tuple[str, ...] = ()
    """Node attributes, widest first."""
    layouts: Literal["fewest", "fullest"] = "fewest"
    punctual: bool = False
    """Set by a driver that schedules at every deadline, so that preemption retries that must fail can be skipped."""


def open_partition(leaf: QueueSettings) -> PartitionConfig:
    """The partition of a configuration that lists no queues: one leaf, open to all."""
    default = QueueConfig(path="root.default", leaf=True, settings=leaf)
    root = QueueConfig(path="root", leaf=False, children=(default,))
    return PartitionConfig(name="default", root=root, catch_all=False)
