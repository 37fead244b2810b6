"""Memory and the cost of a decision on a very large cluster, and memory over a long run.

Each measurement has a process of its own, which runs this module.
"""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from random import Random

from benches.harness import Options, Row, at_most, cpu_timed, expect_placed, peak_mib, run_python, skipped
from moorage import Ask, Node, Plugin, Resources, Scheduler

TITLE = "Scale: 100,000 nodes with a million asks, and ten million asks that come and go"
SHARES_MACHINE = True

NODES = 100_000
ASKS_A_NODE = 10
PASSING_ASKS = 10_000_000
PASSING_NODES = 200
ROUND = 500
TEAMS_A_ROUND = 5

NOTE = "All asks wait at once, in random order of size. Their cost runs from submitting them to reading the decisions."


def _fill(nodes: int, sizes: int) -> float:
    """CPU seconds per decision, when all asks are submitted and then scheduled."""
    scheduler, random = Scheduler(plugins=["least-allocated", "balanced-allocation"]), Random(0)
    capacities = [Resources({"cpu": cores, "memory": f"{4 * cores}Gi"}) for cores in (16, 32, 64)]
    scheduler.add_nodes({"id": f"node-{number}", "capacity": capacities[number % 3]} for number in range(nodes))
    scheduler.add_app("app")
    shapes = [Resources({"cpu": f"{1 + it % 10}00m", "memory": f"{256 * (1 + it // 10)}Mi"}) for it in range(sizes)]
    asks = [(f"ask-{number}", random.choice(shapes)) for number in range(nodes * ASKS_A_NODE)]

    def work() -> None:
        for key, size in asks:
            scheduler.ask(key, "app", size)
        expect_placed(scheduler.schedule(), len(asks))

    gc.collect()
    return cpu_timed(work) / len(asks)


class _ByTeam(Plugin):
    def sign(self, ask: Ask) -> Hashable:
        return ask.tags["team"]

    def sign_node(self, node: Node) -> Hashable:
        return node.attributes["rack"]

    def score(self, ask: Ask, node: Node) -> float:
        return len(ask.tags["team"] + node.attributes["rack"])


def _pass_through() -> list[float]:
    """The peak MiB after each tenth of the asks. No round reuses a node, rack, user, application, team or size."""
    scheduler, peaks, rounds = Scheduler(plugins=["least-allocated", _ByTeam]), [], PASSING_ASKS // ROUND
    for number in range(-PASSING_NODES, rounds):
        scheduler.add_node(f"node-{number}", {"cpu": 64, "memory": "256Gi"}, {"rack": f"rack-{number}"})
        if number < 0:
            continue
        scheduler.remove_node(f"node-{number - PASSING_NODES}")
        scheduler.add_app(app := f"app-{number}", user=f"user-{number}")
        for team in range(number * TEAMS_A_ROUND, (number + 1) * TEAMS_A_ROUND):
            keys = [f"ask-{team}-{member}" for member in range(ROUND // TEAMS_A_ROUND)]
            scheduler.ask_many(keys, app=app, resources={"cpu": 1, "memory": 1 + team}, tags={"team": f"team-{team}"})
        expect_placed(scheduler.schedule(), ROUND)
        scheduler.remove_app(app)
        scheduler.advance(1)
        if (number + 1) % (rounds // 10) == 0:
            peaks.append(peak_mib())
    return peaks


def rows(_options: Options) -> Iterator[Row]:
    for sizes, name in ((1, "one size"), (50, "50 sizes")):
        small, large = (run_python("-m", __name__, str(nodes), str(sizes)) for nodes in (NODES // 10, NODES))
        yield at_most(f"Peak memory, {name}", large.peak_mib, 1536, " MiB")
        few, many = float(small.output), float(large.output)
        detail = f"{few * 1e6:.1f} to {many * 1e6:.1f} µs"
        yield at_most("  cost of a decision, against a tenth the size", many / few, 2, detail=detail)
    if sys.platform != "linux":
        yield skipped("Peak memory over ten million asks", "it is measured on Linux only")
        return
    peaks = json.loads(run_python("-m", __name__).output)
    detail = "MiB after each million: " + ", ".join(f"{peak:.0f}" for peak in peaks)
    row = at_most("Peak memory after ten million, against after five", peaks[-1] / peaks[4], 1.05, detail=detail)
    yield replace(row, note=NOTE)


if __name__ == "__main__":
    print(_fill(*map(int, sys.argv[1:])) if sys.argv[1:] else _pass_through())
