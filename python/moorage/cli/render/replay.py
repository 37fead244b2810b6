"""A replay as people read it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from moorage._core import Decision
from moorage._util.text import counted
from moorage.scenario.script import Turn
from moorage.scheduler import Scheduler

MAX_EXPLAINED = 20


def tell(turns: Iterable[Turn]) -> Iterator[str]:
    """Lines of text: each decision under the step that made it, then the totals and what still waits."""
    counts: Counter[str] = Counter()
    turn = None
    for turn in turns:
        if turn.decisions:
            yield f"{turn.step} at {turn.scheduler.now:.15g} s"
            yield from (f"  {_describe(decision)}" for decision in turn.decisions)
            counts.update(decision.kind for decision in turn.decisions)
    if counts:
        yield ""
    totals = ", ".join(counted(counts[kind], kind) for kind in ("allocation", "release", "rejection"))
    yield f"{counted(turn.step.number if turn else 0, 'step')}: {totals}"
    if turn:
        yield from _loose_ends(turn.scheduler)


def _describe(decision: Decision) -> str:
    subject = f"application {decision.app}" if decision.key is None else f"{decision.app}/{decision.key}"
    reason = f": {decision.reason}" if decision.reason else ""
    if decision.kind == "allocation":
        devices = f", GPU {', '.join(map(str, decision.devices))}" if decision.devices else ""
        return f"allocate  {subject} on {decision.node}{devices}"
    if decision.kind == "release":
        return f"release   {subject}{f' on {decision.node}' if decision.node else ''} ({decision.termination}){reason}"
    return f"reject    {subject}{reason}"


def _loose_ends(scheduler: Scheduler) -> Iterator[str]:
    leaving = sum(each.state == "releasing" for node in scheduler.nodes() for each in node.allocations)
    if leaving:
        yield f"{counted(leaving, 'release')} not confirmed"
    if pending := scheduler.pending():
        yield f"{counted(len(pending), 'ask')} still pending"
    for ask in pending[:MAX_EXPLAINED]:
        why = "; ".join(map(str, scheduler.why_pending(ask.key))) or "it fits, but no schedule step follows"
        yield f"  {ask.app}/{ask.key}: {why}"
    if len(pending) > MAX_EXPLAINED:
        yield f"  and {len(pending) - MAX_EXPLAINED:,} more"
