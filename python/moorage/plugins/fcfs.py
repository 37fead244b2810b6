from moorage import Cycle, Plugin


class Fcfs(Plugin):
    """First come, first served: no job starts before an older one."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        for job in cycle.pending():
            if not (cycle.start(job) or job.is_running):
                break
