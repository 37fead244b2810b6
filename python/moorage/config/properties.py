"""A queue's `properties`, as changes to its settings.

YuniKorn skips a property that it does not know and takes the default for a value that it cannot read. A production
file must load and decide alike here, so both give a warning rather than an error.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from moorage.config.model import QueueSettings
from moorage.config.source import Value
from moorage.errors import suggestion

Changes = Mapping[str, Any]

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(?:{_SPAN.pattern})+")
_LONGEST_DURATION = 2**63 / 1e9


def _duration(text: str) -> float | None:
    if not _DURATION.fullmatch(text):
        return None
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
    return seconds if 0 < seconds < _LONGEST_DURATION else None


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
_NOT_ACTED_ON = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay", "quota.preemption.delay")


def read_properties(properties: Value) -> Changes:
    changes = {}
    for name, value in properties.entries():
        text = value.text()
        if name in _NOT_ACTED_ON:
            value.warn("moorage does not act on this property")
        elif (known := _PROPERTIES.get(name)) is None:
            value.warn(f"unknown property, which has no effect{suggestion(name, [*_PROPERTIES, *_NOT_ACTED_ON])}")
        elif (parsed := known.parse(text)) is not None:
            changes[known.setting] = parsed
        else:
            changes[known.setting] = getattr(QueueSettings(), known.setting)
            if text:
                value.warn(f"{text!r} is not {known.expected}; using the default, as YuniKorn does")
    return changes


def inherited(changes: Changes) -> Changes:
    """What a child takes over. Offsets add up along the path and a fence stands at one queue, so those stay behind."""
    return {
        setting: value
        for setting, value in changes.items()
        if setting not in ("priority_offset", "priority_fence") and (setting, value) != ("preemption", "fence")
    }


def for_parent(changes: Changes) -> Changes:
    """Without the settings that a parent only hands down to its leaves."""
    return {setting: value for setting, value in changes.items() if setting not in ("sort", "preemption_delay")}
