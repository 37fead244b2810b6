"""`reserve` and `unreserve`, paired: every booking that plugins were told of is undone exactly once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from moorage._core import Ask, Node
from moorage.errors import PluginError, plugin_fault
from moorage.plugins.stage import Stage


class _Reserved(NamedTuple):
    stage: Stage
    ask: Ask
    node: Node
    state: dict[str, Any]


class Bookings:
    def __init__(self) -> None:
        self._by_key: dict[str, list[_Reserved]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def reserve(self, profiles: Sequence[Sequence[Stage]], profile: int, ask: Ask, node: Node) -> str | None:
        """Ask each plugin in turn. If one refuses or fails, those before it are undone."""
        reserved: list[_Reserved] = []
        try:
            for stage in profiles[profile]:
                if (reason := _reserve(stage, ask, node)) is not None:
                    return reason
                if "unreserve" in stage.hooks:
                    reserved.append(_Reserved(stage, ask, node, dict(stage.state or ())))
            if reserved:
                self._by_key[ask.key], reserved = reserved, []
            return None
        finally:
            _undo(reserved)

    def unreserve(self, keys: Iterable[str]) -> None:
        _undo([reserved for key in reversed(list(keys)) for reserved in self._by_key.pop(key, ())])


def _reserve(stage: Stage, ask: Ask, node: Node) -> str | None:
    try:
        reason = stage.hooks["reserve"](ask, node) if "reserve" in stage.hooks else None
        if reason is None or isinstance(reason, str):
            return reason
        raise TypeError(f"it returned {reason!r}, not None to accept or a string to refuse")
    except Exception as error:
        raise plugin_fault(stage.name, "reserve", ask.key, node.id, error) from error


def _undo(bookings: list[_Reserved]) -> None:
    """Last first. One that fails does not keep the others from running."""
    faults: list[PluginError] = []
    for stage, ask, node, state in reversed(bookings):
        if stage.state is not None:
            stage.state.clear()
            stage.state.update(state)
        try:
            stage.hooks["unreserve"](ask, node)
        except Exception as error:
            faults.append(plugin_fault(stage.name, "unreserve", ask.key, node.id, error))
    if faults:
        raise faults[0]
