"""The parts of a page, and their HTML. All parts but `Markup` hold plain text, which is escaped here."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from moorage._core import __version__
from moorage._util.text import printable

VERSION = 1
MAX_ROWS = 40
_NO_NETWORK = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"

Chart = dict[str, Any]
"""A Plotly figure."""


class Tile(NamedTuple):
    """A headline figure."""

    label: str
    value: str
    detail: str = ""


class Cell(NamedTuple):
    """A value with a remark under it. A `tone` of `better` or `worse` colours the remark."""

    value: str
    remark: str = ""
    tone: str = ""
    link: str = ""
    """Where the value leads."""


class Markup(NamedTuple):
    """HTML, whose maker has put every name through `as_text` or `as_attribute`."""

    html: str


class Table(NamedTuple):
    """A table whose first `labels` columns are text, and the others figures. The header may be empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell | Markup]]
    labels: int = 1
    most: int = MAX_ROWS


class Shares(NamedTuple):
    """Labelled bars: each part is a sentence and its fraction of the whole."""

    parts: Sequence[tuple[str, float]]


class Section(NamedTuple):
    """One card. It takes half the width unless it is `wide`."""

    title: str
    caption: str
    body: Chart | Table | Shares | Markup
    wide: bool = False


class Page(NamedTuple):
    """A whole report, which begins with the finding and ends with the inputs."""

    finding: str
    subject: str
    notes: Sequence[str]
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    inputs: Sequence[tuple[str, str]]


def as_text(text: str) -> str:
    """Markup that shows `text` as it is, in HTML and in a chart's labels. Control characters become escapes."""
    return html.escape(printable(text), quote=False)


def as_attribute(text: str) -> str:
    """Like `as_text`, for a value between double quotes."""
    return html.escape(printable(text))


def asset(name: str) -> str:
    """A style sheet or script of this package."""
    return files(__package__).joinpath(name).read_text("utf-8")


def to_html(page: Page) -> str:
    """The page as one HTML document that loads no external resources."""
    from plotly.offline import get_plotlyjs  # The live page has no charts, and need not import it.

    inputs = Table((), [*page.inputs, ("Made by", f"moorage {__version__}")], labels=2)
    sections = [*page.sections, Section("What was run", "", inputs, wide=True)]
    charts = [each.body for each in sections if isinstance(each.body, dict)]
    figures = json.dumps(charts, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    scripts = f"""<script type="application/json" id="figures">{figures}</script>
<script>{get_plotlyjs()}</script>
<script>{asset("page.js")}</script>"""
    no_scripts = '<noscript><p class="note">The charts need JavaScript.</p></noscript>'
    return document(page._replace(sections=sections), _NO_NETWORK, asset("page.css"), no_scripts, scripts)


def document(page: Page, policy: str, style: str, above_tiles: str, scripts: str) -> str:
    """The page's parts, apart from its inputs, under a Content Security Policy. The last two arguments are HTML."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="moorage-report-version" content="{VERSION}">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>moorage: {as_text(page.subject)}</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>{as_text(page.finding)}</h1>
<p>{as_text(page.subject)}</p>
</header>
{"".join(f'<p class="note">{as_text(note)}</p>' for note in page.notes)}
{above_tiles}
<dl class="tiles">{"".join(map(_tile, page.tiles))}</dl>
<main>
{"".join(map(_section, page.sections))}</main>
{scripts}
</body>
</html>
"""


def _tile(tile: Tile) -> str:
    label, value, detail = map(as_text, tile)
    return f"<div><dt>{label}</dt><dd>{value}<small>{detail}</small></dd></div>"


def _section(section: Section) -> str:
    match section.body:
        case Table() as table:
            body = _table(table)
        case Shares(parts):
            body = "".join(_share(*part) for part in parts)
        case Markup(markup):
            body = markup
        case chart:
            body = f'<div class="chart" role="img" style="height: {chart["layout"]["height"]}px"></div>'
    caption = f"<p>{as_text(section.caption)}</p>" if section.caption else ""
    width = "wide" if section.wide else "half"
    return f'<section class="{width}"><h2>{as_text(section.title)}</h2>{caption}{body}</section>\n'


def _share(text: str, part: float) -> str:
    bar = f'<i style="width: {part:.1%}"></i>'
    return f'<div class="share"><span>{as_text(text)}</span><b>{100 * part:.3g}%</b>{bar}</div>'


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str | Cell | Markup]) -> str:
        kinds = ("label" if index < table.labels else "figure" for index in range(len(cells)))
        shown = (f'<{tag} class="{kind}">{_cell(cell)}</{tag}>' for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(shown)}</tr>"

    head = f"<thead>{row('th', table.header)}</thead>" if table.header else ""
    body = "".join(row("td", cells) for cells in table.rows[: table.most])
    hidden = len(table.rows) - table.most
    more = f"<p>And {hidden:,} more, which --json lists.</p>" if hidden > 0 else ""
    return f'<div class="scrolls"><table>{head}<tbody>{body}</tbody></table></div>{more}'


def _cell(cell: str | Cell | Markup) -> str:
    if isinstance(cell, str):
        return as_text(cell)
    if isinstance(cell, Markup):
        return cell.html
    value = link(cell.value, cell.link) if cell.link else as_text(cell.value)
    return f'{value}<small class="{cell.tone}">{as_text(cell.remark)}</small>'


def link(text: str, address: str) -> str:
    """Markup for a link."""
    return f'<a href="{as_attribute(address)}">{as_text(text)}</a>'
