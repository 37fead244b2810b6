"""All that the live driver tells a `Cluster`. A recording holds the same calls, so a replay decides alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from moorage._core import Ask, Decision
from moorage.config import Config
from moorage.errors import MoorageError, NotFoundError, PluginError
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.cluster.cluster import Cluster
from moorage.loader.specs import PluginSource

Record = Callable[[str, Any], None]
Fault = Callable[[str | None, MoorageError], None]
"""Called with the key of the pod that is to blame, if one is."""


class Policy(NamedTuple):
    """The arguments of `Cluster`."""

    config: Config | None
    plugins: Sequence[PluginSource]
    scheduler_name: str
    kube_version: str | None = None
    full_scan: bool = False

    def cluster(self, **options: Any) -> Cluster:
        return Cluster(**self._asdict(), **options)


class Mirror:
    """Starts from the objects of the first lists. A fault over one object is reported, and stops nothing else."""

    def __init__(
        self, policy: Policy, listed: Sequence[KubeObject], now: float, fault: Fault, record: Record | None = None
    ) -> None:
        self._fault = fault
        self._record = record or (lambda _step, _value: None)
        for each in listed:
            self._record("listed", each)
        self._record("start", now)
        self.cluster = policy.cluster(workload=[it.demand for it in listed if isinstance(it, Pod) and not it.finished])
        self.cluster.scheduler.advance(now)
        # An object that faults stays in the store, so each round gets past one more.
        for _ in listed:
            try:
                self.cluster.apply_all(listed)
                break
            except MoorageError as error:
                fault(error.ask if isinstance(error, PluginError) else None, error)

    def apply(self, new: KubeObject) -> None:
        if self.cluster.store.get(type(new), new.name, new.namespace) != new:
            self._record("apply", new)
            self._change(self.cluster.apply, new)

    def delete(self, old: KubeObject) -> None:
        self._record("delete", old)
        self._change(self.cluster.delete, old)

    def refuse(self, key: str, reason: str) -> None:
        self._record("refuse", [key, reason])
        try:
            self.cluster.scheduler.refuse(key, reason)
        except PluginError as error:
            self._fault(key, error)

    def schedule(self, now: float) -> tuple[list[Decision], bool]:
        """The decisions, and whether a fault cut the cycle short."""
        self._record("schedule", now)
        scheduler = self.cluster.scheduler
        try:
            scheduler.advance(max(now - scheduler.now, 0))
            return self.cluster.schedule(), False
        except PluginError as error:
            self._fault(error.ask, error)
            return [each for each in error.decisions if each.kind == "allocation" or each.needs_confirm], True

    def pod(self, key: str) -> Pod | None:
        namespace, _, name = key.partition("/")
        return self.cluster.store.get(Pod, name, namespace)

    def ask(self, key: str) -> Ask | None:
        try:
            return self.cluster.scheduler.find(key)
        except NotFoundError:
            return None

    def _change(self, change: Callable[[KubeObject], None], thing: KubeObject) -> None:
        try:
            change(thing)
        except MoorageError as error:
            blamed = error.ask if isinstance(error, PluginError) else None
            self._fault(blamed or (thing.key if isinstance(thing, Pod) else None), error)
