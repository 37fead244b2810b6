"""Arguments that are given to several plugins at once, of which each takes those that it knows."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moorage._util.documents import map_scalars
from moorage.errors import InputError, suggestion

_REAL = re.compile(r"[-+]?(?:\d+(?:\.\d*)?[eE][-+]?\d+|\.(?:inf|Inf|INF))")
_INFINITY = re.compile(r"[-+]?inf", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:_\d{3}){1,6}")


@dataclass(frozen=True)
class BoundSpec:
    """A spec with arguments. Unlike an instance, it loads afresh for a restart, a test case or another process."""

    spec: str
    arguments: Mapping[str, Any]

    def __fspath__(self) -> str:
        return self.spec

    def __str__(self) -> str:
        return self.spec


def bound_arguments(source: object, found: object) -> dict[str, Any]:
    """Those of a `BoundSpec`'s arguments that the plugin class `found` takes. Any other source has none."""
    if not isinstance(source, BoundSpec):
        return {}
    taken = parameters(found, source.arguments)
    return {name: value for name, value in source.arguments.items() if name in taken}


def as_number(text: str) -> float | str:
    """The number that `1e-3`, `.inf` or `1_000` is, or else the text. In a file these stay text, as names may."""
    if _REAL.fullmatch(text):
        return float(text.lower().replace(".inf", "inf"))
    return int(text) if _GROUPED.fullmatch(text) else text


def as_declared(found: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with text read as numbers for the parameters that take only numbers."""
    if not parameters(found, ()):
        return dict(arguments)
    numeric = {each.name for each in inspect.signature(found).parameters.values() if _takes_numbers(each)}
    return {
        name: map_scalars(_text_as_number, value) if name in numeric else value for name, value in arguments.items()
    }


def _takes_numbers(parameter: inspect.Parameter) -> bool:
    words = set(re.findall(r"\w+", str(parameter.annotation)))
    return "str" not in words and (type(parameter.default) in (int, float) or not words.isdisjoint(("int", "float")))


def _text_as_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return float(value) if _INFINITY.fullmatch(value) else as_number(value)


def argument_names(sources: Iterable[object]) -> list[str]:
    return sorted({name for each in sources if isinstance(each, BoundSpec) for name in each.arguments})


def parameters(found: object, wanted: Iterable[str]) -> list[str]:
    """The keyword arguments that a plugin class takes: with `**kwargs` all those `wanted`, and none for an instance."""
    if not isinstance(found, type) or not inspect.isfunction(inspect.getattr_static(found, "__init__")):
        return []
    every = inspect.signature(found).parameters.values()
    named = [each.name for each in every if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return [*named, *wanted] if any(each.kind is each.VAR_KEYWORD for each in every) else named


def check_taken(arguments: Iterable[str], known: Sequence[str]) -> None:
    """Refuse an argument that is not one of the `known` parameters."""
    for name in arguments:
        if name not in known:
            hint = suggestion(name, known) or (f"; they take {', '.join(dict.fromkeys(known))}" if known else "")
            raise InputError(f"no policy or plugin takes the argument {name!r}{hint}")
