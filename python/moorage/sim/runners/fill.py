"""The protocol of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): offer jobs until the GPUs are overfull."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sim.metrics.counters import QueueTally
from moorage.sim.model import MAX_JOBS, Job, demand_milli, percent, share_milli
from moorage.sim.runners.context import Stage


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
    # The order is random already, so dropping from its end drops random jobs.
    while demand > target_milli:
        demand -= demand_milli(jobs.pop().gpu)
    return jobs


def _copies(workload: Sequence[Job], room: float, random: Random) -> Iterator[Job]:
    taken = {job.name for job in workload}
    for number in itertools.count():
        job = random.choice(workload)
        # The paper compares the share of one device, so a last job with several may pass the target.
        if share_milli(job.gpu) > room:
            return
        room -= demand_milli(job.gpu)
        name = f"{job.name}-copy-{number}"
        while name in taken:
            name += "+"
        yield replace(job, name=name)


def run_fill(stage: Stage, jobs: Sequence[Job]) -> None:
    """Offer each job once. Nothing waits, departs or is preempted."""
    scheduler, meter, tally = stage.scheduler, stage.meter, stage.tally
    owners: dict[object, _Owner] = {}
    allocated_at: defaultdict[int, list[int]] = defaultdict(list)
    arrived = 0
    for done, job in enumerate(jobs):
        stage.progress(done, len(jobs))
        identity = (job.queue, job.user, job.groups)
        if (owner := owners.get(identity)) is None:
            owner = owners[identity] = _Owner(stage, f"fill-{len(owners)}", job)
        owner.queue.submitted += 1
        rejection = owner.rejection
        if rejection is None:
            scheduler.ask(job.name, owner.app, job.resources, gpu=job.gpu, priority=job.priority, tags=job.tags)
            decisions = scheduler.schedule()
            if not decisions:
                stage.reasons.waits(job.name)
                scheduler.release(owner.app, job.name)
                tally.unplaced.append(job)
            elif decisions[0].kind == "allocation":
                meter.book(job, decisions[0], owner.queue.path)
                owner.queue.placed += 1
            else:
                rejection = decisions[0].reason
            stage.record(decisions)
        if rejection is not None:
            owner.queue.rejected += 1
            tally.rejections[rejection] += 1
        arrived += demand_milli(job.gpu)
        if (point := round(100 * arrived / meter.gpu_capacity)) not in allocated_at:
            tally.fragmentation_by_arrived[point] = meter.fragmentation_percent()
        allocated_at[point].append(meter.gpu)
    for point, levels in allocated_at.items():
        tally.allocation_by_arrived[point] = percent(sum(levels) / len(levels), meter.gpu_capacity)


class _Owner:
    """The one application that holds all the jobs of a user in a queue."""

    def __init__(self, stage: Stage, app: str, job: Job) -> None:
        stage.scheduler.add_app(app, job.queue, job.user, groups=job.groups, partition=stage.partition)
        decisions = stage.scheduler.take_decisions()
        stage.record(decisions)
        self.app = app
        self.queue: QueueTally = stage.queue_of(app, job)
        self.rejection = decisions[0].reason if decisions else None
