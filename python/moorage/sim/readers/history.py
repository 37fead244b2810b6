"""The jobs of a recorded cluster, gathered as they arrive, start and end."""

from collections import Counter

from msgspec.structs import replace

from moorage._core import Resources
from moorage.sim.model import Job, Machine

FOREIGN = "another scheduler's work"


class History:
    """Builds a workload from events. Each event names a job by a key, which may be reused once the job has ended."""

    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.jobs: list[Job] = []
        self.open: dict[str, int] = {}
        """The index in `jobs` of each job that has not ended, by key."""
        self._started: dict[str, float] = {}
        self._gangs: dict[str, str] = {}
        self._gang_of: dict[str, str] = {}
        self._names: Counter[str] = Counter()

    def arrive(self, job: Job) -> None:
        """Add a job under the key `job.name`. Members that arrive after one has started or ended form a new gang."""
        self.open[job.name] = len(self.jobs)
        if job.gang is not None:
            self._gang_of[job.name] = job.gang
            if job.gang not in self._gangs:
                self._gangs[job.gang] = self._unique(job.gang)
        self.jobs.append(replace(job, name=self._unique(job.name), gang=job.gang and self._gangs[job.gang]))

    def skip(self, key: str, reason: str) -> None:
        """Add an unusable row for work that cannot be simulated."""
        self.arrive(Job(key, Resources(), unusable=reason))

    def start(self, key: str, now: float) -> None:
        """Record when a job started. Later starts of the same job are ignored."""
        if key in self.open and key not in self._started:
            self._started[key] = now
            self._close_gang(key)

    def end(self, key: str, now: float) -> None:
        """Set a job's duration. For a job that never started, that is the time that it waited."""
        if (index := self.open.get(key)) is not None:
            job = self.jobs[index]
            since = self._started.pop(key, job.arrival or 0.0)
            self.jobs[index] = replace(job, duration=round(now - since, 6))
            self._close_gang(key)
            del self.open[key]

    def _close_gang(self, key: str) -> None:
        gang = self._gang_of.pop(key, "")
        if self._gangs.get(gang) == self.jobs[self.open[key]].gang:
            self._gangs.pop(gang, None)

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else self._unique(f"{name}#{self._names[name]}")
