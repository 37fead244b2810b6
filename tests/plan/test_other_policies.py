"""Policies from the literature that are unlike the baselines, through the simulator."""

import heapq
import math
from collections import Counter
from itertools import accumulate

import pytest

from benches.peers import plain_simulator as plain
from moorage import Plugin, Resources
from moorage.sim import Job, simulate
from tests.plan.logs import SIZE, generated_log, run, times

SHAPES = pytest.mark.parametrize("nodes", [f"1 x cpu={SIZE}", f"{SIZE} x cpu=1"])
QUANTUM = 50


class ShortestBackfill(Plugin):
    exclusive = True

    def plan(self, cycle):
        waiting = list(cycle.pending())
        while waiting and cycle.start(waiting[0]):
            del waiting[0]
        if waiting:
            shadow = cycle.earliest_start(waiting[0])
            for job in sorted(waiting[1:], key=lambda job: job.duration):
                with cycle.trial() as trial:
                    if cycle.start(job) and cycle.earliest_start(waiting[0]) <= shadow:
                        trial.commit()


def slots(now, running, waiting):
    """Conservative backfilling: the time at which each waiting (size, estimate) gets room without delaying another."""
    changes = Counter({now: SIZE - sum(size for _, size in running)})
    for end, size in running:
        changes[max(end, now + 1)] += size
    for size, estimate in waiting:
        moments = sorted(changes)
        free = dict(zip(moments, accumulate(changes[it] for it in moments), strict=True))
        start = next(at for at in moments if all(free[it] >= size for it in moments if at <= it < at + estimate))
        changes.update({start: -size, start + estimate: size})
        yield start


class Conservative(Plugin):
    exclusive = True

    def plan(self, cycle):
        running = [(job.started + job.duration, job.resources["cpu"]) for job in cycle.running()]
        waiting = cycle.pending()
        starts = slots(cycle.now, running, [(job.resources["cpu"], job.duration) for job in waiting])
        for job, start in zip(waiting, starts, strict=True):
            assert start > cycle.now or cycle.start(job)


def plain_conservative(pool):
    running, waiting = [(job.start + job.estimate, job.size) for *_, job in pool.running], list(pool.queue)
    for job, start in zip(waiting, slots(pool.now, running, [(it.size, it.estimate) for it in waiting]), strict=True):
        if start == pool.now:
            pool.start(job)


class LeastAttained(Plugin):
    """Rebuilds the whole schedule each time, as round-based schedulers do."""

    exclusive = True

    def plan(self, cycle):
        heap = [(job.attained // QUANTUM, job) for job in cycle.running() + cycle.pending()]
        heapq.heapify(heap)
        for job in cycle.running():
            cycle.evict(job)
        while heap:
            if cycle.start(job := heapq.heappop(heap)[1]):
                cycle.wake_at(cycle.now + QUANTUM - job.attained % QUANTUM)


def plain_least_attained(log):
    """Every time in a generated log is a multiple of ten seconds."""
    now = 0
    while any(math.isnan(job.end) for job in log):
        free = SIZE
        for job in sorted(log, key=lambda job: job.attained // QUANTUM):
            if job.arrival <= now and job.attained < job.duration and job.size <= free:
                job.start = job.start if job.attained else now
                free, job.attained = free - job.size, job.attained + 10
                job.end = now + 10 if job.attained == job.duration else math.nan
        now += 10


@SHAPES
@pytest.mark.parametrize(
    ("policy", "reference"),
    [
        (ShortestBackfill, lambda log: plain.POLICIES["easy-shortest-first"](log, SIZE)),
        (Conservative, lambda log: plain.run_to_completion(plain_conservative, log, SIZE)),
        (LeastAttained, plain_least_attained),
    ],
)
def test_every_start_and_end_is_a_plain_simulations(policy, reference, nodes):
    for seed in range(3):
        reference(log := generated_log(seed, jobs=40))
        assert times(run(log, nodes, plugins=[policy], on_evict="resume")) == times(log), seed


class Defragmenter(Plugin):
    """Empties a node for a job that fits nowhere, and leaves all else to the usual cycle."""

    def plan(self, cycle):
        for job in cycle.pending():
            for node in cycle.nodes() if cycle.earliest_start(job) > cycle.now else ():
                others = [it for it in cycle.nodes() if it.id != node.id]
                with cycle.trial() as trial:
                    moves = (cycle.move(it, others) for it in cycle.running() if node.id in it.nodes)
                    if all(moves) and cycle.start(job, node):
                        trial.commit()
                        break


def test_a_defragmenter_makes_room_at_the_cost_of_a_restart():
    rows = [Job(name, Resources({"cpu": 1}), duration=100) for name in "ab"]
    rows.append(Job("whole", Resources({"cpu": 4}), arrival=10, duration=20))
    jobs = simulate("2 x cpu=4", rows, plugins=[Defragmenter], on_evict="resume", restart_seconds=5).jobs
    assert sorted((job.start, job.end, job.evictions) for job in jobs) == [(0, 100, 0), (0, 105, 1), (10, 30, 0)]


class Equal(Plugin):
    """Shrinks elastic jobs to their minimum, admits all that then fit, and deals the rest out one member at a time."""

    exclusive = True

    def plan(self, cycle):
        jobs = sorted(cycle.running() + cycle.pending())
        growing = [job for job in sorted(jobs, key=lambda job: not job.nodes) if cycle.resize(job, job.min_members)]
        while growing:
            growing = [job for job in growing if cycle.resize(job, len(job.nodes) + 1)]


def test_elastic_jobs_share_the_cluster_equally():
    one = Resources({"cpu": 1})
    rows = [Job(name, one, arrival=at, duration=100, nodes=4, min_members=1) for name, at in (("a", 0), ("b", 50))]
    jobs = simulate("4 x cpu=1", rows, plugins=[Equal]).jobs
    assert [(job.start, job.end) for job in jobs] == [(0, 150), (50, 200)]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "srtf", LeastAttained, Defragmenter])
def test_no_plan_passes_a_quota_or_loses_a_job(policy):
    most = {"root.a": 10, "root.b": 8}
    config = {"queues": [{"name": path[5:], "resources": {"max": {"cpu": cpu}}} for path, cpu in most.items()]}
    config["queues"][1]["maxapplications"] = 2
    log = [job for job in generated_log(5) if job.size <= 8]
    queues = {job.name: list(most)[index % 2] for index, job in enumerate(log)}
    rows = [
        Job(
            it.name,
            Resources({"cpu": it.size}),
            arrival=it.arrival,
            duration=it.duration,
            queue=queues[it.name],
            nodes=None,
        )
        for it in log
    ]
    peaks = Counter()

    class Watcher(Plugin):
        def plan(self, cycle):
            for queue in cycle.queues()[1:]:
                peaks[queue.path] = max(peaks[queue.path], queue.allocated["cpu"])
            apps = sum(job.queue == "root.b" for job in cycle.running())
            peaks["apps"] = max(peaks["apps"], apps)

    jobs = simulate("4 x cpu=4", rows, config=config, plugins=[policy, Watcher], on_evict="resume").jobs
    assert [job.outcome for job in jobs] == ["completed"] * len(log)
    assert peaks == {**most, "apps": 2}
