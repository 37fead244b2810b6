"""What, if anything, one case shows to be wrong with the plugins."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest

from moorage.testing.check import consistency as promises
from moorage.testing.check import messages as words
from moorage.testing.check.runs import Rehearsal, Run, Subject, asking_again, clearing, without_work
from moorage.testing.check.spy import Answer, Unsigner
from moorage.testing.generate.calls import Call
from moorage.testing.generate.shrinking import Case


@dataclass
class Finding:
    kind: str
    plugin: str
    hook: str
    message: str
    run: Run
    further_calls: list[Call] = field(default_factory=list)
    """What follows the case's own steps to bring it about."""


def examine(subject: Subject, case: Case) -> tuple[Finding | None, list[Run]]:
    """Also returns the run that trusts signatures and, if it came to that, the one that does not."""
    tuned = Run(subject, case, full_scan=False)
    if found := _within(tuned):
        return found, [tuned]
    plain = Run(subject, case, full_scan=True)
    found = (
        _within(plain) or _broken_promise(plain) or _after_clearing(subject, case, plain) or _rehearsed(subject, case)
    )
    return found or _unequal(subject, case, tuned, plain), [tuned, plain]


def contradiction(kind: str, answers: tuple[Answer, ...], run: Run) -> Finding:
    return Finding(kind, answers[0].plugin, answers[0].hook, words.contradiction(kind, answers), run)


def _within(run: Run) -> Finding | None:
    if run.fault:
        message = words.fault(run.fault, run.spy.last_question)
        return Finding("fault", run.fault.plugin or "", run.fault.hook or "", message, run)
    if cycle := promises.cycle_in_order(run.spy.answers):
        return contradiction("order", cycle, run)
    unsteady = (pair for pair in run.spy.second_thoughts if not promises.alike(pair[0].value, pair[1].value))
    return next((contradiction("unsteady", pair, run) for pair in unsteady), None)


def _broken_promise(run: Run) -> Finding | None:
    broken = promises.broken_promise(run.spy.answers)
    return broken and contradiction(*broken, run)


def _after_clearing(subject: Subject, case: Case, used: Run) -> Finding | None:
    """With all its work gone, an instance must answer as a new one does."""
    ending, again, decisions = clearing(case.calls), asking_again(case.calls), list(used.decisions)
    has_reserved = any(hook == "reserve" for _, hook in used.spy.calls)
    used.spy.is_counting = False
    used.take(ending)
    nodes = used.nodes()
    used.take(again)
    used.decisions = decisions
    if not (found := _within(used)):
        cluster = without_work(case.calls)
        new = Run(subject, Case(case.config, cluster), full_scan=True)
        # Which devices other schedulers' work was booked on can depend on the work that has gone.
        if new.nodes() != nodes:
            return None
        new.take(again)
        expected = promises.transcript(new.spy.answers, len(cluster))
        if not (pair := promises.first_difference(used.spy.answers, len(case.calls) + len(ending), expected)):
            return None
        another = Run(subject, Case(case.config, cluster + again), full_scan=True)
        if unlike := promises.first_difference(another.spy.answers, len(cluster), expected):
            return contradiction("instance", unlike, another)
        found = contradiction("unreserve" if has_reserved else "memory", pair, used)
    found.further_calls = ending + again
    return found


def _rehearsed(subject: Subject, case: Case) -> Finding | None:
    # An exception is left for the engine to find, in a case that replays.
    with suppress(Exception):
        run = Rehearsal(subject, case, full_scan=True) if subject.rehearsals else None
        if run and (pair := promises.change_of_mind(run.spy.answers)):
            return contradiction("undo", pair, run)
    return None


def _unequal(subject: Subject, case: Case, tuned: Run, plain: Run) -> Finding | None:
    """Signatures are to blame only if the difference goes with them."""
    if (
        tuned.decisions == plain.decisions
        or Run(subject, case, full_scan=False, spy=Unsigner).decisions != plain.decisions
    ):
        return None
    cached, scanned = next(pair for pair in zip_longest(tuned.decisions, plain.decisions) if pair[0] != pair[1])
    return Finding("cache", "", "", words.unequal(cached, scanned), tuned)
