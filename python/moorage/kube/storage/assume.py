"""The assume cache for volumes and DRA devices: choices count as made until the API objects confirm them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.storage.node_index import MultiMap


class Choice(Protocol):
    @property
    def key(self) -> str:
        """The claim's key."""


_Need = TypeVar("_Need")
_Choice = TypeVar("_Choice", bound=Choice)
_Object = TypeVar("_Object", bound=KubeObject)


class TrackingReader:
    """Reads from the store and records each lookup as a dependency, so that the result can be invalidated."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.dependencies: set[Hashable] = set()

    def get(self, kind: type[_Object], name: str, namespace: str = "") -> _Object | None:
        self.dependencies.add((kind, namespace, name))
        return self._store.get(kind, name, namespace)


class _Assumption(NamedTuple, Generic[_Need, _Choice]):
    uid: str
    node: str
    need: _Need
    choices: tuple[_Choice, ...]


class AssumeCache(Generic[_Need, _Choice]):
    """Caches each pod's need, and the choices assumed for placed pods. All profiles of a cluster share one.

    A need is everything that the filters read about a pod, so it serves as the pod's signature. A change invalidates
    all signatures only if a pending pod's need depends on it; otherwise it invalidates only the nodes concerned.
    """

    def __init__(self, store: Store, kinds: Iterable[type[KubeObject]]) -> None:
        self.listeners: list[Callable[[str | None], None]] = []
        """Called with each node whose cached filter results are stale, or with None if all are."""
        self._store = store
        self._needs: dict[str, tuple[Pod, _Need, set[Hashable]]] = {}
        self._pods_by_dependency: MultiMap[Hashable] = MultiMap()
        self._users: Counter[str] = Counter()
        self._assumed: dict[str, _Choice] = {}
        self._pods_by_claim: MultiMap[str] = MultiMap()
        self._assumptions: dict[str, _Assumption[_Need, _Choice]] = {}
        self._unreserved: dict[str, _Assumption[_Need, _Choice]] = {}
        store.watch(Pod, self._pod_changed)
        for kind in kinds:
            store.watch(kind, self._object_changed)

    def need(self, pod: Pod) -> _Need:
        known = self._needs.get(key := pod.key)
        if known is None or known[0] is not pod:
            self._forget(key)
            reader = TrackingReader(self._store)
            known = self._needs[key] = pod, self._compute_need(pod, reader), reader.dependencies
            for dependency in reader.dependencies:
                self._pods_by_dependency.add(dependency, key)
        return known[1]

    def chosen(self, pod: str) -> tuple[_Choice, ...]:
        return self._assumptions[pod].choices if pod in self._assumptions else ()

    def reserve(self, pod: Pod, node: KubeNode, *, is_placed: bool) -> str | None:
        """Assume a pod's choices on a node, or return why not. A resubmitted pod (`is_placed`) keeps its old ones."""
        before, need = self._unreserved.pop(pod.key, None), self.need(pod)
        if is_placed:
            is_same = before is not None and (before.uid, before.node) == (pod.metadata.uid, node.name)
            choices = before.choices if before is not None and is_same else ()
        elif isinstance(found := self._choose(pod, need, node), str):
            return found
        else:
            choices = found
        self._forget(pod.key)
        self._assumptions[pod.key] = _Assumption(pod.metadata.uid, node.name, need, choices)
        for choice in choices:
            self._pods_by_claim.add(choice.key, pod.key)
            if choice.key not in self._assumed and self._is_unconfirmed(choice):
                self._assumed[choice.key] = choice
                self._mark_in_use(choice, 1)
                self._invalidate(("claim", choice.key))
        return None

    def unreserve(self, pod: Pod) -> None:
        if (assumption := self._assumptions.pop(pod.key, None)) is None:
            return
        signed = self._needs[pod.key][1] if pod.key in self._needs else assumption.need
        self._forget(pod.key)
        for choice in assumption.choices:
            self._pods_by_claim.discard(choice.key, pod.key)
            if choice.key not in self._pods_by_claim:
                self._drop_assumed(choice.key)
        current = self._store.get(Pod, pod.name, pod.namespace)
        if current is not None and not current.finished:
            self._unreserved[pod.key] = assumption
            if not current.spec.node_name and self.need(pod) != signed:
                self._notify([None])

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        """The keys of the claims that a pod names."""
        raise NotImplementedError

    def _compute_need(self, pod: Pod, reader: TrackingReader) -> _Need:
        raise NotImplementedError

    def _choose(self, pod: Pod, need: _Need, node: KubeNode) -> tuple[_Choice, ...] | str:
        raise NotImplementedError

    def _is_unconfirmed(self, choice: _Choice) -> bool:
        """Whether a choice must still be assumed: the API objects neither show it yet nor rule it out."""
        raise NotImplementedError

    def _mark_in_use(self, choice: _Choice, change: int) -> None:
        """Mark a choice's volume or devices as in use (`change` is 1) or as free again (-1)."""
        raise NotImplementedError

    def _assumed_choice(self, claim: str, reader: TrackingReader) -> tuple[_Choice | None, bool]:
        """A claim's assumed choice, and whether several pods name it, so that placing one changes the others' needs."""
        reader.dependencies.add(("claim", claim))
        return self._assumed.get(claim), self._users[claim] > 1

    def _recheck(self, claim: str) -> None:
        if claim in self._assumed and not self._is_unconfirmed(self._assumed[claim]):
            self._drop_assumed(claim)

    def _drop_assumed(self, claim: str) -> None:
        if claim in self._assumed:
            self._mark_in_use(self._assumed.pop(claim), -1)
            self._invalidate(("claim", claim))

    def _invalidate(self, dependency: Hashable) -> None:
        if pods := list(self._pods_by_dependency.get(dependency, ())):
            for pod in pods:
                self._forget(pod)
            self._notify([None])

    def _notify(self, nodes: Iterable[str | None]) -> None:
        for node in nodes:
            for listener in self.listeners:
                listener(node)

    def _forget(self, pod: str) -> None:
        for dependency in self._needs.pop(pod)[2] if pod in self._needs else ():
            self._pods_by_dependency.discard(dependency, pod)

    def _object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        self._invalidate(dependency_of(old, new))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (new is None or new.spec.node_name):
            self._forget(old.key)
        if old is not None and new is None:
            self._unreserved.pop(old.key, None)
        if not (
            (old and (old.storage or old.spec.resource_claims)) or (new and (new.storage or new.spec.resource_claims))
        ):
            return
        before, after = set(self._claims_of(old) if old else ()), set(self._claims_of(new) if new else ())
        for claim in before ^ after:
            if add_count(self._users, claim, 1 if claim in after else -1) == 2 and claim in after:
                self._invalidate(("claim", claim))


def dependency_of(old: KubeObject | None, new: KubeObject | None) -> Hashable:
    """The dependency that `TrackingReader` records for the object that has changed."""
    changed = new or old
    assert changed is not None
    return type(changed), changed.namespace, changed.name


def is_owned_by(claim: KubeObject, pod: Pod) -> bool:
    """Whether the pod is the claim's controller. Manifests have no UIDs, so there the names are compared."""
    owners = (owner for owner in claim.metadata.owner_references if owner.controller)
    return any(owner.uid == pod.metadata.uid if pod.metadata.uid else owner.name == pod.name for owner in owners)
