"""Turn sacct's records into jobs, where several belong together: repeats, requeued jobs and heterogeneous jobs."""

import math
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from moorage._core import Resources
from moorage._util.memory import collector_paused
from moorage.sim.model import Job

REPEAT = "a repeat of another row"


class Record(Struct, frozen=True, gc=False):
    """A row of sacct's for a whole job. Its id, cluster, `submit` and `start` identify one run of that job."""

    job: Job
    cluster: str
    submit: float
    start: float | None


def combine(rows: Iterable[tuple[int, Job | Record]]) -> Iterator[tuple[int, Job]]:
    """The rows as jobs, in the same order. A table in another format has no records, and passes through."""
    iterator = iter(rows)
    for line, row in iterator:
        if isinstance(row, Job):
            yield line, row
            continue
        with collector_paused():
            lines, records = zip((line, row), *iterator, strict=True)
            jobs = _jobs(records)
        yield from zip(lines, jobs, strict=True)


def _jobs(rows: Iterable[Job | Record]) -> list[Job]:
    jobs: list[Job] = []
    by_id: dict[tuple[str, str], list[tuple[Record, int]]] = {}
    for index, row in enumerate(rows):
        jobs.append(row if isinstance(row, Job) else row.job)
        if isinstance(row, Record):
            by_id.setdefault((row.cluster, row.job.name), []).append((row, index))
    has_clusters = len({cluster for cluster, _ in by_id}) > 1
    for (cluster, name), records in by_id.items():
        if len(records) > 1 or has_clusters or "+" in name:
            runs = _distinct_runs(records)
            for _, index in records:
                jobs[index] = Job(name, Resources(), unusable=REPEAT)
            for index, job in _named(runs, f"{cluster}:{name}" if has_clusters else name):
                jobs[index] = job
    return jobs


def _distinct_runs(records: list[tuple[Record, int]]) -> list[tuple[Record, int]]:
    """One record for each run, in order. Of the exports that have a run, the latest has seen the most of it."""
    started = {record.submit for record, _ in records if not record.job.unusable}
    runs: dict[tuple[float, float], tuple[Record, int]] = {}
    for record, index in records:
        if record.job.unusable and record.submit in started:
            continue
        key = (record.submit, record.start or 0.0)
        if key not in runs or _time_seen(record) > _time_seen(runs[key][0]):
            runs[key] = (record, index)
    return [runs[key] for key in sorted(runs)]


def _time_seen(record: Record) -> float:
    return -math.inf if record.job.duration is None else record.job.duration


def _named(runs: list[tuple[Record, int]], name: str) -> Iterator[tuple[int, Job]]:
    """A later run is `NAME#2`, and waits for the run before it. `NAME+0` is a part of the gang `NAME`."""
    previous, count = None, 0
    for record, index in runs:
        if (job := record.job).unusable:
            yield index, job
            continue
        count += 1
        suffix = f"#{count}" if count > 1 else ""
        leader, plus, _ = name.rpartition("+")
        # Slurm also reuses ids, so a run of another user's is a different job.
        follows = previous is not None and previous.user == job.user and previous.duration is not None
        after = (previous.name,) if previous and follows else ()
        previous = replace(job, name=name + suffix, gang=leader + suffix if plus else None, after=after)
        yield index, previous
