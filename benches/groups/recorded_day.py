"""Simulating a recorded day of the realistic cluster."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.harness import Options, Row, Usage, at_least, at_most, own_process, run_command
from benches.workloads.recorded_day import DAY, write_day

TITLE = "The realistic cluster: a recorded day of 100,000 pods on 1,000 nodes"
SHARES_MACHINE = True

NODES, PODS = 1000, 100_000
NOTE = (
    "Times are the CPU time of the whole command, which reads the gzipped segments and places every new pod afresh. "
    "A change's cost is counted beyond that of a recording with the same cluster and almost no pods."
)


def rows(options: Options) -> Iterator[Row]:
    nodes, pods = options.sized(NODES), options.sized(PODS)
    with TemporaryDirectory() as scratch, own_process() as writer:
        folders = {part: Path(scratch, str(part)) for part in (0.001, 0.125, 1)}
        # Each recording is written while the one before it is simulated.
        written = [
            writer.submit(write_day, it, nodes, max(round(pods * part), 1), DAY * part) for part, it in folders.items()
        ]
        (_, idle), (few, short), (many, whole) = (
            (changes.result(), _simulate(folder, pods * part))
            for changes, (part, folder) in zip(written, folders.items(), strict=True)
        )
        mib = sum(path.stat().st_size for path in folders[1].iterdir()) / 2**20
    detail = f"{whole.cpu_seconds:.1f} s, {whole.peak_mib:,.0f} MiB"
    yield replace(at_least("A day, against real time", DAY / whole.cpu_seconds, 500, detail=detail), note=NOTE)
    early, late = (1e6 * (it.cpu_seconds - idle.cpu_seconds) / count for it, count in ((short, few), (whole, many)))
    detail = f"{early:.0f} to {late:.0f} µs, over {many:,} changes"
    yield at_most("  a change's cost, against a day's first eighth", late / early, 1.25, detail=detail)
    yield Row("  the recording", f"{mib:.1f} MiB")


def _simulate(folder: Path, pods: float) -> Usage:
    usage = run_command("simulate", "--workload", folder, "--json")
    if (placed := len(json.loads(usage.output)["placements"])) < 0.99 * pods:
        raise RuntimeError(f"only {placed} of {pods:.0f} pods were placed")
    return usage
