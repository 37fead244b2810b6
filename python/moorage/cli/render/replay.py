"""The text that `moorage replay` prints for a scenario or a recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from moorage._core import Decision
from moorage._util.text import counted, printable
from moorage.scenario.script import Turn
from moorage.scheduler import Scheduler

if TYPE_CHECKING:
    from moorage.kube.diagnosis.shadow import Judgement

MAX_EXPLAINED = 20


def describe_scenario(turns: Iterable[Turn]) -> Iterator[str]:
    """A scenario's lines: each decision under the step that made it, then the totals and what still waits."""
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
        yield from _unfinished(turn.scheduler)


def describe_recording(results: Iterable[Decision | Judgement]) -> Iterator[str]:
    """A recording's lines: one for each bind or eviction, or for each difference that a shadow found; then totals."""
    counts: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    for each in results:
        if not isinstance(each, Decision):
            verdicts[each.verdict] += 1
            yield from [printable(_difference(each))] if each.differs else ()
            continue
        counts[each.kind] += 1
        if each.kind == "allocation":
            yield f"bind   {each.key} to {each.node}{_devices(each)}"
        else:
            yield f"evict  {each.key} from {each.node}: {each.reason}"
    if verdicts:
        yield " ".join(f"{name.replace('_', ' ').capitalize()}: {count:,}." for name, count in verdicts.most_common())
    if counts or not verdicts:
        yield f"Binds: {counts['allocation']:,}. Evictions: {counts['release']:,}."


def _difference(each: Judgement) -> str:
    phrases = {
        "other_node": f"went to {each.node}, where moorage would choose {each.ours}",
        "would_wait": f"went to {each.node}, where moorage would have it wait",
        "would_start": f"waits, where moorage would start it on {each.ours}",
        "would_preempt": f"waits, where moorage would make room on {each.ours}",
        "would_spare": f"was evicted from {each.node}, where moorage would leave it",
    }
    time = datetime.fromtimestamp(each.time, UTC)
    return f"{time:%Y-%m-%dT%H:%M:%SZ}  {each.pod} {phrases[each.verdict]}: {each.reason}"


def _devices(decision: Decision) -> str:
    return f", GPU {', '.join(map(str, decision.devices))}" if decision.devices else ""


def _describe(decision: Decision) -> str:
    subject = f"application {decision.app}" if decision.key is None else f"{decision.app}/{decision.key}"
    reason = f": {decision.reason}" if decision.reason else ""
    if decision.kind == "allocation":
        return f"allocate  {subject} on {decision.node}{_devices(decision)}"
    if decision.kind == "release":
        return f"release   {subject}{f' on {decision.node}' if decision.node else ''} ({decision.termination}){reason}"
    return f"reject    {subject}{reason}"


def _unfinished(scheduler: Scheduler) -> Iterator[str]:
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
