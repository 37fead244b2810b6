"""Whatever a plan and the nodes do, each job ends when a plain count of its decisions says that its work is done."""

from collections import Counter, defaultdict
from itertools import groupby
from random import Random

import pytest

from moorage import Gpu, Plugin, Resources, sim

MACHINES = [sim.Machine(f"n{at}", Resources({"cpu": 8}), 2, model) for at, model in enumerate(("A", "A", "B"))]
MODEL_OF = {machine.name: machine.gpu_model for machine in MACHINES}
COST = 3


class Meddler(Plugin):
    """Acts at random once in each of the first instants, and otherwise starts what it can."""

    exclusive = True

    def __init__(self, seed, acted):
        self.random, self.acted, self.last = Random(seed), acted, None

    def plan(self, cycle):
        if cycle.now != self.last and cycle.now < 300 and cycle.running():
            job, action = self.random.choice(cycle.running()), self.random.choice(("evict", "move", "resize", "resize"))
            if job.started is not None and job.started < cycle.now:
                size = [self.random.randint(1, 4)] if action == "resize" else []
                self.acted[action] += bool(getattr(cycle, action)(job, *size))
        elif cycle.now < 300:
            cycle.wake_at(cycle.now + 7.25)
        if cycle.now == self.last or not cycle.running() or cycle.now >= 300:
            for job in cycle.pending():
                cycle.start(job)
        self.last = cycle.now
        if cycle.pending():
            cycle.wake_at(cycle.now + 7.25)


def random_job(number, random):
    members = random.randint(1, 4)
    return sim.Job(
        f"j{number}",
        Resources({"cpu": 1}),
        Gpu(1),
        arrival=random.randrange(150),
        duration=random.randint(5, 60),
        nodes=members,
        min_members=random.choice([None, random.randint(1, members)]),
        speed={"A": random.choice([1, 2]), "B": random.choice([0.5, 1])},
        spread_speed={"node": random.choice([0.5, 1])},
    )


def work_done(job, decisions, resumes):
    """The work that stands at the job's last decision, and the GPU seconds that it has had."""
    nodes, work, gpu_seconds, since, works_from, first_start = {}, 0, 0, 0, 0, None
    for time, batch in groupby(decisions, lambda each: each.time):
        if nodes:
            speed = min(job.speed[MODEL_OF[node]] for node in nodes.values()) * len(nodes) / job.nodes
            speed *= job.spread_speed["node"] if len(set(nodes.values())) > 1 else 1
            work += speed * max(0, time - max(since, works_from))
            gpu_seconds += len(nodes) * (time - since)
        at_the_end, since = work, time
        for each in batch:
            if each.kind == "allocation":
                nodes[each.key] = each.node
                first_start = time if first_start is None else first_start
                works_from = time + COST * (time > first_start)
            elif nodes.pop(each.key, None):
                works_from = time + COST
                work *= resumes or bool(nodes)
    return at_the_end, gpu_seconds


@pytest.mark.parametrize("on_evict", ["restart", "resume"])
def test_work_adds_up(on_evict):
    acted = Counter()
    for seed in range(25):
        random, decided = Random(seed), []
        jobs = [random_job(number, random) for number in range(10)]
        node, time = random.choice(MACHINES).name, random.randrange(200) + 0.1
        events = [sim.NodeEvent(time, node, random.choice(("fail", "drain"))), sim.NodeEvent(time + 40, node, "join")]
        simulation = sim.Simulation(
            MACHINES,
            jobs,
            plugins=[Meddler(seed, acted)],
            on_evict=on_evict,
            restart_seconds=COST,
            node_events=events,
            on_decisions=decided.extend,
        )
        while simulation.step():
            simulation.scheduler.audit()
        result, by_job = simulation.result(), defaultdict(list)
        for each in decided:
            by_job[each.app].append(each)
        work, gpu_seconds = zip(*(work_done(job, by_job[job.name], on_evict == "resume") for job in jobs), strict=True)
        assert [job.end for job in result.jobs] == [by_job[job.name][-1].time for job in jobs], seed
        assert work == pytest.approx([job.duration for job in jobs], abs=1e-4), seed
        assert result.queue_use["root.default"]["moorage/gpu"].mean == pytest.approx(
            sum(gpu_seconds) / result.seconds, abs=1e-3
        )
    assert min(acted[action] for action in ("evict", "move", "resize")) > 20
