"""Rows as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
from collections.abc import Iterable, Sequence

from moorage._util.files import StrPath, whole_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(path: StrPath, columns: Sequence[str], rows: Iterable[Sequence[object]], version: int) -> None:
    """Write the rows one by one, with the format's version as a last column."""
    with whole_file(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow([*columns, "version"])
        writer.writerows([*map(_as_text, row), version] for row in rows)


def _as_text(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
