"""Build the scheduler and the event loop of a run."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from moorage._core import IdleGpus
from moorage.config.model import Config, PartitionConfig
from moorage.config.names import NODE_LEVELS
from moorage.errors import InputError, suggestion
from moorage.framework.plugin import Plugin
from moorage.scheduler import Scheduler
from moorage.sim.metrics.counters import RunCounters
from moorage.sim.metrics.decisions import Recorder
from moorage.sim.metrics.meter import new_meter
from moorage.sim.metrics.spread import SpreadLog, levels_named
from moorage.sim.metrics.wait_reasons import WaitReasonSampler
from moorage.sim.model import MILLI, Job, Machine
from moorage.sim.readers.inputs import simulated_partition
from moorage.sim.readers.loading import Loaded
from moorage.sim.readers.node_events import absent_at_first
from moorage.sim.runners.arrivals import group_jobs
from moorage.sim.runners.context import Progress, RunContext
from moorage.sim.runners.execution import JobModel
from moorage.sim.runners.fill import draw_jobs
from moorage.sim.runners.job_loop import JobLoop, Timeline
from moorage.sim.runners.plugins import is_exclusive
from moorage.sim.runners.timers import Timers


def prepare_fill(inputs: Loaded, config: Config, percent: float, seed: int) -> tuple[list[Job], list[Machine], Config]:
    """The jobs to offer, the nodes in a random order, and a configuration in which that order settles ties."""
    if not (gpus := sum(machine.gpus for machine in inputs.machines)):
        raise InputError("fill is measured in GPUs, and no node has one")
    random, machines = Random(seed), inputs.machines.copy()
    jobs = draw_jobs(tuple(inputs.members), MILLI * gpus * percent / 100, random)
    random.shuffle(machines)
    partitions = tuple(replace(each, node_order="registration") for each in config.partitions)
    return jobs, machines, replace(config, partitions=partitions)


def new_context(
    scheduler: Scheduler,
    partition: str,
    inputs: Loaded,
    order: Sequence[Machine],
    record: Recorder | None,
    progress: Progress | None,
) -> RunContext:
    """Register the nodes that are present at first, in this order, and start measuring."""
    absent = absent_at_first(inputs.node_events)
    scheduler.add_nodes([{**each.as_node(), "partition": partition} for each in order if each.name not in absent])
    queues = {each.path: each for each in scheduler.queues() if each.partition == partition and each.path != "root"}
    meter, sampler = new_meter(inputs.machines, inputs.members), WaitReasonSampler(scheduler, len(order))
    return RunContext(scheduler, partition, meter, RunCounters(queue_quotas=queues), sampler, record, progress)


def new_loop(
    context: RunContext, inputs: Loaded, config: Config, plugins: Sequence[Plugin], model: JobModel, *, timed: bool
) -> JobLoop:
    """A run that is not timed gets a loop with nothing to replay."""
    groups = group_jobs(job for job in inputs.rows if job.arrival is not None) if timed else ()
    _check_levels(named := levels_named(inputs.rows), inputs.machines)
    context.counters.spread = SpreadLog(config.topology or named)
    may_idle = context.meter.gpu_capacity and not is_exclusive(plugins)
    return JobLoop(
        context,
        Timeline(groups=groups, members=inputs.members, machines=inputs.machines, node_events=inputs.node_events),
        model,
        Timers(longest_delay(simulated_partition(config))),
        IdleGpus(whole_node=config.reservations == "node") if may_idle else None,
        has_tree=bool(config.topology),
        # A plan would see each placeholder as a job of its own.
        atomic_gangs=config.dialect != "yunikorn" or any(hasattr(each, "plan") for each in plugins),
    )


def _check_levels(named: Sequence[str], machines: Sequence[Machine]) -> None:
    """A misspelt level would leave a preference without effect, and nothing would say so."""
    known = {*NODE_LEVELS, *(name for each in machines for name in each.attributes or ())} if named else ()
    for level in named:
        if level not in known:
            hint = suggestion(level, sorted(known)) or f"; describe nodes as in '16 x gpu=8 per.{level:.60}=4'"
            raise InputError(f"a job names the level {level!r:.60}, and no node has that attribute{hint}")


def longest_delay(partition: PartitionConfig) -> float:
    return max(each.preemption_delay for queue in partition.root.walk() for each in (queue.settings, queue.template))
