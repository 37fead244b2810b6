"""Backtracking search for a device allocation. Devices are only indexes, so similar nodes share a cached result."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

MAX_DEVICES_PER_CLAIM = 32

_MAX_STEPS = 20_000
_MAX_DEPTH = 400


class Option(NamedTuple):
    """One way to satisfy a request: `wanted` of the `candidates`, under the constraints whose indexes are `rules`."""

    claim: int
    wanted: int
    candidates: tuple[int, ...]
    admin: bool
    rules: tuple[int, ...]


class Rule(NamedTuple):
    """A match or distinct constraint. `values` has each device's attribute value, or None if it lacks one."""

    distinct: bool
    values: tuple[int | None, ...]


Solution = tuple[tuple[int, tuple[int, ...]], ...]
"""For each request, the index of its option and its devices."""


class _TooHardError(Exception):
    pass


@lru_cache(maxsize=4096)
def solve(requests: tuple[tuple[Option, ...], ...], rules: tuple[Rule, ...]) -> Solution | Literal["none", "gave up"]:
    """Earlier requests, options and devices are preferred, in that order."""
    search = _Search(requests, rules)
    try:
        return tuple(search.solution) if search.satisfy(0) else "none"
    except _TooHardError:
        return "gave up"


class _Search:
    def __init__(self, requests: tuple[tuple[Option, ...], ...], rules: tuple[Rule, ...]) -> None:
        self.solution: list[tuple[int, tuple[int, ...]]] = []
        self._requests, self._rules = requests, rules
        self._steps = 0
        self._claims_of: dict[int, list[int]] = {}
        self._sizes: Counter[int] = Counter()
        self._seen: list[list[int | None]] = [[] for _ in rules]
        traits: dict[int, list[object]] = {}
        for number, option in enumerate(option for options in requests for option in options):
            for device in option.candidates:
                traits.setdefault(device, [tuple(rule.values[device] for rule in rules)]).append(number)
        kinds: dict[object, int] = {}
        self._kinds = {device: kinds.setdefault(tuple(each), len(kinds)) for device, each in traits.items()}

    def satisfy(self, request: int) -> bool:
        if request == len(self._requests):
            return True
        for index, option in enumerate(self._requests[request]):
            if self._sizes[option.claim] + option.wanted <= MAX_DEVICES_PER_CLAIM:
                for devices in self._pick(option, 0, ()):
                    self.solution.append((index, devices))
                    if self.satisfy(request + 1):
                        return True
                    self.solution.pop()
        return False

    def _pick(self, option: Option, start: int, picked: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """Yield each set of devices worth trying. The set is marked as in use until the generator resumes."""
        if len(picked) == option.wanted:
            yield picked
            return
        tried = set()
        for place in range(start, len(option.candidates) - (option.wanted - len(picked)) + 1):
            self._steps += 1
            if self._steps > _MAX_STEPS or len(self.solution) > _MAX_DEPTH:
                raise _TooHardError
            device = option.candidates[place]
            claims = self._claims_of.setdefault(device, [])
            # Skip a device that no request or constraint can tell apart from one that has already failed.
            kind = self._kinds[device], *claims
            if kind in tried or (option.claim in claims if option.admin else claims) or not self._fits(option, device):
                continue
            tried.add(kind)
            claims.append(option.claim)
            self._sizes[option.claim] += 1
            for rule in option.rules:
                self._seen[rule].append(self._rules[rule].values[device])
            yield from self._pick(option, place + 1, (*picked, device))
            claims.pop()
            self._sizes[option.claim] -= 1
            for rule in option.rules:
                self._seen[rule].pop()

    def _fits(self, option: Option, device: int) -> bool:
        for index in option.rules:
            rule, seen = self._rules[index], self._seen[index]
            value = rule.values[device]
            if value is None or (seen and (value in seen) == rule.distinct):
                return False
        return True
