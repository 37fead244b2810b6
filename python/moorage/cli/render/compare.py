"""Print a comparison to a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from moorage._util.terminal import grid, literal, plain_console
from moorage._util.text import counted
from moorage.compare.layout import (
    FILL_COLUMNS,
    SHIFT_COLUMNS,
    TIMED_COLUMNS,
    as_shown,
    change_sizes,
    changed_rows,
    legend,
    outcome,
    rows_by,
    seed_list,
)
from moorage.compare.metrics import METRICS
from moorage.compare.result import Comparison, Divergence, Figure
from moorage.compare.text import format_change, format_decision, format_value, load_name

COLUMNS_IN_A_TABLE = 4
NAMES_SHOWN = 10
FAILURES_SHOWN = 5
_STYLES: Mapping[str | None, str] = {"better": "green", "worse": "red"}


def print_comparison(comparison: Comparison) -> None:
    """Print to standard output. Names are never read as markup."""
    console = plain_console()
    for section in _sections(as_shown(comparison)):
        console.print(section)


def print_failures(comparison: Comparison) -> None:
    """Print the runs that failed to standard error."""
    if not (failures := comparison.failures):
        return
    console = plain_console(stderr=True, soft_wrap=True)
    console.print(
        f"moorage: {len(failures):,} of {counted(len(comparison.runs), 'run')} failed, and no figure counts them"
    )
    for run in failures[:FAILURES_SHOWN]:
        name = filter(None, [run.variant, load_name(comparison.load_kind, run.load), f"seed {run.seed}"])
        console.print(literal(f"  {', '.join(name)}: {run.error}"))
    if rest := failures[FAILURES_SHOWN:]:
        console.print(f"  and {len(rest):,} more; --runs and --json have them all")


def _sections(comparison: Comparison) -> Iterator[RenderableType]:
    yield _heading(comparison.finding)
    yield ""
    yield grid([("Nodes", comparison.nodes), ("Workload", comparison.workload), ("Seeds", seed_list(comparison.seeds))])
    for load in comparison.loads:
        yield ""
        if load is not None:
            yield _heading(load_name(comparison.load_kind, load).capitalize())
        figures = [figure for figure in comparison.summary if figure.load == load]
        yield from (
            [_side_by_side(comparison, figures)] if len(comparison.variants) <= 2 else _by_variant(comparison, figures)
        )
        for variant in comparison.variants[1:]:
            yield from _shifts(variant, [it for it in comparison.shifts if (it.variant, it.load) == (variant, load)])
            for each in comparison.divergences:
                if (each.variant, each.load) == (variant, load):
                    yield from _divergence(each, comparison.baseline)
    if remarks := [*legend(comparison), *comparison.notes]:
        yield ""
        yield from map(literal, remarks)


def _heading(text: str) -> Text:
    heading = literal(text)
    heading.stylize("bold")
    return heading


def _table(first: str, headings: Iterable[str]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in headings:
        table.add_column(literal(heading), justify="right", overflow="fold")
    return table


def _change(figure: Figure | None) -> Text:
    if figure is None or figure.difference is None:
        return Text("")
    text = literal(format_change(figure.metric, figure.difference))
    text.stylize(_STYLES.get(figure.verdict, "dim"))
    return text


def _value(figure: Figure | None) -> Text:
    return literal(format_value(figure.metric, figure.value) if figure else "-")


def _side_by_side(comparison: Comparison, figures: Sequence[Figure]) -> Table:
    """The table for one or two variants: a row for each metric."""
    variants, rows = comparison.variants, rows_by(figures, "variant")
    table = _table("", [*variants, "Difference"] if variants[1:] else variants)
    for metric in _nonzero_metrics(METRICS, figures):
        cells = [rows.get(variant, {}).get(metric) for variant in variants]
        table.add_row(METRICS[metric].title, *map(_value, cells), *map(_change, cells[1:]))
    return table


def _nonzero_metrics(metrics: Iterable[str], figures: Sequence[Figure]) -> list[str]:
    shown = {figure.metric for figure in figures if figure.value.mean} | {"placed"}
    return [metric for metric in metrics if metric in shown]


def _by_variant(comparison: Comparison, figures: Sequence[Figure]) -> Iterator[RenderableType]:
    """The tables for many variants: a row for each, with its differences from the baseline below it."""
    wanted = FILL_COLUMNS if comparison.load_kind == "fill" else TIMED_COLUMNS
    shown, rows = _nonzero_metrics(wanted, figures), rows_by(figures, "variant")
    for start in range(0, len(shown), COLUMNS_IN_A_TABLE):
        metrics = shown[start : start + COLUMNS_IN_A_TABLE]
        table = _table("", (METRICS[metric].title for metric in metrics))
        for variant in comparison.variants:
            row = rows.get(variant, {})
            table.add_row(_heading(variant), *(_value(row.get(metric)) for metric in metrics))
            if any(figure.difference for figure in row.values()):
                table.add_row("", *(_change(row.get(metric)) for metric in metrics))
        yield from ("", table) if start else (table,)


def _shifts(variant: str, figures: Sequence[Figure]) -> Iterator[RenderableType]:
    for scope in ("queue", "user"):
        rows = changed_rows(it for it in figures if it.scope == scope)
        if not (moved := list(rows)):
            continue
        metrics = [
            metric for place, metric in enumerate(SHIFT_COLUMNS) if any(change_sizes(rows[it])[place] for it in moved)
        ]
        table = _table(scope.capitalize(), (METRICS[metric].title for metric in metrics))
        table.add_column("Outcome")
        for name in moved[:NAMES_SHOWN]:
            table.add_row(literal(name), *(_change(rows[name].get(it)) for it in metrics), outcome(rows[name]))
        yield ""
        yield _heading(f"Who gains and who loses under {variant}, by {scope}")
        yield table
        if rest := moved[NAMES_SHOWN:]:
            yield f"And {len(rest):,} more that change less; --csv and --json have them all."


def _divergence(divergence: Divergence, baseline: str) -> Iterator[RenderableType]:
    yield ""
    if divergence.number is None:
        yield literal(f"Under seed {divergence.seed}, {divergence.variant} makes the same decisions as {baseline}.")
        return
    yield _heading(f"The first decision that differs is number {divergence.number:,}, under seed {divergence.seed}")
    lines = [(baseline, divergence.baseline_decision), (divergence.variant, divergence.variant_decision)]
    yield grid([(variant, format_decision(line)) for variant, line in lines])
