"""Prints a status to the terminal. Names from a cluster are never interpreted as markup."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from moorage._util.terminal import literal, plain_console
from moorage._util.text import counted
from moorage.kube.diagnosis.queue_status import Status, WaitingJob
from moorage.kube.diagnosis.status_text import NO_QUEUE, moment, quantity, runs, uses

RUNS_SHOWN = 20


def show(status: Status) -> None:
    """Print to standard output."""
    console = plain_console()
    for part in _parts(status):
        console.print(part, soft_wrap=isinstance(part, Text))


def _parts(status: Status) -> Iterator[RenderableType]:
    gpus = f", {quantity('GPU', status.gpus_allocated)} of {counted(status.gpus, 'GPU')} in use" if status.gpus else ""
    waiting = counted(len(status.waiting), "job")
    yield _line(f"{counted(status.nodes, 'node')}{gpus}, {waiting} waiting at {moment(status.time)}", "bold")
    if status.queues:
        yield ""
        yield _queues(status)
    for queue, jobs in groupby(status.waiting, lambda job: job.queue):
        yield ""
        yield _line(NO_QUEUE if queue is None else f"Waiting in {queue}", "bold")
        yield from _jobs(list(jobs), status.time)
    for note in status.notes:
        yield ""
        yield _line(note, "yellow")


def _queues(status: Status) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Queue", "Resource"):
        table.add_column(heading, overflow="fold")
    for heading in ("Used", "Guaranteed", "Max", "Pending", "Waiting"):
        table.add_column(heading, justify="right", no_wrap=True)
    for queue in status.queues:
        for row, use in enumerate(uses(queue, "GPU" if status.gpus else "CPU")):
            name, waiting = ("", "") if row else (queue.path, f"{queue.waiting:,}")
            table.add_row(literal(name), literal(use.resource), *use.figures(), waiting)
    return table


def _jobs(jobs: Sequence[WaitingJob], now: float) -> Iterator[Text]:
    found = runs(jobs)
    width = max(len(run.place) for run in found[:RUNS_SHOWN]) + 2
    for run in found[:RUNS_SHOWN]:
        waited = "" if run.jobs[0].created is None else f", for {run.waited(now)}"
        yield Text.assemble(run.place.ljust(width), _line(run.name, "cyan"), literal(f": {run.size}{waited}"))
        yield from (_line(" " * width + sentence) for sentence in (run.jobs[0].reason, *run.outlook(now)))
    if hidden := sum(len(run.jobs) for run in found[RUNS_SHOWN:]):
        yield _line(f"and {counted(hidden, 'more job')}; --json lists all", "dim")


def _line(text: str, style: str = "") -> Text:
    return Text.assemble(literal(text), style=style)
