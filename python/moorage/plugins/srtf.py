import math

from moorage import Cycle, Job, Plugin


class Srtf(Plugin):
    """Shortest remaining time first: a job that does not fit evicts those with longer to run, the longest first."""

    exclusive = True

    def rank(self, job: Job) -> float:
        """Lower goes first, and ties go by arrival. Override it for another preemptive policy."""
        return job.remaining

    def plan(self, cycle: Cycle) -> None:
        if not (pending := cycle.pending()):
            return
        first = min((self.rank(job), job) for job in pending)  # Running jobs that rank before it are safe.
        ranked = sorted(key for job in cycle.running() + pending if not (key := (self.rank(job), job)) < first)
        victims, hopeless = [job for _, job in ranked if job.nodes], set[Job]()
        for _, job in ranked:
            if victims and victims[0] is job:
                del victims[0]
            # Starting a job that this plan has evicted leaves it running, if its room is still there.
            if cycle.start(job) or job.nodes or job in hopeless:
                continue
            with cycle.trial():  # Test with every victim gone, which is far cheaper than evicting one by one.
                ends = [no.until for it in reversed(victims) if (no := cycle.evict(it)) is not True and no.until]
                if not (fits := cycle.start(job)):  # Later jobs have fewer victims, so rule them out in this trial.
                    others = [it for it in pending if not (it in hopeless or it.nodes)]
                    hopeless.update(it for it in others if not (cycle.start(it) and cycle.evict(it)))
            cycle.wake_at(min(ends, default=math.inf))  # Plan again when a victim's minimum runtime ends.
            with cycle.trial() as trial:
                if fits and any(cycle.evict(victim) and cycle.start(job) for victim in reversed(victims)):
                    trial.commit()
