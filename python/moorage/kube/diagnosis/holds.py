"""Objects do not say which room is held, so a cycle works that out. This changes the cluster."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from moorage._core import Ask, Decision
from moorage.kube.api.kinds import Pod
from moorage.kube.cluster.cluster import Cluster

WaitingJob = tuple[list[str], bool]
"""The keys of a job's pods, and whether it fits."""

DUMP_AGE_SECONDS = 60
"""A dump does not say when it was made. By this age, its newest pod is past the default delays of holds and reclaim."""


def later_pods(cluster: Cluster, jobs: Iterable[WaitingJob]) -> list[Pod]:
    """Of `jobs_by_age`, the pods that fit and came after a job that does not."""
    has_met_blocked, later = False, []
    for keys, fits in jobs:
        has_met_blocked = has_met_blocked or not fits
        later += [cluster.scheduler.find(key).data for key in keys if has_met_blocked and fits]
    return later


def jobs_by_age(cluster: Cluster, likeness: Callable[[Ask], Hashable]) -> Iterator[WaitingJob]:
    """`likeness` is equal for asks that fit alike. This changes nothing."""
    scheduler, fits = cluster.scheduler, dict[Hashable, bool]()
    lines = sorted(scheduler._engine.waiting_jobs(1 << 32, 0), key=lambda line: line[0].split("."))
    jobs = [(created, pods) for *_, is_in_order, rows in lines if is_in_order for _, _, pods, _, _, created, _ in rows]
    for _, keys in sorted(jobs, key=lambda job: job[0] or 0):
        ask = scheduler.find(keys[0])
        if (alike := likeness(ask)) not in fits:
            fits[alike] = not scheduler.why_pending(ask.key)
        yield keys, fits[alike]


def schedule_before(cluster: Cluster, later: list[Pod]) -> list[Decision]:
    """One cycle without these pods, as a running scheduler held room for a blocked job before they came."""
    for pod in later:
        cluster.delete(pod)
    decisions = cluster.schedule()
    cluster.apply_all(later)
    return decisions
