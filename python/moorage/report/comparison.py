"""The page of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from moorage._util.text import counted
from moorage.compare.analysis import Results, by_load
from moorage.compare.layout import (
    FILL_COLUMNS,
    SHIFT_COLUMNS,
    TIMED_COLUMNS,
    as_shown,
    changed_rows,
    legend,
    outcome,
    rows_by,
    seed_list,
)
from moorage.compare.metrics import METRICS
from moorage.compare.result import Comparison, Estimate, Figure
from moorage.compare.text import format_change, format_decision, format_value, load_name
from moorage.report import charts, sections
from moorage.report.charts import Axis, Series
from moorage.report.page import Cell, Page, Section, Table
from moorage.sim.result import Period, Result
from moorage.sim.text import unusable_rows

VARIANTS_IN_DETAIL = 2
"""How many variants get their own node map and queue charts: the baseline and the best of the others."""


def page(comparison: Comparison) -> Page:
    """The figures over all seeds, then a closer look at the last load."""
    comparison = as_shown(comparison)
    parts = list(_headline(comparison))
    for load in comparison.loads:
        parts += _tables(comparison, load)
    results = by_load(comparison.runs)[comparison.loads[-1]]
    if comparison.load_kind == "fill":
        parts += _filling(results)
    parts += _one_seed(comparison, results)
    parts += _failures(comparison)
    subject = f"{counted(len(comparison.variants), 'variant')} under {counted(len(comparison.seeds), 'seed')}"
    subject += f". Workload: {comparison.workload}"
    return Page(comparison.finding, subject, list(_notes(comparison)), (), parts, list(_inputs(comparison)))


def _titled(title: str, comparison: Comparison, load: float | None) -> str:
    return ", ".join(filter(None, [title, load_name(comparison.load_kind, load)]))


def _margin(estimate: Estimate) -> float:
    return 0.0 if estimate.high is None else estimate.high - estimate.mean


def _headline(comparison: Comparison) -> Iterator[Section]:
    metric = METRICS[comparison.headline]
    figures = [each for each in comparison.summary if each.metric == comparison.headline]
    if not figures:
        return
    unit, scale = sections.time_unit(max(each.value.mean for each in figures)) if metric.unit == "s" else ("", 1)
    axis = Axis(unit, "%" if metric.unit == "%" else "", from_zero=False)
    caption = f"{'Higher' if metric.higher_is_better else 'Lower'} is better."
    if len(comparison.seeds) > 1:
        caption += " Bars are 95% confidence intervals."
    colours = _colours(comparison.variants)

    def scaled(estimate: Estimate) -> tuple[float, float]:
        return estimate.mean / scale, _margin(estimate) / scale

    last = [each for each in figures if each.load == comparison.loads[-1]]
    if len(comparison.loads) > 1:
        series = []
        for variant in comparison.variants:
            points = sorted((each.load or 0, *scaled(each.value)) for each in figures if each.variant == variant)
            loads, means, margins = zip(*points, strict=True) if points else ((), (), ())
            series.append(Series(variant, loads, means, margins))
        faster = Axis("Speed of arrivals", "\N{MULTIPLICATION SIGN}", from_zero=False)
        load_axis = Axis("Filled to", "%", from_zero=False) if comparison.load_kind == "fill" else faster
        yield Section(f"{metric.title} against load", caption, charts.lines(series, load_axis, axis))
    else:
        chart = charts.intervals({each.variant: scaled(each.value) for each in last}, axis, colours)
        yield Section(metric.title, caption, chart)
    if changes := {each.variant: scaled(each.difference) for each in last if each.difference}:
        chart = charts.intervals(changes, Axis("Percentage points" if metric.unit == "%" else unit), colours)
        title = _titled(f"Difference from {comparison.baseline}", comparison, comparison.loads[-1])
        caption = "Seed by seed. A bar that crosses zero is within the noise." if len(comparison.seeds) > 1 else caption
        yield Section(title, caption, chart)


def _colours(variants: Iterable[str]) -> dict[str, str]:
    return {name: charts.COLOURS[index % len(charts.COLOURS)] for index, name in enumerate(variants)}


def _cell(figure: Figure | None) -> Cell:
    if figure is None:
        return Cell("-")
    change = format_change(figure.metric, figure.difference) if figure.difference else ""
    return Cell(format_value(figure.metric, figure.value), change, figure.verdict or "")


def _tables(comparison: Comparison, load: float | None) -> Iterator[Section]:
    figures = [each for each in comparison.summary if each.load == load]
    wanted = FILL_COLUMNS if comparison.load_kind == "fill" else (*TIMED_COLUMNS, "fragmentation_percent")
    metrics = [name for name in wanted if any(each.metric == name and each.value.mean for each in figures)]
    rows: list[Sequence[str | Cell]] = [
        (variant, *(_cell(row.get(name)) for name in metrics)) for variant, row in rows_by(figures, "variant").items()
    ]
    if rows:
        table = Table(("Variant", *(METRICS[name].title for name in metrics)), rows)
        yield Section(_titled("All figures", comparison, load), " ".join(legend(comparison)), table, wide=True)
    for variant in comparison.variants[1:]:
        shifts = [each for each in comparison.shifts if (each.variant, each.load) == (variant, load)]
        for scope in ("queue", "user"):
            if moved := _shifts(scope, [each for each in shifts if each.scope == scope]):
                title = _titled(f"Who gains and who loses under {variant}, by {scope}", comparison, load)
                yield Section(title, f"Signed figures are differences from {comparison.baseline}.", moved, wide=True)
    yield from _divergences(comparison, load)


def _shifts(scope: str, figures: Sequence[Figure]) -> Table | None:
    header = (scope.capitalize(), "Outcome", *(METRICS[name].title for name in SHIFT_COLUMNS))
    body: list[Sequence[str | Cell]] = [
        (name, outcome(row), *(_cell(row.get(each)) for each in SHIFT_COLUMNS))
        for name, row in changed_rows(figures).items()
    ]
    return Table(header, body, labels=2) if body else None


def _divergences(comparison: Comparison, load: float | None) -> Iterator[Section]:
    rows: list[tuple[str | Cell, ...]] = []
    for each in comparison.divergences:
        if each.load != load:
            continue
        if each.number is None:
            rows.append((Cell(each.variant, f"seed {each.seed}"), "makes the same decisions", ""))
        else:
            decisions = map(format_decision, (each.variant_decision, each.baseline_decision))
            rows.append((Cell(each.variant, f"seed {each.seed}, decision {each.number:,}"), *decisions))
    if rows:
        table = Table(("Variant", "What it does", f"What {comparison.baseline} does"), rows, labels=3)
        yield Section(_titled("The first decision that differs", comparison, load), "", table, wide=True)


def _mean_curve(name: str, curves: Sequence[Mapping[int, float]], start: int) -> Series:
    """Average the curves. If a large job made a run skip a point, that run's previous value is used there."""
    latest: dict[int, float] = {}
    means = {}
    for point in sorted({point for curve in curves for point in curve}):
        latest |= {index: curve[point] for index, curve in enumerate(curves) if point in curve}
        if point >= start:
            means[point] = round(fmean(latest.values()), 3)
    return Series(name, list(means), list(means.values()))


def _filling(results: Results) -> Iterator[Section]:
    def means(curve: Callable[[Result], Mapping[int, float]], start: int = 0) -> list[Series]:
        return [_mean_curve(variant, [curve(run) for run in runs.values()], start) for variant, runs in results.items()]

    if not (curves := [run.allocation_by_arrived_percent for runs in results.values() for run in runs.values()]):
        return
    # The curves coincide while every job is placed, so the chart starts shortly before the first job is dropped.
    dropping = (point for curve in curves for point, allocated in curve.items() if point - allocated > 1)
    series = means(lambda run: run.allocation_by_arrived_percent, start=min(dropping, default=0) - 10)
    chart = charts.lines(series, sections.OFFERED._replace(from_zero=False), Axis(suffix="%", from_zero=False))
    yield Section("GPU allocation as the cluster fills", "Means over the seeds, from before jobs are dropped.", chart)
    chart = charts.lines(means(lambda run: run.fragmentation_by_arrived_percent), sections.OFFERED, Axis(suffix="%"))
    yield Section("Fragmentation", sections.FRAGMENTATION, chart)


def _one_seed(comparison: Comparison, results: Results) -> Iterator[Section]:
    """Charts of the first seed that every variant finished. Time series of different seeds cannot be averaged."""
    seed = next((each for each in comparison.seeds if all(each in runs for runs in results.values())), None)
    if seed is None:
        return
    runs = {variant: results[variant][seed] for variant in comparison.variants}
    where = _titled(f"Seed {seed}", comparison, comparison.loads[-1])
    parts = [*_over_time(runs), *sections.waiting(runs), *sections.evictions(runs)]
    if len(parts) % 2:  # fill the row, so that each pair of sections below stays side by side
        parts[-1] = parts[-1]._replace(wide=True)
    detailed = _best_first(comparison)[:VARIANTS_IN_DETAIL]
    named = [(each, name) for name in detailed for each in sections.reasons(runs[name])]
    queues = [(each, name) for name in detailed for each in sections.queue_use(runs[name])]
    named += sorted(queues, key=lambda pair: pair[0].title)
    named += [(sections.node_map(runs[name]), name) for name in detailed]
    parts += [each._replace(title=f"{each.title}, {name}") for each, name in named]
    for part in parts:
        yield part._replace(caption=f"{part.caption} {where}.")


def _best_first(comparison: Comparison) -> list[str]:
    """The baseline, then the others by the headline figure."""
    sign = -1 if METRICS[comparison.headline].higher_is_better else 1
    wanted = (comparison.headline, comparison.loads[-1])
    rank = {each.variant: sign * each.value.mean for each in comparison.summary if (each.metric, each.load) == wanted}
    return [comparison.baseline, *sorted(comparison.variants[1:], key=lambda name: rank.get(name, float("inf")))]


def _over_time(runs: sections.Runs) -> Iterator[Section]:
    if not any(each.timeline for each in runs.values()):
        return
    axis, unit = sections.time_axis(max(each.seconds for each in runs.values()))

    def lines(value: Callable[[Period], float]) -> list[Series]:
        return [sections.over_time(name, each, unit, value) for name, each in runs.items()]

    if any(each.gpus for each in runs.values()):
        chart = charts.lines(lines(lambda period: period.gpu_allocation_percent), axis, sections.PERCENT)
        yield Section("GPU allocation over time", sections.ALLOCATION, chart)
        chart = charts.lines(lines(lambda period: period.fragmentation_percent), axis, Axis(suffix="%"))
        yield Section("Fragmentation", sections.FRAGMENTATION, chart)
    else:
        chart = charts.lines(lines(lambda period: period.utilisation_percent.get("cpu", 0)), axis, sections.PERCENT)
        yield Section("CPU allocation over time", sections.ALLOCATION, chart)


def _failures(comparison: Comparison) -> Iterator[Section]:
    rows = [
        (Cell(run.variant, _titled(f"seed {run.seed}", comparison, run.load)), run.error or "")
        for run in comparison.failures
    ]
    if rows:
        yield Section("Runs that failed", "", Table(("Run", "Error"), rows, labels=2), wide=True)


def _notes(comparison: Comparison) -> Iterator[str]:
    if failed := len(comparison.failures):
        yield f"{failed:,} of {counted(len(comparison.runs), 'run')} failed, and no figure counts them."
    yield from comparison.notes
    first = next((run.result for run in comparison.runs if run.result), None)
    if first and first.unusable:
        yield f"Not submitted. {unusable_rows(first)}."


def _inputs(comparison: Comparison) -> Iterator[tuple[str, str]]:
    yield "Nodes", comparison.nodes
    yield "Workload", comparison.workload
    yield "Baseline", comparison.baseline
    if others := comparison.variants[1:]:
        yield "Compared with", ", ".join(others)
    if comparison.load_kind:
        yield "Loads", "; ".join(load_name(comparison.load_kind, load) for load in comparison.loads)
    yield "Seeds", seed_list(comparison.seeds)
