"""Drawing what a resource manager does next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from operator import add
from typing import Any

from moorage._core import Resources
from moorage.config import Config
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.drawing import GROUPS, Dice, Fields, given

# Around each timer: a pause after a fault, reservations, preemption, idle applications, holds and gangs.
_SECONDS = (1, 3, 0.5, 2, 15, 31, 61, 1000)
# Bytewise order differs from this one, and from the order of the numbers.
_NODE_IDS = ("n1", "n2", "n10", "m3", "n4", "n5")


@dataclass
class Cast:
    """The names that steps may refer to. It follows the steps that it draws, but cannot know the decisions."""

    config: Config
    gangs: bool = True
    nodes: dict[str, Fields] = field(default_factory=dict)
    apps: list[str] = field(default_factory=list)
    asks: dict[str, str] = field(default_factory=dict)
    """The application of each key."""
    foreign: list[str] = field(default_factory=list)
    _sizes: list[Fields] = field(default_factory=list)
    _numbers: dict[str, count[int]] = field(default_factory=dict)

    def story(self, dice: Dice, max_moves: int) -> list[Call]:
        """A whole scenario."""
        calls = [*self.opening(dice), *dice.pick((self.ask, self.twins))(dice), *[SCHEDULE] * dice.one_in(2)]
        moves = (Cast.submit, Cast.submit, Cast.submit, Cast.change_nodes, Cast.change_nodes, Cast.end_work, Cast.wait)
        for _ in range(dice.pick(range(max_moves + 1))):
            calls += then_schedule(dice.pick(moves), self, dice)
        return calls if calls[-1] == SCHEDULE else [*calls, SCHEDULE]

    def opening(self, dice: Dice) -> list[Call]:
        nodes = [call for _ in range(dice.pick((1, 2, 3, 4))) for call in self.add_node(dice)]
        return nodes + [call for _ in range(dice.pick((1, 2, 3))) for call in self.add_app(dice)]

    def submit(self, dice: Dice) -> list[Call]:
        """New applications and asks."""
        if not self.apps:
            return self.add_app(dice)
        kinds = [self.ask, self.ask, self.ask, self.twins, self.add_app, self.recover]
        kinds += [self.contend] * (self.config.preemption != "none")
        return dice.pick([*kinds, self.gang, self.placeholder_gang] if self.gangs else kinds)(dice)

    def change_nodes(self, dice: Dice) -> list[Call]:
        """Nodes that come, change and go, and other schedulers' work on them."""
        if not self.nodes:
            return self.add_node(dice)
        kinds = [self.update_node, self.update_node, self.add_node, self.drain, self.occupy, self.vacate]
        return dice.pick([*kinds, self.remove_node])(dice)

    def end_work(self, dice: Dice) -> list[Call]:
        """Work that is released, refused or confirmed gone, and applications that end."""
        kinds = [self.release, self.release, self.release, self.release, self.confirm, self.refuse, self.terminate]
        return dice.pick([*kinds, self.end_app])(dice) if self.asks else []

    def wait(self, dice: Dice) -> list[Call]:
        """Time passes, and the resource manager may catch up with the releases asked of it."""
        return [Call("advance", {"seconds": dice.pick(_SECONDS)}), *([Call("confirm", {})] * dice.one_in(2))]

    def add_node(self, dice: Dice) -> list[Call]:
        if not (free := [name for name in _NODE_IDS if name not in self.nodes]):
            return []
        alike = self.nodes and dice.one_in(2)
        self.nodes[free[0]] = dice.node_like(dice.pick(list(self.nodes.values()))) if alike else dice.node()
        return [Call("add_node", given({"id": free[0], "partition": self._partition()}) | self.nodes[free[0]])]

    def update_node(self, dice: Dice) -> list[Call]:
        name = dice.pick(list(self.nodes))
        old, new = self.nodes[name], dice.node_like(self.nodes[name])
        self.nodes[name] = new
        emptied: Fields = {"capacity": {}, "attributes": {}, "devices": 0}
        changes = {part: new.get(part, empty) for part, empty in emptied.items() if new.get(part) != old.get(part)}
        return [Call("update_node", {"id": name, **changes})] if changes else []

    def drain(self, dice: Dice) -> list[Call]:
        return [Call(dice.pick(("undrain_node", "drain_node")), {"id": dice.pick(list(self.nodes))})]

    def remove_node(self, dice: Dice) -> list[Call]:
        del self.nodes[name := dice.pick(list(self.nodes))]
        return [Call("remove_node", {"id": name})]

    def occupy(self, dice: Dice) -> list[Call]:
        self.foreign.append(key := self._name("other"))
        return [Call("occupy", {"key": key, **self._running(dice)})]

    def vacate(self, dice: Dice) -> list[Call]:
        if not self.foreign:
            return []
        self.foreign.remove(key := dice.pick(self.foreign))
        return [Call("vacate", {"key": key})]

    def add_app(self, dice: Dice, **gang: Any) -> list[Call]:
        self.apps.append(name := self._name("app"))
        leaves = [queue.path for queue in self.config.partitions[0].root.walk() if queue.leaf]
        app = {
            "id": name,
            "queue": dice.pick(leaves or [None]),
            "user": dice.pick(dice.vocabulary.users),
            "groups": dice.pick([None, [GROUPS[0]], [GROUPS[1]], list(GROUPS)]),
            "tags": dice.each(dice.vocabulary.tags),
            "partition": self._partition(),
        }
        return [Call("add_app", given(app) | gang)]

    def end_app(self, dice: Dice) -> list[Call]:
        self.apps.remove(name := dice.pick(self.apps))
        self.asks = {key: app for key, app in self.asks.items() if app != name}
        return [Call(dice.pick(("remove_app", "fail_app")), {"id": name})]

    def ask(self, dice: Dice) -> list[Call]:
        calls = []
        for _ in range(dice.pick((1, 2, 3, 4))):
            fields = self._size(dice) | self._flags(dice)
            calls += [self._ask(dice.pick(self.apps), fields) for _ in range(dice.pick((1, 1, 1, 2, 3)))]
        return calls

    def twins(self, dice: Dice) -> list[Call]:
        """Asks that each differ from the first in one value at most."""
        app, first = dice.pick(self.apps), dice.ask()
        return [self._ask(app, size) for size in (first, *(dice.ask_like(first) for _ in range(dice.pick((4, 9)))))]

    def recover(self, dice: Dice) -> list[Call]:
        return [self._ask(dice.pick(self.apps), self._running(dice))] if self.nodes else []

    def contend(self, dice: Dice) -> list[Call]:
        """One application fills the nodes, and another that has long waited wants their room."""
        name = next(iter(dice.vocabulary.capacity), "")
        wholes = sorted((Resources(node["capacity"])[name] for node in self.nodes.values()), reverse=True)
        if not (parts := [{name: whole // 2} for whole in wholes if whole >= 2 for _ in range(2)]):
            return []
        calls = self.add_app(dice)
        for part in parts:
            flags = dice.each({"priority": (None, None, -1), "allow_preempt_self": (True, True, True, None)})
            calls.append(self._ask(self.apps[-1], {**self._labels(dice), "resources": part, **flags}))
        calls += [SCHEDULE, *self.add_app(dice)]
        wanted = {**self._labels(dice), "resources": parts[-1], "allow_preempt_other": True, "created": -100}
        return [*calls, *(self._ask(self.apps[-1], wanted) for _ in range(dice.pick((1, 2))))]

    def gang(self, dice: Dice) -> list[Call]:
        """An application whose members start together, and about as many of them as it needs."""
        size, members = self._size(dice) | self._flags(dice), dice.pick((2, 3, 1, 4))
        size.pop("required_node", None)
        attribute = dice.pick([None, None, *dice.vocabulary.attributes])
        gang = {"min_members": members, dice.pick(("topology", "preferred_topology")): attribute}
        has_leader = dice.one_in(3)
        calls = self.add_app(dice, gang=given({**gang, "roles": {"leader": 1} if has_leader else None}))
        for number in range(dice.pick((members, members, members + 2, members - 1))):
            role = {"role": "leader"} if has_leader and number == members - 1 else {}
            calls.append(self._ask(self.apps[-1], (dice.ask_like(size) if dice.one_in(4) else size) | role))
        return calls

    def placeholder_gang(self, dice: Dice) -> list[Call]:
        """An application, its placeholders, and the members that replace them, some of another size."""
        size, members = self._size(dice), dice.pick((2, 1, 3))
        total = reduce(add, [Resources(size["resources"])] * members)
        style = dice.each({"gang_style": (None, "Hard"), "placeholder_timeout": (None, 2, 20)})
        calls = self.add_app(dice, placeholder_ask=dict(total.items()), **style)
        app, size = self.apps[-1], {**size, "task_group": "workers"}
        calls += [self._ask(app, {**size, "placeholder": True}) for _ in range(members)]
        calls += [SCHEDULE] * dice.one_in(2)
        for _ in range(dice.pick((members, 1, members + 1))):
            calls.append(self._ask(app, dice.ask_like(size) if dice.one_in(3) else size))
        return calls

    def release(self, dice: Dice) -> list[Call]:
        key = dice.pick(list(self.asks))
        return [Call("release", {"app": self.asks.pop(key), "key": key})]

    def refuse(self, dice: Dice) -> list[Call]:
        return [Call("refuse", {"key": dice.pick(list(self.asks))})]

    def terminate(self, dice: Dice) -> list[Call]:
        return [Call("terminate", {"key": dice.pick(list(self.asks))})]

    def confirm(self, dice: Dice) -> list[Call]:
        return [Call("confirm", given({"key": dice.pick([None, *self.asks])}))]

    def _ask(self, app: str, fields: Mapping[str, Any]) -> Call:
        self.asks[key := self._name("ask")] = app
        return Call("ask", {"key": key, "app": app, **fields})

    def _size(self, dice: Dice) -> Fields:
        self._sizes.append(dice.ask_like(dice.pick(self._sizes)) if self._sizes and dice.one_in(2) else dice.ask())
        return self._sizes[-1]

    def _labels(self, dice: Dice) -> Fields:
        return given({"tags": dice.each(dice.vocabulary.tags)})

    def _flags(self, dice: Dice) -> Fields:
        flags: dict[str, Sequence[Any]] = {
            "created": (None, None, None, -100, -1),
            "required_node": (*[None] * 8, *_NODE_IDS[:2]),
        }
        if self.config.preemption != "none":
            flags |= {"allow_preempt_self": (None, True), "allow_preempt_other": (None, True)}
            flags["originator"] = (None, None, None, True)
        return dice.each(flags)

    def _running(self, dice: Dice) -> Fields:
        name, size = dice.pick(list(self.nodes)), self._size(dice)
        kept = ("resources", "tags", "priority", "duration", *["gpu"] * ("devices" in self.nodes[name]))
        return {"node": name, **{part: size[part] for part in kept if part in size}}

    def _partition(self) -> str | None:
        name = self.config.partitions[0].name
        return None if name == "default" else name

    def _name(self, kind: str) -> str:
        return f"{kind}{next(self._numbers.setdefault(kind, count(1)))}"


Move = Callable[[Cast, Dice], Iterable[Call]]


def then_schedule(move: Move, cast: Cast, dice: Dice) -> list[Call]:
    """Most moves are followed by a cycle, and some are not, so that changes also pile up."""
    return [*move(cast, dice), *[SCHEDULE] * dice.pick((1, 1, 0))]
