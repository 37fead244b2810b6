"""The latency of a single decision, and start-up time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from benches.harness import Options, Row, least, run_python
from moorage import Ask, Node, Plugin, Resources, Scheduler

TITLE = "Latency: one ask and its schedule() on 5,000 nodes, and start-up"

NODES = 5000
SIZES = [Resources({"cpu": f"{1 + it % 10}00m", "memory": f"{256 * (1 + it // 10)}Mi"}) for it in range(50)]
NOTE = "Asks of 50 sizes come one at a time, from cold; after every other one a random ask is released."


class _Unsigned(Plugin):
    def score(self, ask: Ask, node: Node) -> float:
        return 100 * (node.free["cpu"] - ask.resources["cpu"]) / node.capacity["cpu"]


class _Signed(_Unsigned):
    def sign(self, ask: Ask) -> float:
        return ask.resources["cpu"]


def _microseconds(plugins: Sequence[type[Plugin]], decisions: int) -> list[float]:
    scheduler, random = Scheduler(plugins=["least-allocated", "balanced-allocation", *plugins]), Random(0)
    capacities = [Resources({"cpu": cores, "memory": f"{4 * cores}Gi"}) for cores in (16, 32, 64)]
    scheduler.add_nodes({"id": f"node-{number}", "capacity": capacities[number % 3]} for number in range(NODES))
    scheduler.add_app("app")
    running, spans = [], []
    for number in range(decisions):
        key, size, start = f"ask-{number}", random.choice(SIZES), time.perf_counter()
        scheduler.ask(key, "app", size)
        *_, decision = scheduler.schedule()
        spans.append(1e6 * (time.perf_counter() - start))
        if decision.key != key:
            raise RuntimeError(f"{key} was not placed")
        running.append(key)
        if number % 2:
            scheduler.release("app", running.pop(random.randrange(len(running))))
    return spans


def _start_up(*arguments: str) -> float:
    return run_python(*arguments).seconds


def rows(_options: Options) -> Iterator[Row]:
    medians = []
    for name, plugins, decisions in (
        ("Two native scores", (), 20_000),
        ("  and a signed Python score", (_Signed,), 20_000),
        ("  and the same unsigned", (_Unsigned,), 500),
    ):
        spans = _microseconds(plugins, decisions)
        medians.append(median := statistics.median(spans))
        yield Row(name, f"median {median:,.0f} µs, 99th percentile {statistics.quantiles(spans, n=100)[-1]:,.0f} µs")
    cost = f"{medians[2] / medians[1]:,.0f}x ({(medians[2] - medians[0]) / NODES:.2f} µs a node)"
    yield replace(Row("An unsigned plugin against a signed one", cost), note=NOTE)

    starts: dict[str, tuple[str, ...]] = {
        "import moorage": ("-c", "import moorage"),
        "moorage --version": ("-m", "moorage", "--version"),
    }
    starts["moorage validate"] = ("-m", "moorage", "validate", "examples/queues.yaml")
    bare, *others = least(*(partial(_start_up, *each) for each in (("-c", "pass"), *starts.values())))
    for name, seconds in zip(starts, others, strict=True):
        yield Row(name, f"{seconds / bare:.1f}x bare Python ({1000 * seconds:.0f} against {1000 * bare:.0f} ms)")
