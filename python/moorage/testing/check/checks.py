"""The checks that are run on one generated case."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from moorage.errors import PluginError
from moorage.testing.check import consistency, messages
from moorage.testing.check.runs import (
    CheckTarget,
    ReserveUndoRun,
    Run,
    cluster_steps,
    release_all_steps,
    resubmit_steps,
)
from moorage.testing.check.spy import Answer, NoSignatureSpy
from moorage.testing.generate.calls import Call
from moorage.testing.generate.shrinking import Case
from moorage.testing.liveness import LivenessError


@dataclass
class Finding:
    kind: str
    plugin: str
    hook: str
    message: str
    run: Run
    further_calls: list[Call] = field(default_factory=list)
    """The calls that must follow the case's own steps to reproduce the finding."""


def examine(target: CheckTarget, case: Case) -> tuple[Finding | None, list[Run]]:
    """Run every check. Also returns the cached run and, if that had no fault, the full-scan run."""
    cached_run = Run(target, case, full_scan=False)
    if found := _check_run(cached_run):
        return found, [cached_run]
    full_scan_run = Run(target, case, full_scan=True)
    found = (
        _check_run(full_scan_run)
        or _check_signatures(full_scan_run)
        or _check_same_plans(target, case, cached_run, full_scan_run)
        or _check_after_release(target, case, full_scan_run)
        or _check_reserve_undo(target, case)
        or _check_same_decisions(target, case, cached_run, full_scan_run)
        or _check_liveness(case, cached_run)
    )
    return found, [cached_run, full_scan_run]


def contradiction(kind: str, answers: tuple[Answer, ...], run: Run) -> Finding:
    return Finding(kind, answers[0].plugin, answers[0].hook, messages.contradiction(kind, answers), run)


def _check_run(run: Run) -> Finding | None:
    if run.fault:
        message = messages.fault(run.fault, run.spy.last_arguments)
        return Finding("fault", run.fault.plugin or "", run.fault.hook or "", message, run)
    if cycle := consistency.cycle_in_order(run.spy.answers):
        return contradiction("order", cycle, run)
    unsteady = (pair for pair in run.spy.repeated_answers if not consistency.alike(pair[0].value, pair[1].value))
    return next((contradiction("unsteady", pair, run) for pair in unsteady), None)


def _check_signatures(run: Run) -> Finding | None:
    broken = consistency.broken_promise(run.spy.answers)
    return broken and contradiction(*broken, run)


def _check_same_plans(target: CheckTarget, case: Case, cached_run: Run, full_scan_run: Run) -> Finding | None:
    """If the two runs planned differently, a third run shows whether the plugin is nondeterministic."""
    expected = consistency.transcript(full_scan_run.spy.plans(), 0)
    if not consistency.first_difference(cached_run.spy.plans(), 0, expected):
        return None
    another = Run(target, case, full_scan=True)
    pair = consistency.first_difference(another.spy.answers, 0, consistency.transcript(full_scan_run.spy.answers, 0))
    return pair and contradiction("instance", pair, another)


def _check_liveness(case: Case, run: Run) -> Finding | None:
    if not (planners := run.spy.planners):
        return None
    ending = run.ending(case)
    try:
        ending.play()
    except LivenessError as error:
        name = " or ".join(f"{plugin}.plan" for plugin in planners)
        return Finding(error.kind, planners[0], "plan", f"{name} {error.problem}", run, error.calls)
    except PluginError as fault:
        run.fault = fault
        found = _check_run(run)
        return found and replace(found, further_calls=ending.calls)
    run.jobs_take_turns = ending.jobs_take_turns
    return None


def _check_after_release(target: CheckTarget, case: Case, used: Run) -> Finding | None:
    """After all its work is released, a used instance must answer as a new instance does."""
    ending, again, decisions = release_all_steps(case.calls), resubmit_steps(case.calls), list(used.decisions)
    has_reserved = any(hook == "reserve" for _, hook in used.spy.calls)
    used.spy.is_counting = False
    used.take(ending)
    nodes = used.nodes()
    used.take(again)
    used.decisions = decisions
    if not (found := _check_run(used)):
        cluster = cluster_steps(case.calls)
        new = Run(target, Case(case.config, cluster), full_scan=True)
        # The devices that other schedulers' work was given can depend on the released work; then skip the comparison.
        if new.nodes() != nodes:
            return None
        new.take(again)
        # A plan may remember the past, as fair share does. Other hooks are then asked about other situations.
        plans = consistency.transcript(new.spy.plans(), len(cluster))
        if consistency.first_difference(used.spy.plans(), len(case.calls) + len(ending), plans):
            return None
        expected = consistency.transcript(new.spy.answers, len(cluster))
        if not (pair := consistency.first_difference(used.spy.answers, len(case.calls) + len(ending), expected)):
            return None
        another = Run(target, Case(case.config, cluster + again), full_scan=True)
        if unlike := consistency.first_difference(another.spy.answers, len(cluster), expected):
            return contradiction("instance", unlike, another)
        found = contradiction("unreserve" if has_reserved else "memory", pair, used)
    found.further_calls = ending + again
    return found


def _check_reserve_undo(target: CheckTarget, case: Case) -> Finding | None:
    # Ignore exceptions here: the ordinary runs find them, in a case that can be replayed.
    with suppress(Exception):
        run = ReserveUndoRun(target, case, full_scan=True) if target.undo_rounds else None
        if run and (pair := consistency.unstable_answer(run.spy.answers)):
            return contradiction("undo", pair, run)
    return None


def _check_same_decisions(target: CheckTarget, case: Case, cached_run: Run, full_scan_run: Run) -> Finding | None:
    """Report different decisions only if they become equal once signatures are turned off."""
    if (
        cached_run.decisions == full_scan_run.decisions
        or Run(target, case, full_scan=False, spy=NoSignatureSpy).decisions != full_scan_run.decisions
    ):
        return None
    cached, scanned = next(
        pair for pair in zip_longest(cached_run.decisions, full_scan_run.decisions) if pair[0] != pair[1]
    )
    return Finding("cache", "", "", messages.unequal(cached, scanned), cached_run)
