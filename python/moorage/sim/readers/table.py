"""Read a table, as CSV or JSON lines, into one object a row."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import msgspec

from moorage._util.files import StrPath
from moorage.errors import InputError, suggestion
from moorage.sim.readers.decimal_commas import DecimalCommas

SEPARATORS = ",;\t|"
MAX_LINES = 10_000_000
MAX_COLUMNS = 1000
MAX_TITLE_LINES = 20

# csv.Sniffer takes far more than linear time, so it gets only this many characters.
_SAMPLE = 512
_COMMENT = re.compile(r"^#++(?:[ \t].*)?$", re.MULTILINE)
_WORDS = re.compile(r"\w[\w -]*")
_ROW_OR_COMMENT = re.compile(r"\n(#\w{1,60})")

Item = TypeVar("Item", covariant=True)
Parser = Callable[[str], Any]
Row = tuple[int, tuple[str, ...], Sequence[str]]
"""A line number, the column names and the cells."""


class HeaderError(InputError):
    """A table lacks the columns of every format that was tried."""


@dataclass(frozen=True)
class Format(Generic[Item]):
    """The columns of a table. `build` gets a row's parsed cells by name, without the empty ones."""

    columns: Mapping[str, Parser | None]
    """`None` marks a column that is known and not needed."""
    required: tuple[str, ...]
    build: Callable[..., Item]
    keep_blank: tuple[str, ...] = ()
    """Columns whose empty cells are passed too, as `None`."""
    allows_unknown: bool = False
    """Whether unknown columns are expected, and so get no warning."""
    expected: tuple[str, ...] = ()
    """Columns that the header must have, although their cells may be empty."""


def read_table(
    path: StrPath,
    text: str,
    formats: Sequence[Format[Item]],
    split: Callable[[Iterator[str]], Iterator[Row]] | None = None,
) -> Iterator[tuple[int, Item]]:
    """Each row with its line number, parsed in the format that matches most of the file's columns.

    `split` makes rows of the lines of a text that is neither CSV nor JSON lines.
    """
    if text.count("\n") > MAX_LINES:
        raise InputError(f"the file has more than the limit of {MAX_LINES:,} lines", file=path)
    commas = None
    if split is None:
        text = _COMMENT.sub("", text) if "#" in text else text
        if re.match(r"(?:\s*+(?:#|//).*+)*+\s*+\{", text):
            split = _json_rows
        else:
            split, commas = partial(_csv_rows, formats=formats), DecimalCommas()
            if found := _ROW_OR_COMMENT.search(text):
                message = f"{found[1]!r} starts a row, not a comment, which has a space after the #"
                warnings.warn(f"{path}: {message}", stacklevel=1)
            del found
    # Not StringIO, which would take four bytes of memory for each character.
    data = text.encode(errors="replace")
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
    del text
    layouts: dict[tuple[str, ...], Layout[Item]] = {}
    reported: set[str] = set()
    try:
        for line, header, cells in split(lines):
            try:
                if (layout := layouts.get(header)) is None:
                    if len(header) + len(reported) > MAX_COLUMNS:
                        raise InputError(f"there are more than the limit of {MAX_COLUMNS:,} columns")
                    layout = layouts[header] = Layout(header, formats, commas)
                    formats = [layout.format]
                    for name in sorted(layout.unused - reported):
                        warnings.warn(f"{path}: the column {_shorten(name)!r} is not used", stacklevel=1)
                    reported |= layout.unused
                if cells:
                    yield line, layout.build(cells, line)
            except InputError as error:
                error.line = line
                raise
        if commas:
            commas.finish(path, data)
    except InputError as error:
        error.file = path
        raise


def column_name(text: str) -> str:
    """A heading in the form in which formats name their columns."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())


class Layout(Generic[Item]):
    """Picks the format that best matches a header, and parses rows by the positions of its columns."""

    def __init__(
        self, header: Sequence[str], formats: Sequence[Format[Item]], commas: DecimalCommas | None = None
    ) -> None:
        self._commas = commas
        names = [column_name(name) for name in header]
        self.format = max(formats, key=lambda each: len(each.columns.keys() & names))
        self._width = len(names)
        self.unused = {
            name for name in names if name and name not in self.format.columns and not self.format.allows_unknown
        }
        self._check(names)
        self._blanks = dict.fromkeys(name for name in self.format.keep_blank if name in names)
        # Caching the parsers lets equal cells share one object, which saves memory in a long workload.
        self._columns = [
            (index, name, parse if parse is str else lru_cache(1024)(parse))
            for index, name in enumerate(names)
            if (parse := self.format.columns.get(name))
        ]

    def _check(self, names: Sequence[str]) -> None:
        columns = self.format.columns
        for name in columns:
            if names.count(name) > 1:
                raise InputError(f"the column {name!r} appears twice")
        for name in (*self.format.required, *self.format.expected):
            if name not in names:
                hint = suggestion(name, names) if self.format.allows_unknown else ""
                raise HeaderError(f"the column {name!r} is missing; found {_shorten(', '.join(names), 200)}{hint}")
        for name in sorted(self.unused):
            if hint := suggestion(name, [each for each in columns if each not in names]):
                raise InputError(f"unknown column {name!r}{hint}")

    def build(self, cells: Sequence[str], line: int | None = None) -> Item:
        """Parse one row into the format's object."""
        if len(cells) != self._width and (len(cells) < self._width or "".join(cells[self._width :]).strip()):
            raise InputError(f"the header has {self._width} cells and this row has {len(cells)}")
        values: dict[str, Any] = self._blanks.copy()
        for index, name, parse in self._columns:
            if cell := cells[index].strip():
                try:
                    values[name] = parse(cell)
                except InputError as error:
                    values[name] = self._parse_again(parse, name, cell, error, line)
            elif name in self.format.required:
                raise InputError(f"column {name!r} is empty")
        return self.format.build(**values)

    def _parse_again(self, parse: Parser, name: str, cell: str, error: InputError, line: int | None) -> Any:
        place = f"column {name!r}, value {_shorten(cell)!r}"
        try:
            if self._commas is None:
                raise error
            return self._commas.parse(parse, cell, error, (place, line))
        except InputError as final:
            raise type(final)(f"{place}: {final.message}") from None


def _shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[:length] + "..."


def _csv_rows(lines: Iterator[str], formats: Sequence[Format[Any]]) -> Iterator[Row]:
    """The header as a row without cells, then the rows that are not empty."""
    start, first = _find_header(lines, formats)
    line = start - 1  # the number of the last line read
    try:
        separator = csv.Sniffer().sniff(first[:_SAMPLE], SEPARATORS).delimiter
        names = next(csv.reader([first], delimiter=separator, skipinitialspace=True))
        header, line = tuple(names), start
        yield start, header, ()
        # The added empty line detects an unclosed quotation mark: without one, the last row read is empty.
        reader = csv.reader(chain(lines, "\n"), delimiter=separator, skipinitialspace=True)
        cells: list[str] = []
        for cells in reader:
            begins, line = line + 1, start + reader.line_num
            if "".join(cells).strip() and cells != names:  # exports are often joined, each with its header
                yield begins, header, cells
        if cells:
            raise InputError("a quotation mark is never closed", line=begins)
    except csv.Error as error:
        raise InputError(f"not CSV: {error}", line=line + 1) from None


def _find_header(lines: Iterator[str], formats: Sequence[Format[Any]]) -> tuple[int, str]:
    """The first line that names two known columns; a spreadsheet may have a title above it."""
    known = {word.strip("_") for each in formats for name in each.columns for word in _WORDS.findall(name)}
    candidates = (each for each in enumerate(lines, 1) if each[1].strip())
    for number, line in islice(candidates, MAX_TITLE_LINES + 1):
        cells = _WORDS.findall(line[:4096])
        if len(known.intersection(column_name(cell).strip("_") for cell in cells)) >= 2:
            return number, line
    raise HeaderError(
        f"expected one JSON object a line, or a CSV header with two or more of {', '.join(formats[0].columns)}", line=1
    )


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for number, line in enumerate(lines, 1):
        if not (content := line.lstrip()) or content.startswith(("#", "//")):
            continue
        try:
            row = decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"expected one JSON object a line: {error}", line=number) from None
        yield number, tuple(row), [_as_cell(value) for value in row.values()]


def _as_cell(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
