"""Set up one simulation, run it and collect its result."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from random import Random

from msgspec.structs import replace

from moorage._util.files import StrPath, protect_inputs
from moorage._util.text import some
from moorage.config import ConfigSource, load_config
from moorage.config.model import Config, PartitionConfig
from moorage.errors import InputError
from moorage.loader.specs import PluginSource
from moorage.scheduler import Scheduler
from moorage.sim.metrics.counters import RunCounters, gpu_hours, sum_counters, summarise_waits, wait_histogram
from moorage.sim.metrics.decisions import recording
from moorage.sim.metrics.idle_reserved import IdleReservedGpus
from moorage.sim.metrics.meter import Meter
from moorage.sim.metrics.wait_reasons import WaitReasonSampler
from moorage.sim.model import Job, Machine
from moorage.sim.readers.alibaba import CAP_TAG
from moorage.sim.readers.generate import generate_nodes, generate_workload
from moorage.sim.readers.inputs import (
    Nodes,
    Workload,
    check_arguments,
    leaf_queues,
    node_file,
    nodes_for,
    read_inputs,
    simulated_partition,
)
from moorage.sim.readers.prepare import compress_arrivals, count_unusable, spread_over_nodes
from moorage.sim.result import Result
from moorage.sim.runners.context import Progress, RunContext
from moorage.sim.runners.event_loop import EventLoop
from moorage.sim.runners.fill import draw_jobs, run_fill

DEFAULT_POLICY = "fgd"
TIMER_HORIZON = 3600.0
"""How many seconds beyond the longest preemption delay the scheduler's timers still fire while no job changes state."""


def simulate(
    nodes: Nodes | None = None,
    workload: Workload | None = None,
    *,
    fill: float | None = None,
    compress: float = 1.0,
    policy: str | None = None,
    seed: int = 0,
    config: ConfigSource | None = None,
    plugins: Iterable[PluginSource] = (),
    full_scan: bool = False,
    decisions: StrPath | None = None,
    progress: Progress | None = None,
) -> Result:
    """Replay `workload` on `nodes`. Without both, they are generated from `seed`.

    Args:
        nodes: A file, a description such as `24 x cpu=96 gpu=8`, or machines. A recording brings its own.
        fill: Ignore times, and offer jobs until they ask for this percentage of the GPUs, as the FGD paper does.
        compress: Make jobs arrive this many times as fast, which raises the load.
        policy: A built-in policy. With no policy, plugin or configuration, it is `fgd`.
        decisions: A file to write every decision to.
        progress: Called often, with how many jobs have been dealt with and how many there are.
    """
    plugins = list(plugins)
    nodes = nodes_for(nodes, workload)
    check_arguments(nodes, workload, fill, policy, compress)
    protect_inputs(decisions, [node_file(nodes), workload, config, *plugins])
    notes = []
    if policy is None and not plugins and config is None:
        policy = DEFAULT_POLICY
        notes.append(f"No policy, plugin or configuration was given, so the policy is {policy}.")

    settings = load_config(config)
    partition = simulated_partition(settings)
    if nodes is None or workload is None:
        machines = generate_nodes()
        rows: Sequence[Job] = generate_workload(seed, queues=leaf_queues(partition))
    else:
        machines, rows = read_inputs(nodes, workload)
    unusable = count_unusable(rows, timed=fill is None)
    # A tuple, because the garbage collector untracks a tuple of jobs but would traverse a list in every collection.
    if not (usable := tuple(job for job in rows if not job.unusable)):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in unusable.items())
        raise InputError(f"no row is a job that can run ({reasons})", file=_sources(workload=workload).get("workload"))
    rows = spread_over_nodes(compress_arrivals(usable, compress), machines)
    if len(rows) > len(usable):
        notes.append(f"A job on several nodes counts once for each, so {len(usable):,} jobs became {len(rows):,}.")
    notes += _caveats(rows, fill, settings, partition)
    notes += _unmet_needs(rows, machines)
    notes += _likely_mistakes(rows, machines)

    meter, jobs = Meter(machines, rows), rows
    if fill is not None:
        if not meter.gpu_capacity:
            raise InputError("fill is measured in GPUs, and no node has one")
        random = Random(seed)
        jobs = draw_jobs(rows, meter.gpu_capacity * fill / 100, random)
        random.shuffle(machines)
        partitions = tuple(replace(each, node_order="registration") for each in settings.partitions)
        settings = replace(settings, partitions=partitions)

    settings = replace(settings, punctual=fill is None)
    scheduler = Scheduler(settings, [*filter(None, [policy]), *plugins], full_scan, seed=seed, workload=rows)
    scheduler.add_nodes([{**machine.as_node(), "partition": partition.name} for machine in machines])
    queues_at_start = (each for each in scheduler.queues() if each.partition == partition.name and each.path != "root")
    counters = RunCounters(queue_quotas={each.path: each for each in queues_at_start})
    sampler = WaitReasonSampler(scheduler, len(machines))
    progress = progress or (lambda _done, _total: None)
    with recording(decisions) as record:
        context = RunContext(scheduler, partition.name, meter, counters, sampler, record, progress)
        if fill is not None:
            run_fill(context, jobs)
        else:
            idle = IdleReservedGpus(scheduler, whole_node=settings.reservations == "node")
            timer_horizon = TIMER_HORIZON + _longest_delay(partition)
            EventLoop(context, timer_horizon, idle, atomic_gangs=settings.dialect != "yunikorn").run(jobs)

    queues = sum_counters(counters.queues.values(), lambda each: each.path)
    waits = sorted(itertools.chain.from_iterable(queue.waits for queue in counters.queues.values()))
    return Result(
        generated=workload is None,
        policy=policy,
        plugins=[_plugin_name(plugin) for plugin in plugins],
        seed=seed,
        fill=fill,
        compress=compress,
        inputs=_sources(nodes=nodes, workload=workload, config=config),
        nodes=len(machines),
        gpus=sum(machine.gpus for machine in machines),
        submitted=sum(queue.submitted for queue in queues.values()),
        placed=sum(queue.placed for queue in queues.values()),
        rejected=sum(queue.rejected for queue in queues.values()),
        unplaced=sum(queue.unplaced for queue in queues.values()),
        never_fit=_count_never_fit(machines, counters.unplaced),
        unusable=sum(unusable.values()),
        unusable_reasons=unusable,
        gpu_allocation_percent=meter.gpu_percent(),
        utilisation_percent=meter.utilisation_percent(),
        fragmentation_percent=meter.fragmentation_percent(),
        peak_gpu_allocation_percent=meter.peak_gpu_percent(),
        seconds=meter.seconds,
        wait_seconds=summarise_waits(waits),
        wait_histogram=wait_histogram(waits),
        wait_reasons=sampler.counts(),
        evictions=sum(queue.evictions for queue in queues.values()),
        abandoned=counters.abandoned,
        gang_timeouts=counters.gang_timeouts,
        gpu_hours_lost_to_evictions=gpu_hours(counters.gpu_time_lost),
        gpu_hours_held_idle=gpu_hours(counters.gpu_time_idle),
        queues=queues,
        users=sum_counters(counters.queues.values(), lambda each: each.user),
        queue_use={path: meter.queue_use(queue) for path, queue in sorted(counters.queue_quotas.items())},
        rejections=dict(counters.rejections.most_common()),
        still_waiting=counters.still_waiting,
        allocation_by_arrived_percent=counters.allocation_by_arrived,
        fragmentation_by_arrived_percent=counters.fragmentation_by_arrived,
        timeline=meter.timeline(),
        node_map=meter.node_map(),
        notes=notes,
    )


def _sources(**inputs: object) -> dict[str, str]:
    return {name: str(value) for name, value in inputs.items() if isinstance(value, str | PathLike)}


def _longest_delay(partition: PartitionConfig) -> float:
    return max(each.preemption_delay for queue in partition.root.walk() for each in (queue.settings, queue.template))


def _caveats(rows: Sequence[Job], fill: float | None, config: Config, partition: PartitionConfig) -> Iterator[str]:
    if len(config.partitions) > 1:
        yield f"All nodes and jobs are in the partition {partition.name!r}."
    if fill is None:
        if not any(job.arrival or job.duration is not None for job in rows):
            yield "The workload has no times, so every job arrives at once and none departs."
        return
    if any(job.gang for job in rows):
        yield "Filling offers jobs one by one, so gangs are ignored."
    if partition.node_order == "binpacking":
        yield "Filling settles ties by a random order of the nodes, so the configured node order is ignored."


def _unmet_needs(rows: Sequence[Job], machines: Sequence[Machine]) -> Iterator[str]:
    wanted = {name for resources in {job.resources for job in rows} for name, amount in resources.items() if amount}
    if absent := wanted.difference(*{machine.resources for machine in machines}):
        yield f"No node has any {' or '.join(sorted(absent))}, so the jobs that ask for it cannot be placed."
    present = {machine.gpu_model for machine in machines if machine.gpus}
    allowed = {gpu.models for gpu in {job.gpu for job in rows}}
    if absent := {model for models in allowed if present.isdisjoint(models) for model in models}:
        others = f"; the nodes have {_quoted(named)}" if (named := present - {""}) else ""
        yield f"Jobs that allow only GPU models that no node has cannot be placed: {_quoted(absent)}{others}."
    if any(job.tags and CAP_TAG in job.tags for job in rows):
        yield f"The trace's {CAP_TAG} is a tag for plugins, and no built-in policy enforces it."


def _likely_mistakes(rows: Sequence[Job], machines: Sequence[Machine]) -> Iterator[str]:
    """Notes on values that are valid but probably not what the user meant."""
    tiny = [size["memory"] for size in {job.resources for job in rows} if 0 < size["memory"] < 1 << 20]
    if tiny and any(machine.resources["memory"] >= 1 << 30 for machine in machines):
        yield f"Some jobs ask for only {max(tiny):.0f} bytes of memory or less; write the unit, as in 8Gi."
    if joined := {group for groups in {tuple(job.groups or ()) for job in rows} for group in groups if "," in group}:
        yield f"A comma does not part groups, as | does, so each of these is one group: {_quoted(joined)}."


def _quoted(names: set[str]) -> str:
    return some([*map(repr, sorted(names))], most=5)


def _plugin_name(plugin: PluginSource) -> str:
    if isinstance(plugin, str | PathLike):
        return str(plugin)
    return plugin.__name__ if isinstance(plugin, type) else type(plugin).__name__


def _count_never_fit(machines: Sequence[Machine], unplaced: Sequence[Job]) -> int:
    """Count the unplaced jobs that fit no empty node, by trying each size on one empty node of each kind."""
    probe = Scheduler()
    probe.add_nodes([each.as_node() for each in {(m.resources, m.gpus, m.gpu_model): m for m in machines}.values()])
    probe.add_app("probe")
    never_fit = 0
    for (resources, gpu), count in Counter((job.resources, job.gpu) for job in unplaced).items():
        probe.ask("size", "probe", resources, gpu=gpu)
        never_fit += 0 if probe.schedule() else count
        probe.withdraw("size")
    return never_fit
