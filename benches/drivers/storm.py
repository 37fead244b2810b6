"""Preemption on a full cluster. Each function sets up a case, and returns the CPU seconds that a preemptor takes."""

from collections.abc import Sequence
from typing import Any

from benches.harness import cpu_timed, expect_placed
from moorage import Decision, Scheduler

CORES = 64
_PREEMPTION_DELAY = 30


def many_preemptors(nodes: int, policy: str) -> float:
    """There is one small preemptor for every two nodes."""
    scheduler = _cluster(nodes, policy)
    _fill(scheduler, nodes)
    return _preempt(scheduler, [{"cpu": 16, "memory": "1Gi"}] * (nodes // 2)) / (nodes // 2)


def preempting_gang(nodes: int, policy: str) -> float:
    """The preemptor is a gang that needs a fifth of the nodes whole, and prefers them in one block."""
    scheduler = _cluster(nodes, policy, gang={"min_members": nodes // 5, "preferred_topology": "block"})
    _fill(scheduler, nodes)
    return _preempt(scheduler, [{"cpu": CORES, "memory": "1Gi"}] * (nodes // 5))


def small_victim_gangs(nodes: int, policy: str) -> float:
    """Twenty preemptors meet gangs of 16 nodes."""
    return _against_gangs(nodes, policy, members=16, preemptors=20)


def large_victim_gangs(nodes: int, policy: str) -> float:
    """One preemptor meets five gangs."""
    return _against_gangs(nodes, policy, members=nodes // 5, preemptors=1)


def hopeless_preemptors(nodes: int, policy: str) -> float:
    """Fifty preemptors of distinct sizes cannot win. This is the cost of replacing a running ask while they wait."""
    scheduler, steps = _cluster(nodes, policy), min(50, nodes)
    _fill(scheduler, nodes, protect_one=True)
    _preempt(scheduler, [{"cpu": CORES, "memory": f"{1 + number}Gi"} for number in range(50)], succeeds=False)

    def churn() -> None:
        for number in range(steps):
            scheduler.release("low", f"v{8 * number + 1}")
            scheduler.ask(f"w{number}", "low", {"cpu": 8}, allow_preempt_self=True)
            scheduler.advance(1)
            scheduler.schedule()

    return cpu_timed(churn) / steps


def _cluster(nodes: int, policy: str, gang: dict[str, Any] | None = None) -> Scheduler:
    queues = [{"name": "low"}, {"name": "high", "resources": {"guaranteed": {"cpu": CORES * nodes}}}]
    scheduler, capacity = Scheduler({"preemption": policy, "queues": queues}), {"cpu": CORES, "memory": "512Gi"}
    scheduler.add_nodes(
        {"id": f"n{number}", "capacity": capacity, "attributes": {"block": f"b{4 * number // nodes}"}}
        for number in range(nodes)
    )
    scheduler.add_app("high", "root.high", gang=gang)
    return scheduler


def _fill(scheduler: Scheduler, nodes: int, protect_one: bool = False) -> None:
    """Run eight asks on each node."""

    def ask(number: int) -> dict[str, Any]:
        protected = protect_one and number % 8 == 0
        standing = {"priority": 100 if protected else 0, "allow_preempt_self": not protected}
        return {"key": f"v{number}", "node": f"n{number // 8}", **standing}

    scheduler.add_app("low", "root.low")
    scheduler.ask_many(map(ask, range(8 * nodes)), app="low", resources={"cpu": 8, "memory": "8Gi"})


def _against_gangs(nodes: int, policy: str, members: int, preemptors: int) -> float:
    scheduler = _cluster(nodes, policy)
    for first in range(0, nodes, members):
        asks = [{"key": f"v{number}", "node": f"n{number}"} for number in range(first, min(nodes, first + members))]
        scheduler.add_app(f"g{first}", "root.low", gang=len(asks))
        scheduler.ask_many(asks, app=f"g{first}", resources={"cpu": CORES}, allow_preempt_self=True)
    return _preempt(scheduler, [{"cpu": CORES, "memory": "1Gi"}] * preemptors) / preemptors


def _preempt(scheduler: Scheduler, sizes: Sequence[dict[str, Any]], succeeds: bool = True) -> float:
    """The CPU seconds of planning for these asks, confirming the evictions and placing the asks."""
    asks = ({"key": f"p{number}", "resources": size} for number, size in enumerate(sizes))
    scheduler.ask_many(asks, app="high", priority=10, allow_preempt_other=True)
    scheduler.advance(_PREEMPTION_DELAY + 1)
    decisions: list[Decision] = []

    def settle() -> None:
        while cycle := scheduler.schedule():
            decisions.extend(cycle)
            scheduler.confirm()

    seconds = cpu_timed(settle)
    expect_placed(decisions, len(sizes) if succeeds else 0)
    scheduler.audit()
    return seconds
