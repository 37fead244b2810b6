"""Finds the line of a value in a scenario's file, and words the errors about such values."""

import json
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from moorage._util.documents import Lines
from moorage._util.files import StrPath
from moorage.errors import InputError, suggestion

Keys = tuple[str | int, ...]


class Places(Lines):
    """The text that a scenario was read from, which is empty for one that was built in Python."""

    def __init__(self, text: str = "", file: StrPath | None = None) -> None:
        super().__init__(text)
        self.file = file

    def line(self, keys: Keys) -> int | None:
        return self.of((0, *keys))

    def error(self, message: str, keys: Keys) -> InputError:
        return InputError(message, file=self.file, line=self.line(keys))

    def spelling(self, value: bool | int | float, keys: Keys) -> str:
        """A number or a flag as it was typed, so that the names 1.1 and 1.10 stay apart."""
        node = self._find((0, *keys))[1]
        return json.dumps(value) if node is None else str(node.value)


def unknown(kind: str, word: object, known: Collection[str]) -> str:
    """The message for a word that is none of the `known` ones."""
    hint = suggestion(str(word).lower(), known) or (f"; expected one of {', '.join(known)}" if known else "")
    return f"unknown {kind} {reprlib.repr(word)}{hint}"


def expected(what: str, found: Any) -> str:
    """The message for a value of the wrong shape."""
    shown = f"the keys {reprlib.repr(list(found))}" if found and isinstance(found, Mapping) else reprlib.repr(found)
    return f"expected {what}, but found {'nothing' if found is None else shown}"
