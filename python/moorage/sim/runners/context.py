"""What both kinds of run work with."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from moorage.errors import NotFoundError
from moorage.scheduler import Scheduler
from moorage.sim.metrics.counters import QueueTally, Tally
from moorage.sim.metrics.decisions import Recorder
from moorage.sim.metrics.meter import Meter, lineage
from moorage.sim.metrics.wait_reasons import Reasons
from moorage.sim.model import Job

Progress = Callable[[int, int], object]
"""Told how many jobs have been dealt with, and how many there are."""


@dataclass(frozen=True, slots=True)
class Stage:
    """A scheduler with its nodes, and the instruments around it."""

    scheduler: Scheduler
    partition: str
    meter: Meter
    tally: Tally
    reasons: Reasons
    record: Recorder
    progress: Progress

    def queue_of(self, app: str, job: Job) -> QueueTally:
        """The user's tally in the queue that took `app`, or in the one that `job` asked for if none did."""
        try:
            path = self.scheduler.app(app).queue
        except NotFoundError:
            path = (job.queue or "(none)").lower()
            if (path, job.user) not in self.tally.queues:
                with suppress(NotFoundError):
                    path = self.scheduler.queue(f"root.{path}", self.partition).path
        else:
            if path not in self.tally.bounds:
                self.tally.bounds |= {each: self.scheduler.queue(each, self.partition) for each in lineage(path)}
        if (tally := self.tally.queues.get((path, job.user))) is None:
            tally = self.tally.queues[path, job.user] = QueueTally(path, job.user)
        return tally
