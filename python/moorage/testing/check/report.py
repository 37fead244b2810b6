"""What a check found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from moorage.scenario import Scenario

VERSION = 1


@dataclass(frozen=True)
class Problem:
    kind: str
    plugin: str
    hook: str
    place: str
    """The file and line, if they are known."""
    message: str
    steps: list[str]
    """The shrunk case in plain words."""
    scenario: Scenario
    needs_workload: bool
    """Whether the problem shows only if `setup` is given a workload, as in a simulation."""


@dataclass(frozen=True)
class HookUse:
    plugin: str
    hook: str
    calls: int
    microseconds: float | None
    """The mean time of a call."""
    reused_percent: float | None
    """How many of a full scan's calls the signatures saved."""


@dataclass
class Report:
    plugins: list[str]
    seed: int
    cases: int = 0
    seconds: float = 0
    problem: Problem | None = None
    warnings: list[str] = field(default_factory=list)
    hooks: list[HookUse] = field(default_factory=list)
    never_reached: list[str] = field(default_factory=list)
    varied: dict[str, list[str]] = field(default_factory=dict)
    """The attributes, tags and resources that the plugins read."""

    @property
    def passed(self) -> bool:
        return self.problem is None

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def as_json(self) -> dict[str, Any]:
        problem = self.problem and {name: value for name, value in vars(self.problem).items() if name != "scenario"}
        hooks = [vars(use) for use in self.hooks]
        return {"version": VERSION, "passed": self.passed, **vars(self), "problem": problem, "hooks": hooks}

    def _lines(self) -> Iterator[str]:
        outcome = "passed" if self.passed else "FAILED after"
        cases = f"{self.cases} case{'s' * (self.cases != 1)}"
        yield f"{', '.join(self.plugins)}: {outcome} {cases} in {self.seconds:.1f} s (seed {self.seed})"
        if problem := self.problem:
            yield f"\n{problem.place and problem.place + ': '}{problem.message}"
            if problem.steps:
                yield "\nThe smallest case found:"
                yield from (f"  {number}. {step}" for number, step in enumerate(problem.steps, start=1))
            if problem.needs_workload:
                yield "It needs context.workload to hold some asks, as in a simulation; a replay has none."
        yield from (f"\nWarning: {warning}" for warning in self.warnings)
        yield ""
        yield from self._table()
        if varied := [f"{kind} {', '.join(names)}" for kind, names in self.varied.items() if names]:
            yield f"Read and varied: {'; '.join(varied)}"
        if self.never_reached:
            yield f"Never reached: {', '.join(self.never_reached)}"

    def _table(self) -> Iterator[str]:
        if not self.hooks:
            yield "No hook runs in Python."
            return
        rows = [("Hook", "Calls", "Time per call", "Reused")]
        for use in (use for use in self.hooks if use.calls):
            reused = "" if use.reused_percent is None else f"{use.reused_percent:.0f}%"
            rows.append((f"{use.plugin}.{use.hook}", f"{use.calls:,}", f"{use.microseconds:,.1f} us", reused))
        width = max(len(row[0]) for row in rows)
        for name, calls, time, reused in rows:
            yield f"{name:<{width}}  {calls:>7}  {time:>13}  {reused:>6}".rstrip()
