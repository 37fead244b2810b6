"""Running one case under a spy."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from moorage._core import Decision
from moorage.config import Config, load_config
from moorage.errors import PluginError, PluginLoadError
from moorage.framework.plugin import Plugin
from moorage.scheduler import Scheduler
from moorage.testing.builders import make_ask
from moorage.testing.check.spy import Spy
from moorage.testing.fresh import PluginRecipe, fresh_plugins
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.shrinking import Case

MAX_LOOKED_AT = 10
_ABOUT_THE_CLUSTER = ("_node", "occupy", "vacate", "advance")


@dataclass(frozen=True)
class Subject:
    """The plugins to check, and what their `setup` is told."""

    plugins: Sequence[PluginRecipe]
    seed: int
    workload: Sequence[Call] = ()
    rehearsals: int = 0
    """How often a `Rehearsal` makes and undoes each booking."""


class Run:
    """A new scheduler with new instances of the plugins. It stops at their first fault."""

    def __init__(
        self, subject: Subject, case: Case, *, full_scan: bool, spy: Callable[[Sequence[Plugin]], Spy] = Spy
    ) -> None:
        plugins = fresh_plugins(subject.plugins)
        self.spy = spy(plugins)
        self.decisions: list[Decision] = []
        self.fault: PluginError | None = None
        self._subject, self._full_scan = subject, full_scan
        workload = [make_ask(fields.get("resources", {}), gpu=fields.get("gpu")) for _, fields in subject.workload]
        config = loaded(case.config)
        try:
            self._scheduler = Scheduler(config, plugins, full_scan, seed=subject.seed, workload=workload)
        except PluginLoadError:
            raise
        except PluginError as fault:
            self.fault = fault
        else:
            self.take(case.calls)

    def take(self, calls: Sequence[Call]) -> None:
        try:
            for call in () if self.fault else calls:
                if call == SCHEDULE and self._full_scan:
                    self._look()
                self.decisions += call.on(self._scheduler)
                self.spy.step += 1
        except PluginError as fault:
            self.fault = fault

    def nodes(self) -> list[object]:
        return [] if self.fault else [(node.id, node.devices) for node in self._scheduler.nodes()]

    def is_overcommitted(self) -> bool:
        """Whether the node of the fault is or, if it names none, any node."""
        nodes = self._scheduler.nodes() if self.fault and self.fault.hook != "setup" else []
        nodes = [node for node in nodes if self.fault and self.fault.node in (None, node.id)]
        short = (amount < 0 for node in nodes for amount in node.free.values())
        return any(short) or any(it.memory and it.free_memory < 0 for node in nodes for it in node.devices)

    def _look(self) -> None:
        """Have the newest asks judged on every node with room, twice and in two orders, while nothing changes."""
        keys = sorted((ask.key for ask in self._scheduler.pending()), key=lambda key: (len(key), key))[-MAX_LOOKED_AT:]
        self.spy.is_look = True
        for key in keys:
            self._scheduler.scores(key)
        self._between_looks(keys)
        for key in reversed(keys):
            self._scheduler.scores(key)
        self.spy.is_look = False

    def _between_looks(self, keys: Sequence[str]) -> None:
        pass


class Rehearsal(Run):
    """Between its two looks, it books each ask on its best node and undoes that, as when a later plugin refuses."""

    def _between_looks(self, keys: Sequence[str]) -> None:
        for key in keys:
            for node in list(self._scheduler.scores(key))[:1]:
                self.spy.rehearse(self._scheduler.find(key), self._scheduler.node(node), self._subject.rehearsals)


def loaded(config: Config | Mapping[str, Any] | None) -> Config:
    return _parsed(json.dumps(config)) if isinstance(config, Mapping) else load_config(config)


@lru_cache(8)
def _parsed(text: str) -> Config:
    return load_config(json.loads(text))


def clearing(calls: Sequence[Call]) -> list[Call]:
    """The steps that end every application, which undoes every booking."""
    apps = dict.fromkeys(fields["id"] for name, fields in calls if name == "add_app")
    return [Call("remove_app", {"id": app}) for app in apps]


def asking_again(calls: Sequence[Call]) -> list[Call]:
    """Every application and ask once more, as old as they were, and a cycle."""
    now, end, again = 0.0, sum(fields.get("seconds", 0) for _, fields in calls), {}
    for name, fields in calls:
        now += fields.get("seconds", 0)
        if name in ("add_app", "ask"):
            age = {"created": now} if name == "ask" and now != end else {}
            again[name, fields.get("key") or fields["id"]] = Call(name, {**age, **fields})
    return [*again.values(), SCHEDULE]


def without_work(calls: Sequence[Call]) -> list[Call]:
    """The same cluster at the same time, of which no plugin has been asked anything."""
    return [call for call in calls if call.name.endswith(_ABOUT_THE_CLUSTER)]
