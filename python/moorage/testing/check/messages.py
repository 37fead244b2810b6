"""Findings and cases in plain words."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from moorage._core import Ask, Decision, Node
from moorage.errors import PluginError
from moorage.testing.check.spy import Answer
from moorage.testing.generate.calls import Call

_GIB = 1 << 30
_MISSING = object()
_ASK_FIELDS = (
    *("app", "priority", "created", "duration", "task_group", "role", "placeholder", "required_node"),
    *("allow_preempt_self", "allow_preempt_other", "originator"),
)
_HEADLINES = {
    "unsteady": "{name} is not deterministic, or keeps hidden state: it gave two answers to the same question.",
    "instance": "{name} is not deterministic: two new instances answered the same question differently.",
    "process": "{name} is not deterministic: another process answered the same question differently.",
    "memory": "{name} keeps hidden state: it answers differently from a new instance in the same situation.",
    "unreserve": "{plugin}.unreserve does not undo reserve: with all work released, {hook} is not as it was.",
    "undo": "{plugin}.unreserve does not undo reserve: after bookings were made and undone, {hook} is not as it was.",
    "sign": "{plugin}.sign leaves out something that {hook} reads: asks with one signature got different answers.",
    "stale": "{plugin}.sign promises too much: {hook} changed its answer for one signature on a node that is the same.",
    "outside": "{name} reads something besides the ask and the node, although sign promises that it does not.",
    "sign_node": "{plugin}.sign_node leaves out something that {hook} reads: alike nodes got different answers.",
    "static": "{plugin} is marked static, but {hook} depends on what runs on the node.",
    "order": "{name} gives an order that is not transitive: of these keys a < b and b < c, but not a < c.",
}
_OUTSIDE = "If it reads state of its own, call context.invalidate() when that changes, or do not sign."
_ADVICE = {
    "unsteady": "For chance, use context.random(ask, node). Change state only in reserve and unreserve.",
    "instance": "For chance, use context.random(ask, node) or context.seed.",
    "process": "The usual causes are hash() of a string, the order of a set, and the clock.",
    "memory": "Key a cache by everything that its values depend on. Nodes change, and keys are used again.",
    "unreserve": "Or else a hook keeps other state. A reserve that refuses is not undone, so it must change nothing.",
    "undo": "Before each cycle, the check called both hooks for the waiting asks. A replay does not.",
    "stale": _OUTSIDE,
    "outside": _OUTSIDE,
    "order": "Return a number, a string or a tuple of those.",
}
_ROLES: dict[str, tuple[str, ...]] = {
    "memory": ("this instance", "a new one"),
    "unreserve": ("this instance", "a new one"),
}
_ROLES |= {"undo": ("before", "after"), "process": ("this process", "the other"), "order": ("a", "b", "c")}
_SENTENCES = {
    "add_node": "Node {id} joins",
    "update_node": "Node {id} changes",
    "drain_node": "Node {id} is drained",
    "undrain_node": "Node {id} is undrained",
    "remove_node": "Node {id} is removed",
    "occupy": "Another scheduler's work {key} arrives on {node}",
    "vacate": "Another scheduler's work {key} leaves",
    "add_app": "Application {id} is submitted",
    "remove_app": "Application {id} is removed",
    "fail_app": "Application {id} fails",
    "ask": "{app} asks for {key}",
    "release": "{app} releases {key}",
    "withdraw": "{key} is withdrawn",
    "refuse": "The resource manager refuses {key}",
    "terminate": "{key} starts to terminate",
    "confirm": "Releases are confirmed",
    "advance": "{seconds} s pass",
    "schedule": "The scheduler decides",
}


def contradiction(kind: str, answers: Sequence[Answer]) -> str:
    first = answers[0]
    lines = [_HEADLINES[kind].format(name=f"{first.plugin}.{first.hook}", plugin=first.plugin, hook=first.hook)]
    for answer, role in zip(answers, _ROLES.get(kind, ("",) * len(answers)), strict=True):
        about = " on ".join(filter(None, (answer.ask and answer.ask.key, answer.node and answer.node.id)))
        question = ", ".join(filter(None, (about, answer.detail)))
        lines.append(f"  {role and role + ': '}{answer.hook} for {question} gave {_shown(answer.value)}")
    if kind in ("sign", "stale", "static", "sign_node"):
        lines += _differences("asks", _ask_facts(first.ask), _ask_facts(answers[1].ask))
        lines += _differences("nodes", _node_facts(first.node), _node_facts(answers[1].node))
        hook, value = ("sign_node", first.node_signature) if kind == "sign_node" else ("sign", first.signature)
        lines.append(f"  {hook} gave {_shown(value)} both times.")
    return "\n".join([*lines, *([f"  {_ADVICE[kind]}"] if kind in _ADVICE else [])])


def fault(error: PluginError, arguments: Sequence[Any]) -> str:
    lines = [str(error)]
    for each in arguments:
        if isinstance(each, Ask) and each.key == error.ask:
            lines.append(f"  The ask: {_listed(_ask_facts(each))}")
        elif isinstance(each, Node) and each.id == error.node:
            lines.append(f"  The node: {_listed(_node_facts(each))}")
    if error.hook == "reserve" and arguments and arguments[0].state != "pending":
        lines.append("  This is recovered work, for which reserve is the only hook that has run.")
    if error.hook == "filter" and len(arguments) == 2 and not _has_room(*arguments):
        lines.append("  The ask does not fit there now: filter is also asked about nodes that room may be made on.")
    # The engine raises the TypeError for a bad sort key itself, so unlike one from the hook it has no traceback.
    is_bad_reply = isinstance(error.__cause__, TypeError) and error.__cause__.__traceback__ is None
    if (error.hook or "").startswith("order_") and is_bad_reply:
        lines.append("  An order is given by sort keys, since comparisons and NaN need not be transitive.")
    return "\n".join(lines)


def unequal(cached: Decision | None, scanned: Decision | None) -> str:
    return (
        "The decisions change when signatures are trusted, so a promise is broken or a hook keeps state.\n"
        f"  with signatures: {cached or 'no further decision'}\n"
        f"  with a full scan: {scanned or 'no further decision'}\n  {_OUTSIDE}"
    )


def describe_steps(calls: Sequence[Call]) -> Iterator[str]:
    for call, _ in groupby(calls):
        sentence = _SENTENCES.get(call.name, call.name)
        details = _listed({name: value for name, value in call.fields.items() if f"{{{name}}}" not in sentence})
        yield f"{sentence.format_map(call.fields)}{details and ': ' + details}."


def _has_room(ask: Ask, node: Node) -> bool:
    fits = all(amount <= max(0, node.free[name]) for name, amount in ask.resources.items())
    return fits and sum(device.fits(ask.gpu) for device in node.devices) >= ask.gpu.count


def _differences(what: str, one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    names = [name for name in {**one, **other} if one.get(name, _MISSING) != other.get(name, _MISSING)]
    # Two asks always differ in their keys, so mention the key only if nothing else differs.
    names = [name for name in names if name not in ("key", "id")] or names
    changes = ", ".join(
        f"{name} ({' against '.join(_shown(it.get(name), True) for it in (one, other))})" for name in names
    )
    return [f"  The {what} differ in {changes}."] if names else []


def _ask_facts(ask: Ask | None) -> dict[str, Any]:
    if ask is None:
        return {}
    facts = {"key": ask.key, **dict(ask.resources.items()), "gpu": ask.gpu or None}
    facts |= {f"tag {key}": value for key, value in ask.tags.items()}
    return facts | {name: value for name in _ASK_FIELDS if (value := getattr(ask, name))}


def _node_facts(node: Node | None) -> dict[str, Any]:
    if node is None:
        return {}
    facts: dict[str, Any] = {"id": node.id}
    facts |= {f"{name} capacity": amount for name, amount in node.capacity.items()}
    facts |= {f"free {name}": amount for name, amount in node.free.items()}
    facts |= {f"attribute {key}": value for key, value in node.attributes.items()}
    facts["devices"] = [f"{it.model or 'GPU'} with {it.free_share:g} free" for it in node.devices] or None
    return facts | {"work": [ask.key for ask in node.allocations] or None}


def _listed(facts: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {_shown(value, plain=True)}" for name, value in facts.items())


def _shown(value: Any, plain: bool = False) -> str:
    if isinstance(value, Mapping) and plain:
        return f"({_listed(value) or 'none'})"
    if isinstance(value, int) and value >= _GIB and value % _GIB == 0:
        return f"{value // _GIB}Gi"
    if isinstance(value, float):
        return f"{value:.12g}"
    if value is None:
        return "none" if plain else "None"
    if isinstance(value, str) and (plain or value in ("a refusal", "SKIP")):
        return value
    shortener = reprlib.Repr()
    shortener.maxother = shortener.maxstring = 120
    return shortener.repr(value)
