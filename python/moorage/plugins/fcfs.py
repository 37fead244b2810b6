from moorage import Cycle, Plugin


class Fcfs(Plugin):
    """First come, first served: no job starts before an older one."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        for job in cycle.pending():
            # A gang that has its minimum takes more if it can, and keeps no other job waiting.
            if not cycle.start(job) and len(job.nodes) < job.min_members:
                break
