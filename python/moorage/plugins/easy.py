from moorage import Cycle, Plugin


class Easy(Plugin):
    """EASY backfilling: jobs start by arrival, and may overtake the first that waits only if that does not delay it."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        jobs = iter(cycle.pending())
        for head in jobs:
            if not cycle.start(head):
                break
        else:
            return
        # This is infinity if the head waits for work without an estimate, or can never fit. Any job may then overtake.
        head_start = cycle.earliest_start(head)
        for job in jobs:
            if not cycle.start(job) or cycle.now + job.remaining <= head_start:
                continue
            # Evicting takes back this plan's own start. A gang that has only replaced a lost member keeps running.
            if cycle.earliest_start(head) > head_start and job.started in (None, cycle.now):
                cycle.evict(job)
