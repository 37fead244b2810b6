"""What pods need of volumes and DRA devices. The choices for them are *assumed* in the engine's ledger of claims."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from moorage._core import Claim, Engine
from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.storage.node_index import MultiMap

Draw = tuple[str, str, int]
"""A pool of the ledger, an item in it, and an amount."""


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


class AssumeCache(Generic[_Need, _Choice]):
    """Caches each pod's need, and chooses for its claims. All profiles of a cluster share one.

    A need is everything that the filters read about a pod, so it serves as the pod's signature. A change invalidates
    all signatures only if a pending pod's need depends on it; otherwise it invalidates only the nodes concerned.

    A need does not depend on the ledger. The filters read that for each node, and the engine drops a node's answers
    when a pool that was read for it changes.
    """

    engine: Engine
    """The `Cluster` sets this while the store is still empty."""

    def __init__(self, store: Store, choice_type: type[_Choice], kinds: Iterable[type[KubeObject]]) -> None:
        self.listeners: list[Callable[[str | None], None]] = []
        """Called with each node whose cached filter results are stale, or with None if all are."""
        self._store, self._choice_type = store, choice_type
        self._needs: dict[str, tuple[Pod, _Need, set[Hashable]]] = {}
        self._pods_by_dependency: MultiMap[Hashable] = MultiMap()
        self._users: Counter[str] = Counter()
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
        return tuple(each for each in self.engine.choices(pod) or () if isinstance(each, self._choice_type))

    def choose(self, pod: Pod, node: KubeNode) -> list[Claim] | str:
        """What the pod's claims would get on a node, or why they cannot be met there. It changes nothing."""
        raise NotImplementedError

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        """The keys of the claims that a pod names."""
        raise NotImplementedError

    def _compute_need(self, pod: Pod, reader: TrackingReader) -> _Need:
        raise NotImplementedError

    def _is_unconfirmed(self, choice: _Choice) -> bool:
        """Whether a choice must still be assumed: the API objects neither show it yet nor rule it out."""
        raise NotImplementedError

    def _is_shared(self, claim: str, reader: TrackingReader) -> bool:
        """Whether several pods name a claim, so that placing one limits where the others may go."""
        reader.dependencies.add(("claim", claim))
        return self._users[claim] > 1

    def _ledger_key(self, claim: str) -> str:
        """A PVC and a ResourceClaim may have one name. The key also names a pool that changes with the choice."""
        return f"{self._choice_type.__name__}/{claim}"

    def _assumed(self, claim: str, *, for_filter_on: KubeNode | None = None) -> Claim | None:
        """The choice that the ledger has for a claim."""
        if for_filter_on is not None:
            self.engine.read_pools([self._ledger_key(claim)], for_filter_on.name)
        return self.engine.assumed_claim(self._ledger_key(claim))

    def _assume(self, choice: _Choice, node: KubeNode, draws: Sequence[Draw]) -> Claim:
        if not self._is_unconfirmed(choice):
            return Claim(choice, None, ())
        key = self._ledger_key(choice.key)
        return Claim(choice, key, [(key, node.name, 1), *draws])

    def _report(self, claim: str, draws: Sequence[Draw] = (), *, is_deleted: bool = False) -> None:
        """Tell the ledger what the API objects now say that a claim draws."""
        assumed = self._assumed(claim)
        settles = assumed is not None and not self._is_unconfirmed(assumed.choice)
        self.engine.report_claim(self._ledger_key(claim), draws, settles)
        if is_deleted:
            self.engine.forget_pool(self._ledger_key(claim))

    def _invalidate(self, dependency: Hashable) -> None:
        pods = list(self._pods_by_dependency.get(dependency, ()))
        for pod in pods:
            self._forget(pod)
        # A pod that has been placed is signed again if it ever returns to the queue.
        if any(self.engine.choices(pod) is None for pod in pods):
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
