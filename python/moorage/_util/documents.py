"""YAML and JSON, read into plain dictionaries, lists and scalars.

Keys are always text. An unquoted value is a boolean, a null or a number only if no reader could doubt it: `on`, `no`,
`010`, `0x1f`, `1e3`, `1_000`, `12:30` and dates stay text, so names and quantities arrive as they were typed.
"""

from __future__ import annotations

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import yaml

from moorage._util.files import StrPath
from moorage.errors import InputError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

# PyYAML can be built without libyaml.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_JSON_START = re.compile(r"\s*[\[{]")
_SURELY_JSON = 1 << 16  # characters that were read as JSON
_SLASHES = re.compile(r"^[ \t]*//", re.MULTILINE)
_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"(?P<whole>[-+]?(?:0|[1-9][0-9]{0,99}))|[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_KNOWN_TAGS = {None, "!", *_TYPED_TAGS, *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))}


def parse_documents(text: str, file: StrPath | None = None) -> list[Any]:
    """The documents that are not empty, in YAML separated by `---` or in one JSON value after another."""
    try:
        if _JSON_START.match(text):
            try:
                return parse_json(text)
            except json.JSONDecodeError as error:
                if _rules_out_yaml(error, file):
                    raise InputError(f"invalid JSON: {error.msg} (column {error.colno})", line=error.lineno) from None
        return _Builder(text).documents()
    except InputError as error:
        error.file = file
        raise
    except (yaml.YAMLError, UnicodeEncodeError) as error:
        message, line = _describe(error, text)
        raise InputError(f"invalid YAML: {message}", file=file, line=line) from None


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
        try:
            nodes: list[Any] = list(yaml.compose_all(self._text, Loader=_Loader))
        except yaml.YAMLError:  # Some JSON is not YAML.
            return []
        return [node for node in nodes if node.id != "scalar" or node.style or _plain(node.value) is not None]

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


def _describe(error: Exception, text: str) -> tuple[str, int | None]:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        mark = error.problem_mark
        message = f"{error.problem} (column {mark.column + 1})"
        if text[mark.index : mark.index + 1] == "\t":
            message += "; indent with spaces, not tabs"
        elif error.context == "while scanning an alias":
            message += '; a * must be quoted, as in "*"'
        elif _SLASHES.search(text, 0, mark.index + 2):
            message += "; a comment starts with #, not //"
        elif (odd := text.find("\u00a0", 0, mark.index + 1)) >= 0:
            line = text.count("\n", 0, odd) + 1
            message += f"; line {line} has a no-break space, which YAML does not take for a space"
        elif error.context_mark and error.context_mark.line != mark.line:
            message += f", {error.context} that starts on line {error.context_mark.line + 1}"
        return message, mark.line + 1
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        return f"the character {found[0]!r} is not allowed", text.count("\n", 0, found.start()) + 1
    return str(error), None


def parse_json(text: str) -> list[Any]:
    """Like `parse_documents`, for a text that is known to be JSON."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            with suppress(yaml.YAMLError):
                _Builder(text).documents()  # Raises the same error, with its line.
            raise InputError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
        return mapping

    try:
        documents = [value for _, value in _json_values(text, json.JSONDecoder(object_pairs_hook=unique))]
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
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
    raise InputError(_TOO_DEEP)


def _plain(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return int(text) if number["whole"] else float(text)
    return _WORDS.get(text, text)


class _Anchor(NamedTuple):
    value: Any
    size: int
    height: int


class _Builder:
    """Builds values from the parser's events, as PyYAML's own composer recurses in C with no limit on depth."""

    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self._anchors: dict[str, _Anchor] = {}
        self._size = 0
        self._aliased = 0
        self._deepest = 0

    def documents(self) -> list[Any]:
        documents = []
        for event in self._events:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                documents.append(self._value(next(self._events), 0))
        return [document for document in documents if document is not None]

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._written(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._written(event, depth)
        self._anchors[event.anchor] = _Anchor(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchor := self._anchors.get(event.anchor)) is None:
            raise _error(event, f"*{event.anchor} names no complete anchor before it")
        self._size += anchor.size
        self._aliased += anchor.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _error(event, f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values")
        self._reach(event, depth + anchor.height)
        return anchor.value

    def _written(self, event: Any, depth: int) -> Any:
        if event.tag not in _KNOWN_TAGS:
            raise _error(event, f"the tag {event.tag!r} is not supported")
        self._size += 1
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value) // 100  # A long text costs as much as many values.
            typed = event.tag in _TYPED_TAGS if event.tag else not event.style
            return _plain(event.value) if typed else event.value
        self._reach(event, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(item := next(self._events)) is not yaml.SequenceEndEvent:
            items.append(self._value(item, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(key := next(self._events)) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise _error(key, "a key must be plain text; is this a template that has not been rendered?")
            if key.value in mapping:
                joined = depth == 1 and key.value == "apiVersion"
                hint = "; where outputs of kubectl are joined, put a line of --- between them" if joined else ""
                raise _error(key, f"the key {key.value!r} appears twice{hint}")
            value = self._value(next(self._events), depth)
            if key.value != "<<" or key.style:
                mapping[sys.intern(key.value)] = value
                continue
            for other in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise _error(key, "<< can merge only mappings")
                merged |= other
        return merged | mapping if merged else mapping

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _error(event, _TOO_DEEP)
        self._deepest = max(self._deepest, depth)


def _error(event: Any, message: str) -> InputError:
    return InputError(message, line=event.start_mark.line + 1)
