"""The sections that both kinds of report use. A section that takes several runs overlays them in one chart."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import astuple

from moorage.report import charts
from moorage.report.charts import Axis, Series
from moorage.report.page import Section, Shares
from moorage.sim.metrics.counters import WAIT_BOUNDS
from moorage.sim.model import GPU, resource_name
from moorage.sim.result import Period, Result, Use
from moorage.sim.text import REASONS_SHOWN, after_eviction

Runs = Mapping[str, Result]

QUEUES_DRAWN = 12
RESOURCES_DRAWN = 4
OFFERED = Axis("Share of the GPUs asked for so far", "%")
PERCENT = Axis(suffix="%", range=(0, 102))
ALLOCATION = "The share of the cluster that running jobs had asked for."
FRAGMENTATION = "Free GPUs that a typical job could not use. An idle cluster has some too."

_WAIT_NAMES: Mapping[float | None, str] = dict(
    zip(
        (*WAIT_BOUNDS, None),
        ("none", "0-10 s", "10-60 s", "1-10 min", "10-60 min", "1-6 h", "6-24 h", "1-7 days", "longer"),
        strict=True,
    )
)


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit for an axis that reaches `seconds`, and its length."""
    units = (("Days", 86400), ("Hours", 3600), ("Minutes", 60))
    return next(((name, length) for name, length in units if seconds >= 3 * length), ("Seconds", 1))


def time_axis(seconds: float) -> tuple[Axis, int]:
    """An axis for a run of this length, and the seconds in its unit."""
    name, length = time_unit(seconds)
    return Axis(f"{name} since the first arrival"), length


def over_time(name: str, result: Result, unit: int, value: Callable[[Period], float]) -> Series:
    """A series with one point in the middle of each period of the timeline."""
    starts = [period.start - result.timeline[0].start for period in result.timeline]
    middles = [(start + end) / 2 / unit for start, end in zip(starts, [*starts[1:], result.seconds], strict=False)]
    return Series(name, [round(each, 4) for each in middles], [value(period) for period in result.timeline])


def waiting(runs: Runs) -> Iterator[Section]:
    """How many jobs waited at each time, and for how long."""
    axis, unit = time_axis(max(each.seconds for each in runs.values()))
    backlog = [over_time(name, each, unit, lambda period: period.waiting) for name, each in runs.items()]
    if any(any(each.y) for each in backlog):
        chart = charts.lines(backlog, axis, Axis("Jobs"), shaded=len(runs) == 1)
        yield Section("Jobs waiting", "Jobs that had arrived and were not running.", chart)
    if any(each.wait_seconds and each.wait_seconds.waited for each in runs.values()):
        ranges = [
            Series(
                name, [_WAIT_NAMES[part.up_to] for part in each.wait_histogram], [p.jobs for p in each.wait_histogram]
            )
            for name, each in runs.items()
        ]
        chart = charts.columns(ranges, Axis("Wait"), Axis("Jobs"))
        yield Section("Waiting times", "From arrival to first start, for the jobs that were placed.", chart)


def evictions(runs: Runs) -> Iterator[Section]:
    """A chart of evictions over time, if there were any."""
    if any(each.evictions and each.timeline for each in runs.values()):
        axis, unit = time_axis(max(each.seconds for each in runs.values()))
        series = [over_time(name, each, unit, lambda period: period.evictions) for name, each in runs.items()]
        draw = charts.columns if len(runs) == 1 else charts.lines
        chart = draw(series, axis, Axis("Jobs evicted"))
        yield Section("Evictions", after_eviction(next(iter(runs.values()))), chart)


def reasons(result: Result) -> Iterator[Section]:
    """Why jobs waited."""
    if sampled := sum(result.wait_reasons.values()):
        parts = [(reason, count / sampled) for reason, count in result.wait_reasons.items()][:REASONS_SHOWN]
        title = "Why jobs waited" if result.fill is None else "Why jobs were not placed"
        caption = f"The scheduler's reason on arrival, in a sample of {sampled:,}."
        yield Section(title, caption, Shares(parts))


def queue_use(result: Result) -> Iterator[Section]:
    """A chart for each resource with a guarantee or maximum. With several queues and neither, one for GPU or CPU."""
    bounded = {name for uses in result.queue_use.values() for name, use in uses.items() if _is_bounded(use)}
    if not bounded and len(result.queue_use) > 1:
        bounded = {GPU if result.gpus else "cpu"}
    for resource in sorted(bounded, key=lambda name: (name != GPU, name))[:RESOURCES_DRAWN]:
        uses = {path: uses[resource] for path, uses in result.queue_use.items() if resource in uses}
        if not uses:
            continue
        drawn = sorted(sorted(uses, key=lambda path: -uses[path].peak)[:QUEUES_DRAWN])
        in_bytes = resource in ("memory", "disk", "ephemeral-storage")
        unit = "GiB" if in_bytes else {GPU: "GPUs", "cpu": "Cores"}.get(resource, resource)
        chart = charts.use_against_bounds(
            {path: _in_gib(uses[path]) if in_bytes else uses[path] for path in drawn}, Axis(unit)
        )
        caption = "What each queue held, against its guarantee and maximum."
        if len(drawn) < len(uses):
            caption += f" These are the {len(drawn)} of {len(uses):,} with the highest peak."
        yield Section(f"Queues: {resource_name(resource)}", caption, chart)


def node_map(result: Result) -> Section:
    """A heat map of the allocation on each node and device."""
    each = max(node.nodes for node in result.node_map)
    column = "a node" if each == 1 else f"the mean of up to {each:,} nodes"
    when = "on average over the run" if result.seconds else "at the end"
    caption = f"How much was allocated {when}. Each column is {column}, by kind and fullest first."
    title = "Nodes and their GPUs" if result.gpus else "Nodes"
    return Section(title, caption, charts.node_map(result.node_map), wide=True)


def _is_bounded(use: Use) -> bool:
    return use.guaranteed is not None or use.max is not None


def _in_gib(use: Use) -> Use:
    return Use(*(amount and round(amount / (1 << 30), 2) for amount in astuple(use)))
