"""How long a decision about a pod takes, against kube-scheduler's own timing of the same workload."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from benches.harness import Options, Row, against_peer, least, timed
from benches.peers.bind_rate import make_node, make_pods
from moorage import Ask, Node, Plugin
from moorage.config.dialects.kube import DEFAULT_SCHEDULER
from moorage.kube import Cluster

NODES = 5000
PODS = 5000
TITLE = f"Kubernetes: {PODS:,} pods on {NODES:,} nodes, in process"

# kube-scheduler 1.34 on two cores.
_STATED_MS = {"mixed": 13.8, "distinct": 13.8}
_STATED_SAMPLING_MS = 3.5
_NOTE = "Both sides leave out the API server and the reading of objects. But for the last row, every node is scored."


class RoomySsd(Plugin):
    def sign(self, ask: Ask) -> float:
        return ask.resources["cpu"]

    def filter(self, ask: Ask, node: Node) -> str | None:
        needed = ask.resources["cpu"] * (1 if node.attributes["disk"] == "ssd" else 2)
        return "too tight" if node.free["cpu"] < needed else None

    def score(self, ask: Ask, node: Node) -> float:
        left = min(node.free["cpu"] - ask.resources["cpu"], 50)
        return left + (50 if node.attributes["disk"] == "ssd" else 0)


def _decision_ms(workload: str, plugins: Sequence[type[Plugin]]) -> float:
    """Milliseconds per pod to place all pending pods, starting with no signatures or rankings cached."""
    cluster = Cluster(plugins=plugins)
    for index in range(NODES):
        cluster.apply({"kind": "Node", **make_node(index, workload)[0]})
    for pod, _ in make_pods(PODS, workload, DEFAULT_SCHEDULER):
        cluster.apply({"kind": "Pod", **pod})
    seconds = timed(cluster.schedule)
    cluster.scheduler.audit()
    if left := cluster.scheduler.pending():
        raise RuntimeError(f"{len(left)} pods of the workload {workload} were not placed")
    return 1000 * seconds / PODS


def _peer_ms(workload: str, programs: Path, percentage: int = 100) -> float:
    """kube-scheduler's milliseconds per pod. The measurement fails unless every pod is bound."""
    arguments = f"--nodes={NODES} --pods={PODS} --workload={workload} --percentage={percentage} --timeout=1800"
    printed = subprocess.check_output(
        [sys.executable, "-m", "benches.peers.bind_rate", *arguments.split()],
        env=os.environ | {"KUBE_BIN": str(programs)},
        cwd=Path(__file__).parents[2],
    )
    return float(json.loads(printed)["algorithm_ms_per_pod"])


def rows(options: Options) -> Iterator[Row]:
    programs = options.kube_bin
    peer = cache(lambda workload: _peer_ms(workload, programs) if programs else _STATED_MS.get(workload))
    stated = "" if programs else ", stated"
    for name, workload, plugins, target, aim in (
        ("50 shapes, the default profile", "mixed", (), 1000, 3000),
        ("the same with a Python plugin", "mixed", (RoomySsd,), 200, 1000),
        ("every pod with requests of its own", "distinct", (), 100, 300),
        ("zone spread", "spread", (), 100, 500),
        ("host anti-affinity", "anti-affinity", (), 100, 500),
    ):
        theirs, (own,) = peer(workload), least(partial(_decision_ms, workload, plugins))
        if theirs is None:
            yield Row(f"kube-scheduler: {name}", f"{1000 * own:.1f} µs a pod; no peer without --kube-bin")
        else:
            detail = f"{1000 * own:.1f} µs a pod against {theirs:.1f} ms{stated}"
            yield against_peer(f"kube-scheduler: {name}", theirs / own, target, aim, detail)
    sampled = _peer_ms("mixed", programs, percentage=0) if programs else _STATED_SAMPLING_MS
    yield Row("kube-scheduler's time for 50 shapes with its default sampling", f"{sampled:.1f} ms{stated}", note=_NOTE)
