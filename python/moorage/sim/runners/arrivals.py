"""When each job is submitted: at its arrival, or once the jobs that it depends on have completed."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from moorage._util.text import some
from moorage.errors import DuplicateError, InputError, NotFoundError, suggestion
from moorage.sim.model import Group, Job, job_name


def group_jobs(rows: Iterable[Job]) -> Sequence[Group]:
    """The rows of each job, in the order of the jobs' first rows."""
    groups: list[Group] = []
    gangs: defaultdict[str, list[Job]] = defaultdict(list)
    for row in rows:
        if not row.gang:
            groups.append((row,))
            continue
        if row.gang not in gangs:
            groups.append(gangs[row.gang])
        gangs[row.gang].append(row)
    for first, *_ in groups if gangs else ():
        if not first.gang and first.name in gangs:
            raise DuplicateError(f"{first.name!r} names both a gang and a job outside it")
    return tuple(map(tuple, groups))  # the garbage collector untracks tuples, but not lists


class Arrivals:
    """Jobs, as indexes into `groups`, in order of submission. Ties keep the workload's order."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self.times = array("d", map(_arrival, groups))
        """The arrival of each job's last row, before any dependency delays it."""
        self.blocked = _dependencies(groups)
        """For each job that has any, the dependencies that have not completed."""
        self._dependants: defaultdict[int, list[int]] = defaultdict(list)
        for index, dependencies in self.blocked.items():
            for each in dependencies:
                self._dependants[each].append(index)
        free = (index for index in range(len(groups)) if index not in self.blocked)
        self._in_order = iter(array("I", sorted(free, key=self.times.__getitem__)))
        self._due: list[tuple[float, int, bool]] = [(math.inf, 0, False)]
        """A heap of the jobs that were unblocked and, marked true, the next of those that never were blocked."""
        self.next_time = math.inf
        self._draw()

    def pop(self) -> int:
        """Take the job that is due at `next_time`."""
        _, index, was_drawn = heapq.heappop(self._due)
        if was_drawn:
            self._draw()
        else:
            self.next_time = self._due[0][0]
        return index

    def complete(self, index: int, now: float) -> None:
        """Unblock the jobs that waited only for this one."""
        for dependant in self._dependants.pop(index, ()):
            self.blocked[dependant].remove(index)
            if not self.blocked[dependant]:
                del self.blocked[dependant]
                ready = round(now + max(0.0, *(row.think_time for row in self._groups[dependant])), 6)
                heapq.heappush(self._due, (max(ready, self.times[dependant]), dependant, False))
                self.next_time = self._due[0][0]

    def _draw(self) -> None:
        if (index := next(self._in_order, None)) is not None:
            heapq.heappush(self._due, (self.times[index], index, True))
        self.next_time = self._due[0][0]


def _arrival(group: Group) -> float:
    return (group[0].arrival or 0.0) if len(group) == 1 else max(row.arrival or 0.0 for row in group)


def _dependencies(groups: Sequence[Group]) -> dict[int, set[int]]:
    """The jobs that each job comes after. The name of a gang's row stands for the whole gang."""
    if not (rows := [(index, row) for index, group in enumerate(groups) for row in group if row.after]):
        return {}
    indexes = {row.name: index for index, group in enumerate(groups) for row in group}
    indexes |= {job_name(group): index for index, group in enumerate(groups)}
    found: dict[int, set[int]] = {}
    for index, row in rows:
        for name in row.after:
            if name not in indexes:
                hint = suggestion(name, list(indexes)[:1000])
                raise NotFoundError(f"job {row.name!r} comes after {name!r}, which the workload does not have{hint}")
            found.setdefault(index, set()).add(indexes[name])
    try:
        TopologicalSorter(found).prepare()
    except CycleError as error:
        names = some([repr(job_name(groups[index])) for index in error.args[1][1:]], most=5)
        raise InputError(f"dependencies form a cycle, so these jobs could never start: {names}") from None
    return found
