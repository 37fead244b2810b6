"""Text for parts of a result, shared by the terminal and the report."""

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
    return " + ".join(filter(None, [result.policy, *result.plugins])) or "the configuration"


def unusable_rows(result: Result) -> str:
    """How many rows were not submitted, and why."""
    return "; ".join(f"{counted(count, 'row')}: {reason}" for reason, count in result.unusable_reasons.items())
