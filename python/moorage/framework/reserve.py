"""Pairs `reserve` with `unreserve`: each plugin that accepted an allocation is unreserved exactly once."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from moorage._core import Ask, Node
from moorage.errors import PluginError, plugin_fault
from moorage.framework.compile import CompiledPlugin
from moorage.framework.plugin import Skip, Wait

# The types that each hook may return besides `None`, and their description for an error message.
_REPLIES: dict[str, tuple[tuple[type, ...], str]] = {
    "reserve": ((str,), "None to accept or a string to refuse"),
    "permit": ((str, Wait), "None to allow, a string to refuse or a Wait"),
    "pre_bind": ((str,), "None to go on or a string to refuse"),
    "bind": ((str, Skip), "None if it is bound, a string to refuse or SKIP"),
    "post_bind": ((object,), "anything"),
    "unreserve": ((object,), "anything"),
}


class PluginReservation:
    """One plugin's reservation for one allocation, with a copy of the `state` of the attempt that made it."""

    def __init__(self, plugin: CompiledPlugin, ask: Ask, node: Node) -> None:
        self.plugin = plugin
        self._reserved_with = ask, node
        self._state = dict(plugin.state or ())

    def call(self, hook: str, ask: Ask, node: Node) -> Any:
        """Run a hook, if the plugin has it, and check the reply."""
        if hook not in self.plugin.hooks:
            return None
        if (state := self.plugin.state) is not None:
            state.clear()
            state.update(self._state)
        allowed, wanted = _REPLIES[hook]
        try:
            reply = self.plugin.hooks[hook](ask, node)
            if reply is None or isinstance(reply, allowed):
                return reply
            raise TypeError(f"it returned {reply!r}, not {wanted}")
        except Exception as error:
            raise plugin_fault(self.plugin.name, hook, ask.key, node.id, error) from error
        finally:
            self._state.clear()
            self._state.update(state or ())

    def undo(self) -> None:
        self.call("unreserve", *self._reserved_with)


class ReservedPlugins:
    def __init__(self) -> None:
        self._by_key: dict[str, list[PluginReservation]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def reservations(self, key: str) -> Sequence[PluginReservation]:
        return self._by_key.get(key, ())

    def reserve(self, plugins: Sequence[CompiledPlugin], indexes: Sequence[int], ask: Ask, node: Node) -> str | None:
        """Call each plugin's `reserve` in turn. If one refuses or fails, those before it are unreserved."""
        reservations = [PluginReservation(plugins[index], ask, node) for index in indexes]
        if ask.state in ("running", "releasing"):
            run_all(partial(self._recover, reservation, ask, node) for reservation in reservations)
            return None
        accepted: list[PluginReservation] = []
        try:
            for reservation in reservations:
                if isinstance(reason := reservation.call("reserve", ask, node), str):
                    return reason
                accepted.append(reservation)
            if accepted:
                self._by_key[ask.key], accepted = accepted, []
            return None
        finally:
            run_all(reservation.undo for reservation in reversed(accepted))

    def unreserve(self, keys: Iterable[str]) -> None:
        ended = [self._by_key.pop(key, []) for key in keys]
        run_all(reservation.undo for reservations in ended for reservation in reversed(reservations))

    def _recover(self, reservation: PluginReservation, ask: Ask, node: Node) -> None:
        """Recovered work cannot be refused. A plugin that refuses it is only left out of the later `unreserve`."""
        if reservation.call("reserve", ask, node) is None:
            self._by_key.setdefault(ask.key, []).append(reservation)


def run_all(calls: Iterable[Callable[[], object]]) -> None:
    """Make every call even if one faults or is interrupted. Then raise the interrupt, or else the first fault."""
    errors: list[BaseException] = []
    for call in calls:
        try:
            call()
        except (PluginError, KeyboardInterrupt) as error:
            errors.append(error)
    if errors:
        raise next((error for error in errors if isinstance(error, KeyboardInterrupt)), errors[0])
