import math

from moorage import Cycle, Job
from moorage.plugins.srtf import Srtf

TICK = 1e-6  # The clock counts microseconds.


class Tiresias(Srtf):
    """Least attained service in two queues: a job that has had `gpu_hours` gives way to those that have not.

    Each queue goes by arrival, so no estimate is needed.
    """

    def __init__(self, gpu_hours: float = 32) -> None:
        self.gpu_seconds = gpu_hours * 3600

    def rank(self, job: Job) -> float:
        return self._left(job) < TICK

    def plan(self, cycle: Cycle) -> None:
        super().plan(cycle)
        if cycle.pending():
            spans = (left for job in cycle.running() if (left := self._left(job)) >= TICK)
            cycle.wake_at(cycle.now + min(spans, default=math.inf))

    def _left(self, job: Job) -> float:
        """How many more seconds the job runs in the first queue."""
        return self.gpu_seconds / gpus - job.attained if (gpus := job.gpus) else math.inf
