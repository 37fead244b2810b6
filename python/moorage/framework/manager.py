"""Callbacks to a resource manager."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from moorage._core import Ask, Decision, Engine, Event, Node
from moorage.errors import CallbackError, InputError


class ResourceManager:
    """Override the callbacks you need, and pass an instance as `Scheduler(manager=...)`.

    Callbacks run in order, after the change is committed, and may call the scheduler; the callbacks for what they
    change are queued behind. If one raises, the others still run and the call then raises `CallbackError`.
    """

    def on_allocation(self, decision: Decision) -> None:
        """Start this work, or call `Scheduler.refuse`."""

    def on_release(self, decision: Decision) -> None:
        """Work has ended or, if `decision.needs_confirm`, must be stopped and then confirmed."""

    def on_ask_rejected(self, decision: Decision) -> None:
        """An ask was rejected; `decision.reason` says why."""

    def on_app_accepted(self, app: str, queue: str) -> None:
        """An application was placed in a queue."""

    def on_app_rejected(self, decision: Decision) -> None:
        """An application was rejected; `decision.reason` says why."""

    def on_app_state(self, app: str, state: str) -> None:
        """An application has entered a state."""

    def on_node_accepted(self, node: str) -> None:
        """A node was registered."""

    def on_node_rejected(self, node: str, reason: str) -> None:
        """A node was not registered. The call that offered it raises as well."""

    def on_event(self, event: Event) -> None:
        """Any change to a node or an application, and each new reason for which an ask was refused."""

    def predicate(self, ask: Ask, node: Node) -> str | None:
        """The final check of a chosen node: `None` admits, and a string refuses it so that the next best is tried.

        Unlike the callbacks, this runs inside the decision: it may look at the scheduler but not change it.
        """
        return None


class CallbackDispatcher:
    """Calls a resource manager with the engine's output, in order even when a callback calls the scheduler."""

    def __init__(self, engine: Engine, manager: ResourceManager, take_output: Callable[[], list[Any]]) -> None:
        _check_manager(manager)
        self._engine = engine
        self._take_output = take_output
        self.manager = manager
        self._calls: deque[Callable[[], None]] = deque()
        self._decisions: list[Decision] = []
        self._delivering = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "CallbackDispatcher":
        """A copy with the decisions not yet returned. It never calls this one's manager, which starts real work."""
        manager = deepcopy(self.manager, memo)
        manager = ResourceManager() if manager is self.manager else manager
        copy = CallbackDispatcher(deepcopy(self._engine, memo), manager, deepcopy(self._take_output, memo))
        copy._decisions = list(self._decisions)
        return copy

    def add_nodes(self, nodes: Iterable[Mapping[str, Any]]) -> None:
        nodes = list(nodes) if isinstance(nodes, Iterator) else nodes
        try:
            self._engine.add_nodes(nodes)
        except InputError as error:
            self._reject_nodes(nodes, error)
            raise
        self.deliver()

    def take_decisions(self) -> list[Decision]:
        self.deliver()
        # A callback that schedules must not take the decisions away from the call that it interrupted.
        if self._delivering:
            return []
        decisions, self._decisions = self._decisions, []
        return decisions

    def deliver(self) -> None:
        for output in self._take_output():
            if isinstance(output, Decision):
                self._decisions.append(output)
                self._calls.append(partial(self._callback_for(output), output))
            else:
                self._calls.extend(self._calls_for(output))
        if not self._delivering:
            self._run_calls()

    def _reject_nodes(self, nodes: object, error: InputError) -> None:
        for node in nodes if isinstance(nodes, Iterable) else ():
            if isinstance(node, Mapping) and "id" in node:
                self._calls.append(partial(self.manager.on_node_rejected, str(node["id"]), str(error)))
        try:
            self.deliver()
        except CallbackError as failure:
            # Raising the CallbackError in place of `error` would tell the caller that the nodes were added.
            error.add_note(str(failure))

    def _run_calls(self) -> None:
        failures: list[Exception] = []
        self._delivering = True
        try:
            while self._calls:
                try:
                    self._calls.popleft()()
                except Exception as error:
                    failures.append(error)
        finally:
            self._delivering = False
        if failures:
            first, others = failures[0], len(failures) - 1
            more = f" (and {others} more)" if others else ""
            cause = ExceptionGroup("callbacks raised", failures) if others else first
            raise CallbackError(f"a callback raised {type(first).__name__}: {first}{more}") from cause

    def _callback_for(self, decision: Decision) -> Callable[[Decision], None]:
        if decision.kind == "allocation":
            return self.manager.on_allocation
        if decision.kind == "release":
            return self.manager.on_release
        return self.manager.on_app_rejected if decision.key is None else self.manager.on_ask_rejected

    def _calls_for(self, event: Event) -> Iterable[Callable[[], None]]:
        manager = self.manager
        match event:
            case Event(kind="node_added", node=str(node)):
                yield partial(manager.on_node_accepted, node)
            case Event(kind="app_added", app=str(app), detail=str(queue)):
                yield partial(manager.on_app_accepted, app, queue)
            case Event(kind="app_state", app=str(app), detail=str(state)):
                yield partial(manager.on_app_state, app, state)
        yield partial(manager.on_event, event)


def _check_manager(manager: object) -> None:
    """Refuse a callback that would silently never run."""
    from difflib import get_close_matches

    if not isinstance(manager, ResourceManager):
        raise InputError(f"manager must be an instance of a ResourceManager subclass, not {manager!r}")
    kind = type(manager)
    known = [name for name in vars(ResourceManager) if not name.startswith("_")]
    for name in known:
        if iscoroutinefunction(getattr(manager, name)):
            raise InputError(f"{kind.__name__}.{name} is async, and nothing awaits it; start a task from a plain def")
    inherited = [name for name in known if getattr(kind, name) is getattr(ResourceManager, name)]
    for name in dir(kind):
        if name.startswith("on_") and name not in known and (near := get_close_matches(name, inherited, 1, 0.8)):
            raise InputError(f"{kind.__name__}.{name} is not a callback; did you mean {near[0]!r}?")
