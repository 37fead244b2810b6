import math

from moorage import Cycle, Job
from moorage.plugins.srtf import Srtf


class Tiresias(Srtf):
    """Least attained service in two queues: a job that has had `gpu_hours` gives way to those that have not.

    Each queue goes by arrival, so no estimate is needed.
    """

    def __init__(self, gpu_hours: float = 32) -> None:
        self.gpu_seconds = gpu_hours * 3600

    def rank(self, job: Job) -> float:
        return self._left(job) <= 0

    def plan(self, cycle: Cycle) -> None:
        super().plan(cycle)
        for job in cycle.running() if cycle.pending() else ():
            if self._left(job) > 0:
                cycle.wake_at(cycle.now + self._left(job))

    def _left(self, job: Job) -> float:
        """How many more seconds the job runs in the first queue, to the clock's microsecond."""
        return round(self.gpu_seconds / job.gpus - job.attained, 6) if job.gpus else math.inf
