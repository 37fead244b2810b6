"""The protocol of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): offer jobs until the GPUs are overfull."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sim.metrics.meter import fragmentation_percent
from moorage.sim.model import MAX_JOBS, Job, demand_milli, percent, share_milli
from moorage.sim.runners.context import RunContext


def draw_jobs(workload: Sequence[Job], target_milli: float, random: Random) -> list[Job]:
    """The workload shuffled, then thinned or topped up at random until its GPU demand meets the target."""
    demand = sum(demand_milli(job.gpu) for job in workload)
    if demand == 0:
        raise InputError("fill is measured in GPUs, and no job asks for one")
    if (expected := len(workload) * target_milli / demand) > MAX_JOBS:
        raise InputError(f"this fill needs about {expected:,.0f} jobs, and the limit is {MAX_JOBS:,}")
    jobs = list(workload)
    random.shuffle(jobs)
    if demand < target_milli:
        return jobs + list(_copies(workload, target_milli - demand, random))
    # The list is shuffled, so dropping jobs from its end drops random ones.
    while demand > target_milli:
        demand -= demand_milli(jobs.pop().gpu)
    return jobs


def _copies(workload: Sequence[Job], room: float, random: Random) -> Iterator[Job]:
    taken = {job.name for job in workload}
    for number in itertools.count():
        job = random.choice(workload)
        # As in the paper, only the share of one device is compared, so a last multi-GPU job may exceed the target.
        if share_milli(job.gpu) > room:
            return
        room -= demand_milli(job.gpu)
        name = f"{job.name}-copy-{number}"
        while name in taken:
            name += "+"
        yield replace(job, name=name)


def run_fill(context: RunContext, jobs: Sequence[Job]) -> None:
    """Offer each job once. Nothing waits, departs or is preempted."""
    scheduler, meter, counters = context.scheduler, context.meter, context.counters
    owners: dict[object, _UserApp] = {}
    allocated_at: defaultdict[int, list[int]] = defaultdict(list)
    arrived = 0
    for done, job in enumerate(jobs):
        if context.progress:
            context.progress(done, len(jobs))
        identity = (job.queue, job.user, job.groups)
        if (owner := owners.get(identity)) is None:
            owner = owners[identity] = _UserApp(context, f"fill-{len(owners)}", job)
        owner.queue.submitted += 1
        rejection = owner.rejection
        if rejection is None:
            scheduler.ask(job.name, owner.id, job.resources, gpu=job.gpu, priority=job.priority, tags=job.tags)
            decisions = scheduler.schedule()
            if not decisions:
                context.wait_reasons.observe(job.name)
                scheduler.withdraw(job.name)
                counters.unplaced[job.resources, job.gpu] += 1
            elif decisions[0].kind == "allocation":
                meter.record_usage(job.resources, job.gpu, decisions[:1], owner.queue.path, 1)
                owner.queue.placed += 1
            else:
                rejection = decisions[0].reason
            if context.record:
                context.record(decisions)
        if rejection is not None:
            owner.queue.rejected += 1
            counters.rejections[rejection] += 1
        arrived += demand_milli(job.gpu)
        if (point := round(100 * arrived / meter.gpu_capacity)) not in allocated_at:
            counters.fragmentation_by_arrived[point] = fragmentation_percent(meter)
        allocated_at[point].append(meter.gpu)
    for point, levels in allocated_at.items():
        counters.allocation_by_arrived[point] = percent(sum(levels) / len(levels), meter.gpu_capacity)


class _UserApp:
    """The one application under which all the jobs of a user in a queue are submitted."""

    def __init__(self, context: RunContext, app: str, job: Job) -> None:
        self.id, scheduler = app, context.scheduler
        self.rejection = scheduler.add_app(app, job.queue, job.user, groups=job.groups, partition=context.partition)
        decisions = scheduler.take_decisions()
        if context.record:
            context.record(decisions)
        self.queue = context.counters_for(app, job)
