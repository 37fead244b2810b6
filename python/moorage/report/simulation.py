"""The page of one simulation."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from moorage._util.text import counted, duration
from moorage.report import charts, sections
from moorage.report.charts import Axis, Series
from moorage.report.page import Page, Section, Table, Tile
from moorage.sim.model import resource_name
from moorage.sim.result import Period, Result, counting_jobs
from moorage.sim.text import QUEUE_HEADINGS, after_eviction, mechanisms, placed_by, queue_row, spread, unusable_rows


def page(result: Result) -> Page:
    """Build the page, leaving out sections that have nothing to show."""
    result = counting_jobs(result)
    runs = {"Jobs": result}
    parts = [
        *(_filling(result) if result.fill is not None else _allocation(result)),
        *sections.waiting(runs),
        *sections.reasons(result),
        *sections.evictions(runs),
        *sections.queue_use(result),
        *([sections.node_map(result)] if result.node_map else []),
        *_tables(result),
    ]
    notes = [*result.notes, *([f"Not submitted. {unusable_rows(result)}."] if result.unusable else [])]
    notes += (f"{heading}: {line}." for heading, line in spread(result))
    if result.mechanisms:
        notes.append(f"Built-in mechanisms acted: {mechanisms(result)}.")
    return Page(
        result.problem or _finding(result), _subject(result), notes, list(_tiles(result)), parts, list(_inputs(result))
    )


def _finding(result: Result) -> str:
    share = result.gpu_allocation_percent if result.gpus else result.utilisation_percent.get("cpu", 0.0)
    used = f"{share:.1f}% of the {'GPUs' if result.gpus else 'CPU'} {'were' if result.gpus else 'was'} allocated"
    if result.fill is not None:
        return f"{used} once jobs had asked for {result.fill:g}% of them."
    facts = [f"{used} on average" if result.seconds else used]
    if (waits := result.wait_seconds) and waits.waited:
        facts.append(f"{_part(waits.waited, result.submitted)} of jobs waited, for up to {duration(waits.max)}")
    if never := result.submitted - result.placed:
        facts.append(f"{counted(never, 'job')} never started")
    if len(facts) == 1:
        facts.append("no job waited")
    return f"{', '.join(facts[:-1])}, and {facts[-1]}."


def _part(count: int, whole: int) -> str:
    return f"{count / whole:.0%}" if count * 100 >= whole else "under 1%"


def _subject(result: Result) -> str:
    jobs = counted(result.submitted, "generated job" if result.generated else "job")
    gpus = f" with {counted(result.gpus, 'GPU')}" if result.gpus else ""
    time = f" over {duration(result.seconds)}" if result.seconds else ""
    return f"{jobs} on {counted(result.nodes, 'node')}{gpus}{time}, placed by {placed_by(result)}, seed {result.seed}"


def _tiles(result: Result) -> Iterator[Tile]:
    if result.gpus:
        peak = f"{result.peak_gpu_allocation_percent:.1f}% at the peak" if result.seconds else "at the end"
        yield Tile("GPU allocation", f"{result.gpu_allocation_percent:.1f}%", peak)
    if result.gpus and result.node_map:
        yield Tile("Fragmentation", f"{result.fragmentation_percent:.1f}%", "free but unusable")
    if "cpu" in (used := result.utilisation_percent):
        yield Tile("CPU allocation", f"{used['cpu']:.1f}%", f"memory {used['memory']:.1f}%" if "memory" in used else "")
    lost = {"rejected": result.rejected, "fit no empty node": result.never_fit}
    detail = "".join(f"; {count:,} {why}" for why, count in lost.items() if count)
    yield Tile("Jobs placed", f"{result.placed:,}", f"of {result.submitted:,}{detail}")
    if waits := result.wait_seconds:
        yield Tile("Mean wait", duration(waits.mean), f"median {duration(waits.p50)}, p90 {duration(waits.p90)}")
    if (jobs := result.by_job) and (times := jobs.completion_seconds) and (slowdown := jobs.bounded_slowdown):
        yield Tile("Mean completion time", duration(times.mean), f"p99 {duration(times.p99)}")
        yield Tile("Mean bounded slowdown", f"{slowdown.mean:,.2f}", f"p99 {slowdown.p99:,.2f}")
        yield Tile("Makespan", duration(jobs.makespan_seconds or 0.0), f"{counted(jobs.completed, 'job')} completed")
    if result.fill is None:
        hours = result.gpu_hours_lost_to_evictions
        yield Tile("Evictions", f"{result.evictions:,}", f"{hours:,.1f} GPU hours lost" if hours else "")


def _allocation(result: Result) -> Iterator[Section]:
    if not result.timeline:
        return
    axis, unit = sections.time_axis(result.seconds)

    def line(name: str, value: Callable[[Period], float]) -> Series:
        return sections.over_time(name, result, unit, value)

    def other(resource: str) -> Series:
        return line(resource_name(resource), lambda period: period.utilisation_percent[resource])

    series = [line("GPU", lambda period: period.gpu_allocation_percent)] if result.gpus else []
    series += [other(name) for name, used in result.utilisation_percent.items() if used]
    if series:
        chart = charts.lines(series[: sections.RESOURCES_DRAWN + 1], axis, sections.PERCENT, shaded=True)
        chart["layout"]["showlegend"] = True
        yield Section("Allocation", sections.ALLOCATION, chart)
    if result.gpus and result.node_map:
        stranded = line("Fragmentation", lambda period: period.fragmentation_percent)
        chart = charts.lines([stranded], axis, Axis(suffix="%"), shaded=True)
        yield Section("Fragmentation", sections.FRAGMENTATION, chart)


def _filling(result: Result) -> Iterator[Section]:
    curve, stranded = result.allocation_by_arrived_percent, result.fragmentation_by_arrived_percent
    series = [
        Series("Allocated", list(curve), list(curve.values())),
        Series("With perfect packing", list(curve), [min(point, 100) for point in curve]),
    ]
    chart = charts.lines(series, sections.OFFERED, sections.PERCENT, shaded=True)
    yield Section("GPU allocation against load", "Each job is offered once, and is placed or dropped.", chart)
    series = [Series("Fragmentation", list(stranded), list(stranded.values()))]
    chart = charts.lines(series, sections.OFFERED, Axis(suffix="%"), shaded=True)
    yield Section("Fragmentation", sections.FRAGMENTATION, chart)


def _tables(result: Result) -> Iterator[Section]:
    if len(result.queues) > 1:
        busiest = sorted(result.queues.items(), key=lambda each: -each[1].submitted)
        rows = [(path, *queue_row(queue)) for path, queue in busiest]
        yield Section("Jobs by queue", "", Table(("Queue", *QUEUE_HEADINGS), rows), wide=True)
    if result.rejections:
        rows = [(reason, f"{count:,}") for reason, count in result.rejections.items()]
        yield Section("Rejected", "", Table(("Reason", "Jobs"), rows), wide=True)
    if result.still_waiting:
        rows = [(key, "; ".join(blockers)) for key, blockers in result.still_waiting.items()]
        yield Section("Still waiting at the end", "The first few.", Table(("Job", "Why"), rows, labels=2), wide=True)


def _inputs(result: Result) -> Iterator[tuple[str, str]]:
    otherwise = "generated" if result.generated else "given from Python"
    yield "Nodes", result.inputs.get("nodes", otherwise)
    yield "Workload", result.inputs.get("workload", otherwise)
    if "config" in result.inputs:
        yield "Configuration", result.inputs["config"]
    if "node_events" in result.inputs:
        yield "Node events", result.inputs["node_events"]
    if "speed" in result.inputs:
        yield "Speed", result.inputs["speed"]
    yield "Placed by", placed_by(result)
    if result.evictions:
        yield "Evictions", after_eviction(result)
    if result.fill is not None:
        yield "Load", f"filled to {result.fill:g}% of the GPUs"
    if result.compress != 1:
        yield "Load", f"arrivals {result.compress:g} times as fast as in the workload"
    yield "Seed", str(result.seed)
