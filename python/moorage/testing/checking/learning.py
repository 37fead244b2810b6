"""A vocabulary that grows with what the plugins are seen to read."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import Any

from moorage.errors import MoorageError
from moorage.plugins.base import Plugin
from moorage.testing.checking.lenses import Place, Reader, Readings, Use
from moorage.testing.checking.runs import Run, Subject
from moorage.testing.shrinking import Case
from moorage.testing.vocabulary import Labels, Vocabulary

MAX_GUESSES = 12
MAX_KEYS = 24
_ANY_TEXT = ("a", "b")
_MAX_LITERAL = 63
_MAX_DEPTH = 4


class Learner:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.readings = Readings()
        self.refused: dict[Place, dict[str, None]] = {}
        """Guessed values that a plugin could not parse. They are no ordinary input, so they are not drawn again."""
        literals = list(dict.fromkeys(literal for plugin in plugins for literal in _literals_of(plugin)))
        self._texts = [it for it in literals if isinstance(it, str) and 0 < len(it) <= _MAX_LITERAL and " " not in it]
        # Nearly every plugin holds the highest score, and it is rarely a threshold.
        self._numbers = sorted(it for it in literals if type(it) is int and 2 < it < 1 << 50 and it != 100)

    def watch(self, subject: Subject, case: Case) -> Run:
        return Run(subject, case, full_scan=True, spy=partial(Reader, self.readings))

    def is_bad_guess(self, subject: Subject, case: Case, given: Vocabulary) -> bool:
        """Whether the fault in this case comes of parsing a value that was made up here."""
        fault = self.watch(subject, case).fault
        error = fault and fault.__cause__
        if not isinstance(error, ValueError | LookupError | MoorageError | ArithmeticError):
            return False
        for place, value in reversed(self.readings.recent):
            use, known = self.readings.uses[place], getattr(given, place[0]).get(place[1], ())
            is_named = any(repr(form) in str(error) for form in (value, value.lower(), value.upper()))
            is_malformed = isinstance(error, json.JSONDecodeError) or (
                use.is_split and type(error) in (ValueError, IndexError)
            )
            if (is_named or is_malformed) and (value not in known or value in _ANY_TEXT):
                self.refused.setdefault(place, {})[value] = None
                return True
        return False

    def vocabulary(self, given: Vocabulary) -> Vocabulary:
        known = {*given.capacity, "vcore", "moorage/gpu"}
        resources = [name for name in self.readings.resources if name not in known and name.strip()]
        models, users = (
            self._guesses((name, "")) if (name, "") in self.readings.uses else [] for name in ("devices", "users")
        )
        models = [model for model in models if model not in _ANY_TEXT]
        capacity = {**given.capacity, **dict.fromkeys(resources, (4, 8, 4, None, 0))}
        requests = {**given.requests, **dict.fromkeys(resources, (None, None, 1, 2))}
        # Sizes on either side of the plugin's own thresholds.
        for name, low, high in (("cpu", 8, 512), ("memory", 1 << 28, 1 << 50)):
            if name in self.readings.resources and name in capacity and name in requests:
                limits = [number for number in self._numbers if low <= number <= high][:3]
                requests[name] = [*requests[name], *(limit + 1 for limit in limits)]
                capacity[name] = [*capacity[name], *(4 * limit for limit in limits for _ in range(2))]
        return replace(
            given,
            capacity=capacity,
            requests=requests,
            attributes=self._labels("attributes", given.attributes),
            tags=self._labels("tags", given.tags),
            devices=[*given.devices, *({"count": 2, "model": model, "memory": "40Gi"} for model in models[:4])],
            priorities=[*given.priorities, *[number + 1 for number in self._numbers if 10 <= number < 1 << 30][:3]],
            users=[*given.users, *(user for user in users if user.isidentifier() and user not in _ANY_TEXT)],
        )

    def keys_read(self, kind: str) -> list[str]:
        return [key for each, key in self.readings.uses if each == kind and key][:MAX_KEYS]

    def _labels(self, kind: str, given: Labels) -> Labels:
        labels = dict(given)
        for key in dict.fromkeys([*self.keys_read(kind), *self.readings.uses.get((kind, ""), Use()).expected]):
            values = [*filter(None, labels.get(key, ())), *self._guesses((kind, key))]
            values = [value for value in dict.fromkeys(values) if value not in self.refused.get((kind, key), ())]
            labels[key] = [None] * max(1, len(values) // 2) + [*values]
        return labels

    def _guesses(self, place: Place) -> list[str]:
        use = self.readings.uses.get(place, Use())
        guesses = list(use.expected)[:MAX_GUESSES]
        if use.number:
            numbers = ["1", "2", "0", *["0.5"] * (use.number is float), *(str(it + 1) for it in self._numbers[:3])]
            return [*numbers, *(guess for guess in guesses if guess.isdigit())]
        if use.is_looked_up or not (guesses or use.is_paired):
            keys, refused = (
                {key for _, key in self.readings.uses} | {*self.readings.resources},
                self.refused.get(place, ()),
            )
            guesses += [text for text in self._texts if text not in keys and text not in refused][:MAX_GUESSES]
        # What parses none of these may take a number or a quantity.
        return [
            *guesses,
            *_ANY_TEXT[: 1 if guesses and not use.is_paired else 2],
            *["1", "2"] * (place in self.refused),
        ]


def _literals_of(plugin: Plugin) -> Iterator[Any]:
    """The values written into a plugin's own classes and their modules, or given to it."""
    yield from _literals(list(vars(plugin).values()))
    for owner in type(plugin).__mro__:
        if owner is not object and not owner.__module__.startswith("moorage."):
            yield from _literals(_public(vars(owner)))
            functions = [each for each in vars(owner).values() if inspect.isfunction(each)]
            yield from (it for function in functions for it in _literals(_globals_used(function)))


def _globals_used(function: Any, depth: int = 0) -> list[Any]:
    names = [name for code in _codes(function.__code__) for name in code.co_names]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    helpers = [it for it in used if inspect.isfunction(it) and it.__globals__ is function.__globals__]
    return used + [it for helper in helpers if depth < _MAX_DEPTH for it in _globals_used(helper, depth + 1)]


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in _codes(each))]


def _public(names: Mapping[str, Any]) -> list[Any]:
    return [value for name, value in names.items() if name == "__init__" or not name.startswith("__")]


def _literals(values: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    for value in values if depth <= _MAX_DEPTH else ():
        if isinstance(value, str | int):
            yield value
        elif isinstance(value, Mapping):
            yield from _literals([*value.keys(), *value.values()], depth + 1)
        elif isinstance(value, list | tuple):
            yield from _literals(value, depth + 1)
        elif isinstance(value, set | frozenset):
            yield from _literals(sorted(value, key=repr), depth + 1)
        elif inspect.isfunction(value):
            yield from _literals([code.co_consts for code in _codes(value.__code__)] + [value.__defaults__], depth + 1)
