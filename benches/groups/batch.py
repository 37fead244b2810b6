"""What gangs and preemption cost, and one contended workload under two configurations."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from benches.harness import Options, Row, at_most, cpu_timed, expect_placed, least
from moorage import Decision, Gpu, Resources, Scheduler
from moorage.sim import Job, Machine, simulate

TITLE = "Batch: gangs and preemption on 5,000 nodes, and a contended workload"
SHARES_MACHINE = True

NODES = 5000
MEMBERS = 1000
NODE = Resources({"cpu": 8, "memory": "32Gi"})
SIZE = Resources({"cpu": 2, "memory": "8Gi"})
PLANS = 5
ROUNDS = 200

SEEDS = range(3)
GPU_NODES = 64
HOURS = 24
HOUR = 3600


def _cluster(nodes: int, config: Mapping[str, Any] | None = None) -> Scheduler:
    scheduler = Scheduler(config)
    scheduler.add_nodes({"id": f"node-{number}", "capacity": NODE} for number in range(nodes))
    return scheduler


def _burst(gang: int | None) -> float:
    """CPU seconds per ask, from submission to decision."""
    scheduler, keys = _cluster(NODES), [f"member-{number}" for number in range(MEMBERS)]
    scheduler.add_app("job", gang=gang)
    decisions: list[Decision] = []

    def work() -> None:
        scheduler.ask_many(keys, app="job", resources=SIZE)
        decisions.extend(scheduler.schedule())

    seconds = cpu_timed(work)
    expect_placed(decisions, MEMBERS)
    return seconds / MEMBERS


def _full_cluster(nodes: int, policy: str) -> Scheduler:
    """A cluster that one queue fills with four asks a node. Another queue's ask must evict two of them to fit."""
    queues = [{"name": "borrower"}, {"name": "owner", "resources": {"guaranteed": {"cpu": 100}}}]
    scheduler = _cluster(nodes, {"queues": queues, "preemption": policy})
    for name in ("borrower", "owner"):
        scheduler.add_app(name, f"root.{name}")
    asks = ({"key": f"victim-{number}", "node": f"node-{number // 4}"} for number in range(4 * nodes))
    scheduler.ask_many(asks, app="borrower", resources=SIZE, allow_preempt_self=True)
    scheduler.ask("urgent", "owner", SIZE + SIZE, priority=1, allow_preempt_other=True)
    if len((scheduler.plan_preemption("urgent") or ("", []))[1]) != 2:
        raise RuntimeError("the plan does not have two victims")
    return scheduler


def _planning(policy: str) -> Row:
    small, large = (_full_cluster(nodes, policy) for nodes in (NODES // 10, NODES))

    def plan(scheduler: Scheduler) -> float:
        return cpu_timed(lambda: [scheduler.plan_preemption("urgent") for _ in range(PLANS)]) / PLANS

    few, many = least(lambda: plan(small), lambda: plan(large))
    detail = f"{few * 1e3:.2f} ms, then {many * 1e3:.2f} ms"
    return at_most(f"Planning a preemption under {policy}, from 500 to 5,000 nodes", many / few, 10, detail=detail)


def _idle_gang(name: str, members: int) -> Row:
    """Count the attempts at a blocked gang while no room is freed. Each small ask's own attempt is subtracted."""
    scheduler = _cluster(NODES)
    scheduler.add_app("small")
    running = ({"key": f"old-{number}", "node": f"node-{number}"} for number in range(MEMBERS - 1, NODES))
    scheduler.ask_many(running, app="small", resources=SIZE)
    scheduler.add_app("gang", gang=members)
    scheduler.ask_many([f"member-{number}" for number in range(members)], app="gang", resources=NODE)
    for seconds in (0, HOUR):  # In the second cycle, the gang is old enough for room to be held for it.
        scheduler.advance(seconds)
        expect_placed(scheduler.schedule(), 0)
    before = scheduler.stats()["attempts"]
    for number in range(ROUNDS):
        scheduler.ask(f"new-{number}", "small", SIZE)
        scheduler.advance(10)
        expect_placed(scheduler.schedule(), 1)
    again = scheduler.stats()["attempts"] - before - ROUNDS
    return at_most(f"Further attempts at a gang that {name}, in {ROUNDS} cycles", again, 0, unit="")


def _contended(seed: int) -> list[Job]:
    """Small jobs offer 60% of the GPU time, and gangs of 8 to 16 whole nodes 35%."""
    random, jobs = Random(seed), []

    def add(name: str, gpus: int, arrival: float, duration: float, **owner: Any) -> None:
        size = Resources({"cpu": 8 * gpus, "memory": f"{64 * gpus}Gi"})
        owner |= {"allow_preempt_self": True, "allow_preempt_other": True}
        jobs.append(Job(name, size, Gpu(gpus), round(arrival), round(duration) + 1, **owner))

    def arrivals(load: float, gpu_hours: float) -> list[float]:
        count = round(load * GPU_NODES * 8 * HOURS / gpu_hours)
        return sorted(random.uniform(0, HOURS * HOUR) for _ in range(count))

    for number, arrival in enumerate(arrivals(0.60, gpu_hours=2)):
        add(f"small-{number}", random.choice((1, 1, 2, 4)), arrival, random.expovariate(1 / HOUR), queue="root.small")
    for number, arrival in enumerate(arrivals(0.35, gpu_hours=12 * 8 * 3)):
        duration = random.uniform(2, 4) * HOUR
        for member in range(random.choice((8, 12, 16))):
            add(f"gang-{number}-{member}", 8, arrival, duration, queue="root.gangs", gang=f"gang-{number}")
    return jobs


def _run(config: Mapping[str, Any], seed: int) -> dict[str, float]:
    node = Resources({"cpu": 64, "memory": "512Gi"})
    machines, jobs = [Machine(f"node-{number}", node, 8) for number in range(GPU_NODES)], _contended(seed)
    with TemporaryDirectory() as folder:
        file = Path(folder, "decisions.jsonl")
        result = simulate(nodes=machines, workload=jobs, config=config, decisions=file)
        decisions = map(json.loads, file.read_text().splitlines())
        starts = {each["key"]: each["time"] for each in decisions if each.get("kind") == "allocation"}
    leaders = [job for job in jobs if job.gang and job.name.endswith("-0")]
    waits = [(starts[job.name] - (job.arrival or 0)) / 60 for job in leaders if job.name in starts]
    small = result.queues["root.small"].wait_seconds
    useful = sum(each.gpu_hours for each in result.queues.values()) - result.gpu_hours_lost_to_evictions
    return {
        "Gangs' wait until their last start, mean, minutes": statistics.fmean(waits),
        "Gangs' wait until their last start, longest, minutes": max(waits),
        "Small jobs' wait until their first start, mean, minutes": small.mean / 60 if small else 0,
        "GPU hours lost to evictions": result.gpu_hours_lost_to_evictions,
        "GPU hours held idle": result.gpu_hours_held_idle,
        "GPU allocation, percent": result.gpu_allocation_percent,
        "The same without evicted work, percent": 100 * useful / (result.gpus * result.seconds / HOUR),
        "Jobs that never finished": result.unplaced + result.rejected + result.abandoned,
    }


def _comparison() -> Iterator[Row]:
    half = {"guaranteed": {"cpu": GPU_NODES * 32}}
    root = {"name": "root", "submitacl": "*", "queues": [{"name": it, "resources": half} for it in ("gangs", "small")]}
    yunikorn = {"partitions": [{"name": "default", "queues": [root]}]}
    runs = [[_run(config, seed) for seed in SEEDS] for config in (yunikorn, {"queues": [root]})]
    for name in runs[0][0]:
        theirs, ours = (statistics.fmean(run[name] for run in each) for each in runs)
        yield Row(name, f"yunikorn {theirs:,.1f}, moorage {ours:,.1f}")


def rows(_options: Options) -> Iterator[Row]:
    plain, member = least(lambda: _burst(None), lambda: _burst(MEMBERS))
    detail = f"{member * 1e6:.1f} against {plain * 1e6:.1f} microseconds"
    yield at_most("A member of a gang of 1,000, against a plain ask", member / plain, 3, detail=detail)
    yield from map(_planning, ("reclaim", "priority"))
    yield _idle_gang("lacks one node", MEMBERS)
    yield _idle_gang("can never fit", NODES + 1)
    yield from _comparison()
