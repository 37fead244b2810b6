"""Which application and gang each pod belongs to, whatever the order in which pods and their groups come."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage.kube.api.kinds import Pod
from moorage.kube.batch.pod_groups import YUNIKORN, Application, Gang, Reference, Statement


class Membership(NamedTuple):
    app: Application
    role: str | None
    preemptable: bool


class _Group:
    """The pods that name one application, which may disagree about it."""

    def __init__(self) -> None:
        self.by_version: defaultdict[Application, dict[str, Pod]] = defaultdict(dict)
        self.followers: set[str] = set()
        self.waiting: set[str] = set()
        self.succeeded: dict[str, str | None] = {}
        """With their roles."""
        self.stand_ins: Counter[str | None] = Counter()
        self.gang: Gang | None = None
        """As it is defined, while `app` has what is still needed of it."""
        self.app: Application | None = None

    def pods(self) -> Iterator[Pod]:
        return (pod for pods in self.by_version.values() for pod in pods.values())

    def add(self, pod: Pod, said: Statement) -> None:
        self.by_version[said.app][pod.key] = pod
        if not said.leads:
            self.followers.add(pod.key)
        if pod.finished:
            self.succeeded[pod.key] = said.role
        elif not pod.spec.node_name:
            self.waiting.add(pod.key)

    def discard(self, key: str, said: Statement) -> None:
        del self.by_version[said.app][key]
        if not self.by_version[said.app]:
            del self.by_version[said.app]
        self.followers.discard(key)
        self.waiting.discard(key)
        self.succeeded.pop(key, None)

    def settle(self) -> Application:
        """The oldest pod decides, and one that defines a gang before one that does not."""
        app, *others = self.by_version
        if others:
            app = min(self.by_version, key=lambda it: (it.gang is None, min(map(_age, self.by_version[it].values()))))
        self.gang = app.gang
        if app.gang is None:
            return app
        # A change books every member again, and matters only to one that waits.
        if self.waiting:
            self.stand_ins = Counter(self.succeeded.values())
        return app._replace(gang=_less(app.gang, self.stand_ins) if self.followers else None)


class Memberships:
    """`read` gives a pod's statement, or None for another scheduler's pod."""

    def __init__(self, read: Callable[[Pod], Statement | None]) -> None:
        self._read = read
        self._said: dict[str, Statement] = {}
        self._groups: defaultdict[str, _Group] = defaultdict(_Group)
        self._readers: defaultdict[Reference, dict[str, Pod]] = defaultdict(dict)

    def update(self, pods: Iterable[Pod], gone: Iterable[Pod] = ()) -> list[Pod]:
        """Take note of these pods. Returns the members of every application that is no longer as it was."""
        touched = [self._forget(pod.key) for pod in gone]
        for pod in pods:
            touched += self._forget(pod.key), self._note(pod)
        moved: list[Pod] = []
        for name in dict.fromkeys(filter(None, touched)):
            if not (group := self._groups[name]).by_version:
                del self._groups[name]
                continue
            before = group.app, group.gang
            group.app = group.settle()
            if before != (group.app, group.gang):
                moved += group.pods()
        return moved

    def statement(self, pod: Pod) -> Statement | None:
        return self._said.get(pod.key)

    def membership(self, pod: Pod) -> Membership | None:
        if (said := self.statement(pod)) is None:
            return None
        app = self._groups[said.app.id].app
        assert app is not None
        return Membership(app, said.role if app.gang else None, said.preemptable)

    def hold(self, pod: Pod) -> str | None:
        """Why a pod may not be placed: what it names is missing, or cannot be honoured."""
        if (said := self.statement(pod)) is None:
            return None
        if said.hold or said.for_volcano or said.role is None:
            return said.hold
        if (gang := self._groups[said.app.id].gang) and said.role in dict(gang.roles):
            return None
        return f"no pod of application {said.app.id!r} defines its task group {said.role!r} in {YUNIKORN}task-groups"

    def readers(self, reference: Reference) -> list[Pod]:
        """The pods whose group this object defines."""
        return list(self._readers.get(reference, {}).values())

    def _note(self, pod: Pod) -> str | None:
        if (said := self._read(pod)) is None:
            return None
        if pod.finished and not (pod.status.phase == "Succeeded" and (said.reads or said.role)):
            return None
        self._said[pod.key] = said
        self._groups[said.app.id].add(pod, said)
        if said.reads:
            self._readers[said.reads][pod.key] = pod
        return said.app.id

    def _forget(self, key: str) -> str | None:
        if (said := self._said.pop(key, None)) is None:
            return None
        self._groups[said.app.id].discard(key, said)
        if said.reads:
            del self._readers[said.reads][key]
            if not self._readers[said.reads]:
                del self._readers[said.reads]
        return said.app.id


def _age(pod: Pod) -> tuple[float, str]:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else math.inf, pod.key


def _less(gang: Gang, succeeded: Counter[str | None]) -> Gang:
    """As in Volcano, members that have succeeded count towards the minimum."""
    roles = tuple((role, count - succeeded[role]) for role, count in gang.roles if count > succeeded[role])
    return Gang(max(gang.min_members - succeeded.total(), sum(count for _, count in roles), 1), roles, gang.topology)
