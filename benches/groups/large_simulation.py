"""A timed simulation at scale: its memory, and how its cost for each ask grows."""

from __future__ import annotations

import csv
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from benches.harness import Options, Row, Usage, at_most, run_command
from moorage import sim

TITLE = "A million asks on 10,000 nodes, on the clock"
SHARES_MACHINE = True

Item = TypeVar("Item")

NODES = 10_000
ASKS_A_NODE = 100
NOTE = (
    "The generated cluster and workload, repeated with a seed for each copy, so both sizes have the same load and "
    "a backlog at each daily peak. The time is the whole command's CPU time under FGD, from reading to the report. "
    "The smaller size is a mean of ten runs, half before the larger and half after."
)


def rows(_options: Options) -> Iterator[Row]:
    # The machine's speed drifts, and one short run would meet only a moment of it.
    before, [large], after = _run(NODES // 10, times=5), _run(NODES, times=1), _run(NODES // 10, times=5)
    small = fmean(each.cpu_seconds for each in before + after)
    yield at_most("Peak memory", large.peak_mib, 1536, " MiB")
    detail = f"{large.cpu_seconds:.0f} s against {small:.1f} s"
    row = at_most("Cost for each ask, against a tenth the size", large.cpu_seconds / small / 10, 1.5, detail=detail)
    yield replace(row, note=NOTE)


def _run(nodes: int, times: int) -> list[Usage]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, nodes)
        inputs = ("--nodes", folder / "nodes.csv", "--workload", folder / "jobs.csv")
        options = ("--policy", "fgd", "--report", folder / "report.html")
        return [run_command("simulate", *inputs, *options) for _ in range(times)]


def write_inputs(folder: Path, nodes: int) -> None:
    """Write `nodes.csv` and `jobs.csv`. A partial last copy has the same fraction of the nodes and of the jobs."""
    machines = sim.generate_nodes()
    with (folder / "nodes.csv").open("w", newline="") as node_file, (folder / "jobs.csv").open("w", newline="") as file:
        node_rows, job_rows = csv.writer(node_file), csv.writer(file)
        node_rows.writerow(("name", "cpu", "memory", "gpu", "gpu_model"))
        job_rows.writerow(("name", "cpu", "memory", "gpu", "gpu_model", "arrival", "duration"))
        for copy, first in enumerate(range(0, nodes, len(machines))):
            count = min(len(machines), nodes - first)
            for each in _spaced(machines, count):
                size = (each.resources["cpu"], each.resources["memory"], each.gpus, each.gpu_model)
                node_rows.writerow((f"{each.name}-{copy}", *size))
            for job in _spaced(sim.generate_workload(copy, len(machines) * ASKS_A_NODE), count * ASKS_A_NODE):
                gpu = (job.gpu.count * job.gpu.share, "|".join(job.gpu.models))
                # Whole seconds would let the larger run handle many arrivals in each call of the scheduler.
                times = (round((job.arrival or 0) + first / nodes, 6), job.duration)
                job_rows.writerow((f"{job.name}-{copy}", job.resources["cpu"], job.resources["memory"], *gpu, *times))


def _spaced(items: list[Item], count: int) -> list[Item]:
    return [items[index * len(items) // count] for index in range(count)]
