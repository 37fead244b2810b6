"""Printing users' text to a terminal as it is."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage._util.text import printable


def plain_console(*, stderr: bool = False, soft_wrap: bool = False) -> Console:
    """A console that treats no text as markup."""
    return Console(stderr=stderr, soft_wrap=soft_wrap, markup=False, highlight=False, emoji=False)


def literal(text: str) -> Text:
    """The text with escapes for control characters, and for characters that standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def grid(rows: Sequence[tuple[str, str]]) -> Table:
    """Labels and values in two columns."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(literal(label), literal(value))
    return table
