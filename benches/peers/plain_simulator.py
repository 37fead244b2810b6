"""A plain simulator of one pool of processors, as a researcher would write for a paper. It shares no code with moorage.

python benches/peers/plain_simulator.py LOG.swf PROCESSORS POLICY
"""

import gzip
import heapq
import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean


@dataclass(eq=False, slots=True)
class Job:
    """A simulation fills in `start`, which is the first, and the fields after it."""

    name: str
    arrival: float
    size: int
    duration: float
    estimate: float
    start: float = math.nan
    end: float = math.nan
    attained: float = 0
    evictions: int = 0


def read_swf(path: Path) -> list[Job]:
    """The jobs of a log in the Standard Workload Format, which may be gzipped."""
    jobs = []
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
        for line in lines:
            if fields := line.partition(";")[0].split():
                arrival, duration, estimate = float(fields[1]), float(fields[3]), float(fields[8])
                size = int(fields[4]) if int(fields[4]) > 0 else int(fields[7])
                if size > 0 and arrival >= 0 and duration >= 0:
                    jobs.append(
                        Job(f"job-{fields[0]}", arrival, size, duration, estimate if estimate > 0 else duration)
                    )
    return jobs


class Pool:
    """The state of a run in which jobs are never interrupted."""

    def __init__(self, processors: int) -> None:
        self.now = 0.0
        self.free = processors
        self.queue: deque[Job] = deque()
        self.running: list[tuple[float, str, Job]] = []

    def start(self, job: Job) -> None:
        self.queue.remove(job)
        self.free -= job.size
        job.start, job.end = self.now, self.now + job.duration
        heapq.heappush(self.running, (job.end, job.name, job))


def run_to_completion(policy: Callable[[Pool], None], jobs: Sequence[Job], processors: int) -> None:
    """At each instant, jobs end, jobs arrive, and then the policy starts some."""
    pool, future = Pool(processors), deque(sorted(jobs, key=lambda job: job.arrival))
    while future or pool.running:
        pool.now = min(future[0].arrival if future else math.inf, pool.running[0][0] if pool.running else math.inf)
        while pool.running and pool.running[0][0] <= pool.now:
            pool.free += heapq.heappop(pool.running)[2].size
        while future and future[0].arrival <= pool.now:
            pool.queue.append(future.popleft())
        policy(pool)


def fcfs(pool: Pool) -> None:
    while pool.queue and pool.queue[0].size <= pool.free:
        pool.start(pool.queue[0])


def sjf(pool: Pool) -> None:
    for job in sorted(pool.queue, key=lambda job: job.estimate):
        if job.size > pool.free:
            break
        pool.start(job)


def easy(pool: Pool, shortest_first: bool = False) -> None:
    fcfs(pool)
    if not pool.queue:
        return
    # The head starts at the shadow time, when `extra` processors will be left beside it.
    shadow, extra = pool.now, pool.free - pool.queue[0].size
    for end, size in sorted((max(pool.now, job.start + job.estimate), job.size) for _, _, job in pool.running):
        if extra >= 0 and end > shadow:
            break
        shadow, extra = end, extra + size
    others = list(islice(pool.queue, 1, None))
    if shortest_first:
        others.sort(key=lambda job: job.estimate)
    for job in others:
        if job.size > pool.free:
            continue
        if pool.now + job.estimate <= shadow:
            pool.start(job)
        elif job.size <= extra:
            extra -= job.size
            pool.start(job)


def run_preemptive(rank: Callable[[Job], float], jobs: Sequence[Job], processors: int, limit: float = math.inf) -> None:
    """At each instant, every job gets processors in order of rank and then of arrival, if enough are left.

    An evicted job resumes at no cost. Reaching `limit` processor-seconds of service is an event too.
    """
    future = deque(sorted(jobs, key=lambda job: job.arrival))
    active: list[Job] = []
    running: list[Job] = []
    now = 0.0
    while future or running:
        spans = [job.duration - job.attained for job in running]
        spans += [left for job in running if (left := _until_served(job, limit)) > 0]
        then = min(future[0].arrival if future else math.inf, now + min(spans, default=math.inf))
        for job in running:
            job.attained += then - now
            if round(job.duration - job.attained, 6) <= 0:
                job.end = then
                active.remove(job)
        now = then
        while future and future[0].arrival <= now:
            active.append(future.popleft())
        before, running, free = running, [], processors
        for job in sorted(active, key=rank):
            if job.size <= free:
                free -= job.size
                running.append(job)
                job.start = now if math.isnan(job.start) else job.start
            elif job in before:
                job.evictions += 1


def _until_served(job: Job, limit: float) -> float:
    return round(limit / job.size - job.attained, 6)


def srtf(jobs: Sequence[Job], processors: int) -> None:
    run_preemptive(lambda job: max(0, job.estimate - job.attained), jobs, processors)


def tiresias(jobs: Sequence[Job], processors: int, hours: float = 32) -> None:
    run_preemptive(lambda job: _until_served(job, hours * 3600) <= 0, jobs, processors, hours * 3600)


POLICIES: dict[str, Callable[[Sequence[Job], int], None]] = {
    "fcfs": partial(run_to_completion, fcfs),
    "sjf": partial(run_to_completion, sjf),
    "easy": partial(run_to_completion, easy),
    "easy-shortest-first": partial(run_to_completion, partial(easy, shortest_first=True)),
    "srtf": srtf,
    "tiresias": tiresias,
}


def figures(jobs: Sequence[Job]) -> dict[str, float]:
    """What papers report of a finished run. Times are in seconds."""
    return {
        "mean_wait": fmean(job.start - job.arrival for job in jobs),
        "longest_wait": max(job.start - job.arrival for job in jobs),
        "mean_completion_time": fmean(job.end - job.arrival for job in jobs),
        "mean_bounded_slowdown": fmean(max(1, (job.end - job.arrival) / max(job.duration, 10)) for job in jobs),
    }


def simulate(log: Path, processors: int, policy: str) -> dict[str, float]:
    """Read a log, run it under one of `POLICIES`, and return its figures."""
    jobs = read_swf(log)
    POLICIES[policy](jobs, processors)
    return figures(jobs)


if __name__ == "__main__":
    for name, value in simulate(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]).items():
        print(f"{name} {value:,.2f}")
