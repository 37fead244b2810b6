"""A simulation or a comparison as one HTML page that works offline."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from moorage._util.files import StrPath, whole_file
from moorage.errors import InputError
from moorage.report import simulation
from moorage.report.page import to_html
from moorage.sim.result import Result

if TYPE_CHECKING:
    from moorage.compare.result import Comparison

__all__ = ["render", "write_report"]


def render(result: Result | Comparison) -> str:
    """The whole page, with the chart library inside it."""
    if isinstance(result, Result):
        return to_html(simulation.page(result))
    from moorage.compare.result import Comparison
    from moorage.report import comparison

    if not isinstance(result, Comparison):
        raise InputError(f"a report is of the result of simulate or compare, not of a {type(result).__name__}")
    return to_html(comparison.page(result))


def write_report(result: Result | Comparison, path: StrPath) -> None:
    """Write the page to `path`, whole or not at all."""
    with whole_file(path) as file:
        file.write(render(result).encode())


def notebook_html(result: Result | Comparison) -> str:
    """The page in a frame, which keeps its styles and scripts apart from the notebook's."""
    style = "width: 100%; height: 900px; border: 0"
    return f'<iframe title="moorage report" style="{style}" srcdoc="{escape(render(result))}"></iframe>'
