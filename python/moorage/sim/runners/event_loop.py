"""The virtual clock: find the next instant at which anything is due, process it, and let the scheduler decide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

from moorage._core import Decision, IdleGpus
from moorage.errors import PluginError
from moorage.scheduler import Scheduler
from moorage.sim.runners.timers import Timers

MAX_EXPLAINED = 5


class EventLoop(ABC):
    """At one instant, timers come first, then the workload's events, and then the scheduler decides.

    A subclass is the resource manager of one kind of workload: rows of jobs, or Kubernetes objects.
    """

    jobs: Mapping[str, object]
    """What has been submitted and has not ended."""

    def __init__(self, scheduler: Scheduler, timers: Timers, idle: IdleGpus | None, now: float = 0.0) -> None:
        self.scheduler, self.timers, self.now = scheduler, timers, now
        self.gpu_time_idle = 0.0
        self._idle, self._idle_milli = idle, 0

    def next_time(self) -> float:
        """The next instant at which anything happens, or infinity if the run is over."""
        if (event := self._next_event()) is None:
            return math.inf
        deadline = self.scheduler.next_deadline
        if deadline is None or deadline >= event or not self.jobs:
            return event
        return deadline if self.timers.fires(deadline, event, self._waiting()) else event

    def step(self, now: float) -> None:
        """Move the clock to `now`, which is not after `next_time`, and process all that is due."""
        if now > self.now:
            if self._idle_milli:
                self.gpu_time_idle += self._idle_milli * (now - self.now)
            self.now = now
        if (seconds := now - self.scheduler.now) >= 0:
            self.scheduler.advance(seconds)
        self.timers.firings += 1
        self._process(self.now)

    def run(self, until: float) -> None:
        while (time := self.next_time()) <= until:
            self.step(time)

    def schedule(self) -> None:
        """Run cycles, and act on their decisions, until nothing more happens at this instant."""
        try:
            while (decisions := self._decide()) and self._act_on(decisions, self.now):
                pass
        except PluginError as error:  # a caller that steps the run may go on, so what was decided must not be lost
            self._act_on([*error.decisions], self.now)
            raise
        if self._idle is not None:
            self._idle_milli = self._idle.gpu_milli(self.scheduler._engine) if self._waiting() else 0

    @abstractmethod
    def finish(self) -> None:
        """Close the accounts."""

    @abstractmethod
    def _next_event(self) -> float | None:
        """When the workload's next event is due. Infinity leaves only the timers, and None ends the run."""

    @abstractmethod
    def _process(self, now: float) -> None:
        """Apply the events that are due, and call `schedule`."""

    @abstractmethod
    def _decide(self) -> list[Decision]:
        """Run one cycle."""

    @abstractmethod
    def _act_on(self, decisions: list[Decision], now: float) -> bool:
        """Returns whether that changed the scheduler's state, so that another cycle is due."""

    @abstractmethod
    def _waiting(self) -> int:
        """How many asks wait."""
