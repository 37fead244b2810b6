"""What `consolidate` gains for 8-GPU jobs on a contended cluster, what it loses, and what its searches cost."""

from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from statistics import fmean, quantiles

from benches.harness import Options, Row, cpu_timed
from moorage import Gpu, Resources, Scheduler, sim
from moorage.sim.model import OnEvict

TITLE = "Consolidate: 8-GPU jobs on a contended cluster"
SHARES_MACHINE = True

NODES, GPUS, HOUR = 32, 8, 3600
LOAD = 0.9
MIX = ((1, 1, 55), (2, 1, 18), (4, 1, 12), (8, 1, 12), (8, 2, 3))
"""The GPUs of each member, the members, and the weight."""
RESTART_SECONDS = 60
NOTE = (
    f"A made-up workload that offers {LOAD:.0%} of {NODES} nodes of {GPUS} GPUs, with holds on and no preemption. "
    f"A moved job takes {RESTART_SECONDS} s to start again, and then resumes or restarts its work."
)


def rows(options: Options) -> Iterator[Row]:
    jobs = _workload(options.sized(6000, 300))
    for policy in ("least-allocated", "best-fit"):
        yield _row(f"{policy}, without consolidate", jobs, policy, None)
        yield _row("  with it, resuming", jobs, policy, "resume")
        yield _row("  with it, restarting", jobs, policy, "restart")
    yield from _searches(options.sized(5000, 50))
    yield _backlog(options.sized(10_000, 100))


def _workload(count: int) -> list[sim.Job]:
    random = Random(0)
    kinds = random.choices(MIX, [weight for *_, weight in MIX], k=count)
    durations = [round(HOUR * min(random.lognormvariate(0, 1.2), 24)) + 1 for _ in kinds]
    work = sum(gpus * members * duration for (gpus, members, _), duration in zip(kinds, durations, strict=True))
    arrivals = sorted(round(random.uniform(0, work / (LOAD * NODES * GPUS))) for _ in kinds)
    return [
        sim.Job(f"job-{number}", Resources({"cpu": 8 * gpus}), Gpu(gpus), arrival, duration, nodes=members)
        for number, ((gpus, members, _), arrival, duration) in enumerate(zip(kinds, arrivals, durations, strict=True))
    ]


def _row(name: str, jobs: Sequence[sim.Job], policy: str, on_evict: OnEvict | None) -> Row:
    result = sim.simulate(
        f"{NODES} x cpu=96,gpu={GPUS}",
        jobs,
        policy=policy,
        plugins=["consolidate"] if on_evict else [],
        on_evict=on_evict or "resume",
        restart_seconds=RESTART_SECONDS,
    )
    waits = {job.name: (job.wait or 0) / 60 for job in result.jobs if job.outcome == "completed"}
    if len(waits) < len(jobs):
        raise RuntimeError("some jobs never completed")
    large, small = ([waits[job.name] for job in jobs if (job.gpu.count == GPUS) == it] for it in (True, False))
    hours = sum(job.gpu.count * (job.nodes or 1) * (job.duration or 0) for job in jobs) / HOUR
    lost, moves = result.gpu_hours_lost_to_evictions, sum(job.evictions for job in result.jobs)
    measured = (
        f"8-GPU jobs wait {fmean(large):.1f} min (p95 {quantiles(large, n=20)[-1]:.0f}), "
        f"others {fmean(small):.1f} min; "
        f"{moves:,} moves lose {lost:,.0f} GPU hours, {lost / hours:.2%} of the work"
    )
    return Row(name, measured, note=NOTE)


def _searches(nodes: int) -> Iterator[Row]:
    """The second case is the worst: there is room in sum on every node, and each trial fails."""
    for name, sizes, can_move in (("finds a move", (2, 4), True), ("finds none", (2, 2, 2), False)):
        scheduler = Scheduler({"reservations": "none"}, ["consolidate"])
        scheduler.add_app("app")
        for number in range(nodes):
            scheduler.add_node(f"n{number}", {"cpu": 96}, devices=GPUS)
            for index, gpus in enumerate(sizes):
                # Only a trial shows that a job is tied to its node.
                tie = None if can_move else f"n{number}"
                scheduler.ask(f"{number}/{index}", "app", {"cpu": 8}, gpu=gpus, node=f"n{number}", required_node=tie)
        scheduler.schedule()
        scheduler.ask("large", "app", {"cpu": 8}, gpu=4 if can_move else GPUS)
        first = cpu_timed(scheduler.schedule)
        if sum(ask.state == "releasing" for node in scheduler.nodes() for ask in node.allocations) != can_move:
            raise RuntimeError(f"the search that {name} did otherwise")
        later = cpu_timed(partial(_change, scheduler, 100)) / 100
        yield Row(
            f"A search of {nodes:,} nodes that {name}", f"{first * 1e3:,.0f} ms, then {later * 1e3:.2f} ms a change"
        )


def _backlog(jobs: int) -> Row:
    """The plan reads the priority and the queue of every waiting job at each change."""
    scheduler = Scheduler(plugins=["consolidate"])
    scheduler.add_node("n", {"cpu": 128})
    scheduler.add_app("app")
    scheduler.ask_many([f"job-{number}" for number in range(jobs)], app="app", gpu=1)
    scheduler.schedule()
    return Row(f"A change behind {jobs:,} waiting jobs", f"{cpu_timed(partial(_change, scheduler, 100)) * 10:.2f} ms")


def _change(scheduler: Scheduler, times: int) -> None:
    for number in range(times):
        scheduler.ask(f"small-{number}", "app", {"cpu": 1})
        scheduler.schedule()
