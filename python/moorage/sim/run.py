"""Set up one simulation, run it whole or step by step, and collect its result."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from random import Random
from typing import Any, Unpack

from msgspec.structs import replace

from moorage._core import Gpu, Resources
from moorage._util.files import StrPath, protect_inputs
from moorage.config import ConfigSource, load_config
from moorage.config.model import PartitionConfig
from moorage.errors import InputError
from moorage.framework.exits import reporting_exit
from moorage.loader.specs import PluginSource
from moorage.scheduler import Scheduler
from moorage.sim import notes
from moorage.sim.metrics.counters import RunCounters, gpu_hours, sum_counters, summarise_waits, wait_histogram
from moorage.sim.metrics.decisions import Recorder, recording
from moorage.sim.metrics.idle_reserved import IdleReservedGpus
from moorage.sim.metrics.meter import Meter
from moorage.sim.metrics.wait_reasons import WaitReasonSampler
from moorage.sim.model import Job, Machine, OnEvict
from moorage.sim.readers import prepare
from moorage.sim.readers.generate import generate_nodes, generate_workload
from moorage.sim.readers.inputs import (
    Nodes,
    Reading,
    Workload,
    check_arguments,
    check_job_model,
    check_reading,
    leaf_queues,
    node_file,
    nodes_for,
    read_inputs,
    simulated_partition,
)
from moorage.sim.readers.members import Members
from moorage.sim.readers.node_events import NodeEvents, absent_at_first, read_node_events
from moorage.sim.result import Result, with_rows
from moorage.sim.runners.arrivals import group_jobs
from moorage.sim.runners.context import Progress, RunContext
from moorage.sim.runners.event_loop import EventLoop, Timeline
from moorage.sim.runners.execution import CLOCK_LIMIT, JobModel
from moorage.sim.runners.fill import draw_jobs, run_fill
from moorage.sim.runners.plugins import load_configured, load_with_arguments, plugin_name
from moorage.sim.runners.speed import SpeedSource, load_speed
from moorage.sim.runners.timers import Timers

DEFAULT_POLICY = "fgd"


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
    arguments: Mapping[str, Any] | None = None,
    on_evict: OnEvict = "restart",
    restart_seconds: float = 0.0,
    speed: SpeedSource | None = None,
    node_events: NodeEvents = (),
    **reading: Unpack[Reading],
) -> Result:
    """Replay `workload` on `nodes`. Without both, they are generated from `seed`.

    Args:
        nodes: A file, a description such as `24 x cpu=96 gpu=8`, or machines. A recording brings its own.
        fill: Ignore times, and offer jobs until they ask for this percentage of the GPUs, as the FGD paper does.
        compress: Make jobs arrive this many times as fast, which raises the load.
        policy: A built-in policy. With no policy, plugin or configuration, it is `fgd`.
        decisions: A file to write every decision to.
        progress: Called often, with how many jobs have been dealt with and how many there are.
        arguments: Keyword arguments for the policy and the plugins. Each gets those that it takes.
        on_evict: Whether an evicted job starts again from the beginning, or from where it stopped.
        restart_seconds: How long a job occupies its nodes without working, after each eviction, move or resize.
        speed: A function of a job and its members' nodes, which takes the place of the jobs' own speeds.
        node_events: A file or a list of the times at which nodes join, drain and fail.
        reading: The options of `read_workload`.
    """
    plugins = list(plugins)
    inputs = [node_file(nodes), workload, config, *plugins, speed, node_events, reading.get("throughputs")]
    protect_inputs(decisions, inputs)
    with recording(decisions) as record:
        simulation = Simulation(
            nodes,
            workload,
            fill=fill,
            compress=compress,
            policy=policy,
            seed=seed,
            config=config,
            plugins=plugins,
            full_scan=full_scan,
            on_decisions=record,
            progress=progress,
            arguments=arguments,
            on_evict=on_evict,
            restart_seconds=restart_seconds,
            speed=speed,
            node_events=node_events,
            **reading,
        )
        simulation.run()
    return simulation.result()


class Simulation:
    """A run that the caller moves forward. It takes the arguments of `simulate`, except for the file `decisions`.

    Args:
        on_decisions: Called with each batch of the scheduler's decisions.
    """

    scheduler: Scheduler
    """For queries and `fork`. The simulation submits and ends the work, so do not do that through it."""

    @reporting_exit()
    def __init__(
        self,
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
        on_decisions: Recorder | None = None,
        progress: Progress | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_evict: OnEvict = "restart",
        restart_seconds: float = 0.0,
        speed: SpeedSource | None = None,
        node_events: NodeEvents = (),
        **reading: Unpack[Reading],
    ) -> None:
        plugins, nodes, timed = list(plugins), nodes_for(nodes, workload), fill is None
        check_arguments(nodes, workload, fill, policy, compress)
        check_job_model(fill, on_evict, restart_seconds, speed, node_events)
        check_reading(workload, reading)
        self._notes = []
        if policy is None and not plugins and config is None:
            policy = DEFAULT_POLICY
            self._notes.append(f"No policy, plugin or configuration was given, so the policy is {policy}.")

        settings = load_config(config)
        partition = simulated_partition(settings)
        if nodes is None or workload is None:
            machines = generate_nodes()
            rows: Sequence[Job] = generate_workload(seed, queues=leaf_queues(partition))
        else:
            machines, rows = read_inputs(nodes, workload, **reading)
        events = read_node_events(node_events, machines)
        sources = _sources(nodes=nodes, workload=workload, config=config, node_events=node_events, speed=speed)
        unusable = prepare.count_unusable(rows, timed)
        if not (rows := prepare.drop_unusable(rows, timed)):
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in unusable.items())
            raise InputError(f"no row is a job that can run ({reasons})", file=sources.get("workload"))
        prepare.check_jobs(rows)
        rows = prepare.announce_speeds(prepare.compress_arrivals(rows, compress), machines)
        members = Members(rows, machines)
        if not timed and len(members) > len(rows):
            counts = f"{len(rows):,} jobs became {len(members):,}"
            self._notes.append(f"A job on several nodes counts once for each, so {counts}.")
        self._notes += notes.on_inputs(rows, machines, fill, settings, partition)
        missing_queues = notes.on_missing_queues(rows, settings, partition)

        meter = Meter(machines, members)
        self._to_offer: Sequence[Job] = ()
        if fill is not None:
            if not meter.gpu_capacity:
                raise InputError("fill is measured in GPUs, and no node has one")
            random = Random(seed)
            self._to_offer = draw_jobs(tuple(members), meter.gpu_capacity * fill / 100, random)
            random.shuffle(machines)
            partitions = tuple(replace(each, node_order="registration") for each in settings.partitions)
            settings = replace(settings, partitions=partitions)

        given = load_with_arguments([*filter(None, [policy]), *plugins], arguments or {})
        settings, configured = load_configured(replace(settings, punctual=timed))
        every = [*configured, *given]
        self._notes += notes.on_idle_hooks(every, rows, machines, fill, settings)
        scheduler = self.scheduler = Scheduler(settings, given, full_scan, seed=seed, workload=members)
        absent = absent_at_first(events)
        scheduler.add_nodes([{**it.as_node(), "partition": partition.name} for it in machines if it.name not in absent])
        queues = (each for each in scheduler.queues() if each.partition == partition.name and each.path != "root")
        self._context = RunContext(
            scheduler,
            partition.name,
            meter,
            RunCounters(queue_quotas={each.path: each for each in queues}),
            WaitReasonSampler(scheduler, len(machines)),
            on_decisions or (lambda _decisions: None),
            progress or (lambda _done, _total: None),
        )
        self._timers = Timers(scheduler, _longest_delay(partition))
        may_idle = meter.gpu_capacity and not notes.is_exclusive(every)
        groups = group_jobs(job for job in rows if job.arrival is not None) if timed else ()
        self._loop = EventLoop(
            self._context,
            Timeline(groups=groups, members=members, machines=machines, node_events=events),
            JobModel(on_evict, restart_seconds, None if speed is None else load_speed(speed)),
            self._timers,
            IdleReservedGpus(scheduler, whole_node=settings.reservations == "node") if may_idle else None,
            # A plan would see each placeholder as a job of its own.
            atomic_gangs=settings.dialect != "yunikorn" or any(hasattr(each, "plan") for each in every),
        )
        self._machines, self._missing_queues = machines, missing_queues
        self._result: Result | None = None
        self._description: dict[str, Any] = {
            "generated": workload is None,
            "policy": policy,
            "plugins": [plugin_name(plugin) for plugin in plugins],
            "arguments": dict(arguments or {}),
            "seed": seed,
            "fill": fill,
            "compress": compress,
            "on_evict": on_evict,
            "restart_seconds": restart_seconds,
            "inputs": sources,
            "nodes": len(machines),
            "gpus": sum(machine.gpus for machine in machines),
            "unusable": sum(unusable.values()),
            "unusable_reasons": unusable,
        }

    @property
    def now(self) -> float:
        """The time, on the workload's clock."""
        return self._loop.now

    @property
    def next_time(self) -> float | None:
        """When the next arrival, departure, node event or timer is due. `None` once nothing more can happen."""
        if self._result is not None:
            return None
        time = self.now if self._to_offer else self._loop.next_time()
        return None if time == math.inf else time

    @property
    def active(self) -> Collection[str]:
        """The names of the jobs that have been submitted and have not ended, oldest first. It is a live view."""
        return self._loop.jobs.keys()

    def step(self) -> bool:
        """Process everything that is due at `next_time`. Returns whether there was anything."""
        if (time := self.next_time) is None:
            return False
        self._run(time, once=True)
        return True

    def run(self, until: float | None = None) -> None:
        """Step to the end or, with `until`, through that time. The clock stops there unless the run ends earlier."""
        if until is not None and not self.now <= until <= CLOCK_LIMIT:
            raise InputError(f"until is {until:g}: expected a time from {self.now:.15g} to {CLOCK_LIMIT:g} s")
        if self._result is None:
            self._run(CLOCK_LIMIT if until is None else until)
            if until is not None and self.now < until and self.next_time is not None:
                self._run(until, once=True)

    @reporting_exit()
    def schedule(self) -> None:
        """Let the scheduler decide again without moving the clock, as after `scheduler.update_ask`."""
        if self._result is None:
            self._loop.schedule()

    @reporting_exit()
    def result(self) -> Result:
        """End the run where it is, and report on the jobs that have been submitted."""
        if self._result is None:
            self._loop.finish()
            self._result = self._collect()
        return self._result

    @reporting_exit()
    def _run(self, until: float, *, once: bool = False) -> None:
        loop = self._loop
        if offered := self._to_offer:
            self._to_offer = ()
            run_fill(self._context, offered)
        elif once:
            loop.step(until)
        else:
            while (time := loop.next_time()) <= until:
                loop.step(time)

    def _collect(self) -> Result:
        meter, counters, log = self._context.meter, self._context.counters, self._loop.log
        queues = sum_counters(counters.queues.values(), lambda each: each.path)
        waits = sorted(itertools.chain.from_iterable(queue.waits for queue in counters.queues.values()))
        too_large = _too_large(self._machines, counters.unplaced)
        jobs_too_large = sum(count for sizes, count in log.unplaced.items() if not too_large.isdisjoint(sizes))
        stats = self.scheduler.stats()
        mechanisms = {name: stats[name] for name in ("holds", "backfills", "reservations")}
        mechanisms["preemptions"] = counters.preemptions
        result = Result(
            **self._description,
            submitted=sum(queue.submitted for queue in queues.values()),
            placed=sum(queue.placed for queue in queues.values()),
            rejected=sum(queue.rejected for queue in queues.values()),
            unplaced=sum(queue.unplaced for queue in queues.values()),
            never_fit=sum(counters.unplaced[size] for size in too_large),
            gpu_allocation_percent=meter.gpu_percent(),
            utilisation_percent=meter.utilisation_percent(),
            fragmentation_percent=meter.fragmentation_percent(),
            peak_gpu_allocation_percent=meter.peak_gpu_percent(),
            seconds=meter.seconds,
            wait_seconds=summarise_waits(waits),
            wait_histogram=wait_histogram(waits),
            wait_reasons=self._context.wait_reasons.counts(),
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
            notes=[*self._notes, *notes.on_skipped_timers(self._timers.first_skipped)],
            problem=self._missing_queues if counters.rejections else None,
            by_job=log.figures(jobs_too_large) if self._description["fill"] is None else None,
            mechanisms={name: count for name, count in mechanisms.items() if count},
        )
        return with_rows(result, log)


def _sources(**inputs: object) -> dict[str, str]:
    return {name: str(value) for name, value in inputs.items() if isinstance(value, str | PathLike)}


def _longest_delay(partition: PartitionConfig) -> float:
    return max(each.preemption_delay for queue in partition.root.walk() for each in (queue.settings, queue.template))


def _too_large(machines: Sequence[Machine], sizes: Iterable[tuple[Resources, Gpu]]) -> set[tuple[Resources, Gpu]]:
    """The sizes that fit no empty node, found by trying each on one empty node of each kind."""
    probe = Scheduler()
    probe.add_nodes([each.as_node() for each in {(m.resources, m.gpus, m.gpu_model): m for m in machines}.values()])
    probe.add_app("probe")
    found = set()
    for resources, gpu in sizes:
        probe.ask("size", "probe", resources, gpu=gpu)
        if not probe.schedule():
            found.add((resources, gpu))
        probe.withdraw("size")
    return found
