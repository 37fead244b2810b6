"""What volumes and devices share: a pod's needs, and the choices that are assumed until the objects show them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.storage.node_index import Groups


class Choice(Protocol):
    @property
    def key(self) -> str:
        """That of the claim."""


_Need = TypeVar("_Need")
_Choice = TypeVar("_Choice", bound=Choice)
_Object = TypeVar("_Object", bound=KubeObject)


class Reader:
    """Looks objects up, and notes the facts that an answer rests on."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.facts: set[Hashable] = set()

    def get(self, kind: type[_Object], name: str, namespace: str = "") -> _Object | None:
        self.facts.add((kind, namespace, name))
        return self._store.get(kind, name, namespace)


class _Holding(NamedTuple, Generic[_Need, _Choice]):
    uid: str
    node: str
    need: _Need
    choices: tuple[_Choice, ...]


class ClaimLedger(Generic[_Need, _Choice]):
    """One for a cluster, whatever its profiles.

    A need holds all that filters know of a pod, and so serves as a signature. A change outdates every signature only
    if a waiting pod's need rests on it; otherwise it outdates the nodes that it concerns.
    """

    def __init__(self, store: Store, kinds: Iterable[type[KubeObject]]) -> None:
        self.listeners: list[Callable[[str | None], None]] = []
        """Told of each node whose answers are outdated, or of None when all are."""
        self._store = store
        self._needs: dict[str, tuple[Pod, _Need, set[Hashable]]] = {}
        self._pods_by_fact: Groups[Hashable] = Groups()
        self._users: Counter[str] = Counter()
        self._assumed: dict[str, _Choice] = {}
        self._holders: Groups[str] = Groups()
        self._holdings: dict[str, _Holding[_Need, _Choice]] = {}
        self._given_up: dict[str, _Holding[_Need, _Choice]] = {}
        store.watch(Pod, self._pod_changed)
        for kind in kinds:
            store.watch(kind, self._object_changed)

    def need(self, pod: Pod) -> _Need:
        known = self._needs.get(key := pod.key)
        if known is None or known[0] is not pod:
            self._forget(key)
            reader = Reader(self._store)
            known = self._needs[key] = pod, self._work_out(pod, reader), reader.facts
            for fact in reader.facts:
                self._pods_by_fact.add(fact, key)
        return known[1]

    def chosen(self, pod: str) -> tuple[_Choice, ...]:
        return self._holdings[pod].choices if pod in self._holdings else ()

    def reserve(self, pod: Pod, node: KubeNode, *, is_placed: bool) -> str | None:
        """Choose for a pod, or say why not. One that `is_placed` is only being booked again, and keeps what it had."""
        before, need = self._given_up.pop(pod.key, None), self.need(pod)
        if is_placed:
            is_same = before is not None and (before.uid, before.node) == (pod.metadata.uid, node.name)
            choices = before.choices if before is not None and is_same else ()
        elif isinstance(found := self._choose(pod, need, node), str):
            return found
        else:
            choices = found
        self._forget(pod.key)
        self._holdings[pod.key] = _Holding(pod.metadata.uid, node.name, need, choices)
        for choice in choices:
            self._holders.add(choice.key, pod.key)
            if choice.key not in self._assumed and self._is_open(choice):
                self._assumed[choice.key] = choice
                self._count(choice, 1)
                self._outdate(("claim", choice.key))
        return None

    def unreserve(self, pod: Pod) -> None:
        if (holding := self._holdings.pop(pod.key, None)) is None:
            return
        signed = self._needs[pod.key][1] if pod.key in self._needs else holding.need
        self._forget(pod.key)
        for choice in holding.choices:
            self._holders.discard(choice.key, pod.key)
            if choice.key not in self._holders:
                self._withdraw(choice.key)
        current = self._store.get(Pod, pod.name, pod.namespace)
        if current is not None and not current.finished:
            self._given_up[pod.key] = holding
            if not current.spec.node_name and self.need(pod) != signed:
                self._tell([None])

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        """The keys of the claims that a pod names."""
        raise NotImplementedError

    def _work_out(self, pod: Pod, reader: Reader) -> _Need:
        raise NotImplementedError

    def _choose(self, pod: Pod, need: _Need, node: KubeNode) -> tuple[_Choice, ...] | str:
        raise NotImplementedError

    def _is_open(self, choice: _Choice) -> bool:
        """Whether the objects neither show the choice yet nor rule it out."""
        raise NotImplementedError

    def _count(self, choice: _Choice, change: int) -> None:
        """Take what a choice uses, or with -1 give it back."""
        raise NotImplementedError

    def _assumption(self, claim: str, reader: Reader) -> tuple[_Choice | None, bool]:
        """And whether other pods name the claim, so that their placement may change this one's need in mid-cycle."""
        reader.facts.add(("claim", claim))
        return self._assumed.get(claim), self._users[claim] > 1

    def _review(self, claim: str) -> None:
        if claim in self._assumed and not self._is_open(self._assumed[claim]):
            self._withdraw(claim)

    def _withdraw(self, claim: str) -> None:
        if claim in self._assumed:
            self._count(self._assumed.pop(claim), -1)
            self._outdate(("claim", claim))

    def _outdate(self, fact: Hashable) -> None:
        if pods := list(self._pods_by_fact.get(fact, ())):
            for pod in pods:
                self._forget(pod)
            self._tell([None])

    def _tell(self, nodes: Iterable[str | None]) -> None:
        for node in nodes:
            for listener in self.listeners:
                listener(node)

    def _forget(self, pod: str) -> None:
        for fact in self._needs.pop(pod)[2] if pod in self._needs else ():
            self._pods_by_fact.discard(fact, pod)

    def _object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        self._outdate(fact_of(old, new))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (new is None or new.spec.node_name):
            self._forget(old.key)
        if old is not None and new is None:
            self._given_up.pop(old.key, None)
        before, after = (set(self._claims_of(pod)) if pod else set() for pod in (old, new))
        for claim in before ^ after:
            self._users[claim] += 1 if claim in after else -1
            if claim in after and self._users[claim] == 2:
                self._outdate(("claim", claim))
            elif not self._users[claim]:
                del self._users[claim]


def fact_of(old: KubeObject | None, new: KubeObject | None) -> Hashable:
    """What a `Reader` notes of the object that has changed."""
    changed = new or old
    assert changed is not None
    return type(changed), changed.namespace, changed.name


def is_made_for(claim: KubeObject, pod: Pod) -> bool:
    """By UID, or by name for manifests, which have none."""
    owners = (owner for owner in claim.metadata.owner_references if owner.controller)
    return any(owner.uid == pod.metadata.uid if pod.metadata.uid else owner.name == pod.name for owner in owners)
