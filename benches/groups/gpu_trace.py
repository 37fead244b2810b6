"""Alibaba's GPU trace under the protocol of the FGD paper: the speed of the command, and the paper's figures."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benches.harness import Options, Row, against_peer, at_least, at_most, run_command, skipped
from moorage import sim

TITLE = "Alibaba's GPU trace, filled to 130%"
SHARES_MACHINE = True

NODES = "openb_node_list_gpu_node.csv"
EXAMPLE = Path(__file__).parents[2] / "examples" / "fgd.py"
SEEDS = range(42, 52)
TOLERANCE = 0.3

BASELINE_SECONDS = 36 * 60
BASELINE_NOTE = (
    "The paper's simulator is a stated baseline, not run here: it took 36 minutes and 3.25 GiB for this run on two "
    "cores. Its authors quote 10 minutes, and it also reports on the whole cluster after each pod."
)

# Means over seeds 42 to 51 at 130% arrived, from the per-seed results that the paper's authors publish in
# github.com/hkust-adsl/kubernetes-scheduler-simulator (experiments/analysis/expected_results).
PAPER = {
    "default": {"fgd": 95.39, "best-fit": 93.08},
    "cpu250": {"fgd": 93.41, "best-fit": 91.45},
    "gpushare100": {"fgd": 86.90, "best-fit": 85.01},
    "gpuspec33": {"fgd": 94.55, "best-fit": 93.09},
    "multigpu50": {"fgd": 97.18, "best-fit": 95.74},
}


def rows(options: Options) -> Iterator[Row]:
    for pod_list in PAPER:
        pods = f"openb_pod_list_{pod_list}.csv"
        traces = options.traces
        if traces is None or not ((traces / NODES).is_file() and (traces / pods).is_file()):
            reason = "give --traces DIR (make bench TRACES=DIR)" if traces is None else f"needs {NODES} and {pods}"
            if pod_list == "default":
                yield skipped("Speed and memory of the FGD command, built in and in plain Python", reason)
            yield skipped(f"Allocation against the paper, {pod_list}", reason)
            continue
        if pod_list == "default":
            yield from _speed(traces / NODES, traces / pods, by_cpu=options.jobs > 1)
        yield from _allocation(traces / NODES, traces / pods, pod_list)


def _speed(nodes: Path, pods: Path, *, by_cpu: bool) -> Iterator[Row]:
    def measure(repeats: int, *options: str | Path) -> tuple[float, float, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            decisions = Path(folder) / "decisions.jsonl"
            inputs = ("--nodes", str(nodes), "--workload", str(pods), "--fill", "130", "--seed", "42")
            runs = [run_command("simulate", *inputs, "--decisions", decisions, *options) for _ in range(repeats)]
            fastest = min(run.cpu_seconds if by_cpu else run.seconds for run in runs)
            return fastest, max(run.peak_mib for run in runs), decisions.read_bytes()

    seconds, mib, decisions = measure(3, "--policy", "fgd")
    name = "The paper's simulator: FGD, the whole command"
    speed = against_peer(name, BASELINE_SECONDS / seconds, 600, 2000, f"{seconds:.2f} s against 36 min, stated")
    yield replace(speed, note=BASELINE_NOTE)
    yield at_most("  peak memory", mib, 300, " MiB")

    scan_seconds, _, scan_decisions = measure(1, "--policy", "fgd", "--full-scan")
    yield Row("FGD against --full-scan", f"{scan_seconds / seconds:.1f}x ({scan_seconds:.1f} s)")
    yield _same(decisions, scan_decisions)

    seconds, mib, python_decisions = measure(1, "--plugin", EXAMPLE)
    name = "FGD in plain Python against the paper's simulator"
    yield at_least(name, BASELINE_SECONDS / seconds, 30, detail=f"{seconds:.1f} s")
    yield at_most("  peak memory", mib, 300, " MiB")
    yield _same(decisions, python_decisions)


def _same(expected: bytes, found: bytes) -> Row:
    return Row("  decisions file", "identical" if expected == found else "different", "identical", expected == found)


def _allocation(nodes: Path, pods: Path, pod_list: str) -> Iterator[Row]:
    machines, jobs = sim.read_nodes(nodes), sim.read_workload(pods)
    for policy, paper in PAPER[pod_list].items():
        results = [sim.simulate(machines, jobs, fill=130, policy=policy, seed=seed) for seed in SEEDS]
        figures = [result.allocation_by_arrived_percent[130] for result in results]
        mean = statistics.fmean(figures)
        yield Row(
            f"Allocation over ten seeds: {policy}, {pod_list}",
            f"{mean:.2f}% (sd {statistics.stdev(figures):.2f})",
            f"within {TOLERANCE} of {paper:.2f}",
            abs(mean - paper) <= TOLERANCE,
        )
