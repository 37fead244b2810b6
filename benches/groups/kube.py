"""How long a decision about a pod takes, against kube-scheduler's own timing of the same workload."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from benches.harness import Options, Row, against_peer, least, timed
from benches.peers.bind_rate import in_subprocess, make_node, make_pods
from moorage import Ask, Node, Plugin
from moorage.config.dialects.kube import DEFAULT_SCHEDULER
from moorage.kube import Cluster

NODES = 5000
PODS = 5000
TITLE = f"Kubernetes: {PODS:,} pods on {NODES:,} nodes, in process"

# kube-scheduler 1.34 on two cores.
_STATED_MS = {"mixed": 13.8, "distinct": 13.8}
_NOTE = "Both sides leave out the API server and the reading of objects. Every node is scored."


class RoomySsd(Plugin):
    def sign(self, ask: Ask) -> float:
        return ask.resources["cpu"]

    def filter(self, ask: Ask, node: Node) -> str | None:
        needed = ask.resources["cpu"] * (1 if node.attributes["disk"] == "ssd" else 2)
        return "too tight" if node.free["cpu"] < needed else None

    def score(self, ask: Ask, node: Node) -> float:
        left = min(node.free["cpu"] - ask.resources["cpu"], 50)
        return left + (50 if node.attributes["disk"] == "ssd" else 0)


def _decision_ms(workload: str, plugins: Sequence[type[Plugin]], options: Options) -> float:
    """Milliseconds per pod to place all pending pods, starting with no signatures or rankings cached."""
    cluster, pods = Cluster(plugins=plugins), options.sized(PODS)
    for index in range(options.sized(NODES)):
        cluster.apply({"kind": "Node", **make_node(index, workload)[0]})
    for pod, _ in make_pods(pods, workload, DEFAULT_SCHEDULER):
        cluster.apply({"kind": "Pod", **pod})
    seconds = timed(cluster.schedule)
    cluster.scheduler.audit()
    if left := cluster.scheduler.pending():
        raise RuntimeError(f"{len(left)} pods of the workload {workload} were not placed")
    return 1000 * seconds / pods


def _peer_ms(workload: str, options: Options) -> float:
    """kube-scheduler's milliseconds per pod, with every node scored."""
    size = f"--nodes={options.sized(NODES)}", f"--pods={options.sized(PODS)}", f"--workload={workload}"
    result = in_subprocess(*size, "--percentage=100", "--timeout=1800", cache=options.scratch)
    return float(result["algorithm_ms_per_pod"])


def rows(options: Options) -> Iterator[Row]:
    programs = options.kube_bin
    peer = cache(lambda workload: _peer_ms(workload, options) if programs else _STATED_MS.get(workload))
    stated = "" if programs else ", stated"
    for name, workload, plugins, target, aim in (
        ("50 shapes, the default profile", "mixed", (), 1000, 3000),
        ("the same with a Python plugin", "mixed", (RoomySsd,), 200, 1000),
        ("every pod with requests of its own", "distinct", (), 100, 300),
        ("zone spread", "spread", (), 100, 500),
        ("host anti-affinity", "anti-affinity", (), 100, 500),
    ):
        theirs, (own,) = peer(workload), least(partial(_decision_ms, workload, plugins, options))
        if theirs is None:
            yield Row(f"kube-scheduler: {name}", f"{1000 * own:.1f} µs a pod; no peer without --kube-bin")
        else:
            detail = f"{1000 * own:.1f} µs a pod against {theirs:.1f} ms{stated}"
            yield replace(against_peer(f"kube-scheduler: {name}", theirs / own, target, aim, detail), note=_NOTE)
