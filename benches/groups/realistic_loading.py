"""The time and memory that it takes to load the realistic cluster, against the release."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benches.drivers import in_process
from benches.harness import Options, Row, at_least, at_most, run_command, run_python
from benches.workloads.realistic import RealisticCluster, Size

TITLE = "The realistic cluster: loading 5,000 nodes and 150,000 pods"
SHARES_MACHINE = True

NODES = 5000
STATED_SECONDS = 30.0
"""The release has loaded the parsed objects in this time on two cores. Reading their dump can only take it longer."""
NOTE = (
    "The first rows give load_cluster() parsed objects, and leave out generating them. The others are the whole "
    "command, on a dump with one pending pod that fits no node. Times are CPU time, and this version's "
    "is the mean of two runs."
)


class _Load(NamedTuple):
    seconds: float
    peak_mib: float


def rows(options: Options) -> Iterator[Row]:
    nodes, release = options.sized(NODES), options.release
    yield from _compare("Loading", partial(_load, nodes), release)
    with TemporaryDirectory() as folder:
        dump = Path(folder, "cluster.json")
        _write_dump(dump, nodes)
        yield from _compare("moorage explain", partial(_explain, dump), release)


def _compare(name: str, measure: Callable[[Path | None], _Load], release: Path | None) -> Iterator[Row]:
    # A shared machine's speed drifts, so the shorter run is taken on both sides of the release's.
    before, released, after = measure(None), measure(release) if release else None, measure(None)
    own = _Load((before.seconds + after.seconds) / 2, max(before.peak_mib, after.peak_mib))
    seconds = released.seconds if released else STATED_SECONDS
    detail = f"{own.seconds:.1f} s against {seconds:.1f} s" + ("" if released else ", stated")
    yield replace(at_least(f"{name}, against the release", seconds / own.seconds, 3, detail=detail), note=NOTE)
    detail = f"the release {released.peak_mib:,.0f} MiB" if released else ""
    yield at_most("  peak memory", own.peak_mib, 600, " MiB", detail)


def _load(nodes: int, checkout: Path | None) -> _Load:
    result = json.loads(run_python("-m", in_process.__name__, str(nodes), checkout=checkout).output)
    if checkout and not Path(result["package"]).is_relative_to(checkout):
        raise RuntimeError(f"{result['package']} was imported, not the package of {checkout}")
    return _Load(result["seconds"], result["peak_mib"])


def _write_dump(path: Path, nodes: int) -> None:
    workload = RealisticCluster(nodes)
    with path.open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [\n')
        file.writelines(f"{json.dumps(item)},\n" for item in workload.objects())
        file.write(json.dumps(workload.replica(1, size=Size("100", "1Gi"))) + "]}\n")


def _explain(dump: Path, checkout: Path | None) -> _Load:
    usage = run_command("explain", "-f", dump, "--json", checkout=checkout)
    if b"Insufficient cpu" not in usage.output:
        raise RuntimeError(f"explain did not say why the pod waits: {usage.output[:500]!r}")
    return _Load(usage.cpu_seconds, usage.peak_mib)
