"""The steps of a test case, in the form in which they are generated, run and shrunk."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from moorage._core import Decision
from moorage.scenario import Scenario
from moorage.scheduler import Scheduler


class Call(NamedTuple):
    """A method of `Scheduler` and its keyword arguments."""

    name: str
    fields: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"

    def on(self, scheduler: Scheduler) -> list[Decision]:
        """Make the call, and return what it decided."""
        result = getattr(scheduler, self.name)(**self.fields)
        return list(result) if self.name == "schedule" else scheduler.take_decisions()


SCHEDULE = Call("schedule", {})
WHERE_IT_RUNS = ("node", "devices", "started", "terminating")
"""The arguments of `ask` that report work which already runs."""


def asked_again(ask: Call) -> Call:
    """The call with which evicted work asks to run again."""
    return Call("ask", {name: value for name, value in ask.fields.items() if name not in WHERE_IT_RUNS})


def as_scenario(config: object, calls: Iterable[Call]) -> Scenario:
    """A scenario of these calls. It includes the configuration only if that is a mapping."""
    steps = [{name: fields} for name, fields in calls]
    return Scenario({"config": config if isinstance(config, Mapping) else None, "steps": steps})
