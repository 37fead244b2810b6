"""Put what was counted and measured during a run together as a `Result`."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from moorage._core import Gpu, Resources
from moorage.scheduler import Scheduler
from moorage.sim.metrics import meter as measured
from moorage.sim.metrics.counters import gpu_hours, sum_counters, summarise_waits, wait_histogram
from moorage.sim.metrics.job_log import JobLog
from moorage.sim.metrics.node_map import node_map
from moorage.sim.model import GPU, Machine
from moorage.sim.result import Result, with_rows
from moorage.sim.runners.context import RunContext

Size = tuple[Resources, Gpu]


def summarise(context: RunContext, log: JobLog, machines: Sequence[Machine], **description: Any) -> Result:
    """`description` has the fields that say what was run."""
    meter, counters = context.meter, context.counters
    queues = sum_counters(counters.queues.values(), lambda each: each.path)
    waits = sorted(chain.from_iterable(queue.waits for queue in counters.queues.values()))
    too_large = _too_large(machines, counters.unplaced)
    jobs_too_large = sum(count for sizes, count in log.unplaced.items() if not too_large.isdisjoint(sizes))
    stats, allocation = context.scheduler.stats(), measured.allocation_percent(meter)
    mechanisms = {name: stats[name] for name in ("holds", "backfills", "reservations")}
    mechanisms["preemptions"] = counters.preemptions
    result = Result(
        **description,
        submitted=sum(queue.submitted for queue in queues.values()),
        placed=sum(queue.placed for queue in queues.values()),
        rejected=sum(queue.rejected for queue in queues.values()),
        unplaced=sum(queue.unplaced for queue in queues.values()),
        never_fit=sum(counters.unplaced[size] for size in too_large),
        gpu_allocation_percent=allocation.pop(GPU),
        utilisation_percent=allocation,
        fragmentation_percent=measured.fragmentation_percent(meter),
        peak_gpu_allocation_percent=measured.peak_gpu_percent(meter),
        seconds=meter.seconds,
        wait_seconds=summarise_waits(waits),
        wait_histogram=wait_histogram(waits),
        wait_reasons=context.wait_reasons.counts(),
        evictions=sum(queue.evictions for queue in queues.values()),
        abandoned=counters.abandoned,
        gang_timeouts=counters.gang_timeouts,
        gpu_hours_lost_to_evictions=gpu_hours(counters.gpu_time_lost),
        gpu_hours_held_idle=gpu_hours(counters.gpu_time_idle),
        queues=queues,
        users=sum_counters(counters.queues.values(), lambda each: each.user),
        queue_use={path: measured.queue_use(meter, queue) for path, queue in sorted(counters.queue_quotas.items())},
        rejections=dict(counters.rejections.most_common()),
        still_waiting=counters.still_waiting,
        allocation_by_arrived_percent=counters.allocation_by_arrived,
        fragmentation_by_arrived_percent=counters.fragmentation_by_arrived,
        timeline=measured.timeline(meter),
        node_map=node_map(meter, machines),
        by_job=log.figures(jobs_too_large) if description["fill"] is None else None,
        spread=counters.spread.figures(),
        mechanisms={name: count for name, count in mechanisms.items() if count},
    )
    return with_rows(result, log)


def _too_large(machines: Sequence[Machine], sizes: Iterable[Size]) -> set[Size]:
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
