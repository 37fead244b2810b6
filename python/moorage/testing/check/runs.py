"""Running one case under a spy."""

import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from moorage._core import Ask, Decision
from moorage.config import Config, load_config
from moorage.errors import PluginError, PluginLoadError
from moorage.framework.plugin import Plugin
from moorage.testing.builders import make_ask
from moorage.testing.check.spy import Spy
from moorage.testing.fresh import ObservedScheduler, PluginRecipe, fresh_plugins
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.shrinking import Case
from moorage.testing.liveness import Ending

MAX_PROBED_ASKS = 10
_ABOUT_THE_CLUSTER = ("_node", "occupy", "vacate", "advance")


@dataclass(frozen=True)
class CheckTarget:
    """The plugins to check, and the seed and workload that their `setup` receives."""

    plugins: Sequence[PluginRecipe]
    seed: int
    workload: Sequence[Call] = ()
    undo_rounds: int = 0
    """How many times a `ReserveUndoRun` calls `reserve` and `unreserve` for each ask."""


class Run:
    """A new scheduler with new instances of the plugins. It stops at their first fault."""

    def __init__(
        self, target: CheckTarget, case: Case, *, full_scan: bool, spy: Callable[[Sequence[Plugin]], Spy] = Spy
    ) -> None:
        plugins = fresh_plugins(target.plugins)
        self.spy = spy(plugins)
        self.decisions: list[Decision] = []
        self.fault: PluginError | None = None
        self.jobs_take_turns = False
        self._target, self._full_scan = target, full_scan
        workload = [_expected_ask(pickle.dumps((it.get("resources", {}), it.get("gpu")))) for _, it in target.workload]
        config, seed = loaded(case.config), target.seed
        try:
            self._scheduler = ObservedScheduler(self.spy, config, plugins, full_scan, seed=seed, workload=workload)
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
                    self._probe()
                self.decisions += call.on(self._scheduler)
                self.spy.step += 1
        except PluginError as fault:
            self.fault = fault

    def ending(self, case: Case) -> Ending:
        """What may follow the case's steps. Its hook calls are neither counted nor timed."""
        self.spy.is_counting = False
        take, resubmits_all = partial(Call.on, scheduler=self._scheduler), loaded(case.config).preemption != "yunikorn"
        return Ending(self._scheduler, take, case.calls, resubmits_all=resubmits_all)

    def nodes(self) -> list[object]:
        return [] if self.fault else [(node.id, node.devices) for node in self._scheduler.nodes()]

    def is_overcommitted(self) -> bool:
        """Whether the node that the fault names is overcommitted or, if it names none, whether any node is."""
        nodes = self._scheduler.nodes() if self.fault and self.fault.hook != "setup" else []
        nodes = [node for node in nodes if self.fault and self.fault.node in (None, node.id)]
        short = (amount < 0 for node in nodes for amount in node.free.values())
        return any(short) or any(it.memory and it.free_memory < 0 for node in nodes for it in node.devices)

    def _probe(self) -> None:
        """Filter and score the newest asks on every node with room, twice and in two orders, while nothing changes."""
        keys = sorted((ask.key for ask in self._scheduler.pending()), key=lambda key: (len(key), key))[
            -MAX_PROBED_ASKS:
        ]
        self.spy.is_probe = True
        for key in keys:
            self._scheduler.scores(key)
        self._between_probes(keys)
        for key in reversed(keys):
            self._scheduler.scores(key)
        self.spy.is_probe = False

    def _between_probes(self, keys: Sequence[str]) -> None:
        pass


class ReserveUndoRun(Run):
    """Between two probes, reserves and unreserves each ask on its best node, as when a later plugin refuses."""

    def _between_probes(self, keys: Sequence[str]) -> None:
        for key in keys:
            for node in list(self._scheduler.scores(key))[:1]:
                self.spy.reserve_and_undo(
                    self._scheduler.find(key), self._scheduler.node(node), self._target.undo_rounds
                )


def loaded(config: Config | Mapping[str, Any] | None) -> Config:
    return _parsed(json.dumps(config)) if isinstance(config, Mapping) else load_config(config)


@lru_cache(8)
def _parsed(text: str) -> Config:
    return load_config(json.loads(text))


@lru_cache(1024)
def _expected_ask(pickled_size: bytes) -> Ask:
    resources, gpu = pickle.loads(pickled_size)
    return make_ask(resources, gpu=gpu)


def release_all_steps(calls: Sequence[Call]) -> list[Call]:
    """The steps that remove every application, which releases every allocation."""
    apps = dict.fromkeys(fields["id"] for name, fields in calls if name == "add_app")
    return [Call("remove_app", {"id": app}) for app in apps]


def resubmit_steps(calls: Sequence[Call]) -> list[Call]:
    """The steps that submit every application and ask again, with its original age, and then schedule."""
    now, end, again = 0.0, sum(fields.get("seconds", 0) for _, fields in calls), {}
    for name, fields in calls:
        now += fields.get("seconds", 0)
        if name in ("add_app", "ask"):
            age = {"created": now} if name == "ask" and now != end else {}
            again[name, fields.get("key") or fields["id"]] = Call(name, {**age, **fields})
    return [*again.values(), SCHEDULE]


def cluster_steps(calls: Sequence[Call]) -> list[Call]:
    """The steps that build the same cluster at the same time, without any that calls a plugin."""
    return [call for call in calls if call.name.endswith(_ABOUT_THE_CLUSTER)]
