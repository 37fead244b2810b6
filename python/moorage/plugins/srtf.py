import math

from moorage import Cycle, Job, Plugin


class Srtf(Plugin):
    """Shortest remaining time first: a job that does not fit evicts those with longer to run, the longest first."""

    exclusive = True

    def rank(self, job: Job) -> float:
        """Lower goes first, and ties go by arrival. Override it for another preemptive policy."""
        return job.remaining

    def plan(self, cycle: Cycle) -> None:
        if not cycle.pending():
            return
        jobs = sorted(cycle.running() + cycle.pending(), key=lambda job: (self.rank(job), job))
        victims = [job for job in jobs if job.nodes]
        for job in jobs:
            if victims and victims[0] is job:
                del victims[0]
            # Starting a job that this plan has evicted leaves it running, if its room is still there.
            if cycle.start(job) or job.nodes:
                continue
            retry_at = math.inf
            with cycle.trial() as trial:
                for victim in reversed(victims):
                    if (evicted := cycle.evict(victim)) is not True:
                        retry_at = min(retry_at, evicted.until or math.inf)  # the end of its minimum runtime
                    elif cycle.start(job):
                        trial.commit()
                        break
            cycle.wake_at(retry_at)
