"""How long a decision about a pod takes, beside kube-scheduler's own account of the same workload."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benches.harness import Options, Row, at_least, least, timed
from benches.peers.bind_rate import make_node, make_pods
from moorage import Ask, Node, Plugin
from moorage.config.kube import DEFAULT_SCHEDULER
from moorage.kube import Cluster

NODES = 5000
PODS = 5000
TITLE = f"Kubernetes: {PODS:,} pods on {NODES:,} nodes, in process"

_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler")
_NOTE = "Both figures leave out the API server, and the reading of objects. kube-scheduler scores every node."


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
    """From pods that wait to pods that are placed, with nothing signed or ranked beforehand."""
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


def _peer_ms(workload: str, programs: Path) -> float:
    """It fails unless kube-scheduler binds every pod."""
    arguments = f"--nodes={NODES} --pods={PODS} --workload={workload} --percentage=100 --timeout=1800"
    printed = subprocess.check_output(
        [sys.executable, "-m", "benches.peers.bind_rate", *arguments.split()],
        env=os.environ | {"KUBE_BIN": str(programs.resolve())},
        cwd=Path(__file__).parents[2],
    )
    return float(json.loads(printed)["algorithm_ms_per_pod"])


def _row(name: str, workload: str, peer: float | str, target: int | None, *plugins: type[Plugin]) -> Row:
    (own,) = least(lambda: _decision_ms(workload, plugins), repeats=3)
    if isinstance(peer, str):
        return Row(name, f"{own:.3f} ms a pod; {peer}", f"at least {target}x" if target else "")
    detail = f"{own:.3f} ms a pod against {peer:.1f}"
    return at_least(name, peer / own, target, detail=detail) if target else Row(name, f"{peer / own:,.0f}x ({detail})")


def rows(options: Options) -> Iterator[Row]:
    def peer(workload: str) -> float | str:
        if options.kube_bin is None:
            return "no peer without --kube-bin"
        missing = [name for name in _PROGRAMS if not shutil.which(name, path=options.kube_bin)]
        return f"no peer: {missing[0]} not found" if missing else _peer_ms(workload, options.kube_bin)

    mixed = peer("mixed")
    yield replace(_row("50 shapes, the default profile", "mixed", mixed, 300), note=_NOTE)
    yield _row("  with a Python filter and score", "mixed", mixed, 100, RoomySsd)
    yield _row("Every pod with requests of its own", "distinct", peer("distinct"), None)
    yield _row("Each shape spread over zones", "spread", peer("spread"), None)
    yield _row("Each shape with host anti-affinity", "anti-affinity", peer("anti-affinity"), None)
