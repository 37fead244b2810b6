"""When each job is submitted: at its arrival, or once the jobs that it depends on have completed."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import filterfalse, islice

from moorage._util.text import some
from moorage.errors import DuplicateError, InputError, NotFoundError, suggestion
from moorage.sim.model import Group, Job, job_name
from moorage.sim.readers.members import Members
from moorage.sim.runners.active_job import ActiveJob, activate

_PREPARED_TOGETHER = 64
"""Preparing one job at a time is slower, because each cycle pushes that code out of the CPU cache."""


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
    """Jobs in order of submission. An index is a place in `groups`. Ties keep the workload's order."""

    def __init__(self, groups: Sequence[Group], members: Members) -> None:
        self._groups, self._members = groups, members
        self.times = array("d", map(arrival_of, groups))
        """The arrival of each job's last row, before any dependency delays it."""
        self.blocked = _dependencies(groups)
        """For each job that has any, the dependencies that have not completed."""
        self._dependants: defaultdict[int, list[int]] = defaultdict(list)
        for index, dependencies in self.blocked.items():
            for each in dependencies:
                self._dependants[each].append(index)
        free = filterfalse(self.blocked.__contains__, range(len(groups)))
        self._in_order = iter(array("I", sorted(free, key=self.times.__getitem__)))
        self._due: list[tuple[float, int, ActiveJob]] = []
        """A heap of the jobs that were unblocked, and of the next few of those that never were blocked."""
        self._last_prepared: int | None = None
        self._prepare_next()
        self.next_time = self._due[0][0] if self._due else math.inf

    def pop(self) -> ActiveJob:
        """Take the job that is due at `next_time`."""
        _, index, job = heappop(self._due)
        if index == self._last_prepared:
            self._prepare_next()
        self.next_time = self._due[0][0] if self._due else math.inf
        return job

    def complete(self, index: int, now: float) -> None:
        """Unblock the jobs that waited only for this one."""
        for dependant in self._dependants.pop(index, ()):
            self.blocked[dependant].remove(index)
            if not self.blocked[dependant]:
                del self.blocked[dependant]
                group = self._groups[dependant]
                ready = max(round(now + max(0.0, *(row.think_time for row in group)), 6), self.times[dependant])
                heappush(self._due, (ready, dependant, activate(dependant, group, self._members)))
                self.next_time = self._due[0][0]

    def _prepare_next(self) -> None:
        for index in islice(self._in_order, _PREPARED_TOGETHER):
            heappush(self._due, (self.times[index], index, activate(index, self._groups[index], self._members)))
            self._last_prepared = index


def arrival_of(group: Group) -> float:
    """A gang arrives with its last row."""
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
