"""YAML and JSON, read into plain dictionaries, lists and scalars.

Keys are always text. An unquoted value is a boolean, a null or a number only if no reader could doubt it: `on`, `no`,
`010`, `0x1f`, `1e3`, `1_000`, `12:30` and dates stay text, so names and quantities arrive as they were typed.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from moorage._util.files import StrPath
from moorage.errors import InputError

MAX_DEPTH = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

_JSON_START = re.compile(r"\s*[\[{]")
_SURELY_JSON = 1 << 16  # characters that were read as JSON
_SPACE = re.compile(r"\s*")


def parse_documents(text: str, file: StrPath | None = None) -> list[Any]:
    """The documents that are not empty, in YAML separated by `---` or in one JSON value after another."""
    try:
        if _JSON_START.match(text):
            try:
                return parse_json(text)
            except json.JSONDecodeError as error:
                if _rules_out_yaml(error, file):
                    raise InputError(f"invalid JSON: {error.msg} (column {error.colno})", line=error.lineno) from None
        from moorage._util.yaml_documents import parse_yaml

        return parse_yaml(text)
    except InputError as error:
        error.file = file
        raise


def map_scalars(convert: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested dictionaries and lists in which every other value has been converted."""
    if type(value) is dict:
        return {key: map_scalars(convert, each) for key, each in value.items()}
    return [map_scalars(convert, each) for each in value] if type(value) is list else convert(value)


def is_json(start: bytes, file: StrPath) -> bool:
    """Whether `parse_documents` would surely read a file that starts like this as JSON, and not as YAML."""
    try:
        for _ in _json_values(start[: 2 * _SURELY_JSON].decode(errors="replace"), json.JSONDecoder()):
            pass
    except json.JSONDecodeError as error:
        return _rules_out_yaml(error, file)
    except (ValueError, RecursionError):
        return False
    return True


def _rules_out_yaml(error: json.JSONDecodeError, file: StrPath | None) -> bool:
    """Whether the text is broken JSON. YAML in flow style, or with `---` between values, also starts like JSON."""
    return error.pos > _SURELY_JSON or str(file).lower().endswith((".json", ".jsonl"))


class Lines:
    """Finds the lines of values in a text that `parse_documents` has accepted. The text is parsed on first use.

    A value is named by the index of its document, then the keys and indexes that lead to it.
    """

    def __init__(self, text: str) -> None:
        self._text = text

    def of(self, keys: Sequence[str | int]) -> int | None:
        """The line of a value, or of the nearest one around it if it is absent."""
        return self._find(keys)[0] if self._documents else self._json_starts.get(keys[0])

    def before_block(self, keys: Sequence[str | int]) -> int | None:
        """How many lines come before the text of a `|` block. None for any other value, whose lines are folded."""
        node = self._find(keys)[1]
        return node.start_mark.line + 1 if getattr(node, "style", None) == "|" else None

    @cached_property
    def _documents(self) -> list[Any]:
        from moorage._util.yaml_documents import compose

        return compose(self._text)

    @cached_property
    def _json_starts(self) -> dict[str | int, int]:
        """The first line of each document, for a text that YAML cannot read, such as JSON lines."""
        starts = [start for start, _ in _json_values(self._text, json.JSONDecoder())]
        breaks = (self._text.count("\n", *span) for span in pairwise([0, *starts]))
        return {index: before + 1 for index, before in enumerate(accumulate(breaks))}

    def _find(self, keys: Sequence[str | int]) -> tuple[int | None, Any]:
        line, node, children = None, None, self._documents
        for key in keys:
            if isinstance(key, int) and key < len(children):
                head = node = children[key]
            elif node and node.id == "mapping" and (pair := next((p for p in children if p[0].value == key), None)):
                head, node = pair
            else:
                return line, None
            line, children = head.start_mark.line + 1, [] if node.id == "scalar" else node.value
        return line, node


def parse_json(text: str) -> list[Any]:
    """Like `parse_documents`, for a text that is known to be JSON."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            from moorage._util.yaml_documents import check_keys

            check_keys(text)
            raise InputError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
        return mapping

    try:
        documents = [value for _, value in _json_values(text, json.JSONDecoder(object_pairs_hook=unique))]
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except (InputError, json.JSONDecodeError):
        raise
    except ValueError:
        raise InputError("a number has too many digits") from None
    _check_depth(documents)
    return documents


def _json_values(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, with the position at which it starts."""
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield space.end(), value


def _check_depth(documents: list[Any]) -> None:
    level: list[Any] = [documents]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise InputError(TOO_DEEP)
