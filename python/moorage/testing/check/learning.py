"""A vocabulary that grows with what the plugins are seen to read."""

from __future__ import annotations

import decimal
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from moorage.errors import MoorageError
from moorage.framework.plugin import Plugin
from moorage.testing.check.literals import example_of, literals_of
from moorage.testing.check.proxies import AccessLog, LabelKey, LabelUse, TracingSpy
from moorage.testing.check.runs import CheckTarget, Run
from moorage.testing.generate.calls import Call
from moorage.testing.generate.drawing import ValueGenerator
from moorage.testing.generate.shrinking import Case
from moorage.testing.vocabulary import Labels, Vocabulary

MAX_GUESSES = 12
MAX_KEYS = 24
_ANY_TEXT = ("a", "b")
_NAMING = ("id", "key", "app", "node", "required_node")
_MAX_LITERAL = 63
_MAX_GUESSED_KEYS = 6
_UNPARSED = re.compile("could not convert string|invalid literal|'NoneType' object has no attribute 'group")
# Each of these differs from the first default device in one field, to test `sign_node`.
_DEVICE_VARIANTS = (
    {"count": 2, "model": "A100", "memory": "80Gi"},
    {"count": 2, "model": "L40", "memory": "40Gi"},
    [{"model": "A100", "memory": "40Gi"}, {"model": "A100", "memory": "40Gi", "healthy": False}],
)


class Learner:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.accesses = AccessLog()
        self.refused: dict[LabelKey, dict[str, None]] = {}
        """Guessed values that a plugin could not parse. They are not realistic input, so they are not drawn again."""
        literals = list(dict.fromkeys(literal for plugin in plugins for literal in literals_of(plugin)))
        texts = [example_of(it) for it in literals if isinstance(it, str) and len(it) <= _MAX_LITERAL and " " not in it]
        self._texts = [text for text in dict.fromkeys(texts) if text]
        self._fractions = sorted(it for it in literals if type(it) is float and 0 < it < 1 << 50)
        # Leave out 100: nearly every plugin has it as the highest score, and it is rarely a threshold.
        self._numbers = sorted(it for it in literals if type(it) is int and 2 < it < 1 << 50 and it != 100)

    def watch(self, target: CheckTarget, case: Case) -> Run:
        return Run(target, case, full_scan=True, spy=partial(TracingSpy, self.accesses))

    def is_bad_guess(self, target: CheckTarget, case: Case, given: Vocabulary) -> bool:
        """Whether the case faults only because the plugin cannot parse a label value that was guessed here."""
        fault = self.watch(target, case).fault
        error = fault and fault.__cause__
        if not isinstance(error, ValueError | LookupError | MoorageError | ArithmeticError | AttributeError):
            return False
        for place, value in reversed(self.accesses.recent):
            use, known = self.accesses.uses[place], getattr(given, place[0]).get(place[1], ())
            is_named = any(repr(form) in str(error) for form in (value, value.lower(), value.upper()))
            is_malformed = (
                isinstance(error, json.JSONDecodeError | decimal.InvalidOperation)
                or (use.is_split and type(error) in (ValueError, IndexError))
                or _UNPARSED.search(str(error))
            )
            if (is_named or is_malformed) and (value not in known or value in _ANY_TEXT):
                self.refused.setdefault(place, {})[value] = None
                return True
        return False

    def vocabulary(self, given: Vocabulary) -> Vocabulary:
        known = {*given.capacity, "vcore", "moorage/gpu"}
        resources = [name for name in self.accesses.resources if name not in known and name.strip()]
        models, users = (
            self._guesses((name, "")) if (name, "") in self.accesses.uses else [] for name in ("devices", "users")
        )
        models = [model for model in models if model not in _ANY_TEXT]
        devices: list[Any] = [{"count": 2, "model": model, "memory": "40Gi"} for model in models[:4]]
        devices += _DEVICE_VARIANTS if self.accesses.reads_devices and given == Vocabulary() else ()
        capacity = {**given.capacity, **dict.fromkeys(resources, (4, 8, 4, None, 0))}
        requests = {**given.requests, **dict.fromkeys(resources, (None, None, 1, 2))}
        # Sizes on either side of the plugin's own thresholds.
        for name, low, high in (("cpu", 8, 512), ("memory", 1 << 28, 1 << 50)):
            if name in self.accesses.resources and name in capacity and name in requests:
                limits = [number for number in self._numbers if low <= number <= high][:3]
                requests[name] = [*requests[name], *limits, *(limit + 1 for limit in limits)]
                capacity[name] = [*capacity[name], *(4 * limit for limit in limits for _ in range(2))]
        return replace(
            given,
            capacity=capacity,
            requests=requests,
            attributes=self._labels("attributes", given.attributes),
            tags=self._labels("tags", given.tags),
            devices=[*given.devices, *devices],
            priorities=[*given.priorities, *[number + 1 for number in self._numbers if 10 <= number < 1 << 30][:3]],
            users=[*given.users, *(user for user in users if user.isidentifier() and user not in _ANY_TEXT)],
        )

    def renamed(self, calls: Sequence[Call], dice: ValueGenerator) -> list[Call]:
        """The calls, with some ids, keys and roles replaced by names that the plugins compare them with."""
        names: dict[str, str] = {}
        for kind, step, field in (("node", "add_node", "id"), ("app", "add_app", "id"), ("ask", "ask", "key")):
            drawn = [call.fields[field] for call in calls if call.name == step]
            for guess in self._names((kind, "")):
                if drawn and guess not in (*drawn, *names.values()) and dice.one_in(2):
                    names[dice.pick(drawn[:8])] = guess
        roles = [*self._names(("role", "")), *_ANY_TEXT[:1], None, None] if ("role", "") in self.accesses.uses else []

        def rename(name: str, fields: Mapping[str, Any]) -> Call:
            known = {it: names.get(fields[it], fields[it]) for it in _NAMING if it in fields}
            role = dice.pick(roles) if roles and name == "ask" else None
            return Call(name, {**({"role": role} if role else {}), **fields, **known})

        return [rename(*call) for call in calls]

    def _names(self, place: LabelKey) -> list[str]:
        drawn = re.compile(r"(n|m|app|ask|other)\d+")
        return [it for it in self.accesses.uses.get(place, LabelUse()).expected if not drawn.fullmatch(it)][
            :MAX_GUESSES
        ]

    def keys_read(self, kind: str) -> list[str]:
        return [key for each, key in self.accesses.uses if each == kind and key][:MAX_KEYS]

    def _labels(self, kind: str, given: Labels) -> Labels:
        labels = dict(given)
        keys = self.keys_read(kind)
        if every := self.accesses.uses.get((kind, "")):
            # Lookups in a plugin's own copy of the labels cannot be traced, so guess keys from its literals.
            taken = {*self.accesses.resources, *(it for use in self.accesses.uses.values() for it in use.expected)}
            keys += [*every.expected, *[text for text in self._texts if text not in taken][:_MAX_GUESSED_KEYS]]
        for key in dict.fromkeys(keys):
            values = [*filter(None, labels.get(key, ())), *self._guesses((kind, key))]
            values = [value for value in dict.fromkeys(values) if value not in self.refused.get((kind, key), ())]
            expected = [value for value in values if value in self.accesses.uses.get((kind, key), LabelUse()).expected]
            labels[key] = [*[None] * max(1, len(values) // 2), *values, *expected]
        return labels

    def _guesses(self, place: LabelKey) -> list[str]:
        use = self.accesses.uses.get(place, LabelUse())
        guesses = list(use.expected)[:MAX_GUESSES]
        if use.number:
            numbers = ["1", "2", "0", *(str(it + step) for it in self._numbers[:3] for step in (0, 1))]
            numbers += ["0.5", *map(str, self._fractions[:3])] if use.number is float else []
            return [*numbers, *(guess for guess in guesses if guess.isdigit())]
        if use.is_looked_up or not (guesses or use.is_paired):
            # Exclude known keys from the values, unless the keys were guessed too and so may really be values.
            keys = [key for kind, key in self.accesses.uses if (kind, "") not in self.accesses.uses]
            taken = {place[1], *keys, *self.accesses.resources, *self.refused.get(place, ())}
            guesses += [text for text in self._texts if text not in taken][:MAX_GUESSES]
        # A plugin that has refused a guess may expect a number or a quantity, so offer those too.
        texts = _ANY_TEXT[: 1 if guesses and not use.is_paired else 2]
        return [*guesses, *texts, *["1", "2"] * (place in self.refused)]
