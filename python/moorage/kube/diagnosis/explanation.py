"""Why a pod waits, or where it would go. Nothing here changes a cluster."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import tee
from typing import Any, NamedTuple

from msgspec import Struct, structs

from moorage._core import Blocker
from moorage._util.memory import collector_paused
from moorage.config import ConfigSource
from moorage.config.dialects.kube import DEFAULT_SCHEDULER
from moorage.errors import InputError, NotFoundError, suggestion
from moorage.kube.api.kinds import KubeNode, Namespace, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.cluster.dumps import Objects, read_objects
from moorage.kube.cluster.schedulers import MOORAGE, Schedulers
from moorage.kube.controllers.reconcile import Controllers
from moorage.kube.diagnosis.fragmentation import Fragmentation, fragmentation_for
from moorage.kube.diagnosis.holds import DUMP_AGE_SECONDS, WaitingJob, jobs_by_age, later_pods, schedule_before
from moorage.kube.diagnosis.nominated import nominated_pods, room_kept
from moorage.kube.diagnosis.notes import batch_notes, device_holders_stay
from moorage.kube.diagnosis.refusals import Refusals
from moorage.kube.storage.dra.kinds import DeviceClass, ResourceSlice
from moorage.kube.storage.volumes.kinds import PersistentVolume, StorageClass, VolumeClaim
from moorage.kube.storage.volumes.mounts import claim_names
from moorage.loader.specs import PluginSource

PLACEABLE = "it can be placed now"


class Preemption(Struct, frozen=True):
    node: str
    victims: list[str]
    """Pods that are already terminating are left out."""


class Explanation(Struct, frozen=True, kw_only=True):
    """One pending pod. `moorage explain --pod --json` prints these fields."""

    version: int = 1
    pod: str
    node: str | None = None
    """The node that the pod would be placed on now."""
    feasible: list[str] = []
    scores: dict[str, dict[str, float]] = {}
    """By node, best first, then by plugin: the normalised score times the weight."""
    totals: dict[str, float] = {}
    message: str | None = None
    """Why no node is feasible, in kube-scheduler's words, or why the pod is not even tried."""
    preemption: Preemption | None = None
    fragmentation: Fragmentation | None = None
    reasons: dict[str, list[str]] = {}
    """Why each infeasible node is refused."""
    shortfalls: dict[str, dict[str, float]] = {}
    """The resources that each node lacks for the pod, smallest shortfall first."""
    blockers: list[str] = []
    """What blocks the pod regardless of the nodes, such as its queue's maximum."""
    notes: list[str] = []


class NoNode(NamedTuple):
    """Why no node is feasible for a pending pod, in kube-scheduler's words."""

    message: str | None = None
    for_tenant: str | None = None
    """The message without the names of other namespaces' jobs."""
    is_early: bool = False
    """Whether a plugin refuses the pod before any node is looked at."""


class Cause(Struct, frozen=True):
    message: str
    pods: list[str]
    preemption_helps: bool = False


class Summary(Struct, frozen=True, kw_only=True):
    """All pending pods, each judged as if it came next. `moorage explain --json` prints these fields."""

    version: int = 1
    nodes: int
    pending: int
    causes: list[Cause]
    """The pending pods grouped by cause, largest group first."""
    fragmentation: list[Fragmentation] = []
    """For one of each set of replicas that waits because free GPUs are scattered."""
    notes: list[str]


def explain(
    objects: Cluster | Objects,
    pod: str,
    *,
    config: ConfigSource | None = None,
    plugins: Iterable[PluginSource] = (),
    kube_version: str | None = None,
    scheduler_name: str | None = None,
    charge_other_schedulers: bool = False,
    now: float | None = None,
) -> Explanation:
    """Explain the pending pod `NAMESPACE/NAME`. A `Cluster` already has its configuration, plugins, version and name.

    `scheduler_name` is the name under which moorage runs, or `*` for every pod. By default it is guessed from the pods.
    `now` is when the objects were read, in seconds since 1970. It decides which jobs are old enough for a hold.
    """
    schedulers = _schedulers(objects, config, plugins, kube_version, scheduler_name, charge_other_schedulers, now)
    found = _find(ours := schedulers.ours, pod)
    if found.finished:
        raise InputError(f"pod {found.key!r} is not pending: it has {found.status.phase.lower()}")
    if not ours.waits(found):
        node = found.spec.node_name or ours.scheduler.find(found.key).node
        raise InputError(f"pod {found.key!r} is not pending: it is bound to node {node!r}")
    rivals = [each for each in ours.store.all(Pod) if each.status.nominated_node_name and ours.waits(each)]
    cluster, pods = schedulers.divide([found, *(each for each in rivals if each is not found)])[0]
    answer = explain_one(cluster, found, nominated_pods(cluster, pods))
    fragmentation = next(iter(fragmentation_for(cluster, [found], pods)), None)
    notes = caveats(ours, [found], schedulers.name)
    if answer.node and not isinstance(objects, Cluster) and cluster is ours:
        doubt, behind = _allow_for_holds(schedulers, {found.key}, now, has_config=config is not None)
        if behind:
            answer = explain_one(ours, found, ())
        notes += doubt if answer.node else []
    return structs.replace(answer, fragmentation=fragmentation, notes=notes)


def explain_pending(
    objects: Cluster | Objects,
    *,
    config: ConfigSource | None = None,
    plugins: Iterable[PluginSource] = (),
    kube_version: str | None = None,
    scheduler_name: str | None = None,
    charge_other_schedulers: bool = False,
    now: float | None = None,
) -> Summary:
    """Sum up all pending pods by cause. Replicas, which differ in nothing but their names, are judged once."""
    schedulers = _schedulers(objects, config, plugins, kube_version, scheduler_name, charge_other_schedulers, now)
    ours = schedulers.ours
    pods = [pod for pod in ours.store.all(Pod) if ours.waits(pod)]
    causes = causes_of(schedulers, pods)
    fragmentation = [it for each, own in schedulers.divide(pods) for it in fragmentation_for(each, _unlike(own), own)]
    notes = caveats(ours, pods, schedulers.name)
    placeable = {key for cause in causes if cause.message == PLACEABLE for key in cause.pods}
    if placeable and not isinstance(objects, Cluster):
        doubt, behind = _allow_for_holds(schedulers, placeable, now, has_config=config is not None)
        if behind:
            by_pod = {key: cause for cause in (*causes, *causes_of(schedulers, behind)) for key in cause.pods}
            causes = _grouped((key, (cause.message, cause.preemption_helps)) for key, cause in by_pod.items())
        notes += doubt if any(cause.message == PLACEABLE for cause in causes) else []
    nodes = sum(1 for _ in ours.store.all(KubeNode))
    return Summary(nodes=nodes, pending=len(pods), causes=causes, fragmentation=fragmentation, notes=notes)


def _allow_for_holds(
    schedulers: Schedulers, keys: Container[str], now: float | None, *, has_config: bool
) -> tuple[list[str], list[Pod]]:
    """The note and the pods of the two functions below, which share one pass over the waiting jobs."""
    jobs, again = tee(jobs_by_age(schedulers.ours, lambda ask: (ask.app, equivalence_key(ask.data))))
    doubt = _doubt_about_holds(schedulers, jobs, has_config=has_config)
    return doubt, _behind_holds(schedulers.ours, again, keys, now)


def _doubt_about_holds(schedulers: Schedulers, jobs: Iterable[WaitingJob], *, has_config: bool) -> list[str]:
    """A note for a pod that fits. Which job has a hold, and on which nodes, depends on a history that objects lack."""
    if not has_config and schedulers.name == MOORAGE:
        doubt = "No configuration was given, so no room is taken to be held. If moorage has one, give it with --config."
    elif schedulers.ours.queues.config.reservations != "none":
        doubt = "The objects do not say which room is held."
    else:
        return []
    if all(fits for _, fits in jobs):
        return []
    return [
        f"Another job waits, and the running scheduler may be holding room for it that is shown here as free. {doubt} "
        "kubectl describe pod has the running scheduler's reason."
    ]


def _behind_holds(cluster: Cluster, jobs: Iterable[WaitingJob], keys: Container[str], now: float | None) -> list[Pod]:
    """Hold room as a running scheduler would have, and return those of these pods that are to be judged again."""
    if cluster.queues.config.reservations != "hold":
        return []
    later = later_pods(cluster, jobs)
    if not (pods := [pod for pod in later if pod.key in keys]):
        return []
    cluster.scheduler.advance(DUMP_AGE_SECONDS if now is None else 0)
    if not schedule_before(cluster, later):
        return pods
    # The cycle has also placed older pods, and a pod that only those now block is still judged as if it came next.
    is_held = {
        alike: any(it.cause in ("earmarked", "gang_earmarked") for it in cluster.scheduler.why_pending(pod.key))
        for alike, pod in {equivalence_key(pod): pod for pod in pods}.items()
    }
    return [pod for pod in pods if is_held[equivalence_key(pod)]]


def causes_of(schedulers: Schedulers, pods: Sequence[Pod]) -> list[Cause]:
    """Waiting pods grouped by cause, largest group first. Each is judged by the scheduler that would place it."""
    cause_by_class: dict[Hashable, tuple[str, bool]] = {}
    judged = []
    for cluster, own in schedulers.divide(pods):
        nominated = nominated_pods(cluster, own)
        for pod in own:
            if (equivalence_class := equivalence_key(pod)) not in cause_by_class:
                cause_by_class[equivalence_class] = _cause(cluster, pod, nominated)
            judged.append((pod.key, cause_by_class[equivalence_class]))
    return _grouped(judged)


def _grouped(judged: Iterable[tuple[str, tuple[str, bool]]]) -> list[Cause]:
    keys: dict[tuple[str, bool], list[str]] = {}
    for key, cause in judged:
        keys.setdefault(cause, []).append(key)
    causes = [Cause(message, sorted(found), helps) for (message, helps), found in keys.items()]
    return sorted(causes, key=lambda cause: (-len(cause.pods), cause.message))


def _schedulers(
    objects: Cluster | Objects,
    config: ConfigSource | None,
    plugins: Iterable[PluginSource],
    kube_version: str | None,
    scheduler_name: str | None,
    charges: bool,
    now: float | None,
) -> Schedulers:
    if isinstance(objects, Cluster):
        if config is not None or plugins or kube_version or scheduler_name or charges or now is not None:
            raise InputError("a Cluster has its own config, plugins and kube_version; give them when creating it")
        return Schedulers(objects, Cluster, None)
    notes: list[str] = []
    with collector_paused():
        controllers = Controllers(read_objects(objects, notes))
        options: dict[str, Any] = {"kube_version": kube_version, "charge_other_schedulers": charges, "now": now}
        schedulers = Schedulers.of(controllers.objects(), config, plugins, scheduler_name=scheduler_name, **options)
    refusals = {reason: key for key, reason in reversed(controllers.refused.items())}
    notes += (f"The pod {key} is missing, and {reason}." for reason, key in refusals.items())
    schedulers.ours.notes += [*notes, *controllers.notes]
    return schedulers


def _find(cluster: Cluster, name: str) -> Pod:
    """Find a pod. A name without a namespace means the pod in `default`, or else the only pod of that name.

    The name of a gang or a controller stands for its first waiting pod.
    """
    namespace, _, bare = name.rpartition("/")
    if (pod := cluster.store.get(Pod, bare, namespace or "default")) is not None:
        return pod
    same_name = [pod for pod in cluster.store.all(Pod) if pod.name == bare]
    if len(same_name) == 1 and namespace in ("", "pod", "pods"):  # kubectl -o name prints pod/NAME
        return same_name[0]
    if same_name:
        raise NotFoundError(
            f"unknown pod {name!r}; did you mean {' or '.join(repr(pod.key) for pod in same_name[:5])}?"
        )
    for pod in filter(cluster.waits, cluster.store.all(Pod, namespace or "default")):
        member, owner = cluster.memberships.membership(pod), pod.info.controller
        gang = member.app.id.partition(" ")[0] if member and member.app.gang else None
        if gang == f"{pod.namespace}/{bare}" or (owner and owner.name == bare):
            return pod
    known = [pod.key if namespace else pod.name for pod in cluster.store.all(Pod)]
    hint = suggestion(name, known) if known else "; there are no pods among the objects"
    raise NotFoundError(f"unknown pod {name!r}{hint}")


def equivalence_key(pod: Pod) -> Hashable:
    """A key that is equal for pods with the same explanation. A pod with claims has a key of its own."""
    has_claims = pod.spec.resource_claims or pod.storage
    rest = pod.metadata.annotations, pod.terminating, pod.status.nominated_node_name
    return pod.key if has_claims else (pod.info, pod.demand, structs.replace(pod.spec, volumes=()), rest)


def _unlike(pods: Sequence[Pod]) -> list[Pod]:
    """The first of each set of replicas that ask for GPUs, unless room is already being made for it."""
    first: dict[Hashable, Pod] = {}
    for pod in pods:
        if pod.demand.gpu and not pod.status.nominated_node_name:
            first.setdefault(equivalence_key(pod), pod)
    return list(first.values())


def _cause(cluster: Cluster, pod: Pod, nominated: Sequence[Pod]) -> tuple[str, bool]:
    if not (nominated or cluster.gated_reason(pod.key) or cluster.scheduler.why_pending(pod.key)):
        return PLACEABLE, False
    found = explain_one(cluster, pod, nominated)
    return "; ".join(filter(None, [*found.blockers, found.message])) or PLACEABLE, found.preemption is not None


def explain_one(cluster: Cluster, pod: Pod, nominated: Sequence[Pod]) -> Explanation:
    """A waiting pod's explanation without its notes, with room kept for the `nominated` pods."""
    return begin_explanation(cluster, pod, nominated)()


def begin_explanation(cluster: Cluster, pod: Pod, nominated: Sequence[Pod]) -> Callable[[], Explanation]:
    """Read the cluster for `explain_one`. The result does the rest, and any thread may call it."""
    key, scheduler, profile = pod.key, cluster.scheduler, cluster.profile_of(pod)
    if (gated := cluster.gated_reason(key)) or profile is None:
        return partial(Explanation, pod=key, message=gated)
    with room_kept(cluster, nominated, pod, once_vacated=False):
        blockers = [str(each) for each in scheduler.why_pending(key) if is_beyond_verdicts(each)]
        if scheduler.find(key).state != "pending":
            return partial(Explanation, pod=key, blockers=blockers)
        rows = scheduler.scores(key)
        verdicts = [verdict for verdict in scheduler.verdicts(key) if verdict.node not in rows]
        refusals = Refusals(cluster, pod, profile, verdicts)
    preemption = None if rows or not verdicts or profile.is_planned else _preemption(cluster, pod, nominated)
    if not (rows or preemption) and (note := device_holders_stay(cluster, pod, profile, verdicts)):
        blockers.append(note)

    def finish() -> Explanation:
        scores = {node: {name: _as_int(it) for name, it in row.items()} for node, row in rows.items()}
        (reasons, shortfalls), wanted = refusals.by_node(), pod.status.nominated_node_name
        return Explanation(
            pod=key,
            node=None if blockers else wanted if wanted in scores else next(iter(scores), None),
            feasible=sorted(scores),
            scores=scores,
            totals={node: _as_int(sum(row.values())) for node, row in scores.items()},
            message=None if scores else refusals.messages()[0],
            preemption=preemption,
            reasons=reasons,
            shortfalls=shortfalls,
            blockers=blockers,
        )

    return finish


def _preemption(cluster: Cluster, pod: Pod, nominated: Sequence[Pod]) -> Preemption | None:
    with room_kept(cluster, nominated, pod, once_vacated=True):
        plan = cluster.scheduler.plan_preemption(pod.key)
    if plan is None:
        return None
    return Preemption(plan[0], sorted(key for key in plan[1] if cluster.scheduler.find(key).state != "releasing"))


def is_beyond_verdicts(blocker: Blocker) -> bool:
    """Whether a blocker says something that kube-scheduler's sentence about the nodes does not."""
    return blocker.kind != "nodes" or blocker.cause in ("held", "refused")


def why_no_node(cluster: Cluster, pod: Pod) -> Callable[[], NoNode]:
    """Read the cluster for a pending pod's message. The result makes the message, and any thread may call it."""
    if (profile := cluster.profile_of(pod)) is None or cluster.scheduler.scores(pod.key):
        return NoNode
    verdicts = cluster.scheduler.verdicts(pod.key)
    refusals, note = Refusals(cluster, pod, profile, verdicts), device_holders_stay(cluster, pod, profile, verdicts)

    def finish() -> NoNode:
        message, for_tenant = (f"{note}; {each}" if note else each for each in refusals.messages())
        return NoNode(message, for_tenant, refusals.is_early)

    return finish


def _as_int(score: float) -> float:
    return int(score) if float(score).is_integer() else score


def caveats(cluster: Cluster, pods: list[Pod], scheduler_name: str | None = None) -> list[str]:
    """Where the answers for these pods may differ from the real cluster's."""
    return list(dict.fromkeys(_caveats(cluster, pods, scheduler_name)))


def _caveats(cluster: Cluster, pods: list[Pod], scheduler_name: str | None) -> Iterator[str]:
    def lacks(*kinds: type[KubeObject]) -> bool:
        return all(next(cluster.store.all(kind), None) is None for kind in kinds)

    yield from cluster.notes
    if lacks(KubeNode):
        yield "There are no nodes among the objects; add them with kubectl get nodes,pods."
    if (lacks(VolumeClaim) or lacks(PersistentVolume, StorageClass)) and any(any(claim_names(pod)) for pod in pods):
        yield "Pods have volume claims, but the objects may leave out storage; add it with kubectl get pv,pvc,sc -A."
    if lacks(DeviceClass, ResourceSlice) and any(pod.spec.resource_claims for pod in pods):
        yield (
            "Pods have resource claims, but the objects may leave out devices; "
            "add them with kubectl get deviceclasses,resourceslices,resourceclaims -A."
        )
    if cluster.has_plans and pods:
        yield "A plan decides when pods start. A pod that can be placed fits, but the plan may leave it waiting."
    lacks_namespaces = lacks(Namespace)
    for pod in pods:
        profile = cluster.profile_of(pod)
        if profile and pod.scheduler_name not in (profile.name, scheduler_name) and profile.name == DEFAULT_SCHEDULER:
            yield f"Pods that name the scheduler {pod.scheduler_name!r} are judged by the default profile."
        if lacks_namespaces and any(term.pods.namespace_selector for term in pod.info.terms):
            yield "A namespaceSelector is in use, but there are no namespaces among the objects."
    yield from batch_notes(cluster, pods)
