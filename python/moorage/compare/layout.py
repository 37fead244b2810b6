"""Which figures are shown and in what order, for both the terminal and the report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorage.compare.metrics import BY_JOB
from moorage.compare.result import Comparison, Figure, Run
from moorage.sim.result import counting_jobs

FILL_COLUMNS = ("gpu_allocation_percent", "fragmentation_percent", "placed")
TIMED_COLUMNS = (
    "mean_wait_seconds",
    "mean_completion_seconds",
    "mean_bounded_slowdown",
    "makespan_seconds",
    "gpu_allocation_percent",
    "placed",
    "evictions",
)
SHIFT_COLUMNS = ("placed", "mean_wait_seconds", "evictions", "gpu_hours")

_BY_MEMBER = {by_job: name for name, by_job in BY_JOB.items()}

Row = Mapping[str, Figure]
"""The figures of one table row, by metric."""


def as_shown(comparison: Comparison) -> Comparison:
    """The comparison for display: a metric such as `placed` counts a gang once, and not each of its members."""
    runs = comparison.runs
    if have_job_figures(runs):
        runs = [replace(run, result=run.result and counting_jobs(run.result)) for run in runs]
    return replace(
        comparison,
        headline=_BY_MEMBER.get(comparison.headline, comparison.headline),
        summary=shown_figures(comparison.summary, runs),
        shifts=shown_figures(comparison.shifts, runs),
        runs=runs,
    )


def have_job_figures(runs: Iterable[Run]) -> bool:
    """Whether every run has `by_job`. Runs under `fill` lack it, and so do those saved by the first release."""
    return all(run.result.by_job for run in runs if run.result)


def shown_figures(figures: Iterable[Figure], runs: Iterable[Run]) -> list[Figure]:
    """One figure for each count or wait: that of jobs if every run has it, or else that of members."""
    hidden = BY_JOB if have_job_figures(runs) else _BY_MEMBER
    return [replace(it, metric=_BY_MEMBER.get(it.metric, it.metric)) for it in figures if it.metric not in hidden]


def seed_list(seeds: Sequence[int]) -> str:
    is_range = len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[0] + len(seeds)))
    return f"{seeds[0]} to {seeds[-1]}" if is_range else ", ".join(map(str, seeds))


def legend(comparison: Comparison) -> Iterator[str]:
    if len(comparison.seeds) > 1:
        yield "Figures are means over the seeds, with 95% confidence intervals."
    if len(comparison.variants) > 1:
        yield f"A signed figure is the difference from {comparison.baseline} under the same seed."


def rows_by(figures: Iterable[Figure], by: str) -> dict[str, Row]:
    rows: defaultdict[str, dict[str, Figure]] = defaultdict(dict)
    for figure in figures:
        rows[getattr(figure, by)][figure.metric] = figure
    return dict(rows)


def change_sizes(row: Row) -> list[float]:
    """The absolute difference from the baseline in each of `SHIFT_COLUMNS`."""
    differences = (row[metric].difference if metric in row else None for metric in SHIFT_COLUMNS)
    return [abs(each.mean) if each else 0 for each in differences]


def outcome(row: Row) -> str:
    # GPU hours include the work that evictions throw away, so more of them is not a gain in itself.
    verdicts = {figure.verdict for metric, figure in row.items() if metric != "gpu_hours"}
    if "better" in verdicts:
        return "mixed" if "worse" in verdicts else "gains"
    return "loses" if "worse" in verdicts else "unclear"


def changed_rows(figures: Iterable[Figure]) -> dict[str, Row]:
    """The queues or users whose figures change, those that change most first."""
    rows = rows_by((each for each in figures if each.metric in SHIFT_COLUMNS), "name")
    moved = (name for name in rows if any(change_sizes(rows[name])))
    return {name: rows[name] for name in sorted(moved, key=lambda name: change_sizes(rows[name]), reverse=True)}
