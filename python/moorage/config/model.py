"""The one validated configuration that every dialect is read into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, field

from moorage._core import Resources


class QueueSettings(Struct, frozen=True, kw_only=True):
    """What the engine knows of a queue, with inherited properties resolved. An empty `max` is unlimited."""

    guaranteed: Resources = field(default_factory=Resources)
    max: Resources = field(default_factory=Resources)
    max_applications: int = 0
    sort: Literal["fifo", "fair", "priority"] = "fifo"
    sort_by_priority: bool = True
    priority_offset: int = 0
    priority_fence: bool = False
    preemption: Literal["default", "fence", "disabled"] = "default"
    preemption_delay: float = 30.0


class Limit(Struct, frozen=True, kw_only=True):
    """A cap for each of some users or groups; `*` stands for all the others."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: Resources = field(default_factory=Resources)
    max_applications: int = 0


class QueueConfig(Struct, frozen=True, kw_only=True):
    """A configured queue. `path` is in lower case."""

    path: str
    leaf: bool
    settings: QueueSettings = field(default_factory=QueueSettings)
    limits: tuple[Limit, ...] = ()
    children: tuple[QueueConfig, ...] = ()


class PartitionConfig(Struct, frozen=True, kw_only=True):
    """A set of nodes with a queue tree of its own."""

    name: str
    root: QueueConfig
    node_order: Literal["fair", "binpacking", "registration"] = "fair"
    resource_weights: tuple[tuple[str, float], ...] = (("cpu", 1.0), ("memory", 1.0))
    preempt: bool = True


class PluginEntry(Struct, frozen=True, kw_only=True):
    """A plugin in a profile. A file in `use` is an absolute path."""

    use: str
    weight: float | None = None
    args: Mapping[str, Any] = field(default_factory=dict)


class ProfileConfig(Struct, frozen=True, kw_only=True):
    """The plugins that place an ask. The first profile is the default."""

    name: str = "default"
    plugins: tuple[PluginEntry, ...] = ()


class Config(Struct, frozen=True, kw_only=True):
    """Everything a scheduler is configured with."""

    partitions: tuple[PartitionConfig, ...]
    profiles: tuple[ProfileConfig, ...] = (ProfileConfig(),)
    reservations: Literal["none", "node"] = "none"
    idle_timeout: float | None = None
    empty_asks: Literal["place", "reject"] = "place"
    preemption: Literal["none", "yunikorn"] = "none"
