"""Drawing cases until one shows a fault, and making that one small."""

from __future__ import annotations

import inspect
import os
import random
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from moorage.config import ConfigSource, load_config
from moorage.errors import InputError
from moorage.testing.check import consistency, messages
from moorage.testing.check.checks import Finding, contradiction, examine
from moorage.testing.check.learning import Learner
from moorage.testing.check.report import HookUse, Problem, Report
from moorage.testing.check.runs import CheckTarget, Run, loaded
from moorage.testing.check.second_process import RemoteRun, second_process
from moorage.testing.check.spy import HookName, Spy
from moorage.testing.fresh import PluginRecipe, fresh_plugins
from moorage.testing.generate.calls import as_scenario
from moorage.testing.generate.drawing import ValueGenerator
from moorage.testing.generate.shrinking import Case, shrink
from moorage.testing.generate.steps import StepGenerator
from moorage.testing.vocabulary import SCALES, Vocabulary

DEFAULT_CASES = 300
DEFAULT_SECONDS = 10
MAX_MOVES = 8
LEARNING_CASES = 20
CASES_PER_ROUND = 40
REMOTE_CASES = 5
UNDO_ROUNDS = (0, 0, 0, 0, 1, 1, 1, 500)
# Two queues with preemption between them, so that `order_victim` is reached too.
_CONTENDED = {"queues": [{"name": "batch"}, {"name": "urgent", "resources": {"guaranteed": {"cpu": 1000}}}]}
# These kinds do not name the cause, so the round goes on in search of a case that does.
_UNSPECIFIC = ("cache", "stale")
# These kinds are found by steps that the check derives from the case, so only the case itself is shrunk.
_DERIVED = ("memory", "unreserve", "stuck", "thrashing")
_TAKING_TURNS = "jobs take turns for as long as some wait. They finish only if evicted work resumes where it stopped."
_CACHED_HOOKS = ("filter", "score", "score_batch", "domain")

Examiner = Callable[[CheckTarget, Case], Finding | None]


def check_plugin(
    *plugins: PluginRecipe,
    config: ConfigSource | None = None,
    vocabulary: Vocabulary | None = None,
    seed: int = 0,
    cases: int = DEFAULT_CASES,
    seconds: float = DEFAULT_SECONDS,
) -> Report:
    """Run the plugins through up to `cases` generated scenarios, and stop at the first fault or after `seconds`."""
    if not plugins or cases < 1 or not seconds > 0:
        raise InputError("a check needs a plugin, at least one case, and more than 0 seconds")
    start = time.monotonic()
    search = _Search(CheckTarget(plugins, seed), config, vocabulary)
    report = search.report
    with ExitStack() as stack:
        # Another process can load a plugin only by its name.
        is_named = all(isinstance(plugin, str | os.PathLike) for plugin in plugins)
        run_remotely = stack.enter_context(second_process()) if is_named else None
        while report.passed and report.cases < cases and (not report.cases or time.monotonic() - start < seconds):
            search.try_another()
            if report.passed and report.cases % CASES_PER_ROUND == 0:
                search.end_round(run_remotely)
        if report.passed:
            search.end_round(run_remotely)
    if report.passed and report.cases < cases:
        report.warnings.append(f"time ran out after {report.cases} of {cases} cases.")
    search.summarize()
    report.seconds = time.monotonic() - start
    return report


class _Search:
    def __init__(self, target: CheckTarget, config: ConfigSource | None, vocabulary: Vocabulary | None) -> None:
        plugins = fresh_plugins(target.plugins)
        for plugin in plugins:
            if any(each.__module__.startswith("moorage.kube.") for each in type(plugin).__mro__):
                raise InputError(f"{plugin.name} reads Kubernetes objects, which a check does not generate")
        self._target = target
        self._learner = Learner(plugins)
        self._scales = [vocabulary] if vocabulary else SCALES
        self._hooks = Spy(plugins).hooks
        self._configs: list[Any] = [None, _CONTENDED] if config is None else [load_config(config)]
        self._random = random.Random(target.seed)
        self._passed: list[tuple[CheckTarget, Case]] = []
        self._calls: tuple[Counter[HookName], Counter[HookName]] = Counter(), Counter()
        self._seconds: defaultdict[HookName, float] = defaultdict(float)
        self._reached: set[HookName] = set()
        self._has_warned = False
        self._unspecific: tuple[CheckTarget, Case, Finding] | None = None
        self.report = Report([plugin.name for plugin in plugins], target.seed)

    def try_another(self) -> None:
        target, case = self._draw()
        if self.report.cases < LEARNING_CASES or self.report.cases % 5 == 0:
            self._learner.watch(target, case)
        self.report.cases += 1
        found, runs = examine(target, case)
        self._count(runs)
        if runs[0].jobs_take_turns and _TAKING_TURNS not in self.report.warnings:
            self.report.warnings.append(_TAKING_TURNS)
        if not found:
            self._passed.append((target, case))
        elif found.kind in _UNSPECIFIC:
            self._unspecific = self._unspecific or (target, case, found)
        elif not self._is_excused(target, case, found):
            self.report.problem = self._shrunk(target, case, found, self._examine)

    def end_round(self, run_remotely: RemoteRun | None) -> None:
        if self._unspecific:
            self.report.problem = self._shrunk(*self._unspecific, self._examine)
        elif run_remotely:
            self._compare_with(run_remotely)
        self._passed.clear()

    def _compare_with(self, run_remotely: RemoteRun) -> None:
        def compare(target: CheckTarget, case: Case) -> Finding | None:
            run = Run(target, case, full_scan=True)
            pair = consistency.first_difference(run.spy.answers, 0, run_remotely(target, case))
            return pair and contradiction("process", pair, run)

        for target, case in self._passed[-REMOTE_CASES:]:
            if found := compare(target, case):
                self.report.problem = self._shrunk(target, case, found, compare)
                return

    def summarize(self) -> None:
        report, learner, (cached, scanned) = self.report, self._learner, self._calls
        for name in self._hooks:
            is_cached = name[1] in _CACHED_HOOKS and scanned[name]
            reused = max(0.0, 100 * (1 - cached[name] / scanned[name])) if is_cached else None
            mean = 1e6 * self._seconds[name] / cached[name] if cached[name] else None
            report.hooks.append(HookUse(*name, cached[name], mean, reused))
        report.never_reached = [".".join(name) for name in self._hooks if name not in self._reached]
        report.varied = {kind: learner.keys_read(kind) for kind in ("attributes", "tags")}
        report.varied["resources"] = list(learner.accesses.resources)
        if refused := [f"{kind[:-1]} {key}={next(iter(values))}" for (kind, key), values in learner.refused.items()]:
            report.warnings.append(f"values that a hook cannot parse were left out, such as {', '.join(refused)}.")

    def _draw(self) -> tuple[CheckTarget, Case]:
        values = ValueGenerator(self._random.randrange, self._learner.vocabulary(self._random.choice(self._scales)))
        config = values.pick(self._configs)
        calls = self._learner.renamed(StepGenerator(loaded(config)).steps(values, MAX_MOVES), values)
        undo_rounds = values.pick(UNDO_ROUNDS) if any(hook == "reserve" for _, hook in self._hooks) else 0
        has_setup = any(hook == "setup" for _, hook in self._hooks) or not self._hooks
        workload = [call for call in calls if call.name == "ask"] if has_setup and values.one_in(2) else []
        return replace(self._target, workload=workload, undo_rounds=undo_rounds), Case(config, calls)

    def _count(self, runs: Sequence[Run]) -> None:
        for run, calls in zip(runs, self._calls, strict=False):
            self._reached |= run.spy.reached
            calls.update(run.spy.calls)
        for name, seconds in runs[0].spy.seconds.items():
            self._seconds[name] += seconds

    def _is_excused(self, target: CheckTarget, case: Case, found: Finding) -> bool:
        """Whether a fault comes from unrealistic input, in which case it is only a warning."""
        if found.kind != "fault":
            return False
        if self._learner.is_bad_guess(target, Case(case.config, case.calls + found.further_calls), self._scales[0]):
            return True
        if not found.run.is_overcommitted():
            return False
        if not self._has_warned:
            cause = "a node that shrinks, or recovered work, can make what is free negative. Then"
            self.report.warnings.append(f"{cause} {found.message}")
            self._has_warned = True
        return True

    def _examine(self, target: CheckTarget, case: Case) -> Finding | None:
        found = examine(target, case)[0]
        return None if found and found.kind == "fault" and found.run.is_overcommitted() else found

    def _shrunk(self, target: CheckTarget, case: Case, found: Finding, examiner: Examiner) -> Problem:
        def shows_it(target: CheckTarget, case: Case) -> bool:
            nonlocal found
            try:
                again = examiner(target, case)
            except InputError:
                return False
            is_clearer = again and found.kind in _UNSPECIFIC and again.kind not in (*_UNSPECIFIC, "fault")
            if not again or not (is_clearer or _identity(again) == _identity(found)):
                return False
            found = again
            return True

        if found.further_calls and found.kind not in _DERIVED:
            case, found = Case(case.config, case.calls + found.further_calls), replace(found, further_calls=[])
        if target.workload and shows_it(replace(target, workload=()), case):
            target = replace(target, workload=())
        config, calls = shrink(case, partial(shows_it, target))
        calls = calls + found.further_calls
        return Problem(
            kind="unreserve" if found.kind == "undo" else found.kind,
            plugin=found.plugin,
            hook=found.hook,
            place=_place(found),
            message=found.message,
            steps=list(messages.describe_steps(calls)),
            scenario=as_scenario(config or None, calls),
            needs_workload=bool(target.workload),
        )


def _identity(found: Finding) -> object:
    has_further_calls = bool(found.further_calls) and found.kind not in ("stuck", "thrashing")
    return found.kind, found.plugin, found.hook, has_further_calls, found.kind == "fault" and _place(found)


def _place(found: Finding) -> str:
    """The file and line that raised, or else the first line of the hook."""
    hook = found.run.spy.hooks.get((found.plugin, found.hook))
    if not (code := hook and getattr(inspect.unwrap(hook), "__code__", None)):
        return ""
    cause = found.run.fault.__cause__ if found.run.fault else None
    frames = traceback.extract_tb(cause.__traceback__) if cause else ()
    lines = [frame.lineno for frame in frames if frame.filename == code.co_filename]
    return f"{code.co_filename}, line {lines[-1] if lines else code.co_firstlineno}"
