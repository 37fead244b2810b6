"""Builders for the asks, nodes and contexts that hooks receive."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from moorage._core import Ask, Node
from moorage.framework.plugin import Context, Request
from moorage.scheduler import Amounts, Devices, Scheduler

_SMALL_ASK: Amounts = {"cpu": 1, "memory": "1Gi"}
_SMALL_NODE: Amounts = {"cpu": 8, "memory": "32Gi"}


def make_ask(resources: Amounts | None = None, *, key: str = "ask", app: str = "app", **options: Any) -> Ask:
    """A pending ask, for 1 core and 1Gi unless `resources` is given. `options` are those of `Scheduler.ask`."""
    scheduler = Scheduler()
    scheduler.add_app(app)
    scheduler.ask(key, app, _SMALL_ASK if resources is None else resources, **options)
    return scheduler.find(key)


def make_node(
    capacity: Amounts | None = None,
    *,
    id: str = "node",
    attributes: Mapping[str, str] | None = None,
    devices: Devices | None = None,
    running: Iterable[Mapping[str, Any]] = (),
    overhead: Amounts | None = None,
    drained: bool = False,
    data: Any = None,
) -> Node:
    """A node, of 8 cores and 32Gi unless `capacity` is given.

    Each of `running` holds the arguments of `make_ask` for work on the node. With `app=None` it is another scheduler's.
    """
    scheduler = Scheduler()
    scheduler.add_node(id, _SMALL_NODE if capacity is None else capacity, attributes, devices=devices, data=data)
    for number, given in enumerate(running):
        work: dict[str, Any] = {"key": f"running-{number}", "app": "app", "resources": _SMALL_ASK, **given, "node": id}
        if (app := work.pop("app")) is None:
            scheduler.occupy(**work)
        else:
            if all(known.id != app for known in scheduler.apps()):
                scheduler.add_app(app)
            scheduler.ask(app=app, **work)
    if overhead:
        scheduler.set_overhead(id, overhead)
    if drained:
        scheduler.drain_node(id)
    return scheduler.node(id)


class FixedContext(Context):
    """A context that belongs to no scheduler."""

    def __init__(self, nodes: Iterable[Node], seed: int, workload: Sequence[Request]) -> None:
        self.seed, self.workload, self._nodes = seed, workload, nodes
        self._slots = 0

    @property
    def now(self) -> float:
        """Always 0, because this context has no clock."""
        return 0.0

    def invalidate(self, node: str | None = None) -> None:
        """Does nothing, because this context has no cache."""

    def changes(self, cursor: int) -> tuple[int, list[tuple[int, Node | None]]]:
        """Reports every slot as changed, on every call."""
        nodes = self.nodes()
        self._slots = max(self._slots, len(nodes))
        return cursor + 1, list(zip_longest(range(self._slots), nodes))

    def nodes(self) -> list[Node]:
        return list(self._nodes)


def make_context(nodes: Sequence[Node] = (), *, seed: int = 0, workload: Sequence[Request] = ()) -> Context:
    """A context to pass to a plugin's `setup`."""
    return FixedContext(nodes, seed, workload)
