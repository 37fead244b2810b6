"""What a plugin derives from, and what it is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from hashlib import blake2b
from typing import TYPE_CHECKING, Final, Literal, Protocol

from moorage._core import Ask, Engine, Gpu, Node, Resources
from moorage.errors import InputError

if TYPE_CHECKING:
    from moorage.framework.binding_cycle import BindingCycle

LONGEST_WAIT = 1e9


class Skip(Enum):
    """The type of `SKIP`."""

    SKIP = "SKIP"


SKIP: Final = Skip.SKIP
"""From `sign`, `pre_filter` or `pre_score`: leave out all of this plugin, its filter or its score for this ask."""


@dataclass(frozen=True)
class Wait:
    """From `permit`: keep the ask assumed for up to `seconds`, until `Context.approve` or `Context.refuse`."""

    seconds: float
    reason: str = ""
    """The reason that `why_pending` reports."""

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 <= self.seconds <= LONGEST_WAIT:
            raise InputError(f"a wait must be from 0 to {LONGEST_WAIT:g} seconds, not {self.seconds!r}")


class Plugin:
    """A scheduling policy. Define any of the hooks in `moorage.plugins.hooks`; all are optional."""

    weight: float = 1
    """What this plugin's scores are multiplied by."""

    static: bool = False
    """A promise that answers ignore what runs on a node, so they stay cached across allocations and releases."""

    exclusive: bool = False
    """With `plan`: only plans start or evict work, so there is no default pass, hold or preemption."""

    normalize: Literal["max", "reverse"] | None = None
    """Scale raw scores to a whole percentage of the highest, or to 100 minus that. Faster than `normalize_score`."""

    @property
    def name(self) -> str:
        """What errors and explanations call this plugin."""
        return self.__dict__.get("name") or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self.__dict__["name"] = name


class Request(Protocol):
    """The size of an ask in the expected workload."""

    @property
    def resources(self) -> Resources: ...
    @property
    def gpu(self) -> Gpu: ...


class Context:
    """What `setup` receives; a plugin may keep it."""

    def __init__(self, engine: Engine, gate: BindingCycle, plugin: int, seed: int, workload: Sequence[Request]) -> None:
        self._engine = engine
        self._binding_cycle = gate
        self._plugin = plugin
        self.seed = seed
        """The run's seed."""
        self.workload = workload
        """In a simulation, the rows of the workload; otherwise empty unless the scheduler was given some."""

    @property
    def now(self) -> float:
        """The scheduler's clock, in seconds. A filter or score that depends on it must not `sign`."""
        return self._engine.now()

    def random(self, ask: Ask | None = None, node: Node | None = None) -> float:
        """A number in [0, 1) that depends only on the seed, the ask's key and the node's id."""
        text = repr((self.seed, ask and ask.key, node and node.id))
        return (int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 11) / (1 << 53)

    def invalidate(self, node: str | None = None) -> None:
        """Forget this plugin's answers about one node, or about all. Safe from a hook or from another thread."""
        self._engine.invalidate(self._plugin, node)

    def waiting(self) -> list[Ask]:
        """The asks that wait for this plugin's permit, in the order in which they were assumed."""
        return self._binding_cycle.waiting_for(self)

    def approve(self, key: str) -> bool:
        """End this plugin's `Wait` for an ask. Returns whether there was one. Safe from a hook or another thread."""
        return self._binding_cycle.resolve_wait(self, key, None)

    def refuse(self, key: str, reason: str) -> bool:
        """Like `approve`, but the allocation is undone, and the ask backs off before its next attempt."""
        return self._binding_cycle.resolve_wait(self, key, str(reason))

    def changes(self, cursor: int) -> tuple[int, list[tuple[int, Node | None]]]:
        """A new cursor, and each slot whose node changed since `cursor` (0 at first). A removed node is `None`."""
        return self._engine.changes(cursor)

    def nodes(self) -> list[Node]:
        """Every node. A filter or score that depends on them must not `sign`."""
        return self._engine.nodes()
