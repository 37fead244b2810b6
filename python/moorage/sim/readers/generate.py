"""A made-up GPU cluster and workload, for a first look. The mix is invented, not fitted to a trace."""

import math
from collections.abc import Sequence
from random import Random

from moorage._core import Gpu, Resources
from moorage.sim.model import NO_GPU, Job, Machine

HOUR = 3600
DAY = 24 * HOUR

# Columns: count, cores, GiB, GPUs, model
_MACHINES = [(24, 96, 768, 8, "A100"), (16, 48, 384, 4, "V100"), (24, 32, 192, 2, "T4")]

# Columns: weight, name, cores, GiB, GPUs, median hours
_KINDS = [
    (12, "prepare", 8, 32, NO_GPU, 0.5),
    (14, "notebook", 2, 8, Gpu(1, 0.25), 1.5),
    (10, "serve", 4, 12, Gpu(1, 0.3), 2.0),
    (12, "serve", 4, 16, Gpu(1, 0.5), 2.0),
    (8, "evaluate", 8, 24, Gpu(1, 0.7), 1.0),
    (24, "tune", 10, 48, Gpu(1, 1.0), 1.5),
    (8, "tune", 16, 64, Gpu(1, 1.0, models=["A100", "V100"]), 1.5),
    (7, "train", 20, 96, Gpu(2, 1.0), 2.0),
    (4, "train", 40, 256, Gpu(4, 1.0), 2.0),
    (1, "pretrain", 80, 640, Gpu(8, 1.0, models=["A100"]), 3.0),
]
_ARRIVALS_AN_HOUR = 115


def generate_nodes() -> list[Machine]:
    """64 nodes of three kinds, with 304 GPUs."""
    return [
        Machine(f"{model.lower()}-{number:02}", Resources({"cpu": cores, "memory": gib << 30}), gpus, model)
        for count, cores, gib, gpus, model in _MACHINES
        for number in range(count)
    ]


def generate_workload(seed: int = 0, jobs: int = 8000, queues: Sequence[str] = ()) -> list[Job]:
    """Jobs whose daily peak is more than `generate_nodes()` can hold, spread at random over any `queues`."""
    random, queue_random = Random(seed), Random(f"queues {seed}")
    weights = [kind[0] for kind in _KINDS]
    kinds = [
        (name, Resources({"cpu": cores, "memory": gib << 30}), gpu, hours) for _, name, cores, gib, gpu, hours in _KINDS
    ]
    workload = []
    now = 0.0
    for number, (name, resources, gpu, hours) in enumerate(random.choices(kinds, weights, k=jobs)):
        time_of_day = 1 - 0.6 * math.cos(2 * math.pi * now / DAY)
        now += random.expovariate(_ARRIVALS_AN_HOUR * time_of_day / HOUR)
        duration = hours * HOUR * min(random.lognormvariate(0, 0.7), 4)
        job = Job(
            f"{name}-{number}",
            resources,
            gpu,
            arrival=round(now),
            duration=round(duration),
            queue=queue_random.choice(queues) if queues else None,
            allow_preempt_self=True,
            allow_preempt_other=True,
        )
        workload.append(job)
    return workload
