"""Quantities and semantic versions, the two types that Kubernetes adds to CEL for devices.

cel-cpp accepts no new types from Python, so each value is passed as bytes in a canonical form, which makes `==` work.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

_NANO = 10**9
_QUANTITY = re.compile(
    r"([-+]?(?:[0-9]{1,64}\.?[0-9]{0,64}|\.[0-9]{1,64}))(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([-+]?[0-9]{1,2}))"
)
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}
_NUMBER = r"0|[1-9][0-9]{0,18}"
_WORD = rf"(?:{_NUMBER}|[0-9]*+[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_WORD}(?:\.{_WORD})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_LOOSE_VERSION = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19})(?:\.([0-9]{1,19})([-+].*)?)?)?")


class Version(NamedTuple):
    """A semantic version. Tuple comparison gives SemVer precedence."""

    major: int
    minor: int
    patch: int
    is_release: bool
    pre_release: tuple[tuple[int, int | str], ...]


def parse_quantity(text: str) -> int:
    """Parse a Kubernetes quantity into billionths, rounded away from zero."""
    if not (found := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text!r:.60} is not a quantity")
    scale = Fraction(10) ** int(found[3]) if found[3] else _SUFFIXES[found[2]]
    amount = Fraction(found[1]) * scale * _NANO
    return math.ceil(amount) if amount > 0 else math.floor(amount)


def format_quantity(amount: int, *, binary: bool) -> str:
    """Write billionths with the largest suffix that leaves a whole number."""
    suffixes = [each for each in _SUFFIXES if binary == each.endswith("i") or _SUFFIXES[each] <= 1] if amount else [""]
    suffix = max((each for each in suffixes if amount % (_SUFFIXES[each] * _NANO) == 0), key=_SUFFIXES.__getitem__)
    return f"{amount // (_SUFFIXES[suffix] * _NANO)}{suffix}"


def parse_version(text: str) -> Version:
    if not (found := _VERSION.fullmatch(text)):
        raise ValueError(f"{text!r:.60} is not a semantic version")
    words = found[4].split(".") if found[4] else []
    pre_release = tuple((0, int(word)) if word.isdigit() else (1, word) for word in words)
    return Version(int(found[1]), int(found[2]), int(found[3]), not words, pre_release)


def quantity(text: str) -> bytes:
    return _from_nanos(parse_quantity(text))


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := _LOOSE_VERSION.fullmatch(text)):
        text = ".".join(str(int(loose[part] or 0)) for part in (1, 2, 3)) + (loose[4] or "")
    parse_version(text)
    return b"semver " + text.partition("+")[0].encode()


def _from_nanos(nanos: int) -> bytes:
    return b"quantity %d" % nanos


def _nanos(value: bytes | int) -> int:
    return value * _NANO if isinstance(value, int) else int(_payload(value, "quantity"))


def _version(value: bytes) -> Version:
    return parse_version(_payload(value, "semver"))


def _payload(value: bytes, wanted: str) -> str:
    kind, _, payload = value.decode().partition(" ")
    if kind != wanted:
        raise ValueError(f"expected a {wanted}, but got a {kind:.20}")
    return payload


def _compare(one: bytes, other: bytes) -> int:
    read: Callable[[bytes], Any] = _version if one.startswith(b"semver") else _nanos
    return int(read(one) > read(other)) - int(read(one) < read(other))


def _parses(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def test(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return test


def _is_integer(value: bytes) -> bool:
    whole, rest = divmod(_nanos(value), _NANO)
    return not rest and -(2**63) <= whole < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer of 64 bits")
    return _nanos(value) // _NANO


FUNCTIONS: dict[str, tuple[str, Callable[..., Any], tuple[str, ...]]] = {
    "quantity": ("bytes", quantity, ("string",)),
    "isQuantity": ("bool", _parses(quantity), ("string",)),
    "semver": ("bytes", semver, ("string", "string bool")),
    "isSemver": ("bool", _parses(semver), ("string", "string bool")),
    "compareTo": ("int", _compare, (".bytes bytes",)),
    "isGreaterThan": ("bool", lambda one, other: _compare(one, other) > 0, (".bytes bytes",)),
    "isLessThan": ("bool", lambda one, other: _compare(one, other) < 0, (".bytes bytes",)),
    "add": ("bytes", lambda one, other: _from_nanos(_nanos(one) + _nanos(other)), (".bytes bytes", ".bytes int")),
    "sub": ("bytes", lambda one, other: _from_nanos(_nanos(one) - _nanos(other)), (".bytes bytes", ".bytes int")),
    "sign": ("int", lambda value: _compare(value, _from_nanos(0)), ("bytes", ".bytes")),
    "isInteger": ("bool", _is_integer, (".bytes",)),
    "asInteger": ("int", _as_integer, (".bytes",)),
    "asApproximateFloat": ("double", lambda value: _nanos(value) / _NANO, (".bytes",)),
    "major": ("int", lambda value: _version(value).major, (".bytes",)),
    "minor": ("int", lambda value: _version(value).minor, (".bytes",)),
    "patch": ("int", lambda value: _version(value).patch, (".bytes",)),
}
"""Each CEL function's result type, implementation and overloads. An overload that starts with a dot is a method."""
