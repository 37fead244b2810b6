"""The Hypothesis state machine that users subclass to property-test their plugins."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from traceback import extract_tb
from typing import Any

from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from moorage._core import Decision
from moorage.config import ConfigSource
from moorage.errors import ConfigError, InputError
from moorage.framework.plugin import Request
from moorage.scenario import Scenario
from moorage.scheduler import Scheduler
from moorage.testing.fresh import PluginRecipe
from moorage.testing.generate.calls import Call, as_scenario
from moorage.testing.generate.combining import CombiningGenerator
from moorage.testing.generate.drawing import ValueGenerator
from moorage.testing.generate.shrinking import Case, shrink
from moorage.testing.generate.steps import Move, then_schedule
from moorage.testing.liveness import Ending, LivenessError
from moorage.testing.oracle.lockstep import Lockstep, Setup
from moorage.testing.oracle.model.entities import STOPPED
from moorage.testing.plans import PlanRecord
from moorage.testing.vocabulary import Vocabulary

SETTLING_ROUNDS = 20
SETTLING_SECONDS = 64
_DEFAULT_SETTINGS = settings(
    max_examples=50,
    stateful_step_count=25,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.reuse, Phase.generate],
    report_multiple_bugs=False,
)


class SchedulerMachine(RuleBasedStateMachine):
    """Drives a scheduler through random calls, and checks every built-in invariant after each.

    Set the attributes in a subclass, add `@invariant()` methods that look at `self.scheduler` or `self.decisions`,
    and give pytest its `TestCase`.
    """

    plugins: Sequence[PluginRecipe] = ()
    """Classes, specs, instances or functions that return an instance. Each run gets its own."""
    config: ConfigSource | st.SearchStrategy[Any] | None = None
    """With a strategy, such as `strategies.configs()`, the configuration is also replaced while running."""
    vocabulary = Vocabulary()
    workload: Sequence[Request] = ()
    gangs = True
    """Whether some applications are gangs, atomic or with placeholders."""
    cache_cells = 8_000_000
    tolerate_faults = False
    """Go on after a `PluginError`, as a resource manager would, rather than fail."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.TestCase.settings = _DEFAULT_SETTINGS

    def __init__(self) -> None:
        super().__init__()
        self.decisions: list[Decision] = []
        """Every decision so far."""
        self.step_decisions: list[Decision] = []
        """The decisions of the latest step."""
        self._plan: PlanRecord | None = None
        self._steps_before_ending: int | None = None
        self._deferred: list[Call] = []
        self._is_starting = False
        self._random = Random(0)

    @property
    def scheduler(self) -> Scheduler:
        """The scheduler under test. Change it only through `do`, so that the model stays in step."""
        return self._lockstep.scheduler

    @property
    def predicting(self) -> bool:
        """Whether the model still makes each decision itself. Otherwise it checks and follows the scheduler's."""
        return self._lockstep.predicting

    @property
    def plan(self) -> PlanRecord:
        """What the latest step's call of `plan` did. Its lists are empty if there was no call."""
        if not self._lockstep.plans.has_plans:
            raise InputError("none of the machine's `plugins` has a plan hook, so an invariant on plans cannot fail")
        return self._plan or PlanRecord(self.scheduler.now)

    def do(self, step: str, **fields: Any) -> list[Decision]:
        """Take one step of a scenario, check every invariant, and return what it decided."""
        if not hasattr(self, "_lockstep"):
            # Hypothesis may run a subclass's `initialize` before `start`.
            self._deferred.append(Call(step, fields))
            return []
        self.step_decisions = decisions = self._lockstep.take(Call(step, fields))
        self.decisions += decisions
        # Hypothesis checks a subclass's invariants only after a rule, which takes several steps, so check them here.
        for plan in self._lockstep.plans.records or (None,):
            self._plan = plan
            for own in () if self._is_starting else self._own_invariants():
                if all(is_met(self) for is_met in own.preconditions):
                    own.function(self)
        return decisions

    def scenario(self) -> Scenario:
        """The steps so far."""
        return as_scenario(self._first_config, (call for call, _ in self._lockstep.history))

    @initialize(data=st.data())
    def start(self, data: st.DataObject) -> None:
        config = self.config
        self._open(data.draw(config, label="config") if isinstance(config, st.SearchStrategy) else config)
        self._steps = CombiningGenerator(self._lockstep.model.config, self.gangs)
        self._is_starting = True
        self._move(data, lambda steps, rng: [*self._deferred, *steps.initial_cluster(rng)])
        self._is_starting = False

    @rule(data=st.data())
    def submit(self, data: st.DataObject) -> None:
        self._move(data, CombiningGenerator.submit)

    @rule(data=st.data())
    def change_nodes(self, data: st.DataObject) -> None:
        self._move(data, _and_submit(CombiningGenerator.change_nodes))

    @rule(data=st.data())
    def churn(self, data: st.DataObject) -> None:
        self._move(data, _and_submit(CombiningGenerator.end_work))

    @rule(data=st.data())
    def wait(self, data: st.DataObject) -> None:
        self._move(data, _and_submit(CombiningGenerator.wait))

    @precondition(lambda self: len(self._lockstep.history) % 4 == 0)
    @rule(data=st.data())
    def restart_or_reconfigure(self, data: st.DataObject) -> None:
        """A restart or a new configuration. Both clear every cache, so they are kept rare."""
        if not isinstance(self.config, st.SearchStrategy) or data.draw(st.booleans(), label="restart"):
            self._lockstep.restart()
        else:
            # A leaf with applications cannot become a parent.
            with suppress(ConfigError):
                self.do("reconfigure", config=data.draw(self.config, label="config"))
        self.do("schedule")

    def teardown(self) -> None:
        if not hasattr(self, "_lockstep"):
            return
        if (failure := sys.exception()) is None:
            try:
                if self._lockstep.has_plans:
                    self._lockstep.restart()
                    self._play_to_the_end()
                else:
                    self._settle()
                    self._lockstep.restart()
                self._lockstep.run_again()
            except Exception as error:
                self._explain(error)
                raise
        elif isinstance(failure, Exception):
            self._explain(failure)

    def _open(self, config: ConfigSource | None) -> None:
        self._first_config = config
        self._lockstep = Lockstep(config, Setup(self.plugins, self.workload, self.cache_cells, self.tolerate_faults))

    def _own_invariants(self) -> Sequence[Any]:
        # Older releases of Hypothesis have a class method where newer ones have a list.
        listed: Any = self.invariants
        return list(listed() if callable(listed) else listed)

    def _explain(self, failure: Exception) -> None:
        # The steps of the ending follow from the case, so a replay derives them again.
        steps = self._lockstep.history[: self._steps_before_ending if isinstance(failure, LivenessError) else None]
        note(_ShrunkCase(type(self), Case(self._first_config, [call for call, _ in steps]), failure))

    def _replay(self, case: Case, *, uses_model: bool) -> None:
        self._open(case.config)
        self._lockstep.uses_model = uses_model
        for name, fields in case.calls:
            self.do(name, **fields)

    def _move(self, data: st.DataObject, move: Move[CombiningGenerator]) -> None:
        model, steps = self._lockstep.model, self._steps
        steps.config, steps.apps = model.config, list(model.apps)
        steps.asks = {key: work.app.id for key, work in model.work.items() if work.app}
        for name, fields in data.draw(_calls(move, steps, self._random, self.vocabulary), label="steps"):
            self.do(name, **fields)

    def _play_to_the_end(self) -> None:
        """Check that the plans get all work done. Unlike built-in preemption, they may evict while jobs wait."""
        calls = [call for call, _ in self._lockstep.history]
        self._steps_before_ending, resubmits_all = len(calls), self._lockstep.model.config.preemption != "yunikorn"
        Ending(
            self.scheduler, lambda call: self.do(call.name, **call.fields), calls, resubmits_all=resubmits_all
        ).play()

    def _settle(self) -> None:
        """Check that evictions stop. Victims are resubmitted, except under YuniKorn's policy, which may then loop."""
        model = self._lockstep.model
        for _ in range(SETTLING_ROUNDS):
            victims = [work for work in model.allocated() if work.leaving == "PREEMPTED_BY_SCHEDULER"]
            self.do("confirm")
            for work in victims if model.config.preemption != "yunikorn" else ():
                self.do("ask", **{**work.fields, "created": model.now})
            self.do("advance", seconds=SETTLING_SECONDS)
            if not self.do("schedule") and all(work.leaving in (None, STOPPED) for work in model.allocated()):
                return
        raise AssertionError(f"with no new work, the scheduler still decides after {SETTLING_ROUNDS} rounds")


class _ShrunkCase:
    """A note with the fewest steps that fail at the same line. Shrinking runs only if Hypothesis prints it."""

    def __init__(self, machine: type[SchedulerMachine], case: Case, failure: Exception) -> None:
        self.machine, self.case, self.failure = machine, case, failure
        self._uses_model = False

    def __repr__(self) -> str:
        # Shrinking has a deadline, so it goes without the model if the failure does not need it.
        self._uses_model = self._uses_model or not self._failure_of(self.case)
        if self._uses_model and not self._failure_of(self.case):
            return "The steps above fail only as they stand."
        case = shrink(self.case, lambda case: self._failure_of(case) is not None)
        steps = "".join(f"  scheduler.{call}\n" for call in case.calls)
        return f"\nThe same failure in fewer steps, with config={case.config!r}:\n{steps}{self._failure_of(case)}"

    def _failure_of(self, case: Case) -> Exception | None:
        try:
            (machine := self.machine())._replay(case, uses_model=self._uses_model)
            if isinstance(self.failure, LivenessError):
                machine._play_to_the_end()
        except Exception as error:
            return error if _failure_site(error) == _failure_site(self.failure) else None
        return None


def _failure_site(error: Exception) -> object:
    """The error's type, and the last line of its traceback outside the `require` helpers."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not frame.name.startswith("require")]
    return type(error), frames[-1].filename, frames[-1].lineno


def _and_submit(move: Move[CombiningGenerator]) -> Move[CombiningGenerator]:
    """Add asks to a move: Hypothesis may disable the rule `submit`, and a case without asks tests little."""
    return lambda steps, rng: [*move(steps, rng), *(steps.submit(rng) if not steps.asks or rng.one_in(2) else ())]


@st.composite
def _calls(
    draw: st.DrawFn, move: Move[CombiningGenerator], steps: CombiningGenerator, source: Random, vocabulary: Vocabulary
) -> list[Call]:
    """Hypothesis draws only a seed. When it draws every value, it is slower and its cases repeat each other."""
    source.seed(source.getrandbits(64) ^ draw(st.integers(0, 1 << 32)))
    return then_schedule(move, steps, ValueGenerator(source.randrange, vocabulary))
