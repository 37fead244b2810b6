"""The default's holds and backfill: their waits beside `easy`'s, and what they cost the demo."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.groups.plans import KTH, PROCESSORS
from benches.harness import Options, Row, at_most, skipped
from benches.workloads import hpc
from moorage import sim

TITLE = "Holds and backfill, against EASY backfilling and against no holds"
SHARES_MACHINE = True

HPC_JOBS = 5000
DEMO_SEEDS = range(3)


def rows(options: Options) -> Iterator[Row]:
    if options.traces and (log := options.traces / KTH).exists():
        yield from _beside_easy("KTH-SP2", f"{PROCESSORS} x cpu=1", log)
    else:
        yield skipped(KTH, "needs --traces with this file")
    with TemporaryDirectory() as folder:
        hpc.write_log(log := Path(folder, "hpc.swf"), HPC_JOBS)
        yield from _beside_easy("The generated HPC log", f"{hpc.NODES} x cpu={hpc.CORES}", log)
    for seed in DEMO_SEEDS:
        yield from _demo(seed)


def _beside_easy(name: str, nodes: str, log: Path) -> Iterator[Row]:
    ours, easy = _figures(sim.simulate(nodes, log)), _figures(sim.simulate(nodes, log, policy="easy"))
    for label, own, theirs, limit in zip(
        ("mean bounded slowdown", "longest wait"), ours, easy, (0.85, 1.25), strict=True
    ):
        yield at_most(f"{name}: {label}, against easy", own / theirs, limit, detail=f"{own:,.1f} against {theirs:,.1f}")


def _figures(result: sim.Result) -> tuple[float, float]:
    """The mean bounded slowdown, and the longest wait in hours."""
    jobs = result.by_job
    if not (jobs and jobs.bounded_slowdown and jobs.wait_seconds) or jobs.completed < jobs.submitted:
        raise RuntimeError("some jobs of the log never completed")
    return jobs.bounded_slowdown.mean, jobs.wait_seconds.max / 3600


def _demo(seed: int) -> Iterator[Row]:
    simulate = partial(sim.simulate, policy="fgd", seed=seed)
    ours, unheld = _waits(simulate()), _waits(simulate(config={"reservations": "none"}))
    for label, own, theirs, limit in zip(("mean wait", "longest wait of 8 GPUs"), ours, unheld, (1.15, 1), strict=True):
        detail = f"{own:,.1f} against {theirs:,.1f} minutes"
        yield at_most(f"The demo, seed {seed}: {label}, against no holds", own / theirs, limit, detail=detail)


def _waits(result: sim.Result) -> tuple[float, float]:
    """The mean wait of all jobs, and the longest of those that take eight GPUs, in minutes."""
    waits = {job.name: (job.start - job.arrival) / 60 for job in result.jobs if job.start is not None}
    if len(waits) < len(result.jobs):
        raise RuntimeError("some jobs of the demo never started")
    return sum(waits.values()) / len(waits), max(wait for name, wait in waits.items() if name.startswith("pretrain"))
