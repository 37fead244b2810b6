"""A job between its submission and its end: its members, and how much of its work is done."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from moorage._core import Decision, Gpu, Resources
from moorage.sim.metrics.counters import QueueCounters
from moorage.sim.model import Group, Job
from moorage.sim.readers.members import Members

_NOT_SUBMITTED = QueueCounters("", "")


class Part(Struct, eq=False, gc=False):
    """The members of one row that have one size. They are submitted, measured and finished together."""

    row: Job
    resources: Resources
    gpu: Gpu
    keys: Sequence[str]
    options: dict[str, Any]
    """The keyword arguments of its asks."""
    running: list[Decision]


class ActiveJob(Struct, eq=False, gc=False):
    """Work is counted in seconds at speed 1, so a row finishes when `done` reaches its duration."""

    index: int
    name: str
    first: Job
    parts: list[Part]
    size: int
    """How many members have not finished."""
    minimum: int
    never_started: int
    """How many members have never been allocated."""
    is_gang: bool
    next_finish: float | None
    """The work after which the next row finishes, if any ever does."""

    queue: QueueCounters = _NOT_SUBMITTED
    placeholders: dict[str, Part] | None = None
    """Under YuniKorn, the part for which each placeholder stands."""
    placeholder_starts: dict[str, float] = {}
    running: int = 0
    """How many members are allocated."""
    gpu_milli: int = 0
    has_started: bool = False
    speed: float = 0.0
    """Zero unless at least `minimum` members are allocated."""
    done: float = 0.0
    accounted: float = 0.0
    """The time up to which `done` and the GPU time are counted."""
    works_from: float = 0.0
    """The end of the latest restart."""
    gpu_time_at_risk: float = 0.0
    """The GPU time that a restart from the beginning would lose."""
    departure: int = -1
    """The serial number of the job's valid entry in the heap of departures."""
    setbacks: int = 0
    """How many evictions in a row have found the job with no more work done than `best_done`."""
    best_done: float = 0.0
    started_keys: set[str] | None = None
    """The members that have ever been allocated. It is not kept for a job that starts whole."""
    part_of: dict[str | None, Part] | None = None

    def by_part(self, allocations: list[Decision]) -> Collection[tuple[Part, list[Decision]]]:
        """Sort allocations by the part that they are for."""
        if len(self.parts) == 1:
            return ((self.parts[0], allocations),)
        if self.part_of is None:
            self.part_of = {key: part for part in self.parts for key in part.keys}
        found: dict[Part, list[Decision]] = {}
        for each in allocations:
            found.setdefault(self.part_of[each.key], []).append(each)
        return found.items()

    def count_first_starts(self, allocations: Sequence[Decision]) -> int:
        """Note which of these members start for the first time, and return how many do."""
        self.started_keys = self.started_keys or set()
        keys = {each.key or "" for each in allocations} - self.started_keys
        self.started_keys |= keys
        return len(keys)

    def count_never_started(self, part: Part) -> int:
        """How many members of one part have never been allocated."""
        return len(set(part.keys).difference(self.started_keys or ())) if self.never_started else 0

    def can_lose(self, keys: Collection[str | None]) -> bool:
        """Whether the job is elastic, and keeps its minimum without these members."""
        return self.minimum < self.size and self.running - len(keys) >= self.minimum


def activate(index: int, group: Group, members: Members) -> ActiveJob:
    """A job that is about to be submitted."""
    first, parts, size = group[0], [], 0
    for row in group:
        sizes, start = members.sizes(row.resources, row.gpu, row.nodes), size
        for resources, gpu, count in sizes:
            keys = (row.name,) if count == 1 and len(sizes) == 1 else _keys(row.name, size - start, count)
            parts.append(Part(row, resources, gpu, keys, _ask_options(row, gpu), []))
            size += count
    finish = first.duration if len(group) == 1 else first_finish(parts)
    name, is_gang = first.gang or first.name, size > 1 or bool(first.gang)
    return ActiveJob(index, name, first, parts, size, int(first.min_members or size), size, is_gang, finish)


def _ask_options(row: Job, gpu: Gpu) -> dict[str, Any]:
    """Each option costs the engine time to read, so those with default values are left out."""
    options: dict[str, Any] = {"duration": row.duration if row.estimate is None else row.estimate}
    if gpu:
        options["gpu"] = gpu
    if row.priority:
        options["priority"] = row.priority
    if row.tags:
        options["tags"] = row.tags
    if row.allow_preempt_self is not None:
        options["allow_preempt_self"] = row.allow_preempt_self
    if row.allow_preempt_other:
        options["allow_preempt_other"] = True
    return options


def _keys(name: str, start: int, count: int) -> list[str]:
    return [f"{name}/{number}" for number in range(start, start + count)]


def first_finish(parts: Sequence[Part]) -> float | None:
    return min((part.row.duration for part in parts if part.row.duration is not None), default=None)
