"""Arguments that are given to several plugins at once, of which each takes those that it knows."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moorage.errors import InputError, suggestion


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
