"""The times at which a log says that its jobs really started."""

from msgspec.structs import astuple

from moorage._core import Resources
from moorage.sim.model import Job

NEEDED = "--as-recorded needs a recording, sacct's export with Start, an SWF log, or --columns with start and end"
NO_START = "a recorded start that is missing or before the arrival"


class StartedJob(Job, frozen=True, gc=False):
    """A row with its recorded start. A new field in `Job` would change the hash of every kept run."""

    start: float = 0.0


def with_start(job: Job, start: float | None) -> Job:
    """The row with its start, or an unusable one if that gives no wait."""
    if job.unusable or job.arrival is None:
        return job
    if start is None or start < job.arrival:
        return Job(job.name, Resources(), unusable=NO_START)
    return StartedJob(*astuple(job), start=start)  # type: ignore[misc]
