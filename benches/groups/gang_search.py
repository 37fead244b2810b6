"""What the search for a gang's layout costs, where it finds one and where there is none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from benches.harness import Options, Row, at_most, cpu_timed, expect_placed, least
from moorage import Decision, Scheduler, kube

TITLE = "The search for a gang's layout"
SHARES_MACHINE = True

NODES = 4800
RACK = 16
GANGS = 200
RELEASES = 10


def _of_sizes(nodes: Sequence[int], gangs: int, sizes: Sequence[int], placed: int) -> float:
    """CPU seconds for a first cycle, and for one after each of a few releases."""
    scheduler = Scheduler({"version": 1, "reservations": "none"})
    scheduler.add_nodes({"id": f"node-{number}", "capacity": {"cpu": cores}} for number, cores in enumerate(nodes))
    scheduler.add_app("brief")
    for gang in range(gangs):
        scheduler.add_app(f"gang-{gang}", gang=len(sizes))
        asks = ({"key": f"{gang}-{number}", "resources": {"cpu": cores}} for number, cores in enumerate(sizes))
        scheduler.ask_many(asks, app=f"gang-{gang}")
    decisions: list[Decision] = []

    def work() -> None:
        decisions.extend(scheduler.schedule())
        for _ in range(RELEASES):
            scheduler.ask("brief", "brief", {"cpu": 1}, node="node-0")
            scheduler.release("brief", "brief")
            decisions.extend(scheduler.schedule())

    seconds = cpu_timed(work)
    expect_placed(decisions, placed)
    return seconds


def _object(kind: str, name: str, labels: dict[str, str], version: str = "v1", **fields: Any) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, **fields}


def _in_one_rack(racks: int, whole_racks: range) -> float:
    """CPU seconds to start a gang that needs all of one rack by pod affinity. The other racks lack one node."""
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"job": "train"}}}
    spec = {
        "containers": [{"name": "main", "resources": {"requests": {"cpu": 8}}}],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }
    labels = {"job": "train", "scheduling.x-k8s.io/pod-group": "train"}
    objects = [_object("PodGroup", "train", {}, "scheduling.x-k8s.io/v1alpha1", spec={"minMember": RACK})]
    objects += [_object("Pod", f"worker-{number}", labels, spec=spec) for number in range(RACK)]
    objects += [
        _object("Node", f"{rack:03}-{number}", {"rack": str(rack)}, status={"allocatable": {"cpu": 8, "pods": 110}})
        for rack in range(racks)
        for number in range(RACK if rack in whole_racks else RACK - 1)
    ]
    cluster, decisions = kube.load_cluster(objects), list[Decision]()
    seconds = cpu_timed(lambda: decisions.extend(cluster.schedule()))
    expect_placed(decisions, RACK)
    return seconds


def _row(name: str, cost: float, plain: float, limit: float) -> Row:
    return at_most(name, cost / plain, limit, detail=f"{cost * 1e3:,.2f} ms against {plain * 1e3:,.2f} ms")


def rows(options: Options) -> Iterator[Row]:
    """Each row compares a gang that needs the search with one that a greedy pass settles."""
    nodes = options.sized(NODES, 10 * RACK)
    racks, gangs = nodes // RACK, options.sized(GANGS, 10)
    last, any_rack = least(
        lambda: _in_one_rack(racks, range(racks - 1, racks)), lambda: _in_one_rack(racks, range(racks))
    )
    yield _row(f"A gang that fits only the last of {racks} racks, against one that fits any", last, any_rack, 10)

    few_free, sizes = [8] * 15 + [1] * nodes, [2] + [8] * 15
    hopeless, started = least(
        lambda: _of_sizes(few_free, gangs, sizes, 0) / (RELEASES + 1),
        lambda: _of_sizes([8] * 16 * gangs + [1] * nodes, gangs, sizes, 16 * gangs),
    )
    yield _row(
        f"Trying {gangs} gangs of two sizes that are one node short, against starting them", hopeless, started, 4
    )

    # Even members leave a core of each odd node unused, which no count of places shows.
    odd, even = range(101, 141, 2), [*range(20, 100, 2), 38]
    limited, large = least(
        lambda: _of_sizes(odd, 1, even, 0) / (RELEASES + 1),
        lambda: _of_sizes([8] * NODES, 1, [8] * 1000, 1000),
        repeats=3,
    )
    yield _row("A search that stops at its limit, against starting a gang of 1,000", limited, large, 50)
