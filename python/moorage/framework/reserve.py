"""`reserve` and `unreserve`, paired: every booking that plugins were told of is undone exactly once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from moorage._core import Ask, Node
from moorage.errors import PluginError, plugin_fault
from moorage.framework.compile import Stage
from moorage.framework.plugin import Skip, Wait

# What each hook may return besides `None`, and how an error puts it.
_REPLIES: dict[str, tuple[tuple[type, ...], str]] = {
    "reserve": ((str,), "None to accept or a string to refuse"),
    "permit": ((str, Wait), "None to allow, a string to refuse or a Wait"),
    "pre_bind": ((str,), "None to go on or a string to refuse"),
    "bind": ((str, Skip), "None if it is bound, a string to refuse or SKIP"),
    "post_bind": ((object,), "anything"),
    "unreserve": ((object,), "anything"),
}


class Party:
    """One plugin's part in a booking, with the `state` of the attempt that led to it."""

    def __init__(self, stage: Stage, ask: Ask, node: Node) -> None:
        self.stage = stage
        self._booked = ask, node
        self._state = dict(stage.state or ())

    def call(self, hook: str, ask: Ask, node: Node) -> Any:
        """Run a hook, if the plugin has it, and check the reply."""
        if hook not in self.stage.hooks:
            return None
        if (state := self.stage.state) is not None:
            state.clear()
            state.update(self._state)
        allowed, wanted = _REPLIES[hook]
        try:
            reply = self.stage.hooks[hook](ask, node)
            if reply is None or isinstance(reply, allowed):
                return reply
            raise TypeError(f"it returned {reply!r}, not {wanted}")
        except Exception as error:
            raise plugin_fault(self.stage.name, hook, ask.key, node.id, error) from error
        finally:
            self._state.clear()
            self._state.update(state or ())

    def undo(self) -> None:
        self.call("unreserve", *self._booked)


class Bookings:
    def __init__(self) -> None:
        self._by_key: dict[str, list[Party]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def parties(self, key: str) -> Sequence[Party]:
        return self._by_key.get(key, ())

    def reserve(self, stages: Sequence[Stage], indexes: Sequence[int], ask: Ask, node: Node) -> str | None:
        """Ask each plugin in turn. If one refuses or fails, those before it are undone."""
        parties = [Party(stages[index], ask, node) for index in indexes]
        if ask.state in ("running", "releasing"):
            run_all(partial(self._recover, party, ask, node) for party in parties)
            return None
        agreed: list[Party] = []
        try:
            for party in parties:
                if isinstance(reason := party.call("reserve", ask, node), str):
                    return reason
                agreed.append(party)
            if agreed:
                self._by_key[ask.key], agreed = agreed, []
            return None
        finally:
            run_all(party.undo for party in reversed(agreed))

    def unreserve(self, keys: Iterable[str]) -> None:
        ended = [self._by_key.pop(key, []) for key in keys]
        run_all(party.undo for parties in ended for party in reversed(parties))

    def _recover(self, party: Party, ask: Ask, node: Node) -> None:
        """Work that already runs stays, so a plugin that refuses it only leaves itself out."""
        if party.call("reserve", ask, node) is None:
            self._by_key.setdefault(ask.key, []).append(party)


def run_all(calls: Iterable[Callable[[], object]]) -> None:
    """Make every call, though one faults or is interrupted, and then raise the first such error."""
    errors: list[BaseException] = []
    for call in calls:
        try:
            call()
        except (PluginError, KeyboardInterrupt) as error:
            errors.append(error)
    if errors:
        raise next((error for error in errors if isinstance(error, KeyboardInterrupt)), errors[0])
