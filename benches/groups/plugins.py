"""How often a Python plugin is asked for a score."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

from benches.harness import Options, Row, at_most
from moorage import Ask, Node, Plugin, Scheduler

TITLE = "A signed Python plugin: four signatures, 400 nodes, a release after every other decision"
SHARES_MACHINE = True

NODES = 400
DECISIONS = 4000
SIZES = (1, 2, 4, 8)


class _Spread(Plugin):
    calls = 0

    def sign(self, ask: Ask) -> float:
        return ask.resources["cpu"]

    def score(self, ask: Ask, node: Node) -> float:
        self.calls += 1
        return 100 * (node.free["cpu"] - ask.resources["cpu"]) / node.capacity["cpu"]


def _scores_per_decision(decisions: int, full_scan: bool) -> float:
    plugin, random = _Spread(), Random(0)
    scheduler = Scheduler(plugins=[plugin], full_scan=full_scan)
    scheduler.add_nodes({"id": f"node-{number}", "capacity": {"cpu": 64 + number % 64}} for number in range(NODES))
    scheduler.add_app("app")
    running: list[str] = []
    for number in range(decisions):
        scheduler.ask(f"ask-{number}", "app", {"cpu": random.choice(SIZES)})
        (allocation,) = (each for each in scheduler.schedule() if each.kind == "allocation")
        running.append(allocation.key or "")
        if number % 2:
            scheduler.release("app", running.pop(random.randrange(len(running))))
    return plugin.calls / decisions


def rows(_options: Options) -> Iterator[Row]:
    yield at_most("Scores asked for a decision", _scores_per_decision(DECISIONS, full_scan=False), 8, unit="")
    yield Row("  with full_scan", f"{_scores_per_decision(DECISIONS // 10, full_scan=True):.0f}")
