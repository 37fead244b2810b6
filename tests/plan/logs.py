"""Generated logs, for moorage and for the plain simulator."""

from random import Random

from benches.peers import plain_simulator as plain
from moorage import Gpu, Resources
from moorage.sim import Job, simulate

SIZE = 16


def generated_log(seed, jobs=60):
    """Times are multiples of ten seconds, so that many events coincide. Some jobs overrun their estimates."""
    random, arrival, log = Random(seed), 0, []
    for number in range(jobs):
        arrival += 10 * random.choice((0, 0, 1, 2, 5, 20))
        duration = 10 * random.choice((1, 2, 3, 5, 10, 40))
        estimate = max(10, duration + 10 * random.choice((0, 0, 1, 5, 30, -2)))
        log.append(plain.Job(f"job-{number}", arrival, random.choice((1, 1, 2, 3, 4, 8, 11, SIZE)), duration, estimate))
    return log


def run(log, nodes, **options):
    """Jobs ask for devices if the nodes have any, and otherwise for cores."""

    def size(job):
        return (Resources(), Gpu(job.size)) if "gpu" in nodes else (Resources({"cpu": job.size}), Gpu(0))

    rows = [Job(it.name, *size(it), it.arrival, it.duration, estimate=it.estimate, nodes=None) for it in log]
    return list(simulate(nodes, rows, **options).jobs)


def times(jobs):
    return [(job.name, round(job.start, 5), round(job.end, 5)) for job in jobs]
