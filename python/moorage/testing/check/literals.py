"""The texts and numbers that are written into a plugin.

A proxy sees what a label is compared with, but not the keys of a table that it is looked up in, the regular expression
that it is matched against, or a threshold.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from random import Random
from types import FunctionType
from typing import Any

from moorage.framework.plugin import Plugin

Literal = str | int | float

_MAX_DEPTH = 6
_ARITHMETIC = (ast.BinOp, ast.Constant, ast.operator)
_PATTERN_CHARACTER = re.compile(r"[\\^$*+?|(\[{]")


def literals_of(plugin: Plugin) -> Iterator[Literal]:
    """The values in a plugin's attributes and in the source of its own classes, with the globals that they name."""
    classes = (it for it in type(plugin).__mro__ if it is not object and not it.__module__.startswith("moorage."))
    members = [it for each in classes for name, it in vars(each).items() if name == "__init__" or name[:2] != "__"]
    return _in_values([*vars(plugin).values(), *members], 0, set())


def example_of(text: str) -> str:
    """A short text that `text` matches, if it is a regular expression; otherwise `text` itself."""
    if _PATTERN_CHARACTER.search(text):
        from rstr.xeger import Xeger

        with suppress(re.error, KeyError):  # rstr has no case for some kinds of group
            return Xeger(_Simplest()).xeger(text)
    return text


class _Simplest(Random):
    """Takes the first branch, the first letter or digit, and one repeat, so an example is short and never varies."""

    def choice(self, seq: Any) -> Any:
        return min(seq, key=lambda it: (not it.isalnum(), it)) if isinstance(seq[0], str) else seq[0]

    def randint(self, a: int, b: int) -> int:
        return min(max(a, 1), b, 64)


def _in_values(values: Iterable[Any], depth: int, seen: set[FunctionType]) -> Iterator[Literal]:
    for value in values if depth <= _MAX_DEPTH else ():
        if isinstance(value, Literal):
            yield value
        elif isinstance(value, re.Pattern):
            yield from _in_values([value.pattern], depth, seen)
        elif isinstance(value, Mapping):
            yield from _in_values([*value.keys(), *value.values()], depth + 1, seen)
        elif isinstance(value, list | tuple):
            yield from _in_values(value, depth + 1, seen)
        elif isinstance(value, set | frozenset):
            yield from _in_values(sorted(value, key=repr), depth + 1, seen)
        elif isinstance(function := getattr(value, "__func__", value), FunctionType) and function not in seen:
            seen.add(function)
            yield from _in_values(_in_source(inspect.unwrap(function)), depth + 1, seen)


def _in_source(function: FunctionType) -> Iterator[Any]:
    """A function's constants, and the globals that it names but for other modules' functions."""
    try:
        pending: list[ast.AST] = [ast.parse(textwrap.dedent(inspect.getsource(function)))]
    except (OSError, TypeError, SyntaxError):  # It was typed at a prompt, or is a lambda within a longer statement.
        return
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            yield node.value
        elif isinstance(node, ast.BinOp) and all(isinstance(each, _ARITHMETIC) for each in ast.walk(node)):
            with suppress(ArithmeticError, TypeError, ValueError):
                yield eval(compile(ast.Expression(node), "", "eval"))  # a size such as 4 << 30
        elif isinstance(node, ast.Name):
            value = function.__globals__.get(node.id)
            if getattr(value, "__globals__", function.__globals__) is function.__globals__:
                yield value
        else:
            pending += reversed(list(ast.iter_child_nodes(node)))
