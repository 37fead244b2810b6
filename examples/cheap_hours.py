"""Start jobs with the tag `flexible=true` only while power is cheap. All others start at once.

The clock counts from the start of a simulation's trace, and on Kubernetes from 1970, so there the hours are UTC.
"""

from moorage import Cycle, Plugin

HOUR = 3600
DAY = 24 * HOUR


class CheapHours(Plugin):
    exclusive = True

    def __init__(self, first_hour: float = 22, hours: float = 8) -> None:
        self.opens, self.length = first_hour * HOUR, hours * HOUR

    def plan(self, cycle: Cycle) -> None:
        last_opened = (cycle.now - self.opens) // DAY * DAY + self.opens
        is_cheap = cycle.now < last_opened + self.length
        for job in cycle.pending():
            if is_cheap or job.tags.get("flexible") != "true":
                cycle.start(job)
        # Nothing else may happen before the evening, and a plan is called only after a change or when it has asked.
        if cycle.pending():
            cycle.wake_at(last_opened + DAY)
