"""Print a simulation's result to a terminal."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from moorage._util.terminal import grid, literal, plain_console
from moorage._util.text import counted, duration
from moorage.sim.result import Distribution, Result, Waits, counting_jobs
from moorage.sim.text import (
    QUEUE_HEADINGS,
    REASONS_SHOWN,
    after_eviction,
    mechanisms,
    placed_by,
    queue_row,
    spread,
    unusable_rows,
)

BLOCKS = " ▁▂▃▄▅▆▇█"
CHART_WIDTH = 44


def print_summary(result: Result) -> None:
    """Print to standard output. Names from a workload are never read as markup."""
    console = plain_console()
    for section in _sections(counting_jobs(result), charts=not console.options.ascii_only):
        console.print(section)


def _sections(result: Result, charts: bool) -> Iterator[RenderableType]:
    if result.problem:
        yield Text.assemble(literal(result.problem), "\n", style="bold")
    yield Text(f"{counted(result.submitted, 'job')} on {counted(result.nodes, 'node')} ", "bold").append(
        f"with {counted(result.gpus, 'GPU')}, placed by {placed_by(result)}"
    )
    if result.generated:
        yield f"These are generated (seed {result.seed}). Give your own with --nodes and --workload."
    if result.fill is not None:
        yield f"Jobs were offered one by one, up to {result.fill:g}% of the GPUs (seed {result.seed})."
    if result.compress != 1:
        yield f"Jobs arrived {result.compress:g} times as fast as in the workload."
    if result.evictions and not result.as_recorded:
        yield after_eviction(result)
    yield from map(literal, result.notes)
    yield ""
    yield grid([*_usage(result), *_outcomes(result), *(_charts(result) if charts else ())])
    if len(result.queues) > 1:
        yield ""
        yield _queues(result)
    if len(hours := result.gpu_hours_by_namespace) > 1:
        yield Text("\nGPU hours by namespace", "bold")
        yield grid([(name, f"{hours[name]:,.1f}") for name in sorted(hours, key=lambda name: -hours[name])])
    if result.wait_reasons:
        yield Text("\nWhy jobs could not start on arrival", "bold")
        sampled = sum(result.wait_reasons.values())
        yield grid(
            [(f"{100 * count / sampled:.3g}%", why) for why, count in result.wait_reasons.items()][:REASONS_SHOWN]
        )
    if result.rejections:
        yield Text("\nRejected", "bold")
        yield grid([(counted(count, "job"), why) for why, count in result.rejections.items()][:REASONS_SHOWN])
        if "config" not in result.inputs and not result.problem:
            yield "Without --config, the only queue is root.default."
    if result.still_waiting:
        yield Text("\nStill waiting at the end", "bold")
        yield grid([(key, "; ".join(blockers)) for key, blockers in result.still_waiting.items()])


def _usage(result: Result) -> Iterator[tuple[str, str]]:
    if result.seconds:
        yield "Simulated time", duration(result.seconds)
    if result.gpus:
        peak = f" on average, {result.peak_gpu_allocation_percent:.2f}% at the peak" if result.seconds else ""
        yield "GPU allocation", f"{result.gpu_allocation_percent:.2f}%{peak}"
    if result.peak_gpu_allocation_percent and result.node_map:
        yield "Fragmentation", f"{result.fragmentation_percent:.2f}% of the GPUs: free, but of no use to a typical job"
    if in_use := [f"{name} {used:.1f}%" for name, used in result.utilisation_percent.items() if used]:
        yield "Utilisation", ", ".join(in_use)


def _outcomes(result: Result) -> Iterator[tuple[str, str]]:
    yield "Placed", f"{result.placed:,} of {result.submitted:,}"
    if result.unplaced:
        never = f", of which {result.never_fit:,} would fit no empty node" if result.never_fit else ""
        yield "Not placed", f"{result.unplaced:,}{never}"
    if result.rejected:
        yield "Rejected", f"{result.rejected:,}"
    if result.unusable:
        yield "Unusable", unusable_rows(result)
    if waits := result.wait_seconds:
        yield "Waited", f"{counted(waits.waited, 'job')} ({waits.waited / result.placed:.1%} of those placed)"
        yield "Waiting time", _distribution(waits, duration)
    yield from _completions(result)
    yield from spread(result)
    if result.evictions:
        yield "Evictions", f"{result.evictions:,}, losing {result.gpu_hours_lost_to_evictions:,.1f} GPU hours"
    if result.abandoned:
        yield "Abandoned", f"{counted(result.abandoned, 'job')} that kept being evicted"
    if result.gpu_hours_held_idle:
        yield "Held idle", f"{result.gpu_hours_held_idle:,.1f} GPU hours, kept free for jobs that waited"
    if result.gang_timeouts:
        yield "Gang timeouts", f"{result.gang_timeouts:,}"
    if result.fill is None and not result.as_recorded:
        yield "Built-in mechanisms", mechanisms(result) or "none acted"


def _completions(result: Result) -> Iterator[tuple[str, str]]:
    if not (jobs := result.by_job) or not (jobs.completion_seconds and jobs.bounded_slowdown):
        return
    if jobs.completed < jobs.submitted:
        yield "Completed", f"{jobs.completed:,} of {jobs.submitted:,}; the next three figures cover only those"
    yield "Completion time", _distribution(jobs.completion_seconds, duration)
    yield "Bounded slowdown", _distribution(jobs.bounded_slowdown, lambda value: f"{value:,.2f}")
    yield "Makespan", duration(jobs.makespan_seconds or 0.0)


def _distribution(figures: Distribution | Waits, show: Callable[[float], str]) -> str:
    ranks = {"mean": figures.mean, "median": figures.p50, "p90": figures.p90, "p99": figures.p99, "max": figures.max}
    return ", ".join(f"{rank} {show(value)}" for rank, value in ranks.items())


def _charts(result: Result) -> Iterator[tuple[str, str]]:
    if len(result.timeline) < 2:
        return
    yield "", ""
    if result.gpus:
        yield "GPUs over time", _sparkline([period.gpu_allocation_percent for period in result.timeline], "%", 100)
    if any(waiting := [period.waiting for period in result.timeline]):
        yield "Jobs waiting", _sparkline(waiting)


def _sparkline(values: Sequence[float], unit: str = "", top: float | None = None) -> str:
    width = min(CHART_WIDTH, len(values))
    means = [fmean(values[at * len(values) // width : (at + 1) * len(values) // width]) for at in range(width)]
    top = top or max(means)
    bars = "".join(BLOCKS[max(round(mean / top * 8), mean > 0)] for mean in means)
    return f"{bars}  0 to {round(top, 0 if top >= 10 else 1):,.10g}{unit}"


def _queues(result: Result) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Queue", overflow="fold")
    for heading in QUEUE_HEADINGS:
        table.add_column(heading.replace(" ", "\n"), justify="right", no_wrap=True)
    for path, queue in result.queues.items():
        table.add_row(literal(path), *queue_row(queue))
    return table
