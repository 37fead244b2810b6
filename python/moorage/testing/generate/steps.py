"""Generating the calls that a resource manager makes. A move is a short burst of related calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from operator import add
from typing import Any, TypeVar

from moorage._core import Resources
from moorage.config import Config
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.drawing import GROUPS, Fields, ValueGenerator, given

# Clock steps on either side of each timer: backoff, reservations, preemption, idle applications, holds and gangs.
_SECONDS = (1, 3, 0.5, 2, 15, 31, 61, 1000)
# Registration order, bytewise order and numeric order all differ for these ids, which exposes a wrong tie-break.
_NODE_IDS = ("n1", "n2", "n10", "m3", "n4", "n5")


@dataclass
class StepGenerator:
    """Generates steps, and tracks the nodes, applications and asks that they create. It sees no decisions."""

    config: Config
    gangs: bool = True
    nodes: dict[str, Fields] = field(default_factory=dict)
    apps: list[str] = field(default_factory=list)
    asks: dict[str, str] = field(default_factory=dict)
    """The application of each key."""
    foreign: list[str] = field(default_factory=list)
    _sizes: list[Fields] = field(default_factory=list)
    _numbers: dict[str, count[int]] = field(default_factory=dict)

    def steps(self, rng: ValueGenerator, max_moves: int) -> list[Call]:
        """The steps of a whole scenario, ending with a cycle."""
        calls = [*self.initial_cluster(rng), *rng.pick((self.ask, self.similar_asks))(rng), *[SCHEDULE] * rng.one_in(2)]
        moves = (
            StepGenerator.submit,
            StepGenerator.submit,
            StepGenerator.submit,
            StepGenerator.change_nodes,
            StepGenerator.change_nodes,
            StepGenerator.end_work,
            StepGenerator.wait,
        )
        for _ in range(rng.pick(range(max_moves + 1))):
            calls += then_schedule(rng.pick(moves), self, rng)
        return calls if calls[-1] == SCHEDULE else [*calls, SCHEDULE]

    def initial_cluster(self, rng: ValueGenerator) -> list[Call]:
        nodes = [call for _ in range(rng.pick((1, 2, 3, 4))) for call in self.add_node(rng)]
        return nodes + [call for _ in range(rng.pick((1, 2, 3))) for call in self.add_app(rng)]

    def submit(self, rng: ValueGenerator) -> list[Call]:
        """New applications and asks."""
        if not self.apps:
            return self.add_app(rng)
        kinds = [self.ask, self.ask, self.ask, self.similar_asks, self.add_app, self.recover]
        kinds += [self.contend] * (self.config.preemption != "none")
        return rng.pick([*kinds, self.gang, self.placeholder_gang] if self.gangs else kinds)(rng)

    def change_nodes(self, rng: ValueGenerator) -> list[Call]:
        """Add, update, drain or remove a node, or change another scheduler's work on one."""
        if not self.nodes:
            return self.add_node(rng)
        kinds = [self.update_node, self.update_node, self.add_node, self.drain, self.occupy, self.vacate]
        return rng.pick([*kinds, self.remove_node])(rng)

    def end_work(self, rng: ValueGenerator) -> list[Call]:
        """Release, refuse, terminate or confirm some work, or end an application."""
        kinds = [self.release, self.release, self.release, self.release, self.confirm, self.refuse, self.terminate]
        return rng.pick([*kinds, self.end_app])(rng) if self.asks else []

    def wait(self, rng: ValueGenerator) -> list[Call]:
        """Advance the clock, and sometimes confirm the releases that the scheduler has requested."""
        return [Call("advance", {"seconds": rng.pick(_SECONDS)}), *([Call("confirm", {})] * rng.one_in(2))]

    def add_node(self, rng: ValueGenerator) -> list[Call]:
        if not (free := [name for name in _NODE_IDS if name not in self.nodes]):
            return []
        alike = self.nodes and rng.one_in(2)
        self.nodes[free[0]] = rng.node_like(rng.pick(list(self.nodes.values()))) if alike else rng.node()
        return [Call("add_node", given({"id": free[0], "partition": self._partition()}) | self.nodes[free[0]])]

    def update_node(self, rng: ValueGenerator) -> list[Call]:
        name = rng.pick(list(self.nodes))
        old, new = self.nodes[name], rng.node_like(self.nodes[name])
        self.nodes[name] = new
        emptied: Fields = {"capacity": {}, "attributes": {}, "devices": 0}
        changes = {part: new.get(part, empty) for part, empty in emptied.items() if new.get(part) != old.get(part)}
        return [Call("update_node", {"id": name, **changes})] if changes else []

    def drain(self, rng: ValueGenerator) -> list[Call]:
        return [Call(rng.pick(("undrain_node", "drain_node")), {"id": rng.pick(list(self.nodes))})]

    def remove_node(self, rng: ValueGenerator) -> list[Call]:
        del self.nodes[name := rng.pick(list(self.nodes))]
        return [Call("remove_node", {"id": name})]

    def occupy(self, rng: ValueGenerator) -> list[Call]:
        self.foreign.append(key := self._name("other"))
        return [Call("occupy", {"key": key, **self._running(rng)})]

    def vacate(self, rng: ValueGenerator) -> list[Call]:
        if not self.foreign:
            return []
        self.foreign.remove(key := rng.pick(self.foreign))
        return [Call("vacate", {"key": key})]

    def add_app(self, rng: ValueGenerator, **gang: Any) -> list[Call]:
        self.apps.append(name := self._name("app"))
        leaves = [queue.path for queue in self.config.partitions[0].root.walk() if queue.leaf]
        app = {
            "id": name,
            "queue": rng.pick(leaves or [None]),
            "user": rng.pick(rng.vocabulary.users),
            "groups": rng.pick([None, [GROUPS[0]], [GROUPS[1]], list(GROUPS)]),
            "tags": rng.each(rng.vocabulary.tags),
            "partition": self._partition(),
        }
        return [Call("add_app", given(app) | gang)]

    def end_app(self, rng: ValueGenerator) -> list[Call]:
        self.apps.remove(name := rng.pick(self.apps))
        self.asks = {key: app for key, app in self.asks.items() if app != name}
        return [Call(rng.pick(("remove_app", "fail_app")), {"id": name})]

    def ask(self, rng: ValueGenerator) -> list[Call]:
        calls = []
        for _ in range(rng.pick((1, 2, 3, 4))):
            fields = self._size(rng) | self._flags(rng)
            calls += [self._ask(rng.pick(self.apps), fields) for _ in range(rng.pick((1, 1, 1, 2, 3)))]
        return calls

    def similar_asks(self, rng: ValueGenerator) -> list[Call]:
        """Asks that each differ from the first in one value at most."""
        app, first = rng.pick(self.apps), rng.ask()
        return [self._ask(app, size) for size in (first, *(rng.ask_like(first) for _ in range(rng.pick((4, 9)))))]

    def recover(self, rng: ValueGenerator) -> list[Call]:
        return [self._ask(rng.pick(self.apps), self._running(rng))] if self.nodes else []

    def contend(self, rng: ValueGenerator) -> list[Call]:
        """Provoke preemption: one application fills the nodes, and another asks with its delay already over."""
        name = next(iter(rng.vocabulary.capacity), "")
        wholes = sorted((Resources(node["capacity"])[name] for node in self.nodes.values()), reverse=True)
        if not (parts := [{name: whole // 2} for whole in wholes if whole >= 2 for _ in range(2)]):
            return []
        calls = self.add_app(rng)
        for part in parts:
            flags = rng.each({"priority": (None, None, -1), "allow_preempt_self": (True, True, True, None)})
            calls.append(self._ask(self.apps[-1], {**self._labels(rng), "resources": part, **flags}))
        calls += [SCHEDULE, *self.add_app(rng)]
        wanted = {**self._labels(rng), "resources": parts[-1], "allow_preempt_other": True, "created": -100}
        return [*calls, *(self._ask(self.apps[-1], wanted) for _ in range(rng.pick((1, 2))))]

    def gang(self, rng: ValueGenerator) -> list[Call]:
        """A gang application, with exactly its minimum of members, two more or one fewer."""
        size, members = self._size(rng) | self._flags(rng), rng.pick((2, 3, 1, 4))
        size.pop("required_node", None)
        attribute = rng.pick([None, None, *rng.vocabulary.attributes])
        gang = {"min_members": members, rng.pick(("topology", "preferred_topology")): attribute}
        has_leader = rng.one_in(3)
        calls = self.add_app(rng, gang=given({**gang, "roles": {"leader": 1} if has_leader else None}))
        for number in range(rng.pick((members, members, members + 2, members - 1))):
            role = {"role": "leader"} if has_leader and number == members - 1 else {}
            calls.append(self._ask(self.apps[-1], (rng.ask_like(size) if rng.one_in(4) else size) | role))
        return calls

    def placeholder_gang(self, rng: ValueGenerator) -> list[Call]:
        """An application, its placeholders, and the members that replace them, some of another size."""
        size, members = self._size(rng), rng.pick((2, 1, 3))
        total = reduce(add, [Resources(size["resources"])] * members)
        style = rng.each({"gang_style": (None, "Hard"), "placeholder_timeout": (None, 2, 20)})
        calls = self.add_app(rng, placeholder_ask=dict(total.items()), **style)
        app, size = self.apps[-1], {**size, "task_group": "workers"}
        calls += [self._ask(app, {**size, "placeholder": True}) for _ in range(members)]
        calls += [SCHEDULE] * rng.one_in(2)
        for _ in range(rng.pick((members, 1, members + 1))):
            calls.append(self._ask(app, rng.ask_like(size) if rng.one_in(3) else size))
        return calls

    def release(self, rng: ValueGenerator) -> list[Call]:
        key = rng.pick(list(self.asks))
        return [Call("release", {"app": self.asks.pop(key), "key": key})]

    def refuse(self, rng: ValueGenerator) -> list[Call]:
        return [Call("refuse", {"key": rng.pick(list(self.asks))})]

    def terminate(self, rng: ValueGenerator) -> list[Call]:
        return [Call("terminate", {"key": rng.pick(list(self.asks))})]

    def confirm(self, rng: ValueGenerator) -> list[Call]:
        return [Call("confirm", given({"key": rng.pick([None, *self.asks])}))]

    def _ask(self, app: str, fields: Mapping[str, Any]) -> Call:
        self.asks[key := self._name("ask")] = app
        return Call("ask", {"key": key, "app": app, **fields})

    def _size(self, rng: ValueGenerator) -> Fields:
        self._sizes.append(rng.ask_like(rng.pick(self._sizes)) if self._sizes and rng.one_in(2) else rng.ask())
        return self._sizes[-1]

    def _labels(self, rng: ValueGenerator) -> Fields:
        return given({"tags": rng.each(rng.vocabulary.tags)})

    def _flags(self, rng: ValueGenerator) -> Fields:
        flags: dict[str, Sequence[Any]] = {
            "created": (None, None, None, -100, -1),
            "required_node": (*[None] * 8, *_NODE_IDS[:2]),
        }
        if self.config.preemption != "none":
            flags |= {"allow_preempt_self": (None, True), "allow_preempt_other": (None, True)}
            flags["originator"] = (None, None, None, True)
        return rng.each(flags)

    def _running(self, rng: ValueGenerator) -> Fields:
        name, size = rng.pick(list(self.nodes)), self._size(rng)
        kept = ("resources", "tags", "priority", "duration", *["gpu"] * ("devices" in self.nodes[name]))
        return {"node": name, **{part: size[part] for part in kept if part in size}}

    def _partition(self) -> str | None:
        name = self.config.partitions[0].name
        return None if name == "default" else name

    def _name(self, kind: str) -> str:
        return f"{kind}{next(self._numbers.setdefault(kind, count(1)))}"


_Steps = TypeVar("_Steps", bound=StepGenerator)
Move = Callable[[_Steps, ValueGenerator], Iterable[Call]]


def then_schedule(move: Move[_Steps], steps: _Steps, rng: ValueGenerator) -> list[Call]:
    """Most moves are followed by a cycle, and some are not, so that changes also pile up."""
    return [*move(steps, rng), *[SCHEDULE] * rng.pick((1, 1, 0))]
