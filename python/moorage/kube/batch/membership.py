"""Which application and gang each pod belongs to, whatever the order in which pods and their groups come."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from moorage.kube.api.index import Index
from moorage.kube.api.kinds import Pod, PriorityClass
from moorage.kube.api.objects import NOTHING
from moorage.kube.batch.pod_groups import (
    ALL_PRESENT,
    YUNIKORN,
    Application,
    Gang,
    PodGroupInfo,
    QueueRequest,
    Reference,
    qualified_id,
)
from moorage.kube.batch.succeeded import DeletedSuccesses
from moorage.kube.batch.topology import NO_SLICE, GangTopology, describe

_LEADER_SECONDS = 10
"""An operator creates a job's master or launcher within this time of its last worker, unless it waits for them."""


class Membership(Struct, frozen=True, gc=False):
    app: Application
    role: str | None
    preemptable: bool
    rank: int | None = None
    subgroup: str | None = None
    is_sole_member: bool = False
    """Whether the pod is all of a gang that is submitted as none."""


class _Group:
    """The pods that name one application. They may disagree on its queue, user or gang."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.pods_by_app: defaultdict[Application, dict[str, Pod]] = defaultdict(dict)
        self.gang_members: set[str] = set()
        self.pending: set[str] = set()
        self.succeeded: dict[str, str | None] = {}
        """The role of each pod that has succeeded."""
        self.not_awaited: Counter[str | None] = Counter()
        """By role, the members that have succeeded, or that do not exist while the minimum is capped."""
        self.staying: dict[str, str | None] = {}
        """The role of each pod that is replaced when it ends, and is not being deleted."""
        self.capping: set[str] = set()
        """The pods that cap the minimum, and have a node."""
        self.before_leader: set[str] = set()
        """The pending pods whose job may be about to get a master or a launcher."""
        self.gang: Gang | None = None
        """The gang as defined. `app.gang` is this gang less the members that are not awaited."""
        self.app: Application | None = None

    def pods(self) -> Iterator[Pod]:
        return (pod for pods in self.pods_by_app.values() for pod in pods.values())

    def add(self, pod: Pod, info: PodGroupInfo, finished: bool) -> None:
        self.pods_by_app[info.app][pod.key] = pod
        if not info.starts_alone:
            self.gang_members.add(pod.key)
        if finished:
            self.succeeded[pod.key] = info.role
        elif not pod.spec.node_name:
            self.pending.add(pod.key)
            if info.may_get_leader:
                self.before_leader.add(pod.key)
        if info.is_replaced and not pod.terminating:
            self.staying[pod.key] = info.role
            if info.caps_minimum and pod.spec.node_name:
                self.capping.add(pod.key)

    def discard(self, key: str, info: PodGroupInfo) -> None:
        pods = self.pods_by_app[info.app]
        del pods[key]
        if not pods:
            del self.pods_by_app[info.app]
        self.gang_members.discard(key)
        self.pending.discard(key)
        self.succeeded.pop(key, None)
        self.staying.pop(key, None)
        self.capping.discard(key)
        self.before_leader.discard(key)

    def resolve(self, deleted: Counter[str | None]) -> Application:
        """Choose among the pods' definitions: the one that asks most of a gang, and then that of the oldest pod.

        `deleted` are the roles of the members that have succeeded and have no pod any more.
        """
        app, *others = self.pods_by_app
        if others:
            most = max(map(_strictness, self.pods_by_app))
            app, *others = (it for it in self.pods_by_app if _strictness(it) == most)
        if others:
            app = min(app, *others, key=lambda it: min(map(_age, self.pods_by_app[it].values())))
        if app.gang and app.gang.min_members == ALL_PRESENT:
            minimum = self.gang.min_members if self.gang and not self.pending else len(self.gang_members)
            app = app._replace(gang=app.gang._replace(min_members=minimum))
        self.gang = app.gang
        if app.gang is None:
            return app
        pods = sum(map(len, self.pods_by_app.values()))
        if len(self.before_leader) == pods and not deleted:
            return app._replace(gang=_with_possible_leader(app.gang))
        # A lone pod is scheduled as its gang would be, and more cheaply.
        if pods == 1 and _is_all_of(app.gang, next(self.pods())):
            return app._replace(gang=None)
        # A new minimum resubmits every member and matters only to pending ones, so recount only if there are some.
        if self.pending:
            self.not_awaited = Counter(self.succeeded.values()) + deleted
            if self.capping:
                self.not_awaited |= _absent(app.gang, Counter(self.staying.values()))
        is_needed = self.gang_members or app.gang.late_roles
        return app._replace(gang=_minus_not_awaited(app.gang, self.not_awaited) if is_needed else None)


class Memberships:
    """Groups pods into applications. `read` returns a pod's group info, or None for another scheduler's pod."""

    def __init__(self, read: Callable[[Pod], PodGroupInfo | None]) -> None:
        self._read = read
        self._infos: dict[str, PodGroupInfo] = {}
        self._groups: dict[str, _Group] = {}
        self._qualified: set[str] = set()
        """The ids that have been given their namespace because another namespace had the plain one."""
        self._pods_by_reference: Index[Reference, str, Pod] = Index()
        self.pods_by_queue_request: Index[QueueRequest, str, Pod] = Index()
        self.deleted_successes = DeletedSuccesses()
        self._completed: set[str] = set()
        """The members that have succeeded of themselves. One that is being deleted may also exit with 0."""

    def update(self, pods: Iterable[Pod]) -> list[Pod]:
        """Record pods anew. Returns the members of every application whose definition has changed."""
        touched: list[str | None] = []
        for pod in pods:
            touched += self._forget(pod.key), self._record(pod)
        return [pod for name in dict.fromkeys(touched) if name for pod in self._resolve(name)]

    def update_one(self, key: str, pod: Pod | None) -> Sequence[Pod]:
        """Like `update` for one pod, which is None if it is deleted."""
        if key in self._completed and (pod is None or not pod.finished):
            self._note_deleted_success(key)
        before = self._forget(key) if key in self._infos else None
        after = None if pod is None else self._record(pod)
        moved = self._resolve(before) if before and before != after else ()
        if after and (more := self._resolve(after)):
            return (*moved, *more)
        return moved

    def add_replica(self, pod: Pod, original: Pod) -> bool:
        """Put a new running pod in its original's application. Returns False if it needs `update_one` instead."""
        info = self._infos[original.key]
        if info.defined_by or info.for_volcano or info.queue_request or info.app.gang or info.role:
            return False
        own, other = pod.metadata, original.metadata
        if (own.annotations is not other.annotations or own.labels is not other.labels) and self._read(pod) != info:
            return False
        if len(by_app := self._groups[info.app.id].pods_by_app) > 1:
            return False
        self._infos[pod.key] = info
        for pods in by_app.values():
            pods[pod.key] = pod
        return True

    def group_info(self, pod: Pod) -> PodGroupInfo | None:
        return self._infos.get(pod.key)

    def namespace_of(self, app: str) -> str | None:
        return group.namespace if (group := self._groups.get(app)) else None

    def membership(self, pod: Pod) -> Membership | None:
        if (info := self._infos.get(pod.key)) is None:
            return None
        app = self._groups[info.app.id].app
        assert app is not None
        if (topology := _topology(app)) is None:
            is_sole_member = app.gang is None and self._groups[info.app.id].gang is not None
            return Membership(app, info.role if app.gang else None, info.preemptable, is_sole_member=is_sole_member)
        own = _topology(info.app)
        subgroup = info.subgroup or (NO_SLICE if topology.slices and not (own and own.slices) else None)
        return Membership(app, info.role, info.preemptable, info.rank, subgroup)

    def gated_reason(self, pod: Pod) -> str | None:
        """Why a pod is gated: the group or queue that it names is missing, invalid or unsupported."""
        if (info := self.group_info(pod)) is None:
            return None
        if not info.gated_reason and (own := _topology(info.app)) and own.requirements:
            gang = self._groups[info.app.id].gang
            if gang and gang.topology and gang.topology.requirements != own.requirements:
                return f"it requires {describe(own)}, and the rest of its group {describe(gang.topology)}"
        if info.gated_reason or info.for_volcano or info.role is None:
            return info.gated_reason
        # As in YuniKorn, a pod that is in none of the task groups is an ordinary one. Spark relies on that.
        if self._groups[info.app.id].gang:
            return None
        return f"no pod of application {info.app.id!r} defines its task group {info.role!r} in {YUNIKORN}task-groups"

    def pods_naming(self, reference: Reference) -> list[Pod]:
        """The pods whose group this object defines, or gives its priority to."""
        return self._pods_by_reference.under(reference)

    def _resolve(self, name: str) -> Sequence[Pod]:
        """Settle a group's application. Returns its members if that has changed."""
        if not (group := self._groups[name]).pods_by_app:
            del self._groups[name]
            self._qualified.discard(name)
            self.deleted_successes.last_pod_left(name, group.gang)
            return ()
        if group.gang is None and len(group.pods_by_app) == 1 and group.app is next(iter(group.pods_by_app)):
            return ()
        before = group.app, group.gang
        group.app = group.resolve(self.deleted_successes.by_role(name))
        return () if before == (group.app, group.gang) else list(group.pods())

    def _note_deleted_success(self, key: str) -> None:
        self._completed.remove(key)
        if (info := self._infos.get(key)) and (gang := self._groups[info.app.id].gang):
            self.deleted_successes.add(info.app.id, key, info.role, gang, info.defined_by)

    def _record(self, pod: Pod) -> str | None:
        if (info := self._read(pod)) is None:
            return None
        if (finished := pod.finished) and not _counts_as_success(pod, info):
            return None
        group = self._groups.get(info.app.id)
        if group is None or group.namespace != pod.namespace or self._qualified:
            info, group = self._own_group(info, pod.namespace)
        self._infos[pod.key] = info
        group.add(pod, info, finished)
        self.deleted_successes.pod_returned(info.app.id, pod.key)
        if finished and not pod.terminating:
            self._completed.add(pod.key)
        if info.defined_by:
            self._pods_by_reference.add(info.defined_by, pod.key, pod)
        if info.priority_class:
            self._pods_by_reference.add((PriorityClass, "", info.priority_class), pod.key, pod)
        if info.queue_request:
            self.pods_by_queue_request.add(info.queue_request, pod.key, pod)
        return info.app.id

    def _own_group(self, info: PodGroupInfo, namespace: str) -> tuple[PodGroupInfo, _Group]:
        """A tenant chooses YuniKorn's ids freely, and must not join another tenant's application or queue by one."""
        name, qualified = info.app.id, qualified_id(namespace, info.app.id)
        if qualified in self._qualified or self.namespace_of(name) not in (None, namespace):
            self._qualified.add(name := qualified)
            info = info._replace(app=info.app._replace(id=name))
        if name not in self._groups:
            self._groups[name] = _Group(namespace)
        return info, self._groups[name]

    def _forget(self, key: str) -> str | None:
        if (info := self._infos.pop(key, None)) is None:
            return None
        self._groups[info.app.id].discard(key, info)
        if info.defined_by:
            self._pods_by_reference.discard(info.defined_by, key)
        if info.priority_class:
            self._pods_by_reference.discard((PriorityClass, "", info.priority_class), key)
        if info.queue_request:
            self.pods_by_queue_request.discard(info.queue_request, key)
        return info.app.id


def _topology(app: Application) -> GangTopology | None:
    return app.gang.topology if app.gang else None


def _strictness(app: Application) -> tuple[bool, ...]:
    gang, topology = app.gang, _topology(app)
    return gang is not None, topology is not None, bool(topology and topology.requirements), bool(gang and gang.roles)


def _is_all_of(gang: Gang, pod: Pod) -> bool:
    has_enough = all(pod.demand.resources.get(name, 0) >= amount for name, amount in gang.min_resources.items())
    return has_enough and gang == Gang(1, min_resources=gang.min_resources)


def _age(pod: Pod) -> tuple[float, str]:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else math.inf, pod.key


def _counts_as_success(pod: Pod, info: PodGroupInfo) -> bool:
    return pod.status.phase == "Succeeded" and bool(info.defined_by or info.role) and not info.is_replaced


def _with_possible_leader(gang: Gang) -> Gang:
    """The leader is counted on top of the minimum, so that the workers still need all of that if no leader comes."""
    return gang._replace(min_members=gang.min_members + 1, roles=(("leader pod", 1),), role_timeout=_LEADER_SECONDS)


def _absent(gang: Gang, present: Counter[str | None]) -> Counter[str | None]:
    """By role, the members of the minimum that do not exist. Those of late roles are still expected."""
    absent: Counter[str | None] = Counter({role: count for role, count in gang.roles if role not in gang.late_roles})
    return absent - present


def _minus_not_awaited(gang: Gang, not_awaited: Counter[str | None]) -> Gang:
    """Members that have succeeded count towards the minimum, as in Volcano, and so do absent Ray workers."""
    roles = tuple((role, count - not_awaited[role]) for role, count in gang.roles if count > not_awaited[role])
    least = max(gang.min_members - not_awaited.total(), sum(count for _, count in roles), 1)
    return gang._replace(
        min_members=least,
        roles=roles,
        min_resources=NOTHING if not_awaited.total() else gang.min_resources,
        late_roles=tuple(role for role, _ in roles if role in gang.late_roles),
    )
