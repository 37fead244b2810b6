"""Configuration values that carry their file and position, so that errors and warnings can give them."""

from __future__ import annotations

import math
import re
import reprlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from moorage._core import Resources
from moorage._util.documents import Lines, parse_documents
from moorage._util.files import StrPath
from moorage.errors import ConfigError, ConfigWarning, InputError, suggestion

MAX_COUNT = 2**32 - 1

_Word = TypeVar("_Word", bound=str)
_FLAGS = {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
_YUNIKORN_QUANTITY = re.compile(r"\s*([0-9]+)\s*([mkMGTPE]|[KMGTPE]i|)\s*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_brief = reprlib.Repr()
_brief.maxstring = 100


class IncompatibleWarning(ConfigWarning):
    """A YuniKorn file has a value that moorage accepts and YuniKorn refuses. `args[0]` is the error for it."""


@dataclass(frozen=True)
class Source:
    """A text or mapping being read. `lines_before` is its offset in `file`, or None if the lines do not match."""

    file: StrPath | None
    allow_code: bool
    lines: Lines | None = None
    lines_before: int | None = 0
    for_yunikorn: bool = False
    skip_unknown: bool = False
    warnings: list[ConfigWarning] = field(default_factory=list)
    patterns: set[str] = field(default_factory=set)

    def parse(self, text: str) -> list[Value]:
        """The documents in this source's text."""
        try:
            documents = parse_documents(text, self.file if self.lines_before == 0 else None)
        except InputError as error:
            raise self.error(error.message, error.line) from None
        source = replace(self, lines=Lines(text))
        return [Value(document, source, (index,)) for index, document in enumerate(documents)]

    def error(self, message: str, line: int | None) -> ConfigError:
        if line is None:
            return ConfigError(message, file=self.file)
        if self.lines_before is None:
            return ConfigError(f"{message} (line {line} of the configuration's own text)", file=self.file)
        return ConfigError(message, file=self.file, line=self.lines_before + line)


@dataclass(slots=True)
class Value:
    """A value and the `keys` that lead to it. Messages say `subject` in place of the first `named` keys.

    An absent value and a null are alike: both read as empty.
    """

    data: Any
    source: Source
    keys: tuple[str | int, ...] = (0,)
    subject: str = ""
    named: int = 1

    @property
    def given(self) -> bool:
        return self.data is not None

    def about(self, subject: str) -> Value:
        """The same value, which messages call `subject`."""
        return Value(self.data, self.source, self.keys, subject, len(self.keys))

    def error(self, message: str, *, at_key: str | None = None) -> ConfigError:
        trail = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys[self.named :])
        parts = (self.subject, trail.removeprefix("."), message)
        keys = self.keys if at_key is None else (*self.keys, at_key)
        line = self.source.lines.of(keys) if self.source.lines else None
        return self.source.error(": ".join(filter(None, parts)), line)

    def warn(self, message: str) -> None:
        self.source.warnings.append(ConfigWarning(str(self.error(message))))

    def __getitem__(self, key: str) -> Value:
        return self._child(key, self._mapping().get(key))

    def only(self, *known: str) -> Value:
        """Refuse any key but these."""
        for key in self._mapping():
            if key not in known:
                hint = suggestion(str(key).lower(), known) or f"; the keys here are {', '.join(known)}"
                raise self.error(f"unknown key {_brief.repr(key)}{hint}", at_key=str(key))
        return self

    def entries(self) -> list[tuple[str, Value]]:
        return [(self._valid_unicode(str(key)), self._child(str(key), data)) for key, data in self._mapping().items()]

    def items(self) -> list[Value]:
        if self.given and not isinstance(self.data, list | tuple):
            raise self._expected("a list")
        return [self._child(index, data) for index, data in enumerate(self.data or ())]

    def text(self) -> str:
        """Any scalar, as text: a queue may be called 2024."""
        if isinstance(self.data, bool):
            return str(self.data).lower()
        if self.given and not isinstance(self.data, str | int | float):
            raise self._expected("text")
        return self._valid_unicode(str(self.data)) if self.given else ""

    def choice(self, words: Collection[_Word], default: _Word | None = None) -> _Word:
        text = self.text() or default or ""
        for word in words:
            if word == text:
                return word
        raise self.error(f"{_brief.repr(text)} is not one of {', '.join(words)}{suggestion(text.lower(), words)}")

    def flag(self, default: bool = False) -> bool:
        flag = _FLAGS.get(self.data.lower()) if isinstance(self.data, str) else self.data
        if self.given and not isinstance(flag, bool):
            raise self._expected("true or false, without quotes")
        return bool(flag) if self.given else default

    def count(self) -> int:
        if self.given and (type(self.data) not in (int, float) or not 0 <= self.data <= MAX_COUNT or self.data % 1):
            raise self._expected(f"a whole number from 0 to {MAX_COUNT}, without quotes or leading zeros")
        return int(self.data or 0)

    def number(self) -> float:
        try:
            number = float(self.text())
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise self._expected("a number that is not negative")
        return number

    def amounts(self) -> Resources:
        if isinstance(self.data, Resources):
            return self.data
        quantities = {name: value._quantity(name) for name, value in self.entries()}
        try:
            return Resources(quantities)
        except InputError as error:
            raise self.error(error.message) from None

    def documents(self) -> list[Value]:
        """The documents in a value that is itself YAML text."""
        outer = self.source
        block = outer.lines.before_block(self.keys) if outer.lines else None
        before = None if block is None or outer.lines_before is None else outer.lines_before + block
        return replace(outer, lines_before=before).parse(self.text())

    def embedded(self) -> Value:
        """The one document that a value holds, as YAML text or as a mapping."""
        documents = [self] if isinstance(self.data, Mapping) else self.documents()
        if len(documents) != 1:
            raise self.error(f"expected one document, but found {len(documents)}")
        return documents[0]

    def _quantity(self, resource: str) -> str:
        text = self.text()
        plain = _YUNIKORN_QUANTITY.fullmatch(text)
        quantity = plain[1] + plain[2] if plain else text
        try:
            Resources({resource: quantity})
        except InputError as error:
            raise self.error(error.message.removeprefix(f"{resource}: ")) from None
        if self.source.for_yunikorn and (not plain or (plain[2] == "m" and resource not in ("vcore", "cpu"))):
            advice = "it takes a whole number with a suffix, such as 1536Mi, or 500m of vcore"
            self.source.warnings.append(IncompatibleWarning(self.error(f"YuniKorn refuses {text!r}: {advice}")))
        return quantity

    def _valid_unicode(self, text: str) -> str:
        """Refuse half of a surrogate pair, which JSON can express but no encoding can store."""
        if _SURROGATE.search(text):
            raise self.error(f"{_brief.repr(text)} is not valid Unicode")
        return text

    def _mapping(self) -> Mapping[Any, Any]:
        if self.given and not isinstance(self.data, Mapping):
            raise self._expected("a mapping")
        return self.data or {}

    def _child(self, key: str | int, data: Any) -> Value:
        return Value(data, self.source, (*self.keys, key), self.subject, self.named)

    def _expected(self, what: str) -> ConfigError:
        return self.error(f"expected {what}, but found {_brief.repr(self.data) if self.given else 'nothing'}")
