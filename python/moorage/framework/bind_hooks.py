"""The `bind` and `post_bind` hooks of one allocation, for a driver that binds after `schedule()` has returned."""

from collections.abc import Sequence
from functools import partial

from moorage._core import Engine
from moorage.framework.plugin import SKIP, Skip
from moorage.framework.reserve import PluginReservation, run_all

BIND_HOOKS = frozenset({"bind", "post_bind"})


class BindHooks:
    """It keeps the ask, the node and each plugin's `state`, since the ask may have changed by the end of the bind."""

    def __init__(self, engine: Engine, key: str, reservations: Sequence[PluginReservation]) -> None:
        self._engine = engine
        self._reservations = reservations
        self._ask = engine.find(key)
        self._node = engine.node(str(self._ask.node))

    def bind(self) -> str | Skip | None:
        """None if a plugin has bound the ask, its reason if it refuses, and `SKIP` if the driver is to bind."""
        for each in self._reservations:
            if "bind" in each.plugin.hooks:
                reply = self._engine.run_read_only(partial(each.call, "bind", self._ask, self._node))
                if reply is None or isinstance(reply, str):
                    return reply
        return SKIP

    def post_bind(self) -> None:
        calls = (partial(each.call, "post_bind", self._ask, self._node) for each in self._reservations)
        self._engine.run_read_only(partial(run_all, calls))
