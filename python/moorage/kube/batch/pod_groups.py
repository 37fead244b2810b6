"""What a pod says of its application, queue and gang, in the words of Volcano, Coscheduling, Kubernetes or YuniKorn."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from moorage._core import Resources
from moorage.kube.api.batch_kinds import CoschedulingGroup, KubeGroup, VolcanoGroup, Workload
from moorage.kube.api.kinds import Namespace, Pod, ReplicaSet, StatefulSet
from moorage.kube.api.objects import NO_LABELS, NOTHING, KubeObject, Labels, Model
from moorage.kube.api.specs import Positive
from moorage.kube.api.store import Store

YUNIKORN = "yunikorn.apache.org/"
NOBODY = "nobody"
GROUP_KINDS = (VolcanoGroup, CoschedulingGroup, KubeGroup, Workload, ReplicaSet, StatefulSet)
"""The kinds that can define a gang."""

_VOLCANO_GROUP = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
_VOLCANO_ROLE = "volcano.sh/task-spec"
_VOLCANO_PREEMPTABLE = "volcano.sh/preemptable"
_COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
_OWNERS: Mapping[str, type[KubeObject]] = {"ReplicaSet": ReplicaSet, "StatefulSet": StatefulSet}
_NAMESPACE_TAGS = {
    "parentqueue": "namespace.parentqueue",
    "namespace.quota": "namespace.resourcequota",
    "namespace.guaranteed": "namespace.resourceguaranteed",
    "namespace.maxApps": "namespace.resourcemaxapps",
}
_FALSE = ("0", "f", "false")

Reference = tuple[type[KubeObject], str, str]
"""A kind, a namespace and a name."""


class Gang(NamedTuple):
    min_members: int
    roles: tuple[tuple[str, int], ...] = ()
    topology: str | None = None


class Application(NamedTuple):
    """The arguments of `Scheduler.add_app`."""

    id: str
    queue: str | None = None
    user: str = NOBODY
    groups: tuple[str, ...] = ()
    tags: Labels = NO_LABELS
    gang: Gang | None = None


class Statement(NamedTuple):
    """What one pod, with the objects that it names, says."""

    app: Application
    reads: Reference | None = None
    """The object that defines its group, whether or not it is there."""
    role: str | None = None
    for_volcano: bool = False
    """Its queue is the name of a Queue object."""
    min_resources: Resources = NOTHING
    priority_class: str = ""
    preemptable: bool = True
    leads: bool = False
    """It need not wait for the gang, whose other pods it may have yet to create."""
    hold: str | None = None
    """Why it may not be placed."""
    note: str | None = None


class _TaskGroup(Model, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    min_member: Positive


class _UserInfo(Model, frozen=True):
    user: str = ""
    groups: tuple[str, ...] | None = None


def read_statement(pod: Pod, store: Store, *, volcano_by_default: bool) -> Statement:
    """The first convention that the pod uses decides its group. YuniKorn's words fill in what that leaves open."""
    said = _yunikorn(pod, store)
    if (group := pod.spec.scheduling_group) is not None:
        return _kubernetes(said, pod.namespace, group.pod_group_name, store)
    if pod.spec.workload_ref is not None:
        return _workload(said, pod, store)
    if name := volcano_group(pod):
        return _volcano(said, pod, name, store)
    if name := pod.metadata.labels.get(_COSCHEDULING_GROUP):
        found = store.get(CoschedulingGroup, name, pod.namespace)
        said = _in_group(said, (CoschedulingGroup, pod.namespace, name), "Coscheduling", found)
        return said if found is None else _with_gang(said, Gang(found.spec.min_member))
    if said.app.gang is None and said.role is None and (volcano_by_default or names_volcano(pod)):
        return _volcano_without_group(said, pod, store)
    return said


def volcano_group(pod: Pod) -> str | None:
    return next(filter(None, map(pod.metadata.annotations.get, _VOLCANO_GROUP)), None)


def names_volcano(pod: Pod) -> bool:
    return (
        pod.spec.scheduler_name == "volcano" or _VOLCANO_QUEUE in pod.metadata.annotations or bool(volcano_group(pod))
    )


def allows_preemption(thing: KubeObject) -> bool:
    """Whether a pod, its PodGroup or its PriorityClass leaves the pod open to eviction."""
    said = (
        _annotation_or_label(thing, _VOLCANO_PREEMPTABLE),
        thing.metadata.annotations.get(YUNIKORN + "allow-preemption"),
    )
    return not any(each and each.lower() in _FALSE for each in said)


def _annotation_or_label(thing: KubeObject, key: str) -> str | None:
    return thing.metadata.annotations.get(key) or thing.metadata.labels.get(key)


def _in_group(said: Statement, reference: Reference, convention: str, found: KubeObject | None) -> Statement:
    kind, namespace, name = reference
    app = said.app._replace(id=f"{namespace}/{name} ({convention})", gang=None)
    missing = f"its {kind.KIND} {app.id} is not among the objects" if found is None else None
    return Statement(app, reference, preemptable=said.preemptable, hold=missing or said.hold)


def _with_gang(said: Statement, gang: Gang) -> Statement:
    if (least := min((gang.min_members, *(count for _, count in gang.roles)))) < 0:
        return said._replace(hold=f"its group {said.app.id} has a minimum of {least} members")
    return said._replace(app=said.app._replace(gang=gang)) if gang.min_members > 1 or gang.topology else said


def _kubernetes(said: Statement, namespace: str, name: str, store: Store) -> Statement:
    found = store.get(KubeGroup, name, namespace)
    said = _in_group(said, (KubeGroup, namespace, name), "Kubernetes", found)
    if found is None:
        return said
    spec, levels = found.spec, found.spec.scheduling_constraints.topology
    if spec.parent_composite_pod_group_name or len(levels) > 1:
        field = "a second topology" if len(levels) > 1 else "parentCompositePodGroupName"
        said = said._replace(hold=f"moorage cannot honour {field} in its PodGroup {said.app.id}")
    gang = Gang(spec.scheduling_policy.gang.min_count or 1, topology=levels[0].key if levels else None)
    return _with_gang(said._replace(priority_class=spec.priority_class_name), gang)


def _workload(said: Statement, pod: Pod, store: Store) -> Statement:
    named = pod.spec.workload_ref
    assert named is not None
    found = store.get(Workload, named.name, pod.namespace)
    part = " ".join(filter(None, ("group", named.pod_group, named.pod_group_replica_key)))
    said = _in_group(said, (Workload, pod.namespace, named.name), part, found)
    if found is None:
        return said
    for group in found.spec.pod_groups:
        if group.name == named.pod_group:
            return _with_gang(said, Gang(group.policy.gang.min_count))
    return said._replace(hold=f"its Workload {found.key} has no group {named.pod_group!r}")


def _volcano(said: Statement, pod: Pod, name: str, store: Store) -> Statement:
    found = store.get(VolcanoGroup, name, pod.namespace)
    said = _in_group(said, (VolcanoGroup, pod.namespace, name), "Volcano", found)
    queue = pod.metadata.annotations.get(_VOLCANO_QUEUE) if found is None else found.spec.queue
    said = said._replace(app=said.app._replace(queue=queue or None), for_volcano=True)
    if found is None:
        return said
    spec = found.spec
    said = said._replace(
        role=_annotation_or_label(pod, _VOLCANO_ROLE),
        min_resources=spec.min_resources,
        priority_class=spec.priority_class_name,
        preemptable=said.preemptable and allows_preemption(found),
    )
    if spec.sub_group_policy or (spec.network_topology and spec.network_topology.mode == "hard"):
        field = "subGroupPolicy" if spec.sub_group_policy else "a hard networkTopology"
        said = said._replace(hold=f"moorage cannot honour {field} in its PodGroup {said.app.id}")
    elif spec.network_topology:
        said = said._replace(note=f"The soft networkTopology of PodGroup {found.key} is not followed.")
    roles = tuple(sorted((role, count) for role, count in spec.min_task_member.items() if count))
    # Volcano drops the minima of tasks when they add up to more than minMember.
    return _with_gang(said, Gang(spec.min_member, roles if sum(n for _, n in roles) <= spec.min_member else ()))


def _volcano_without_group(said: Statement, pod: Pod, store: Store) -> Statement:
    """The group that Volcano's controller would make: one for the pod's controller, or else for the pod."""
    owner, namespace = pod.shape.controller, pod.namespace
    name = f"{namespace}/{owner.name} ({owner.kind})" if owner else pod.key
    app = said.app._replace(id=name, queue=pod.metadata.annotations.get(_VOLCANO_QUEUE) or None)
    said = Statement(app, for_volcano=True, preemptable=said.preemptable, hold=said.hold)
    if owner is None or (kind := _OWNERS.get(owner.kind)) is None:
        return said
    said, found = said._replace(reads=(kind, namespace, owner.name)), store.get(kind, owner.name, namespace)
    minimum = found.metadata.annotations.get(_VOLCANO_MINIMUM, "1") if found else "1"
    if not (minimum.isdecimal() and len(minimum) < 10):
        return said._replace(hold=f"{_VOLCANO_MINIMUM} of {name} is {minimum!r:.60}, not a number")
    return _with_gang(said, Gang(int(minimum)))


def _yunikorn(pod: Pod, store: Store) -> Statement:
    labels, annotations = pod.metadata.labels, pod.metadata.annotations

    def either(key: str) -> str | None:
        return labels.get(YUNIKORN + key) or annotations.get(YUNIKORN + key)

    role, hold = annotations.get(YUNIKORN + "task-group-name") or None, None
    try:
        user, groups = _user(annotations.get(YUNIKORN + "user.info", ""))
    except (msgspec.DecodeError, RecursionError) as error:
        user, groups, hold = NOBODY, (), f"its annotation {YUNIKORN}user.info is malformed: {error}"
    try:
        gang = _task_groups(annotations.get(YUNIKORN + "task-groups", ""))
    except (msgspec.DecodeError, RecursionError) as error:
        gang, hold = None, f"its annotation {YUNIKORN}task-groups is malformed: {error}"
    user = labels.get(YUNIKORN + "username", user) if user == NOBODY else user
    queue = either("queue") or labels.get("queue") or None
    name = either("app-id") or labels.get("applicationId") or labels.get("spark-app-selector")
    if not name:
        # Pods that name no application share one, but not with those of another queue, user or gang.
        apart = [queue, user != NOBODY and user, *groups, gang and "gang"]
        name = f"{pod.namespace} ({', '.join(map(str, filter(None, apart)))})" if any(apart) else pod.namespace
    namespace = store.get(Namespace, pod.namespace)
    tags = _tags(pod.namespace, namespace.metadata.annotations if namespace else NO_LABELS)
    return Statement(
        Application(name, queue, user, groups, tags, gang),
        role=role,
        preemptable=allows_preemption(pod),
        leads=role is None or labels.get("spark-role") == "driver",
        hold=hold,
    )


@lru_cache(maxsize=1024)
def _user(text: str) -> tuple[str, tuple[str, ...]]:
    info = msgspec.json.decode(text.encode(errors="replace") or b"{}", type=_UserInfo)
    return info.user or NOBODY, info.groups or ()


@lru_cache(maxsize=1024)
def _task_groups(text: str) -> Gang | None:
    groups = msgspec.json.decode(text.encode(errors="replace") or b"[]", type=list[_TaskGroup])
    roles = {group.name: group.min_member for group in groups}
    if len(roles) < len(groups):
        raise msgspec.ValidationError("two task groups have one name")
    return Gang(sum(roles.values()), tuple(sorted(roles.items()))) if roles else None


@lru_cache(maxsize=1024)
def _tags(namespace: str, annotations: Labels) -> Labels:
    said = {tag: annotations[YUNIKORN + key] for key, tag in _NAMESPACE_TAGS.items() if YUNIKORN + key in annotations}
    return Labels(namespace=namespace, **said)
