"""The state that timed runs and fill runs both use."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from moorage._core import Meter
from moorage.errors import NotFoundError
from moorage.scheduler import Scheduler
from moorage.sim.metrics.counters import QueueCounters, RunCounters
from moorage.sim.metrics.decisions import Recorder
from moorage.sim.metrics.wait_reasons import WaitReasonSampler
from moorage.sim.model import Job

Progress = Callable[[int, int], object]
"""A callback that takes the number of jobs that are done, and the total."""


@dataclass(frozen=True, slots=True)
class RunContext:
    """A scheduler with its nodes registered, and the objects that measure and record the run."""

    scheduler: Scheduler
    partition: str
    meter: Meter
    counters: RunCounters
    wait_reasons: WaitReasonSampler
    record: Recorder | None
    progress: Progress | None

    def counters_for(self, app: str, job: Job) -> QueueCounters:
        """The user's counters in the queue of `app` or, if `app` was rejected, in the queue that `job` asked for."""
        try:
            path = self.scheduler.app(app).queue
        except NotFoundError:
            path = (job.queue or "(none)").lower()
            if (path, job.user) not in self.counters.queues:
                with suppress(NotFoundError):
                    path = self.scheduler.queue(f"root.{path}", self.partition).path
        else:
            if path not in self.counters.queue_quotas:
                self._note_quotas(path)
        if (found := self.counters.queues.get((path, job.user))) is None:
            found = self.counters.queues[path, job.user] = QueueCounters(path, job.user)
        return found

    def _note_quotas(self, path: str) -> None:
        """Keep a queue that a placement rule has created, and its ancestors below the root."""
        while "." in path:
            self.counters.queue_quotas[path] = self.scheduler.queue(path, self.partition)
            path = path.rpartition(".")[0]
