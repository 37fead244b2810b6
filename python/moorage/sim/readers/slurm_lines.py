"""Split the lines of `sacct --parsable2` into fields. sacct quotes nothing, so text may hold bars and line breaks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from moorage.errors import InputError
from moorage.sim.readers.table import MAX_TITLE_LINES, Format, Row, column_name

UNCLEAR = "unclear"
"""Stands for the id of a row whose fields could be divided in ways that give different jobs."""

_UNCLEAR_ROW = ("JobID", "Submit", "Start"), (UNCLEAR, "Unknown", "Unknown")
_ID_COLUMNS = ("jobid", "jobidraw")
_FREE_TEXT = (
    *("jobname", "constraints", "submitline", "workdir", "comment", "admincomment", "systemcomment"),
    *("extra", "licenses", "stdin", "stdout", "stderr"),
)
_JOB_ID = re.compile(r"\s*\d+(?:[_+]\d+|_\[.*)?(?:\.\S+)?\s*")
_NAME = re.compile(r"[\w.@,-]*")
_NAME_COLUMNS = ("user", "group", "account", "partition", "qos", "cluster")
_MAX_BARS_IN_TEXT = 1000
_MAX_LINES_OF_TEXT = 1000


def recognises(text: str) -> bool:
    """Whether one of the first lines is the header that `sacct --parsable2` prints."""
    return any(_is_header(line.split("|")) for line in text[:16384].lstrip().split("\n")[: MAX_TITLE_LINES + 1])


def rows(lines: Iterable[str], table: Format[object]) -> Iterator[Row]:
    """The rows under each header. Exports are often joined, each with a header of its own."""
    header: _Header | None = None
    record: list[str] = []
    start = 0
    for number, line in enumerate(lines, 1):
        fields = line.rstrip("\n").split("|")
        is_header = "jobid" in line.lower() and _is_header(fields)
        if header and not is_header and number - start < _MAX_LINES_OF_TEXT and header.join(record, fields):
            continue
        if header and record:
            yield start, *header.row(record)
        start, record = number, []
        if is_header:
            header = _Header(fields, table)
            yield number, header.names, ()
        elif header and "".join(fields).strip() and not line.startswith(("# ", "sacct: ")):
            record = fields
    if header and record:
        yield start, *header.row(record)


def _is_header(fields: Sequence[str]) -> bool:
    has_id = any(field.strip().lower() in _ID_COLUMNS for field in fields)
    return has_id and len(fields) > 1 and not any(map(_JOB_ID.fullmatch, fields))


class _Header:
    def __init__(self, fields: Sequence[str], table: Format[object]) -> None:
        self.names = tuple(fields)
        self._columns = columns = [column_name(field) for field in fields]
        self._table = table
        self._text = [index for index, name in enumerate(columns) if name in _FREE_TEXT]
        # With --parsable, every line ends in a bar, as if there were one more column.
        self._last = len(columns) - 1 if columns[-1] else len(columns) - 2
        self._id = next(index for index, name in enumerate(columns) if name in _ID_COLUMNS)

    def join(self, record: list[str], fields: Sequence[str]) -> bool:
        """Add a line to the record if it continues a text there, such as the script of `sbatch --wrap`."""
        width = len(self.names)
        if not self._text or len(record) <= self._text[0] or len(fields) >= width:
            return False
        looks_like_a_row = len(fields) > max(self._id, 1) and _JOB_ID.fullmatch(fields[self._id])
        if looks_like_a_row and not len(record) + len(fields) - 1 == width > len(record):
            return False
        if len(record) >= width and self._readings(record):
            return self._text[-1] == self._last
        record += fields[1:]  # No text is used, so only the fields after it matter.
        return True

    def row(self, fields: list[str]) -> tuple[tuple[str, ...], Sequence[str]]:
        """The header and the cells, once any surplus fields are put back into the text that they came from."""
        if len(fields) <= len(self.names) or not self._text:
            return self.names, fields
        readings = self._readings(fields)
        return (self.names, readings[0]) if len(readings) == 1 else _UNCLEAR_ROW

    def _readings(self, fields: Sequence[str]) -> list[tuple[str, ...]]:
        """Up to two different valid rows. The cells after each text are shifted by the bars in all texts so far."""
        if (surplus := len(fields) - len(self.names)) > _MAX_BARS_IN_TEXT:
            return []
        first = self._cells(fields, range(self._text[0]), 0)
        by_shift = {0: [] if first is None else [first]}
        for text, end in pairwise([*self._text, len(self.names)]):
            before: list[tuple[str, ...]] = []
            for shift in range(surplus + 1):
                before = list(dict.fromkeys([*before, *by_shift.get(shift, ())]))[:2]
                cells = self._cells(fields, range(text + 1, end), shift) if before else None
                by_shift[shift] = [] if cells is None else [(*each, "", *cells) for each in before]
        return by_shift[surplus]

    def _cells(self, fields: Sequence[str], indexes: range, shift: int) -> tuple[str, ...] | None:
        """The cells of some columns, with the unused ones empty, or None if any is not what its column holds."""
        cells = []
        for index in indexes:
            parse = self._table.columns.get(name := self._columns[index])
            cells.append(cell := fields[index + shift].strip() if parse else "")
            if name in _ID_COLUMNS and not _JOB_ID.fullmatch(cell):
                return None
            if (name in _NAME_COLUMNS and not _NAME.fullmatch(cell)) or (name in self._table.required and not cell):
                return None
            try:
                if parse and cell:
                    parse(cell)
            except InputError:
                return None
        return tuple(cells)
