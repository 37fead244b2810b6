"""Parsers for the text of one cell."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import msgspec

from moorage._core import Resources
from moorage.errors import InputError, QuantityError

MAX_SECONDS = 4_000_000_000
"""Far enough for Unix times in seconds."""

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def number(low: float, high: float) -> Callable[[str], float]:
    """A parser for numbers from `low` to `high`."""

    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            hint = "; write a decimal point and no thousands separator" if re.search(r"\d[,'\s]\d", text) else ""
            raise QuantityError(f"expected a number from {low} to {high}{hint}")
        return value

    return parse


def whole(low: int, high: int) -> Callable[[str], int]:
    """A parser for whole numbers from `low` to `high`. A spreadsheet's `8.0` is 8."""
    parse_number = number(low, high)

    def parse(text: str) -> int:
        if not (value := parse_number(text)).is_integer():
            raise QuantityError("expected a whole number")
        if text.endswith(".000") and re.fullmatch(r"-?[1-9]\d{0,2}\.000", text):
            raise QuantityError("the point may be a thousands separator; write the number without it")
        return int(value)

    return parse


seconds = number(0, MAX_SECONDS)
_factor = number(0, 1_000_000)


def quantity(resource: str) -> Callable[[str], Resources]:
    """A parser for a Kubernetes quantity of one resource."""
    return lambda text: Resources({resource: text})


def flag(text: str) -> bool:
    """True or false, as a spreadsheet or a person writes it."""
    if (value := _FLAGS.get(text.lower())) is None:
        raise InputError("expected true or false")
    return value


def names(text: str) -> tuple[str, ...]:
    """`a|b`, or a JSON list."""
    if not text.startswith("["):
        return tuple(name for part in text.split("|") if (name := part.strip()))
    try:
        return msgspec.json.decode(text, type=tuple[str, ...])
    except msgspec.DecodeError as error:
        raise InputError(f"expected a list of names: {error}") from None


def pairs(text: str) -> dict[str, str]:
    """`a=1 b=2`, or a JSON object."""
    if text.startswith("{"):
        try:
            values = msgspec.json.decode(text, type=dict[str, str | int | float])
        except msgspec.DecodeError as error:
            raise InputError(f"expected an object of strings and numbers: {error}") from None
        return {name: str(value) for name, value in values.items()}
    parts = [part.partition("=") for part in text.split()]
    result = {name: value for name, equals, value in parts if name and equals and "=" not in value}
    if len(result) < len(parts):
        raise InputError("expected name=value pairs with spaces between them, each name once")
    return result


def speeds(text: str) -> dict[str, float]:
    """Pairs of a name and a factor."""
    return {name: _factor(value) for name, value in pairs(text).items()}


def spread_speeds(text: str) -> dict[str, float]:
    """Pairs of a level and a factor. A factor alone is for the level `node`."""
    return speeds(text) if "=" in text or text.startswith("{") else {"node": _factor(text)}


def resources(text: str) -> Resources:
    """Pairs of a resource and its quantity."""
    return Resources(pairs(text))
