from moorage import Cycle, Plugin


class Easy(Plugin):
    """EASY backfilling: jobs start by arrival, and may overtake the first that waits only if that does not delay it."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        for head in cycle.pending():
            if not (cycle.start(head) or head.is_running):
                break
        else:
            return
        head_start = None
        for job in cycle.may_fit(after=head):
            if head_start is None:
                # This is infinity if the head waits for work without an estimate, or never fits. Any job may overtake.
                head_start = cycle.earliest_start(head)
            had = job.nodes
            if cycle.start(job) and cycle.now + job.remaining > head_start and cycle.earliest_start(head) > head_start:
                # Take back this plan's own start. A gang that already ran keeps what it had, and its minimum.
                if had:
                    cycle.resize(job, max(len(had), job.min_members))
                else:
                    cycle.evict(job)
