"""Making a failing case small, by leaving things out of it.

Hypothesis shrinks the choices behind a case, which takes minutes where each step is drawn from the state before it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from moorage.testing.generate.calls import Call

SHRINKING_SECONDS = 10
_NEEDED = frozenset({"id", "key", "app", "node", "capacity", "resources", "seconds", "config", "name"})


class Case(NamedTuple):
    config: Any
    calls: list[Call]


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """A failing case from which no single step or value can be removed, or the smallest found by the deadline."""
    deadline = time.monotonic() + SHRINKING_SECONDS

    def attempt(candidate: Case) -> bool:
        nonlocal case
        if time.monotonic() > deadline or not still_fails(candidate):
            return False
        case = candidate
        return True

    def replacing(start: int, count: int, *calls: Call) -> Case:
        return Case(case.config, [*case.calls[:start], *calls, *case.calls[start + count :]])

    before = None
    while before != case:
        before = case
        for count in (16, 4, 1):
            for start in reversed(range(0, len(case.calls), count)):
                attempt(replacing(start, count))
        for index in range(len(case.calls)):
            while any(attempt(replacing(index, 1, call)) for call in _simpler(case.calls[index])):
                pass
        if isinstance(case.config, Mapping) and not attempt(Case(None, [*map(_without_queue, case.calls)])):
            while any(attempt(Case(less, case.calls)) for less in _with_less(case.config)):
                pass
    return case


def _without_queue(call: Call) -> Call:
    return Call(call.name, {name: value for name, value in call.fields.items() if name != "queue"})


def _simpler(call: Call) -> Iterator[Call]:
    needed = _NEEDED & call.fields.keys()
    return (Call(call.name, less) for less in _with_less(call.fields) if needed <= less.keys())


def _with_less(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        for key in value:
            yield {other: value[other] for other in value if other != key}
            yield from ({**value, key: less} for less in _with_less(value[key]) if less or key in _NEEDED)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield value[:index] + value[index + 1 :]
            yield from ([*value[:index], less, *value[index + 1 :]] for less in _with_less(item))
