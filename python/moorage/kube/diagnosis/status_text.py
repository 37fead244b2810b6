"""Words for the parts of a status, shared by the terminal, the live page and tenants' events."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from moorage._util.text import counted, duration, some
from moorage.kube.api.objects import DEVICE_SHARES
from moorage.kube.api.requests import GPU
from moorage.kube.diagnosis.queue_status import NAMES_SHOWN, Amounts, QueueStatus, WaitingJob

NO_QUEUE = "In no queue"

_LABELS = {DEVICE_SHARES: "GPU", GPU: "GPU", "gpu": "GPU", "cpu": "CPU"}
_FIRST = ("GPU", "CPU", "memory")
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_LATEST_SECONDS = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Use(NamedTuple):
    """A queue's amounts of one resource."""

    resource: str
    allocated: float
    guaranteed: float | None
    max: float | None
    pending: float

    def figures(self) -> list[str]:
        return ["-" if amount is None else quantity(self.resource, amount) for amount in self[1:]]


class Run(NamedTuple):
    """Jobs that follow each other in line, of one controller and with one reason, and so are shown as one."""

    jobs: Sequence[WaitingJob]

    @property
    def name(self) -> str:
        first = self.jobs[0]
        return first.name if len(self.jobs) == 1 else f"{counted(len(self.jobs), 'pod')} of {first.owner}"

    @property
    def place(self) -> str:
        first, last = self.jobs[0].place, self.jobs[-1].place
        return "-" if first is None else f"{first:,}" if first == last else f"{first:,}-{last:,}"

    @property
    def size(self) -> str:
        first = self.jobs[0]
        pods = f"{len(first.pods):,} pods, " if len(first.pods) > 1 else ""
        return f"{pods}{size(first.resources)}{' each' if len(self.jobs) > 1 else ''}"

    def waited(self, now: float) -> str:
        created = self.jobs[0].created
        return "-" if created is None else duration(max(now - created, 0))

    def outlook(self, now: float) -> Iterator[str]:
        """Its hold and its expected start, where it has them."""
        first = self.jobs[0]
        if first.held:
            yield _held(self.jobs)
        if (start := first.expected_start) is not None and start > now:
            subject = "Expected" if len(self.jobs) == 1 else "The first is expected"
            yield f"{subject} to start in {duration(start - now)}, at {moment(start)}."


def runs(jobs: Iterable[WaitingJob]) -> list[Run]:
    def likeness(job: WaitingJob) -> object:
        return job.name if job.owner is None else (job.owner, job.queue, job.resources, job.reason, not job.held)

    return [Run(list(alike)) for _, alike in groupby(jobs, likeness)]


def uses(queue: QueueStatus, usual: str) -> list[Use]:
    """Each resource that the queue has a guarantee or maximum of, and the `usual` one."""
    allocated, guaranteed, maximum, pending = map(
        _labelled, (queue.allocated, queue.guaranteed, queue.max, queue.pending)
    )
    return [
        Use(name, allocated.get(name, 0), guaranteed.get(name), maximum.get(name), pending.get(name, 0))
        for name in sorted({usual, *guaranteed, *maximum}, key=_order)
    ]


def standing(queue: QueueStatus, job: WaitingJob | None, listed: int) -> Iterator[str]:
    """Sentences for a tenant. They name no other queue, and no time that passes by itself.

    `job` is None for one that comes after the `listed` jobs of its line.
    """
    if job is None:
        yield f"More than {listed:,} jobs wait in queue {queue.path}, and this is not among the first {listed:,}."
    elif job.place is None:
        yield f"One of {counted(queue.waiting, 'job')} that wait in queue {queue.path}, in the order of a plan."
    else:
        yield f"Place {job.place:,} of {queue.waiting:,} in the line of queue {queue.path}."
    usual = "GPU" if "GPU" in _labelled(queue.pending) else "CPU"
    yield f"The queue uses {'; '.join(map(_against_bounds, uses(queue, usual)))}."
    if job and job.held:
        yield _held([job])
    if job and job.expected_start is not None:
        yield f"Expected to start at {moment(job.expected_start)}."


def size(amounts: Amounts) -> str:
    """As in "8 GPU, 16 CPU, 64Gi memory"."""
    named = {name: amount for name, amount in _labelled(amounts).items() if amount and name != "pods"}
    return ", ".join(f"{quantity(name, named[name])} {name}" for name in sorted(named, key=_order)) or "no requests"


def quantity(resource: str, amount: float) -> str:
    suffix = ""
    if resource.startswith(_IN_BYTES):
        for larger in ("Ki", "Mi", "Gi", "Ti", "Pi"):
            if amount >= 1024:
                amount, suffix = amount / 1024, larger
    return f"{amount:,.{1 if suffix else 3}f}".rstrip("0").rstrip(".") + suffix


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(max(seconds, 0), _LATEST_SECONDS), UTC):%Y-%m-%d %H:%M:%S} UTC"


def _held(jobs: Sequence[WaitingJob]) -> str:
    nodes = sorted({node for job in jobs for node in job.held})
    return f"Room is held for {'it' if len(jobs) == 1 else 'them'} on {some(nodes, NAMES_SHOWN)}."


def _against_bounds(use: Use) -> str:
    allocated, guaranteed, maximum, _ = use.figures()
    bounds = ["no guarantee" if use.guaranteed is None else f"guaranteed {guaranteed}"]
    bounds.append("no maximum" if use.max is None else f"maximum {maximum}")
    return f"{allocated} {use.resource} ({', '.join(bounds)})"


def _labelled(amounts: Amounts) -> Amounts:
    """A pod's GPUs are counted both by their resource's name and as devices, and are shown once."""
    labelled: Amounts = {}
    for name, amount in amounts.items():
        label = _LABELS.get(name, name)
        labelled[label] = max(amount, labelled.get(label, 0))
    return labelled


def _order(label: str) -> tuple[int, str]:
    return _FIRST.index(label) if label in _FIRST else len(_FIRST), label
