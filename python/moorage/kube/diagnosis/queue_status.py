"""Each queue's use and its line of waiting jobs, for `moorage status`, the live page and tenants' events."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from moorage._core import Ask, Blocker, Decision, Queue, Resources
from moorage._util.text import counted, some
from moorage.kube.api.batch_kinds import VolcanoGroup
from moorage.kube.api.kinds import Pod
from moorage.kube.batch.group_pods import reference_to
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.cluster.schedulers import Schedulers
from moorage.kube.diagnosis.explanation import PLACEABLE, caveats, equivalence_key, is_beyond_verdicts, why_no_node
from moorage.kube.diagnosis.holds import jobs_by_age, later_pods, schedule_before

if TYPE_CHECKING:
    from moorage._core import _JobRow

Amounts = dict[str, float]

FORECAST_SECONDS = 10.0
"""How long `moorage status` looks for expected starts."""
NAMES_SHOWN = 3


class QueueStatus(Struct, frozen=True, kw_only=True):
    path: str
    allocated: Amounts
    guaranteed: Amounts
    max: Amounts
    pending: Amounts
    waiting: int
    """How many jobs wait at or below it."""


class WaitingJob(Struct, kw_only=True):
    name: str
    queue: str | None = None
    """None if the job is kept out of the queues, as by a scheduling gate."""
    place: int | None = None
    """In its queue's line, from 1. None under an exclusive plan, which has an order of its own."""
    pods: list[str]
    owner: str | None = None
    """The controller of a job of one pod."""
    resources: Amounts
    created: float | None
    reason: str = ""
    causes: list[str] = []
    held: list[str] = []
    """The nodes on which room is kept for it."""
    expected_start: float | None = None


class Status(Struct, frozen=True, kw_only=True):
    """`moorage status --json` prints these fields."""

    version: int = 1
    time: float
    nodes: int
    gpus: int
    gpus_allocated: float
    queues: list[QueueStatus]
    waiting: list[WaitingJob]
    notes: list[str] = []


class Lines(NamedTuple):
    queues: list[QueueStatus]
    """Parents before their children, and siblings by name."""
    jobs: list[WaitingJob]
    """In the order of `queues`, and then of each line. They have no reasons yet."""


def read_lines(cluster: Cluster, *, most: int = 1 << 32, forecast_seconds: float = 0) -> Lines:
    """The queues, and about `most` waiting jobs, shared between the queues' lines. This runs no cycle."""
    return begin_lines(cluster, most, forecast_seconds)()


def begin_lines(cluster: Cluster, most: int, forecast_seconds: float) -> Callable[[], Lines]:
    """Read the cluster for `read_lines`. The result does the rest, and any thread may call it."""
    queues = sorted(cluster.scheduler.queues(), key=lambda queue: queue.path.split("."))
    lines = sum(1 for queue in queues if queue.leaf and any(queue.pending.values()))
    found = cluster.scheduler._engine.waiting_jobs(max(most // (lines or 1), 10), forecast_seconds)
    alone = {row[0]: pod_of(cluster, row[0]) for *_, rows in found for row in rows if row[0] == row[2][0]}
    return partial(_lines, queues, found, alone)


def _lines(
    queues: list[Queue], found: list[tuple[str, int, bool, list[_JobRow]]], alone: dict[str, Pod | None]
) -> Lines:
    counts: Counter[str] = Counter()
    jobs = []
    for path, count, is_in_order, rows in sorted(found, key=lambda line: line[0].split(".")):
        counts.update(dict.fromkeys(ancestry(path), count))
        for place, (name, _, pods, resources, nodes, created, start) in enumerate(rows, 1):
            job = WaitingJob(name=name, queue=path, pods=pods, resources=amounts(resources), created=created)
            job.place, job.held, job.expected_start = place if is_in_order else None, nodes, start
            job.owner = owner_of(alone.get(name))
            jobs.append(job)
    parts = ("allocated", "guaranteed", "max", "pending")
    return Lines(
        [
            QueueStatus(path=it.path, waiting=counts[it.path], **{name: amounts(getattr(it, name)) for name in parts})
            for it in queues
        ],
        jobs,
    )


def gated_jobs(cluster: Cluster, keys: Iterable[str]) -> Iterator[WaitingJob]:
    """Those of these pods that are for this scheduler but in no queue, each with its reason."""
    for key in keys:
        pod = pod_of(cluster, key) if (reason := cluster.gated_reason(key)) else None
        if reason and pod and not pod.terminating and cluster.profile_of(pod):
            created = pod.metadata.creation_timestamp
            yield WaitingJob(
                name=key,
                pods=[key],
                owner=owner_of(pod),
                resources=amounts(pod.demand.resources),
                created=created.timestamp() if created else None,
                reason=reason,
                causes=["gated"],
            )


def refused_groups(cluster: Cluster) -> Iterator[WaitingJob]:
    """Volcano's PodGroups that were last refused admission, and so have no pods yet."""
    for group in cluster.store.all(VolcanoGroup):
        if (reason := cluster.admission.refusal(group)) and not cluster.groups.pods_of(reference_to(group)).total:
            created = group.metadata.creation_timestamp
            yield WaitingJob(
                name=f"{group.key} (Volcano)",
                pods=[],
                resources=amounts(group.spec.min_resources),
                created=created.timestamp() if created else None,
                reason=f"it is not admitted: {reason}",
                causes=["gated"],
            )


def status_after_a_cycle(schedulers: Schedulers, *, queue: str = "root", namespace: str | None = None) -> Status:
    """The status of a cluster that was loaded for the purpose, and that this changes.

    Objects do not say which room is held or who comes first to what is free, so a cycle works that out. The queues'
    figures and the places are from before it.
    """
    cluster, scheduler = schedulers.ours, schedulers.ours.scheduler
    top, devices = scheduler.queue(queue).path, scheduler._engine.node_use(())
    queues, everyone = read_lines(cluster)
    cluster.admission.run()
    gated = chain(refused_groups(cluster), gated_jobs(cluster, sorted(pod.key for pod in cluster.store.all(Pod))))
    jobs = [job for job in chain(everyone, gated) if top in ancestry(job.queue or "root")]
    if namespace is not None:
        jobs = [job for job in jobs if any(key.startswith(f"{namespace}/") for key in job.pods or [job.name])]
        used = {path for job in jobs for path in ancestry(job.queue or "root")} | _queues_used_by(cluster, namespace)
        queues = [each for each in queues if each.path in used]
    pods = [pod for job in jobs for key in job.pods if (pod := pod_of(cluster, key))]
    notes = caveats(cluster, pods, schedulers.name)
    later = later_pods(cluster, jobs_by_age(cluster, likeness))
    outcomes = _Outcomes(cluster, schedule_before(cluster, later) + cluster.schedule())
    uses = [use for *_, of_node, _ in devices for use in of_node if use is not None]
    return Status(
        time=scheduler.now,
        nodes=len(devices),
        gpus=len(uses),
        gpus_allocated=round(sum(uses), 3),
        queues=[each for each in queues if top in ancestry(each.path)],
        waiting=[job if job.queue is None else outcomes.of(job) for job in jobs],
        notes=notes,
    )


class _Outcomes:
    """What a cycle has left of each job that waited before it."""

    def __init__(self, cluster: Cluster, decisions: Sequence[Decision]) -> None:
        self._cluster = cluster
        self._left = {job.name: job for job in read_lines(cluster, forecast_seconds=FORECAST_SECONDS).jobs}
        self._victims: defaultdict[str | None, list[str]] = defaultdict(list)
        for each in decisions:
            if each.kind == "release":
                self._victims[each.preemptor].append(str(each.key))
        self._reasons: dict[Hashable, tuple[str, list[str]]] = {}

    def of(self, job: WaitingJob) -> WaitingJob:
        if (left := self._left.get(job.name)) is None:
            return structs.replace(job, reason=PLACEABLE, expected_start=self._cluster.scheduler.now)
        if victims := sorted(victim for key in job.pods for victim in self._victims.get(key, ())):
            reason, causes = f"it can start by evicting {some(victims, NAMES_SHOWN)}", ["releasing"]
        else:
            reason, causes = self._reason(left)
        if placed := len(job.pods) - len(left.pods):
            reason = f"{counted(placed, 'pod')} of it can be placed now; for the rest, {reason}"
        return structs.replace(job, reason=reason, causes=causes, held=left.held, expected_start=left.expected_start)

    def _reason(self, job: WaitingJob) -> tuple[str, list[str]]:
        ask = self._cluster.scheduler.find(job.pods[0])
        if (alike := likeness(ask)) not in self._reasons:
            blockers = self._cluster.scheduler.why_pending(ask.key)
            message = why_no_node(self._cluster, ask.data)().message if blockers and ask.state == "pending" else None
            self._reasons[alike] = reason_from(blockers, message), list(dict.fromkeys(it.cause for it in blockers))
        return self._reasons[alike]


def likeness(ask: Ask) -> Hashable:
    """A key that is equal for waiting pods with the same reason."""
    return ask.key if ask.state == "pipelined" else (ask.app, ask.node is None, equivalence_key(ask.data))


def reason_from(blockers: Sequence[Blocker], message: str | None) -> str:
    """One sentence, with kube-scheduler's `message` in place of the blockers about nodes. A hold is shown apart."""
    parts = [str(each) for each in blockers if each.cause != "held" and (is_beyond_verdicts(each) or not message)]
    return "; ".join(filter(None, [*parts, message])) or PLACEABLE


def _queues_used_by(cluster: Cluster, namespace: str) -> set[str]:
    pods = (pod for pod in cluster.store.all(Pod, namespace) if pod.spec.node_name and not pod.finished)
    apps = {member.app.id for pod in pods if (member := cluster.memberships.membership(pod))}
    return {path for app in cluster.scheduler.apps() if app.id in apps for path in ancestry(app.queue)}


def ancestry(path: str) -> list[str]:
    """The paths from root down to this queue."""
    names = path.split(".")
    return [".".join(names[:depth]) for depth in range(1, len(names) + 1)]


def amounts(resources: Resources) -> Amounts:
    return dict(resources.items())


def pod_of(cluster: Cluster, key: str) -> Pod | None:
    namespace, _, name = key.partition("/")
    return cluster.store.get(Pod, name, namespace)


def owner_of(pod: Pod | None) -> str | None:
    owner = pod and pod.info.controller
    return f"{pod.namespace}/{owner.name} ({owner.kind})" if pod and owner else None
