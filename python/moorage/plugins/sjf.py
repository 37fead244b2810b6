from moorage import Cycle, Plugin


class Sjf(Plugin):
    """Shortest job first, by the estimates: no job starts before a shorter one. Ties go by arrival."""

    exclusive = True

    def plan(self, cycle: Cycle) -> None:
        for job in sorted(cycle.pending(), key=lambda job: job.duration):
            if not (cycle.start(job) or job.is_running):
                break
