"""How far gangs were spread over the topology."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from statistics import fmean

from moorage.config.names import NODE_LEVELS
from moorage.sim.model import Job
from moorage.sim.result import Spread

Place = tuple[str, Mapping[str, str] | None]
"""A node's name and attributes."""


class SpreadLog:
    """The domains that each gang used at each level, when its last member started."""

    def __init__(self, levels: Iterable[str] = ()) -> None:
        self._levels = [level for level in levels if level not in NODE_LEVELS]
        self._counts: dict[Hashable, tuple[int, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._levels)

    def record(self, gang: Hashable, nodes: Collection[Place]) -> None:
        # A node without a level's attribute is a domain of its own, as it is to the scheduler.
        paths = [(*((given or {}).get(level, (name,)) for level in self._levels), name) for name, given in nodes]
        self._counts[gang] = tuple(len({path[: end + 1] for path in paths}) for end in range(len(self._levels) + 1))

    def figures(self) -> dict[str, Spread]:
        by_level = zip((*self._levels, "node"), zip(*self._counts.values(), strict=True), strict=False)
        return {level: Spread(len(it), it.count(1), round(fmean(it), 3), max(it)) for level, it in by_level}


def levels_named(jobs: Sequence[Job]) -> list[str]:
    """The levels that some job names, widest first as far as the jobs tell."""
    named = dict.fromkeys((job.topology, job.preferred_topology, job.slice_topology) for job in jobs)
    fullest_first = sorted(named, key=lambda levels: levels.count(None))
    return list(dict.fromkeys(level for levels in fullest_first for level in levels if level))
