"""`moorage kube` against kube-scheduler, each on a real API server of its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from benches.drivers.live import NEEDS_PROGRAMS
from benches.harness import Options, Row, at_least, at_most, skipped
from benches.peers import bind_rate

TITLE = "A live cluster: 5,000 pods of 50 shapes on 5,000 nodes, against kube-scheduler"

NODES = PODS = 5000
PYTHON_PLUGIN = "benches.groups.kube:RoomySsd"

_MOORAGE = ("--scheduler-name", "moorage", "--", sys.executable, "-m", "moorage", "kube", "--kubeconfig={kubeconfig}")


def rows(options: Options) -> Iterator[Row]:
    if options.kube_bin is None:
        yield skipped("Pods a second", NEEDS_PROGRAMS)
        return
    schedulers = (), _MOORAGE, (*_MOORAGE, "--plugin", PYTHON_PLUGIN)
    size = f"--nodes={options.sized(NODES)}", f"--pods={options.sized(PODS)}", "--workload=mixed"
    theirs, ours, with_plugin = (bind_rate.in_subprocess(*size, *each, cache=options.scratch) for each in schedulers)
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
    yield Row("kube-scheduler's algorithm time with its default sampling", f"{theirs['algorithm_ms_per_pod']:.1f} ms")
