"""`moorage kube` against kube-scheduler, each on a real API server of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benches.harness import Options, Row, at_least, at_most, skipped

TITLE = "A live cluster: 5,000 pods of 50 shapes on 5,000 nodes, against kube-scheduler"

NODES = PODS = 5000
PYTHON_PLUGIN = "benches.groups.kube:RoomySsd"

_MOORAGE = ("--scheduler-name", "moorage", "--", sys.executable, "-m", "moorage", "kube", "--kubeconfig={kubeconfig}")


def _bind_rate(programs: Path, *scheduler: str) -> dict[str, Any]:
    """It fails unless every pod is bound to a node that it may use, and no node is overcommitted."""
    size = f"--nodes={NODES}", f"--pods={PODS}", "--workload=mixed"
    command = [sys.executable, "-m", "benches.peers.bind_rate", *size, *scheduler]
    environment = os.environ | {"KUBE_BIN": str(programs.resolve())}
    return dict(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)))


def rows(options: Options) -> Iterator[Row]:
    if (programs := options.kube_bin) is None:
        yield skipped("Pods a second", "give the folder with etcd, kube-apiserver and kube-scheduler as --kube-bin")
        return
    schedulers = (), _MOORAGE, (*_MOORAGE, "--plugin", PYTHON_PLUGIN)
    theirs, ours, with_plugin = (_bind_rate(programs, *scheduler) for scheduler in schedulers)
    for name, run, figure, bound, limit in (
        ("Pods a second", ours, "pods_per_second", at_least, 1.5),
        ("  with a Python plugin", with_plugin, "pods_per_second", at_least, 1.5),
        ("CPU seconds", ours, "scheduler_cpu_seconds", at_most, 0.333),
        ("Peak MiB", ours, "scheduler_peak_rss_mib", at_most, 1),
    ):
        yield bound(name, run[figure] / theirs[figure], limit, detail=f"{run[figure]:g} against {theirs[figure]:g}")
    for name, figure in (
        ("Seconds to the first bind", "seconds_to_first_bind"),
        ("The API server's CPU seconds", "apiserver_cpu_seconds"),
    ):
        yield Row(name, f"{ours[figure]:g} against {theirs[figure]:g}")
