from moorage import Cycle, Plugin


class Sjf(Plugin):
    """Shortest job first, by the estimates: no job starts before a shorter one. Ties go by arrival."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        for job in sorted(cycle.pending(), key=lambda job: job.duration):
            # A gang that has its minimum takes more if it can, and keeps no other job waiting.
            if not cycle.start(job) and len(job.nodes) < job.min_members:
                break
