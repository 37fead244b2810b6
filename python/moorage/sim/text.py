"""Text for parts of a result, shared by the terminal and the report."""

from collections.abc import Iterator, Mapping

from moorage._util.text import counted, duration
from moorage.sim.result import QueueResult, Result

REASONS_SHOWN = 5
QUEUE_HEADINGS = ("Jobs", "Placed", "Rejected", "Evicted", "GPU hours", "Median wait", "p99 wait")


def queue_row(queue: QueueResult) -> tuple[str, ...]:
    """The figures under `QUEUE_HEADINGS`."""
    counts = (f"{count:,}" for count in (queue.submitted, queue.placed, queue.rejected, queue.evictions))
    waits = queue.wait_seconds
    return *counts, f"{queue.gpu_hours:,.1f}", *((duration(waits.p50), duration(waits.p99)) if waits else ("-", "-"))


def placed_by(result: Result) -> str:
    """The names of the policy and the plugins that placed the jobs."""
    names = " + ".join(filter(None, [result.policy, *result.plugins])) or "the configuration"
    if result.as_recorded:
        return "the scheduler that was recorded"
    return f"{names} ({argument_list(result.arguments)})" if result.arguments else names


def argument_list(arguments: Mapping[str, object]) -> str:
    """As in "threshold=32 queues=2"."""
    return " ".join(f"{name}={value}" for name, value in arguments.items())


def mechanisms(result: Result) -> str:
    """What the scheduler did besides following the policy, as in "3 holds, 1 backfill"."""
    return ", ".join(counted(count, name.removesuffix("s")) for name, count in result.mechanisms.items())


def spread(result: Result) -> Iterator[tuple[str, str]]:
    """A heading and a line for each level of the topology."""
    for level, each in result.spread.items():
        within = f"{each.in_one:,} of {counted(each.gangs, 'gang')} within one"
        yield f"Spread by {level}", f"{within}; mean {each.mean:,.2f}, max {each.max:,}"


def after_eviction(result: Result) -> str:
    """A sentence on what an evicted job does."""
    cost = f", after {duration(result.restart_seconds)} of restarting" if result.restart_seconds else ""
    if result.on_evict == "resume":
        return f"An evicted job resumes where it stopped{cost}."
    return f"An evicted job runs from the beginning{cost}. With --on-evict resume it keeps its work."


def unusable_rows(result: Result) -> str:
    """How many rows were not submitted, and why."""
    return "; ".join(f"{counted(count, 'row')}: {reason}" for reason, count in result.unusable_reasons.items())
