"""A queue's `properties`, as changes to its settings.

YuniKorn skips a property that it does not know and takes the default for a value that it cannot read. A production
file must load and decide alike here, so both give a warning rather than an error. moorage's own file has further
properties and values, and is strict about them.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from moorage.config.model import QueueSettings
from moorage.config.source import Value
from moorage.errors import suggestion

Changes = Mapping[str, Any]

OWN_FILE_ONLY = "only moorage's own file has it; add `dialect: yunikorn` to make this one"

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(?:{_SPAN.pattern})+")
_LONGEST_DURATION = 2**63 / 1e9


def span(text: str) -> float | None:
    """The seconds in a duration such as 1m30s, which may be 0."""
    if text != "0" and not _DURATION.fullmatch(text):
        return None
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
    return float(seconds) if seconds < _LONGEST_DURATION else None


def _duration(text: str) -> float | None:
    return span(text) or None


def _offset(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,30}", text) and -(2**31) <= int(text) < 2**31 else None


def _any_case(**meanings: object) -> Callable[[str], object]:
    return lambda text: meanings.get(text.lower())


class _Property(NamedTuple):
    setting: str
    parse: Callable[[str], object]
    expected: str


_PROPERTIES = {
    "application.sort.policy": _Property("sort", {"fifo": "fifo", "fair": "fair"}.get, "fifo or fair"),
    "application.sort.priority": _Property(
        "sort_by_priority", _any_case(enabled=True, disabled=False), "enabled or disabled"
    ),
    "priority.offset": _Property("priority_offset", _offset, "a whole number of 32 bits"),
    "priority.policy": _Property("priority_fence", _any_case(default=False, fence=True), "default or fence"),
    "preemption.policy": _Property(
        "preemption", _any_case(default="default", fence="fence", disabled="disabled"), "default, fence or disabled"
    ),
    "preemption.delay": _Property("preemption_delay", _duration, "a positive duration such as 45s or 1m30s"),
}
_OWN_VALUES = {
    "application.sort.policy": _Property("sort", {it: it for it in ("fifo", "fair", "drf")}.get, "fifo, fair or drf"),
    "preemption.delay": _Property("preemption_delay", span, "a duration such as 0s, 45s or 1m30s"),
}
_ENABLED = _any_case(enabled=True, disabled=False, true=True, false=False)
_OWN_PROPERTIES = {
    "preemption.within": _Property("preempt_within", _ENABLED, "enabled or disabled"),
    "preemption.optout": _Property("allows_opt_out", _ENABLED, "enabled or disabled"),
    "preemption.minruntime": _Property("min_runtime", span, "a duration such as 45s or 10m"),
}
_NOT_ACTED_ON = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay", "quota.preemption.delay")


def read_properties(properties: Value) -> Changes:
    changes = {}
    table = _PROPERTIES if properties.source.for_yunikorn else _PROPERTIES | _OWN_VALUES | _OWN_PROPERTIES
    for name, value in properties.entries():
        text = value.text()
        if name in _NOT_ACTED_ON:
            value.warn("moorage does not act on this property")
        elif (known := table.get(name)) is None:
            hint = f"; {OWN_FILE_ONLY}" if name in _OWN_PROPERTIES else suggestion(name, [*table, *_NOT_ACTED_ON])
            value.warn(f"unknown property, which has no effect{hint}")
        elif (parsed := known.parse(text)) is not None:
            changes[known.setting] = parsed
        elif name in _OWN_PROPERTIES:
            raise value.error(f"{text!r} is not {known.expected}")
        else:
            changes[known.setting] = getattr(QueueSettings(), known.setting)
            if text:
                value.warn(f"{text!r} is not {known.expected}; using the default, as YuniKorn does")
    return changes


def inherited(changes: Changes) -> Changes:
    """The changes that a child inherits. Offsets add up along the path and a fence is per queue, so neither does."""
    return {
        setting: value
        for setting, value in changes.items()
        if setting not in ("priority_offset", "priority_fence") and (setting, value) != ("preemption", "fence")
    }


def for_parent(changes: Changes) -> Changes:
    """The changes that apply to a parent itself, without those that it only passes down to its leaves."""
    for_leaves = ("sort", "preemption_delay", "preempt_within", "allows_opt_out", "min_runtime")
    return {setting: value for setting, value in changes.items() if setting not in for_leaves}
