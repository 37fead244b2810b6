"""A scenario, such as a recording of a live cluster, read as nodes and a workload."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from moorage._core import Node, Resources
from moorage.errors import NotFoundError
from moorage.files import StrPath
from moorage.scenario import Scenario, Turn
from moorage.scheduler import Scheduler
from moorage.sim.model import Job, Machine


def recognises(text: str) -> bool:
    """Whether the text is YAML or JSON with the key `steps`, and adds a node or an application."""
    adds = "add_node" in text or "add_app" in text
    return adds and re.search(r'^steps:|"steps"\s*:\s*\[', text, re.MULTILINE) is not None


def read_recording(path: StrPath) -> tuple[list[Machine], list[Job]]:
    """The scenario is played, because its steps say when an ask ended but not when it started."""
    reader = _Reader()
    for turn in Scenario.load(path).play():
        reader.follow(turn)
    return list(reader.machines.values()), reader.jobs


def _machine(node: Node) -> Machine:
    model = node.devices[0].model if node.devices else ""
    return Machine(node.id, node.capacity, len(node.devices), model, dict(node.attributes) or None)


@dataclass(slots=True)
class _Open:
    """An ask that the resource manager has not released."""

    index: int
    started: float | None = None


class _Reader:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.jobs: list[Job] = []
        self._open: dict[str, dict[str, _Open]] = {}
        self._gangs: dict[str, str] = {}
        self._names: Counter[str] = Counter()

    def follow(self, turn: Turn) -> None:
        fields, scheduler = turn.step.fields, turn.scheduler
        match turn.step.name:
            case "add_node" | "update_node":
                self.machines[fields["id"]] = _machine(scheduler.node(fields["id"]))
            case "add_app" if fields["id"] not in self._open:
                self._open[fields["id"]] = {}
                if fields.get("gang") or fields.get("placeholder_ask"):
                    self._gangs[fields["id"]] = self._unique(fields["id"])
            case "ask" if fields["key"] not in self._open.get(fields["app"], ()):
                self._ask(scheduler, fields["key"], fields["app"])
            case "occupy":
                self._skip(fields["key"], "another scheduler's work")
            case "release" if ask := self._open.get(fields["app"], {}).pop(fields["key"], None):
                self._end(ask, scheduler.now)
            case "remove_app" | "fail_app":
                self._gangs.pop(fields["id"], None)
                for each in self._open.pop(fields["id"], {}).values():
                    self._end(each, scheduler.now)
        for decision in turn.decisions:
            if decision.kind == "allocation" and (ask := self._open.get(decision.app, {}).get(decision.key or "")):
                ask.started = decision.time

    def _ask(self, scheduler: Scheduler, key: str, app: str) -> None:
        try:
            ask, owner = scheduler.find(key), scheduler.app(app)
        except NotFoundError:
            self._skip(key, "an ask that was rejected")
            return
        if ask.placeholder:
            self._skip(key, "a placeholder")
            return
        self._open[app][key] = _Open(len(self.jobs))
        job = Job(
            self._unique(key),
            ask.resources,
            ask.gpu,
            arrival=scheduler.now,
            duration=ask.duration,
            queue=owner.queue,
            user=owner.user,
            groups=tuple(owner.groups),
            priority=ask.priority,
            gang=self._gangs.get(app),
            allow_preempt_self=ask.allow_preempt_self,
            allow_preempt_other=ask.allow_preempt_other,
            tags={**owner.tags, **ask.tags} or None,
        )
        self.jobs.append(job)

    def _end(self, ask: _Open, now: float) -> None:
        job = self.jobs[ask.index]
        since = job.arrival if ask.started is None else ask.started
        self.jobs[ask.index] = replace(job, duration=round(now - (since or 0.0), 6))

    def _skip(self, key: str, reason: str) -> None:
        self.jobs.append(Job(key, Resources(), unusable=reason))

    def _unique(self, name: str) -> str:
        """A key may be used again after its release."""
        self._names[name] += 1
        return name if self._names[name] == 1 else self._unique(f"{name}#{self._names[name]}")
