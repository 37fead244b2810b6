"""Reads a pod's application, queue and gang as Volcano, Coscheduling, Kubernetes, KAI or YuniKorn state them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from moorage._core import Resources
from moorage._util.memory import Memo
from moorage.errors import InputError
from moorage.kube.api.batch_kinds import CoschedulingGroup, KaiGroup, KubeGroup, VolcanoGroup, Workload
from moorage.kube.api.kinds import Namespace, Pod, ReplicaSet, StatefulSet
from moorage.kube.api.objects import NO_LABELS, NOTHING, KubeObject, Labels, Model
from moorage.kube.api.store import Store
from moorage.kube.batch.topology import GangTopology

YUNIKORN = "yunikorn.apache.org/"
NOBODY = "nobody"
GROUP_KINDS = (VolcanoGroup, CoschedulingGroup, KaiGroup, KubeGroup, Workload, ReplicaSet, StatefulSet)
"""The kinds that can define a gang."""
ALL_PRESENT = -1
"""The minimum of a gang that has as many members as there are pods of it."""

VOLCANO_GROUP_NAME = "scheduling.k8s.io/group-name"
_VOLCANO_GROUP = (VOLCANO_GROUP_NAME, "scheduling.volcano.sh/group-name")
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
VOLCANO_ROLE = "volcano.sh/task-spec"
_VOLCANO_PREEMPTABLE = "volcano.sh/preemptable"
COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
_KAI_GROUP = "pod-group-name"
_OWNERS: Mapping[str, type[KubeObject]] = {"ReplicaSet": ReplicaSet, "StatefulSet": StatefulSet}
_NAMESPACE_TAGS = {
    "parentqueue": "namespace.parentqueue",
    "namespace.quota": "namespace.resourcequota",
    "namespace.guaranteed": "namespace.resourceguaranteed",
    "namespace.maxApps": "namespace.resourcemaxapps",
}
_YUNIKORN_KEYS = ("app-id", "queue", "username", "user.info", "task-groups", "task-group-name", "allow-preemption")
# Every key of a pod's labels or annotations that can by itself make `read_group_info` depart from its default.
_CONVENTIONS = frozenset(
    (
        *(*_VOLCANO_GROUP, VOLCANO_QUEUE, _VOLCANO_PREEMPTABLE, COSCHEDULING_GROUP, _KAI_GROUP),
        *("queue", "applicationId", "spark-app-selector", *(YUNIKORN + key for key in _YUNIKORN_KEYS)),
    )
)
_NOT_ON_NODES = ("requests.", "limits.", "count/", "volcano.sh/")
"""A Job's minResources repeats its amounts under a ResourceQuota's names, and no node lists all of a shared GPU's."""
_RAY_SUBMITTER = "submittergroup"
# A controller creates the pods of all task groups within this many seconds, unless it waits for some to run.
_TASK_GROUP_TIMEOUT = 30
_FALSE = ("0", "f", "false")

Reference = tuple[type[KubeObject], str, str]
"""A kind, a namespace and a name."""


QueueRequest = tuple[str, Resources]
"""The name of a Queue object, and the `minResources` that a group asks of it."""


class Gang(NamedTuple):
    min_members: int
    roles: tuple[tuple[str, int], ...] = ()
    topology: GangTopology | None = None
    indivisible: bool = False
    min_resources: Resources = NOTHING
    late_roles: tuple[str, ...] = ()
    role_timeout: float | None = None


class Application(NamedTuple):
    """The arguments of `Scheduler.add_app`."""

    id: str
    queue: str | None = None
    user: str = NOBODY
    groups: tuple[str, ...] = ()
    tags: Labels = NO_LABELS
    gang: Gang | None = None


class PodGroupInfo(NamedTuple):
    """A pod's application, queue and gang, as the pod and the objects that it names define them."""

    app: Application
    defined_by: Reference | None = None
    """The object that defines the pod's group. It may not exist yet."""
    role: str | None = None
    for_volcano: bool = False
    """Whether `app.queue` is the name of a Volcano Queue object."""
    min_resources: Resources = NOTHING
    priority_class: str = ""
    preemptable: bool = True
    starts_alone: bool = False
    """Whether the pod may start before its gang is complete, as a Spark driver must to create its executors."""
    gated_reason: str | None = None
    """Why the pod is kept out of the scheduler, if it is."""
    note: str | None = None
    queue_request: QueueRequest | None = None
    rank: int | None = None
    subgroup: str | None = None
    priority: int | None = None
    """The group's own, which the API server has resolved from its class."""
    may_preempt: bool = True
    is_replaced: bool = False
    """Whether its controller replaces the pod even if it succeeds, so that success does not lower the minimum."""
    caps_minimum: bool = False
    """Whether, while this pod has a node, its gang waits for no member that does not exist."""
    may_get_leader: bool = False
    """Whether the pod's job may be about to get a master or a launcher, although nothing says that it will."""


class _TaskGroup(Model, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    min_member: Annotated[int, Meta(ge=0, lt=2**31)]
    """KubeRay writes 0 for a worker group without `minReplicas`."""
    min_resource: Mapping[str, str | float] | None = None


class _UserInfo(Model, frozen=True):
    user: str = ""
    groups: tuple[str, ...] | None = None


def read_group_info(pod: Pod, store: Store, *, volcano_by_default: bool) -> PodGroupInfo:
    """The first convention that the pod uses decides its group. YuniKorn's labels and annotations supply the rest."""
    info = _yunikorn(pod, store)
    if (group := pod.spec.scheduling_group) is not None:
        return _kubernetes(info, pod.namespace, group.pod_group_name, store)
    if pod.spec.workload_ref is not None:
        return _workload(info, pod, store)
    if name := volcano_group(pod):
        return _volcano(info, pod, name, store)
    if name := pod.metadata.labels.get(COSCHEDULING_GROUP):
        found = store.get(CoschedulingGroup, name, pod.namespace)
        info = _in_group(info, (CoschedulingGroup, pod.namespace, name), "Coscheduling", found)
        if found is None:
            return info
        return _with_gang(info, Gang(found.spec.min_member, min_resources=_for_late_members(found.spec.min_resources)))
    if name := pod.metadata.annotations.get(_KAI_GROUP):
        return _kai(info, pod.namespace, name, store)
    if info.app.gang is None and info.role is None and (volcano_by_default or names_volcano(pod)):
        return _volcano_without_group(info, pod, store)
    return info


def uses_no_convention(pod: Pod) -> bool:
    """Whether, unless Volcano is the default, the pod's group info follows from its namespace alone."""
    spec, metadata = pod.spec, pod.metadata
    return (
        _CONVENTIONS.isdisjoint(metadata.labels)
        and _CONVENTIONS.isdisjoint(metadata.annotations)
        and spec.scheduling_group is None
        and spec.workload_ref is None
        and spec.scheduler_name != "volcano"
    )


def qualified_id(namespace: str, app: str) -> str:
    """An id with a slash always starts with the namespace of the application's pods."""
    return f"{namespace}/{app} (YuniKorn)"


def volcano_group(pod: Pod) -> str | None:
    return next(filter(None, map(pod.metadata.annotations.get, _VOLCANO_GROUP)), None)


def names_volcano(pod: Pod) -> bool:
    return pod.spec.scheduler_name == "volcano" or VOLCANO_QUEUE in pod.metadata.annotations or bool(volcano_group(pod))


def allows_preemption(thing: KubeObject) -> bool:
    """Whether a pod, its PodGroup or its PriorityClass leaves the pod open to eviction."""
    values = (
        _annotation_or_label(thing, _VOLCANO_PREEMPTABLE),
        thing.metadata.annotations.get(YUNIKORN + "allow-preemption"),
    )
    return not any(each and each.lower() in _FALSE for each in values)


def _annotation_or_label(thing: KubeObject, key: str) -> str | None:
    return thing.metadata.annotations.get(key) or thing.metadata.labels.get(key)


def _in_group(info: PodGroupInfo, reference: Reference, convention: str, found: KubeObject | None) -> PodGroupInfo:
    kind, namespace, name = reference
    app = info.app._replace(id=f"{namespace}/{name} ({convention})", gang=None)
    missing = f"its {kind.KIND} {app.id} is not among the objects" if found is None else None
    return PodGroupInfo(app, reference, preemptable=info.preemptable, gated_reason=missing or info.gated_reason)


def _with_gang(info: PodGroupInfo, gang: Gang) -> PodGroupInfo:
    if (least := min((gang.min_members, *(count for _, count in gang.roles)))) < 0:
        return info._replace(gated_reason=f"its group {info.app.id} has a minimum of {least} members")
    is_needed = gang.min_members > 1 or gang.topology or gang.indivisible or gang.min_resources
    gang = gang._replace(min_members=max(gang.min_members, 1)) if gang.min_resources else gang
    return info._replace(app=info.app._replace(gang=gang)) if is_needed else info


@lru_cache(maxsize=1024)
def charged_amounts(min_resources: Resources) -> Resources:
    """A group's `minResources` without its zeros, and without the names that no pod is charged for."""
    return Resources({name: it for name, it in min_resources.items() if it and not name.startswith(_NOT_ON_NODES)})


def _for_late_members(min_resources: Resources) -> Resources:
    """The room that is kept for a gang's late members does not include its count of pods."""
    return Resources({name: it for name, it in charged_amounts(min_resources).items() if name != "pods"})


def _kubernetes(info: PodGroupInfo, namespace: str, name: str, store: Store) -> PodGroupInfo:
    found = store.get(KubeGroup, name, namespace)
    info = _in_group(info, (KubeGroup, namespace, name), "Kubernetes", found)
    if found is None:
        return info
    spec, levels = found.spec, found.spec.scheduling_constraints.topology
    if spec.parent_composite_pod_group_name or len(levels) > 1:
        field = "a second topology" if len(levels) > 1 else "parentCompositePodGroupName"
        info = info._replace(gated_reason=f"moorage cannot honour {field} in its PodGroup {info.app.id}")
    gang = Gang(
        spec.scheduling_policy.gang.min_count or 1,
        topology=GangTopology(levels[0].key) if levels and levels[0].key else None,
    )
    may_preempt = spec.preemption_policy != "Never"
    info = info._replace(priority_class=spec.priority_class_name, priority=spec.priority, may_preempt=may_preempt)
    return _with_gang(info, gang._replace(indivisible=spec.is_disrupted_whole))


def _kai(info: PodGroupInfo, namespace: str, name: str, store: Store) -> PodGroupInfo:
    """The annotation's key has no prefix, so it may be anyone's. It counts only if there is such a PodGroup."""
    if (found := store.get(KaiGroup, name, namespace)) is None:
        return info._replace(defined_by=(KaiGroup, namespace, name))
    spec = found.spec
    sizes = sorted(each.min_member for each in spec.sub_groups)
    minimum = spec.min_member if spec.min_sub_group is None else sum(sizes[: max(spec.min_sub_group, 0)])
    info = _in_group(info, (KaiGroup, namespace, name), "KAI", found)
    return _with_gang(info._replace(priority_class=spec.priority_class_name), Gang(min(minimum, 2**31)))


def _workload(info: PodGroupInfo, pod: Pod, store: Store) -> PodGroupInfo:
    named = pod.spec.workload_ref
    assert named is not None
    found = store.get(Workload, named.name, pod.namespace)
    part = " ".join(filter(None, ("group", named.pod_group, named.pod_group_replica_key)))
    info = _in_group(info, (Workload, pod.namespace, named.name), part, found)
    if found is None:
        return info
    for group in found.spec.pod_groups:
        if group.name == named.pod_group:
            return _with_gang(info, Gang(group.policy.gang.min_count))
    return info._replace(gated_reason=f"its Workload {found.key} has no group {named.pod_group!r}")


def _volcano(info: PodGroupInfo, pod: Pod, name: str, store: Store) -> PodGroupInfo:
    found = store.get(VolcanoGroup, name, pod.namespace)
    info = _in_group(info, (VolcanoGroup, pod.namespace, name), "Volcano", found)
    queue = pod.metadata.annotations.get(VOLCANO_QUEUE) if found is None else found.spec.queue
    info = info._replace(app=info.app._replace(queue=queue or None), for_volcano=True)
    if found is None:
        return info
    spec = found.spec
    info = info._replace(
        role=_annotation_or_label(pod, VOLCANO_ROLE),
        min_resources=spec.min_resources,
        priority_class=spec.priority_class_name,
        preemptable=info.preemptable and allows_preemption(found),
    )
    roles = tuple(sorted((role, count) for role, count in spec.min_task_member.items() if count))
    # Volcano drops the minima of tasks when they add up to more than minMember.
    roles = roles if sum(count for _, count in roles) <= spec.min_member else ()
    info = _with_gang(info, Gang(spec.min_member, roles, min_resources=_for_late_members(spec.min_resources)))
    # In Volcano every PodGroup is a gang, so that its pods after the first are spare members.
    return info if info.app.gang else info._replace(app=info.app._replace(gang=Gang(1)))


def _volcano_without_group(info: PodGroupInfo, pod: Pod, store: Store) -> PodGroupInfo:
    """The group that Volcano's controller would make: one for the pod's controller, or else for the pod."""
    owner, namespace = pod.info.controller, pod.namespace
    name = f"{namespace}/{owner.name} ({owner.kind})" if owner else pod.key
    app = info.app._replace(id=name, queue=pod.metadata.annotations.get(VOLCANO_QUEUE) or None)
    info = PodGroupInfo(app, for_volcano=True, preemptable=info.preemptable, gated_reason=info.gated_reason)
    if owner is None or (kind := _OWNERS.get(owner.kind)) is None:
        return info
    info, found = info._replace(defined_by=(kind, namespace, owner.name)), store.get(kind, owner.name, namespace)
    minimum = found.metadata.annotations.get(_VOLCANO_MINIMUM, "1") if found else "1"
    if not (minimum.isdecimal() and len(minimum) < 10):
        return info._replace(gated_reason=f"{_VOLCANO_MINIMUM} of {name} is {minimum!r:.60}, not a number")
    return _with_gang(info, Gang(int(minimum)))


def _yunikorn(pod: Pod, store: Store) -> PodGroupInfo:
    labels, annotations = pod.metadata.labels, pod.metadata.annotations

    def either(key: str) -> str | None:
        return labels.get(YUNIKORN + key) or annotations.get(YUNIKORN + key)

    role, gated_reason = annotations.get(YUNIKORN + "task-group-name") or None, None
    try:
        user, groups = _user(annotations.get(YUNIKORN + "user.info", ""))
    except (msgspec.DecodeError, RecursionError) as error:
        user, groups, gated_reason = NOBODY, (), f"its annotation {YUNIKORN}user.info is malformed: {error}"
    try:
        gang = _task_groups(annotations.get(YUNIKORN + "task-groups", ""))
    except (msgspec.DecodeError, RecursionError, InputError) as error:
        gang, gated_reason = None, f"its annotation {YUNIKORN}task-groups is malformed: {error}"
    user = labels.get(YUNIKORN + "username", user) if user == NOBODY else user
    queue = either("queue") or labels.get("queue") or None
    name = either("app-id") or labels.get("applicationId") or labels.get("spark-app-selector")
    if not name:
        # Pods that name no application share one per namespace, queue, user and presence of a gang.
        parts = [queue, user != NOBODY and user, *groups, gang and "gang"]
        name = f"{pod.namespace} ({', '.join(map(str, filter(None, parts)))})" if any(parts) else pod.namespace
    if "/" in name:  # An annotation could spell the id of another namespace's PodGroup.
        name = qualified_id(pod.namespace, name)
    starts_alone = role is None or labels.get("spark-role") == "driver"
    if gang and starts_alone:
        least = gang.min_resources if role else gang.min_resources + _for_late_members(pod.demand.resources)
        gang = gang._replace(min_resources=least, late_roles=tuple(each for each, _ in gang.roles if each != role))
    tags = namespace_tags(pod.namespace, store.get(Namespace, pod.namespace))
    return PodGroupInfo(
        Application(name, queue, user, groups, tags, gang),
        role=role,
        preemptable=allows_preemption(pod),
        starts_alone=starts_alone,
        gated_reason=gated_reason,
    )


@lru_cache(maxsize=1024)
def _user(text: str) -> tuple[str, tuple[str, ...]]:
    found = msgspec.json.decode(text.encode(errors="replace") or b"{}", type=_UserInfo)
    return found.user or NOBODY, found.groups or ()


@lru_cache(maxsize=1024)
def _task_groups(text: str) -> Gang | None:
    groups = msgspec.json.decode(text.encode(errors="replace") or b"[]", type=list[_TaskGroup])
    if not groups:
        return None
    if len({group.name for group in groups}) < len(groups):
        raise msgspec.ValidationError("two task groups have one name")
    if not (roles := {group.name: group.min_member for group in groups if group.min_member}):
        raise msgspec.ValidationError("every minMember is 0")
    sizes = ((Resources(group.min_resource).items(), group.min_member) for group in groups)
    total = sum((Resources({name: amount * count for name, amount in size}) for size, count in sizes), NOTHING)
    return Gang(
        sum(roles.values()),
        tuple(sorted(roles.items())),
        min_resources=_for_late_members(total),
        late_roles=(_RAY_SUBMITTER,) if _RAY_SUBMITTER in roles else (),
        role_timeout=_TASK_GROUP_TIMEOUT,
    )


def namespace_tags(name: str, namespace: Namespace | None) -> Labels:
    """The tags that a namespace gives to the applications in it."""
    return _tags[name, NO_LABELS if namespace is None else namespace.metadata.annotations]


def _read_tags(namespace: str, annotations: Labels) -> Labels:
    tags = {tag: annotations[YUNIKORN + key] for key, tag in _NAMESPACE_TAGS.items() if YUNIKORN + key in annotations}
    return Labels(namespace=namespace, **tags)


_tags: Memo[tuple[str, Labels], Labels] = Memo(lambda key: _read_tags(*key))
