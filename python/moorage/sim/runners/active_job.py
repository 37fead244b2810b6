"""A job between its submission and its end: its members, and how much of its work is done."""

from collections.abc import Collection, Iterator, Sequence

from moorage._core import Decision, Gpu, Resources
from moorage.sim.metrics.counters import QueueCounters
from moorage.sim.model import Group, Job, job_name
from moorage.sim.readers.members import Members


class Part:
    """The members of one row that have one size. They are submitted, measured and finished together."""

    __slots__ = ("gpu", "keys", "resources", "row", "running")

    def __init__(self, row: Job, resources: Resources, gpu: Gpu, keys: Sequence[str]) -> None:
        self.row, self.resources, self.gpu, self.keys = row, resources, gpu, keys
        self.running: list[Decision] = []


class ActiveJob:
    """Work is counted in seconds at speed 1, so a row finishes when `done` reaches its duration.

    The attributes with values here have them until they are set, which keeps a job cheap to create.
    """

    queue: QueueCounters
    placeholders: dict[str, Part] | None = None
    """Under YuniKorn, the part for which each placeholder stands."""
    placeholder_starts: dict[str, float]
    running = 0
    """How many members are allocated."""
    gpu_milli = 0
    has_started = False
    speed = 0.0
    """Zero unless at least `minimum` members are allocated."""
    done = 0.0
    accounted = 0.0
    """The time up to which `done` and the GPU time are counted."""
    works_from = 0.0
    """The end of the latest restart."""
    gpu_time_at_risk = 0.0
    """The GPU time that a restart from the beginning would lose."""
    departure = -1
    """The serial number of the job's valid entry in the heap of departures."""
    setbacks = 0
    """The evictions since the last that found the job nearer to its end than the one before."""
    best_done = 0.0
    _started_keys: set[str] | None = None
    _part_of: dict[str | None, Part] | None = None

    def __init__(self, index: int, group: Group, members: Members) -> None:
        first = group[0]
        self.index, self.name, self.first = index, job_name(group), first
        if first.nodes == 1 and not first.gang:
            self.parts, self.size = [Part(first, first.resources, first.gpu, (first.name,))], 1
        else:
            self.parts = [part for row in group for part in _parts(row, members)]
            self.size = sum([len(part.keys) for part in self.parts])
        self.is_gang = self.size > 1 or bool(first.gang)
        self.minimum = first.min_members or self.size
        self.never_started = self.size
        """How many members have never been allocated."""

    def by_part(self, allocations: list[Decision]) -> Sequence[tuple[Part, list[Decision]]]:
        """Sort allocations by the part that they are for."""
        if len(self.parts) == 1:
            return ((self.parts[0], allocations),)
        if self._part_of is None:
            self._part_of = {key: part for part in self.parts for key in part.keys}
        found: dict[Part, list[Decision]] = {}
        for each in allocations:
            found.setdefault(self._part_of[each.key], []).append(each)
        return list(found.items())

    def count_first_starts(self, allocations: Sequence[Decision], *, all_at_once: bool) -> int:
        """Note which of these members start for the first time, and return how many do."""
        count = len(allocations)
        if not all_at_once:
            self._started_keys = self._started_keys or set()
            keys = {each.key or "" for each in allocations} - self._started_keys
            self._started_keys |= keys
            count = len(keys)
        self.never_started -= count
        return count

    def count_never_started(self, part: Part) -> int:
        """How many members of one part have never been allocated."""
        return len(set(part.keys).difference(self._started_keys or ())) if self.never_started else 0

    def can_lose(self, keys: Collection[str | None]) -> bool:
        """Whether the job is elastic, and keeps its minimum without these members."""
        return self.minimum < self.size and self.running - len(keys) >= self.minimum

    def next_finish(self) -> float | None:
        """The work after which the next row finishes, if any ever does."""
        if len(self.parts) == 1:
            return self.parts[0].row.duration
        return min((part.row.duration for part in self.parts if part.row.duration is not None), default=None)


def _parts(row: Job, members: Members) -> Iterator[Part]:
    sizes, start, prefix = members.sizes(row.resources, row.gpu, row.nodes), 0, row.name + "/"
    for resources, gpu, count in sizes:
        is_alone = count == 1 and len(sizes) == 1
        keys = (row.name,) if is_alone else [f"{prefix}{index}" for index in range(start, start + count)]
        yield Part(row, resources, gpu, keys)
        start += count
