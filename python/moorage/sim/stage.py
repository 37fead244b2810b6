"""What both kinds of run work with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from moorage.errors import NotFoundError
from moorage.scheduler import Scheduler
from moorage.sim.decisions import Recorder
from moorage.sim.meter import Meter
from moorage.sim.model import Job
from moorage.sim.tally import QueueTally, Tally

Progress = Callable[[int, int], object]
"""Told how many jobs have been dealt with, and how many there are."""


@dataclass(frozen=True, slots=True)
class Stage:
    """A scheduler with its nodes, and the instruments around it."""

    scheduler: Scheduler
    partition: str
    meter: Meter
    tally: Tally
    record: Recorder
    progress: Progress

    def queue_of(self, app: str, job: Job) -> QueueTally:
        """The tally of the queue that took `app`, or of the one that `job` asked for if none did."""
        try:
            path = self.scheduler.app(app).queue
        except NotFoundError:
            path = (job.queue or "(none)").lower()
        return self.tally.queues[path]
