"""Answers that contradict each other."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

from moorage._core import Node
from moorage.framework.compile import CACHEABLE_HOOKS
from moorage.testing.check.spy import Answer

Pair = tuple[Answer, Answer]
Transcript = dict[Hashable, Any]
"""The answers of one run, keyed so that the same hook call has the same key in another run."""

# The values of these hooks cannot be compared between two instances of a plugin.
_OPAQUE = frozenset({"sign", "sign_node", "domain"})
_MAX_COMPARED_KEYS = 12


def alike(one: Any, other: Any) -> bool:
    """Whether two answers are equal, allowing for floating-point rounding."""
    if isinstance(one, float | int) and isinstance(other, float | int):
        return one == other or math.isclose(one, other, rel_tol=1e-12, abs_tol=1e-9) or (one != one and other != other)
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(alike, one, other))
    return bool(one == other)


def broken_promise(answers: Sequence[Answer]) -> tuple[str, Pair] | None:
    """The kind of broken promise, and two answers that should be equal. The most specific kind is tried first."""
    probes = [answer for answer in answers if answer.is_probe]
    if pair := unstable_answer(probes):
        return "unsteady", pair

    promised = [answer for answer in probes if answer.hook in CACHEABLE_HOOKS]
    signed = [answer for answer in promised if answer.signature is not None]
    by_kind = [answer for answer in promised if answer.node_signature is not None]
    signed_by_kind = [answer for answer in by_kind if answer.signature is not None]
    static = [answer for answer in signed if answer.is_static]
    states = {id(node): _state(node) for node in {id(it.node): it.node for it in signed}.values() if node}
    groupings: list[tuple[str, Sequence[Answer], Callable[[Answer], Hashable]]] = [
        ("sign", signed, lambda it: (it.step, it.signature, it.node and it.node.id, it.invalidations)),
        (
            "sign_node",
            by_kind,
            lambda it: (it.step, id(it.ask), it.node_signature, it.invalidations[0], it.invalidations[2]),
        ),
        ("outside", signed, lambda it: (id(it.ask), states.get(id(it.node)), it.invalidations[:2])),
        ("static", static, lambda it: (id(it.ask), it.node and _spec(it.node), it.invalidations[:2])),
        ("stale", signed, lambda it: (it.signature, states.get(id(it.node)), it.invalidations[:2])),
        ("static", static, lambda it: (it.signature, it.node and _spec(it.node), it.invalidations[:2])),
        (
            "sign_node",
            signed_by_kind,
            lambda it: (it.signature, it.node_signature, it.invalidations[0], it.invalidations[2]),
        ),
    ]
    return next(((kind, pair) for kind, among, key in groupings if (pair := _conflict(among, key))), None)


def unstable_answer(answers: Iterable[Answer]) -> Pair | None:
    """Two different answers to the same probe, given while the scheduler's state did not change."""
    probes = (answer for answer in answers if answer.is_probe)
    return _conflict(probes, lambda it: (it.step, it.ask and it.ask.key, it.node and it.node.id, it.detail))


def cycle_in_order(answers: Sequence[Answer]) -> tuple[Answer, ...] | None:
    """Three sort keys, of a type with comparisons of its own, for which `a < b < c` but not `a < c`."""
    by_hook: dict[tuple[str, str], list[Answer]] = {}
    for answer in answers:
        if answer.hook.startswith("order_") and not _is_plain(answer.value):
            by_hook.setdefault((answer.plugin, answer.hook), []).append(answer)
    for keys in by_hook.values():
        for a, b, c in permutations(keys[:_MAX_COMPARED_KEYS], 3):
            try:
                if a.value < b.value < c.value and not a.value < c.value:
                    return a, b, c
            except TypeError:
                continue
    return None


def questions(answers: Iterable[Answer], first_step: int) -> Iterator[tuple[Hashable, Answer]]:
    """The answers from `first_step` on, each with its key in a `Transcript`."""
    times: Counter[Hashable] = Counter()
    for it in answers:
        if it.step >= first_step and it.hook not in _OPAQUE:
            about = it.ask and it.ask.key, it.node and it.node.id, it.detail
            times[question := (it.step - first_step, it.is_probe, it.plugin, it.hook, about)] += 1
            yield (question, times[question]), it


def transcript(answers: Iterable[Answer], first_step: int) -> Transcript:
    return {question: _portable(answer.value) for question, answer in questions(answers, first_step)}


def first_difference(answers: Iterable[Answer], first_step: int, other: Transcript) -> Pair | None:
    for question, answer in questions(answers, first_step):
        if question in other and not alike(_portable(answer.value), other[question]):
            return answer, answer._replace(value=other[question])
    return None


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) in (tuple, list) else type(key) in (int, float, bool, str)


def _portable(value: Any) -> Any:
    """Convert to built-in types, since another process or another load of the file lacks the plugin's own."""
    if isinstance(value, list | tuple):
        return tuple(map(_portable, value))
    if isinstance(value, str):
        return str.__str__(value)
    return float(value) if hasattr(value, "__float__") else value if isinstance(value, dict) else None


def _conflict(answers: Iterable[Answer], key: Callable[[Answer], Hashable]) -> Pair | None:
    first: dict[Hashable, Answer] = {}
    for answer in answers:
        earlier = first.setdefault((answer.plugin, answer.hook, key(answer)), answer)
        if earlier is not answer and not alike(earlier.value, answer.value):
            return earlier, answer
    return None


def _spec(node: Node) -> Hashable:
    devices = tuple((device.model, device.memory, device.healthy) for device in node.devices)
    return node.id, node.capacity, frozenset(node.attributes.items()), devices, node.drained


def _state(node: Node) -> Hashable:
    work = tuple((ask.key, ask.state, ask.started, ask.devices) for ask in node.allocations)
    return _spec(node), node.devices, work, node.reserved_for
