"""The workload of YuniKorn's `BenchmarkScheduling`, and how its cost grows. Timed from asking to deciding."""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benches.harness import Options, Row, against_peer, at_most, expect_placed, least, timed
from moorage import Decision, Resources, Scheduler

TITLE = "Queues: 5,000 nodes and 10,000 asks of one size, under a YuniKorn configuration"

NODES = 5000
ASKS = 10_000
BACKLOG = 100_000
SIZE = Resources({"memory": 10, "vcore": "1m"})
CHURN_SECONDS = 2.0

STATED_RATE = 3700
"""yunikorn-core be3bb48 has made 2,100 to 3,700 decisions a second on two cores."""
NOTE = "Nearly half of YuniKorn's time on its own benchmark is one rescan. Its time leaves out submitting the asks."


def _cluster(nodes: int = NODES, queues: int = 2, apps: int = 2) -> tuple[Scheduler, list[str]]:
    """Each node has room for three asks. The guarantees alternate between the two of YuniKorn's benchmark."""
    leaves = [
        {"name": f"q{number}", "resources": {"guaranteed": {"memory": 10 ** (5 + number % 2), "vcore": 10_000}}}
        for number in range(queues)
    ]
    root = {"name": "root", "submitacl": "*", "queues": leaves}
    scheduler = Scheduler({"partitions": [{"name": "default", "queues": [root]}]})
    capacity = SIZE + SIZE + SIZE
    scheduler.add_nodes({"id": f"node-{number}:1234", "capacity": capacity} for number in range(nodes))
    names = [f"app-{number}" for number in range(apps)]
    for number, name in enumerate(names):
        scheduler.add_app(name, f"root.q{number % queues}")
    return scheduler, names


def _burst(scheduler: Scheduler, apps: Sequence[str], asks: int = ASKS, bulk: bool = True) -> float:
    """Seconds per decision, when all asks are submitted and then scheduled."""
    keys = {app: [f"{app}-{number}" for number in range(asks // len(apps))] for app in apps}
    decisions: list[Decision] = []

    def work() -> None:
        nonlocal decisions
        for app, of_app in keys.items():
            if bulk:
                scheduler.ask_many(of_app, app=app, resources=SIZE)
            else:
                for key in of_app:
                    scheduler.ask(key, app, SIZE)
        decisions = scheduler.schedule()

    seconds = timed(work)
    expect_placed(decisions, asks)
    return seconds / asks


def _churn(scheduler: Scheduler, apps: Sequence[str]) -> float:
    """Seconds per decision, when each ask is scheduled alone and every other one is released."""
    decisions: list[Decision] = []
    start = time.perf_counter()
    for number in range(ASKS):
        app, key = apps[number // 2 % len(apps)], f"churn-{number}"
        scheduler.ask(key, app, SIZE)
        decisions += scheduler.schedule()
        if number % 2:
            scheduler.release(app, key)
            if time.perf_counter() - start > CHURN_SECONDS:
                break
    seconds = time.perf_counter() - start
    expect_placed(decisions, number + 1)
    return seconds / (number + 1)


def _with_backlog(shapes: int) -> tuple[Scheduler, list[str]]:
    """A cluster whose applications already have pending asks that fit the queues' headroom but no node."""
    scheduler, apps = _cluster()
    scheduler.ask_many(
        {
            "key": f"backlog-{number}",
            "app": apps[number % 2],
            "resources": {"memory": 31 + number % shapes // 100, "vcore": f"{1 + number % shapes % 100}m"},
        }
        for number in range(BACKLOG)
    )
    expect_placed(scheduler.schedule(), 0)
    return scheduler, apps


def _growth(name: str, before: float, after: float, limit: float) -> Row:
    return at_most(name, after / before, limit, detail=f"{before * 1e6:.2f} to {after * 1e6:,.2f} µs a decision")


def _peer_seconds(program: Path) -> float:
    """YuniKorn's seconds per decision, by its own timer."""
    chosen = f"BenchmarkScheduling/^{NODES}Nodes$/^{ASKS}Pods$"
    printed = subprocess.check_output(
        [program, "-test.run=^$", f"-test.bench={chosen}", "-test.benchtime=1x"], stderr=subprocess.DEVNULL, text=True
    )
    if not (found := re.search(r"(\d+) ns/op", printed)):
        raise RuntimeError(f"{program} ran no BenchmarkScheduling")
    return int(found[1]) / 1e9 / ASKS


def rows(options: Options) -> Iterator[Row]:
    single, bulk, large, peer = least(
        lambda: _burst(*_cluster(), bulk=False),
        lambda: _burst(*_cluster()),
        lambda: _burst(*_cluster(10 * NODES), 10 * ASKS),
        lambda: _peer_seconds(options.yunikorn) if options.yunikorn else 1 / STATED_RATE,
    )
    theirs = f"{1 / peer:,.0f}" + ("" if options.yunikorn else ", stated")
    for name, own, target, aim in (("one ask() each", single, 100, 300), ("ask_many()", bulk, 250, 1000)):
        row = against_peer(f"YuniKorn: {name}", peer / own, target, aim, f"{1 / own:,.0f} a second against {theirs}")
        yield replace(row, note=NOTE) if own is single else row
    yield _growth("Ten times the nodes and asks", bulk, large, 2)

    few, many = least(
        lambda: _burst(*_cluster(queues=2, apps=ASKS), bulk=False),
        lambda: _burst(*_cluster(queues=1000, apps=ASKS), bulk=False),
    )
    yield _growth("From 2 queues to 1,000, with 10,000 applications", few, many, 3)

    for pace, measure in (("all at once", _burst), ("one by one, with releases", _churn)):
        clusters = (_cluster, partial(_with_backlog, 1), partial(_with_backlog, BACKLOG))
        clear, alike, distinct = least(*(partial(_measure_on, build, measure) for build in clusters), repeats=3)
        yield _growth(f"Backlog of 100,000 of one shape; others {pace}", clear, alike, 2)
        yield _growth(f"Backlog of 100,000 distinct shapes; others {pace}", clear, distinct, 2)


def _measure_on(build: Callable[[], tuple[Scheduler, list[str]]], measure: Callable[..., float]) -> float:
    return measure(*build())
