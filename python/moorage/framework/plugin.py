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
    from moorage.framework.binding_cycle import Gate

LONGEST_WAIT = 1e9


class Skip(Enum):
    """The type of `SKIP`."""

    SKIP = "SKIP"


SKIP: Final = Skip.SKIP
"""From `sign`, `pre_filter` or `pre_score`: leave out all of this plugin, its filter or its score for this ask."""


@dataclass(frozen=True)
class Wait:
    """From `permit`: keep the room booked for up to `seconds`, until `Context.approve` or `Context.refuse`."""

    seconds: float
    reason: str = ""
    """What `why_pending` tells."""

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 <= self.seconds <= LONGEST_WAIT:
            raise InputError(f"a wait must be from 0 to {LONGEST_WAIT:g} seconds, not {self.seconds!r}")


class Plugin:
    """A scheduling policy. Define any of the hooks in `moorage.framework.hooks`; all are optional."""

    weight: float = 1
    """What this plugin's scores are multiplied by."""

    static: bool = False
    """A promise that answers ignore what runs on a node, so that they outlive allocations and releases."""

    normalize: Literal["max", "reverse"] | None = None
    """Turn raw scores into a whole percentage of the highest, or 100 less that. Far quicker than `normalize_score`."""

    @property
    def name(self) -> str:
        """What errors and explanations call this plugin."""
        return self.__dict__.get("name") or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self.__dict__["name"] = name


class Request(Protocol):
    """The size of an ask that is expected."""

    @property
    def resources(self) -> Resources: ...
    @property
    def gpu(self) -> Gpu: ...


class Context:
    """What `setup` receives; a plugin may keep it."""

    def __init__(self, engine: Engine, gate: Gate, plugin: int, seed: int, workload: Sequence[Request]) -> None:
        self._engine = engine
        self._gate = gate
        self._plugin = plugin
        self.seed = seed
        """The run's seed."""
        self.workload = workload
        """In a simulation, the rows of the workload; otherwise empty unless the scheduler was given some."""

    def random(self, ask: Ask | None = None, node: Node | None = None) -> float:
        """A number in [0, 1) that depends only on the seed, the ask's key and the node's id."""
        text = repr((self.seed, ask and ask.key, node and node.id))
        return (int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 11) / (1 << 53)

    def invalidate(self, node: str | None = None) -> None:
        """Forget this plugin's answers about one node, or about all. Safe from a hook or from another thread."""
        self._engine.invalidate(self._plugin, node)

    def waiting(self) -> list[Ask]:
        """The asks that wait for this plugin's permit, in the order booked."""
        return self._gate.waiting_for(self)

    def approve(self, key: str) -> bool:
        """End this plugin's `Wait` for an ask. Returns whether there was one. Safe from a hook or another thread."""
        return self._gate.answer(self, key, None)

    def refuse(self, key: str, reason: str) -> bool:
        """Like `approve`, but the booking is undone, and the ask is set aside for a while."""
        return self._gate.answer(self, key, str(reason))

    def changes(self, cursor: int) -> tuple[int, list[tuple[int, Node | None]]]:
        """A new cursor, and each slot whose node has changed since `cursor`, which starts at 0. `None` has gone."""
        return self._engine.changes(cursor)

    def nodes(self) -> list[Node]:
        """Every node. A filter or score that depends on them must not `sign`."""
        return self._engine.nodes()
