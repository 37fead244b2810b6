"""Steps that combine every option of an ask with every kind of application, for the state machine."""

from collections.abc import Sequence
from typing import Any

from moorage._core import Resources
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.generate.drawing import Fields, ValueGenerator, given
from moorage.testing.generate.steps import StepGenerator

_BUDGETS = ("web", "db")


class CombiningGenerator(StepGenerator):
    """Adds to `StepGenerator` the calls and options that stress the engine more than a plugin's hooks."""

    def submit(self, rng: ValueGenerator) -> list[Call]:
        """Any kind of submission. In half of them, all asks or some have further options."""
        gangs = (
            self.equal_gangs,
            self.contend_with_gangs,
            self.outgrow_domain,
            self.gang,
            self.gang,
            self.placeholder_gang,
        )
        calls = rng.pick(gangs)(rng) if self.gangs and self.nodes and rng.one_in(2) else super().submit(rng)
        if not self.nodes or rng.one_in(2):
            return calls
        shared, spacing = self._options(rng), rng.pick((1, 1, 3))
        return [
            self._with(call, shared | self._options(rng)) if call.name == "ask" and rng.one_in(spacing) else call
            for call in calls
        ]

    def change_nodes(self, rng: ValueGenerator) -> list[Call]:
        if not self.nodes or rng.one_in(2):
            return super().change_nodes(rng)
        return rng.pick((self.relabel, self.relabel, self.resize, self.replace_node, self.set_overhead))(rng)

    def end_work(self, rng: ValueGenerator) -> list[Call]:
        if self.asks and rng.one_in(4):
            return rng.pick((self.withdraw, self.withdraw, self.set_budget))(rng)
        return super().end_work(rng)

    def relabel(self, rng: ValueGenerator) -> list[Call]:
        return self._update(rng, attributes=rng.each(rng.vocabulary.attributes))

    def resize(self, rng: ValueGenerator) -> list[Call]:
        return self._update(rng, capacity=rng.each(rng.vocabulary.capacity))

    def replace_node(self, rng: ValueGenerator) -> list[Call]:
        """With no cycle between them, the new node takes over the slot of the old one, and often its id."""
        return [*self.remove_node(rng), *self.add_node(rng)]

    def set_overhead(self, rng: ValueGenerator) -> list[Call]:
        resources = {} if rng.one_in(3) else rng.each(rng.vocabulary.requests)
        return [Call("set_overhead", {"id": rng.pick(list(self.nodes)), "resources": resources})]

    def set_budget(self, rng: ValueGenerator) -> list[Call]:
        return [Call("set_budget", given({"name": rng.pick(_BUDGETS), "allowed": rng.pick((0, 1, 2, None))}))]

    def withdraw(self, rng: ValueGenerator) -> list[Call]:
        del self.asks[key := rng.pick(list(self.asks))]
        return [Call("withdraw", {"key": key})]

    def equal_gangs(self, rng: ValueGenerator) -> list[Call]:
        """Gangs of one shape in one queue, which the engine parks together."""
        size, members = self._size(rng) | self._flags(rng), rng.pick((2, 3))
        size.pop("required_node", None)
        calls: list[Call] = []
        for _ in range(rng.pick((2, 3))):
            [app] = self.add_app(rng, gang={"min_members": members})
            calls.append(Call("add_app", {**calls[0].fields, "id": self.apps[-1]}) if calls else app)
            for _ in range(members + rng.one_in(6)):
                calls.append(self._ask(self.apps[-1], size | rng.each({"created": (None,) * 7 + (-100,)})))
        return calls

    def contend_with_gangs(self, rng: ValueGenerator) -> list[Call]:
        """A rigid or elastic gang starts, and then another gang, or a lone ask, wants its room."""
        name = next(iter(rng.vocabulary.capacity), "")
        wholes = [Resources(node["capacity"])[name] for node in self.nodes.values()]
        if not (part := max(wholes) // rng.pick((2, 2, 3))):
            return []
        places, size = min(6, int(sum(whole // part for whole in wholes))), {"resources": {name: part}}
        calls = self.add_app(rng, gang=self._gang_of(rng, rng.pick((places, 2, 1))))
        calls += [self._ask(self.apps[-1], size | {"priority": -1, "allow_preempt_self": True}) for _ in range(places)]
        members = rng.pick((2, 1, 3))
        calls += [SCHEDULE, *self.add_app(rng, **({"gang": self._gang_of(rng, members)} if members > 1 else {}))]
        wanted = {**self._labels(rng), **size, "allow_preempt_other": True, "created": -100}
        return [*calls, *(self._ask(self.apps[-1], wanted) for _ in range(members))]

    def outgrow_domain(self, rng: ValueGenerator) -> list[Call]:
        """An elastic gang fills its topology domain, and then nodes move between domains."""
        size, gang = self._size(rng), self._gang_of(rng, rng.pick((1, 2)))
        calls = [*self.add_app(rng, gang=gang), *(self._ask(self.apps[-1], size) for _ in range(5))]
        return [*calls, SCHEDULE, *self.relabel(rng), *[SCHEDULE] * rng.one_in(2), *self.relabel(rng)]

    def _gang_of(self, rng: ValueGenerator, members: int) -> Fields:
        attribute = rng.pick([None, *rng.vocabulary.attributes, *rng.vocabulary.attributes])
        return given({"min_members": members, rng.pick(("topology", "topology", "preferred_topology")): attribute})

    def _update(self, rng: ValueGenerator, **changes: Fields) -> list[Call]:
        name = rng.pick(list(self.nodes))
        self.nodes[name] = self.nodes[name] | changes
        return [Call("update_node", {"id": name, **changes})]

    def _options(self, rng: ValueGenerator) -> Fields:
        node = rng.pick(list(self.nodes))
        options: list[Fields] = [
            {"required_node": node},
            {"budgets": list(_BUDGETS[: rng.pick((1, 2))])},
            {"created": -100},
            {"node": node, **rng.each({"started": (None, 0)})},
            {"node": node, "terminating": True},
        ]
        # The model predicts every decision of a run without gangs, reservations and preemption, but not for these.
        if self.gangs or (self.config.reservations, self.config.preemption) != ("none", "none"):
            rights: Sequence[Any] = ({"allow_preempt_other": True, "created": -100}, {"allow_preempt_self": True})
            options += [{"nominated_node": node}, {"role": "leader"}, *rights]
        return rng.pick(options)

    def _with(self, call: Call, options: Fields) -> Call:
        fields = {**options, **call.fields}
        if "node" in fields and "devices" not in self.nodes[fields["node"]]:
            fields.pop("gpu", None)
        return Call(call.name, fields)
