"""What laying a gang out in a tree costs, beside plain asks on the same nodes."""

from collections.abc import Iterator, Mapping
from functools import partial
from random import Random
from typing import Any

from benches.harness import Options, Row, at_most, cpu_timed, expect_placed, least
from moorage import Scheduler

TITLE = "Topology: a gang's cost for each member, against a plain ask with no topology"
SHARES_MACHINE = True

NODES, MEMBERS, LIMIT = 10_000, 1000, 5
TREE = {"topology": ["zone", "block", "rack"]}
RACKS = {"preferred_topology": "rack"}
SLICES = {"topology": "zone", **RACKS, "slices": {"size": 8, "topology": "rack"}}
NOTE = (
    "Nodes have 8 GPUs, racks 20 nodes, blocks 25 racks and zones 5 blocks. "
    "On a ragged cluster, other work uses a different part of each rack, up to half. "
    "Each cost covers asking and scheduling."
)


def rows(options: Options) -> Iterator[Row]:
    nodes, members = options.sized(NODES, least=500), options.sized(MEMBERS, least=40)
    for name, gang, gpus, is_ragged in (
        (f"A gang of {members:,} on {nodes:,} empty nodes", RACKS, 8, False),
        ("On a ragged cluster", RACKS, 8, True),
        ("With slices of 8, within one zone", SLICES, 8, True),
        ("With members of one GPU, on the fewest nodes", {"preferred_topology": "node"}, 1, True),
        ("Plain asks under the tree, which keep racks free", None, 1, True),
    ):
        plain, in_tree = _cluster({}, nodes, is_ragged), _cluster(TREE, nodes, is_ragged)
        spec = gang and {"min_members": members, **gang}
        costs = least(partial(_cost, plain, members, gpus, None), partial(_cost, in_tree, members, gpus, spec))
        ratio, detail = costs[1] / costs[0], f"{costs[1] * 1e6:.1f} against {costs[0] * 1e6:.1f} µs"
        yield at_most(name, ratio, LIMIT, detail=detail) if gang else Row(name, f"{ratio:.2f}x ({detail})", note=NOTE)


def _cluster(config: Mapping[str, Any], nodes: int, is_ragged: bool) -> Scheduler:
    scheduler, random = Scheduler(config or None), Random(0)
    scheduler.add_app("other")
    busy = 0.0
    for number in range(nodes):
        place = {"zone": f"z{number // 2500}", "block": f"b{number // 500 % 5}", "rack": f"r{number // 20 % 25}"}
        scheduler.add_node(f"n{number}", {"cpu": 96}, place, devices=8)
        busy = busy if number % 20 else random.random() / 2
        if is_ragged and random.random() < busy:
            scheduler.ask(f"other{number}", "other", {"cpu": 8}, gpu=random.randint(1, 8), node=f"n{number}")
    return scheduler


def _cost(scheduler: Scheduler, members: int, gpus: int, gang: Mapping[str, Any] | None) -> float:
    keys = [f"member{rank}" for rank in range(members)]
    decisions = []

    def start() -> None:
        scheduler.add_app("job", gang=gang)
        scheduler.ask_many(keys, app="job", resources={"cpu": 8}, gpu=gpus)
        decisions.extend(scheduler.schedule())

    seconds = cpu_timed(start)
    expect_placed(decisions, members)
    scheduler.remove_app("job")
    scheduler.schedule()
    return seconds / members
