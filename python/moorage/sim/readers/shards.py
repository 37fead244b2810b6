"""Slurm's shards and MPS counts, as shares of the GPUs that they divide."""

import math
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from moorage._core import Gpu, Resources
from moorage.sim.model import MILLI, Job, Machine

RESOURCES = ("gres/shard", "gres/mps")

_USUAL_PER_GPU = {"gres/mps": 100}


def as_gpu_shares(jobs: Sequence[Job], machines: Sequence[Machine], notes: list[str]) -> Sequence[Job]:
    """Give each job that asks for such a resource the share of a GPU that it stands for."""
    sizes = {job.resources for job in jobs}
    for name in RESOURCES:
        if not (largest := max(size[name] for size in sizes)):
            continue
        having = [machine for machine in machines if machine.resources[name]]
        if not having:
            per_gpu = _USUAL_PER_GPU.get(name, largest)
            notes.append(
                f"The nodes do not say how many of {name} they have, so a GPU is taken to have {per_gpu:g}"
                f"{'' if name in _USUAL_PER_GPU else ', the most that any job asks for'}. "
                f"Give each node's total as the resource {name}."
            )
            jobs = _converted(jobs, name, per_gpu, keep_resource=False)
        elif all(machine.gpus for machine in having):
            # Where nodes differ, the share is the smallest, and the resource itself keeps each node's count exact.
            jobs = _converted(jobs, name, max(it.resources[name] / it.gpus for it in having), keep_resource=True)
    return jobs


def _converted(jobs: Sequence[Job], name: str, per_gpu: float, *, keep_resource: bool) -> Sequence[Job]:
    @cache
    def size(resources: Resources) -> tuple[Resources, Gpu]:
        gpus = resources[name] / per_gpu
        gpu = Gpu(math.ceil(gpus), 1.0) if gpus >= 1 else Gpu(1, max(int(resources[name] * MILLI / per_gpu), 1) / MILLI)
        return resources if keep_resource else resources - {name: int(resources[name])}, gpu

    def converted(job: Job) -> Job:
        resources, gpu = size(job.resources)
        return replace(job, resources=resources, gpu=job.gpu or gpu)

    return tuple(converted(job) if job.resources[name] else job for job in jobs)
