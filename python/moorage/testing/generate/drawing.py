"""Drawing nodes, asks and queue trees from a vocabulary."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median_high
from typing import Any, TypeVar

from moorage._core import Resources
from moorage.testing.vocabulary import Vocabulary

Fields = dict[str, Any]
_T = TypeVar("_T")

GROUPS = ("eng", "ops")
_PROPERTIES: Mapping[str, Sequence[str]] = {
    "application.sort.policy": ("fair", "fifo"),
    "application.sort.priority": ("disabled",),
    "priority.offset": ("1", "-5", "10"),
    "priority.policy": ("fence",),
    "preemption.policy": ("fence", "disabled"),
    "preemption.delay": ("1s", "5s"),
}


def given(fields: Mapping[str, Any]) -> Fields:
    """Drop the fields that are `None` or empty, so that a printed case shows only what matters."""
    return {name: value for name, value in fields.items() if value is not None and value != {} and value != []}


class ValueGenerator:
    """Draws values. `below(n)` gives a random index below `n`; options are listed simplest first, for shrinking."""

    def __init__(self, below: Callable[[int], int], vocabulary: Vocabulary) -> None:
        self._below = below
        self.vocabulary = vocabulary

    def pick(self, options: Sequence[_T]) -> _T:
        return options[self._below(len(options))]

    def one_in(self, count: int) -> bool:
        return self.pick(range(count)) == count - 1

    def each(self, options: Mapping[str, Sequence[Any]]) -> Fields:
        return given({name: self.pick(values) for name, values in options.items()})

    def node(self) -> Fields:
        """The arguments of `add_node`, except the id."""
        return {"capacity": {}} | given({name: self._value(values) for name, values in self._node_parts().items()})

    def ask(self) -> Fields:
        """The arguments of `ask`, except the key and the application."""
        return {"resources": {}} | given({name: self._value(values) for name, values in self._ask_parts().items()})

    def node_like(self, other: Fields) -> Fields:
        return {"capacity": {}} | self._vary(other, self._node_parts())

    def ask_like(self, other: Fields) -> Fields:
        return {"resources": {}} | self._vary(other, self._ask_parts())

    def _node_parts(self) -> Fields:
        vocabulary = self.vocabulary
        return {"capacity": vocabulary.capacity, "attributes": vocabulary.attributes, "devices": vocabulary.devices}

    def _ask_parts(self) -> Fields:
        vocabulary = self.vocabulary
        sizes = {"resources": vocabulary.requests, "gpu": vocabulary.gpus}
        return {**sizes, "tags": vocabulary.tags, "priority": vocabulary.priorities, "duration": vocabulary.durations}

    def _value(self, options: Any) -> Any:
        return self.each(options) if isinstance(options, Mapping) else self.pick(options)

    def _vary(self, other: Fields, parts: Fields) -> Fields:
        """Copy `other` with one value redrawn. Inputs that differ in one value expose an incomplete signature."""
        places = [(name, key) for name, part in parts.items() for key in (part if isinstance(part, Mapping) else [""])]
        name, key = self.pick(places)
        value = given({**other.get(name, {}), key: self.pick(parts[name][key])}) if key else self.pick(parts[name])
        return given({**other, name: value})

    def queue_tree(self) -> list[Fields]:
        """The children of root. All trees use the same names, so that a scheduler can be reconfigured between them."""
        return [
            self._parent(name) if self.one_in(3) else self._queue(name, 1) for name in "abc"[: self.pick((2, 1, 3))]
        ]

    def _parent(self, name: str) -> Fields:
        parent, children = self._queue(name, 2), [self._queue(child, 1) for child in "xy"[: self.pick((2, 1))]]
        if "maxapplications" in parent:
            children = [{"maxapplications": 2, **child} for child in children]
        # If a parent's limit sets `maxapplications`, validation requires its children's limits to set it too.
        if any("maxapplications" in limit for limit in parent.get("limits", ())):
            for limit in (limit for child in children for limit in child.get("limits", ())):
                limit["maxapplications"] = 1
        return {**parent, "queues": children}

    def _queue(self, name: str, height: int) -> Fields:
        """`height` is 1 for a leaf and 2 for a parent, whose amounts are large enough for any children."""
        guaranteed, maximum = ((2, 4, 1), (4, 6, 8)) if height == 1 else ((8,), (8, 10))
        resources = {
            "guaranteed": self._amount(guaranteed) if self.one_in(2) else None,
            "max": self._amount(maximum) if self.one_in(2) else None,
        }
        properties = {key: self.pick(values) for key, values in _PROPERTIES.items() if self.one_in(6)}
        queue = {
            "name": name,
            "resources": given(resources),
            "maxapplications": height + self.pick((0, 1)) if self.one_in(5) else None,
            "properties": properties,
            "limits": self._limits(height) if self.one_in(3) else None,
        }
        return given(queue)

    def _limits(self, height: int) -> list[Fields]:
        user, group, anyone = {"users": [self.vocabulary.users[0]]}, {"groups": [GROUPS[0]]}, {"users": ["*"]}
        principals = self.pick([[anyone], [user], [group], [user, anyone], [group, {"groups": ["*"]}]])
        caps = self._amount((2, 4) if height == 1 else (4, 6))
        limit = {"maxapplications": height} if not caps or self.one_in(3) else {"maxresources": caps}
        return [{**principal, **limit} for principal in principals]

    def _amount(self, multiples: Sequence[int]) -> Fields:
        """A multiple of the median request, in the first resource that asks request."""
        for name, values in self.vocabulary.requests.items():
            amounts = [amount for value in values if value and (amount := Resources({name: value})[name])]
            if amounts:
                total = median_high(amounts) * self.pick(multiples)
                return {name: int(total) if total == int(total) else f"{round(total * 1000)}m"}
        return {}
