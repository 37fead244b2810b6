import math

from moorage import Cycle, Plugin


class Easy(Plugin):
    """EASY backfilling: jobs start by arrival, and may overtake the first that waits only if that does not delay it."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        jobs = iter(cycle.pending())
        head = next((job for job in jobs if not cycle.start(job)), None)
        if head is None:
            return
        # If the head waits for work without an estimate, or can never fit, it has no start to protect.
        head_start = cycle.earliest_start(head)
        for job in jobs:
            if head_start == math.inf or cycle.now + job.remaining <= head_start:
                cycle.start(job)
                continue
            with cycle.trial() as trial:
                if cycle.start(job) and cycle.earliest_start(head) <= head_start:
                    trial.commit()
