"""The calls that `moorage kube` makes on a `Cluster`. A replay repeats them, and so gets the same decisions."""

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
OnFault = Callable[[str | None, MoorageError], None]
"""Called with the key of the pod that caused the error, or None if no pod did."""


class ClusterOptions(NamedTuple):
    """The arguments of `Cluster`."""

    config: Config | None
    plugins: Sequence[PluginSource]
    scheduler_name: str
    kube_version: str | None = None
    full_scan: bool = False

    def cluster(self, **options: Any) -> Cluster:
        return Cluster(**self._asdict(), **options)


class ClusterSession:
    """A `Cluster` built from the first lists. Each call is recorded, and errors go to `report`, not the caller."""

    def __init__(
        self, options: ClusterOptions, listed: list[KubeObject], now: float, report: OnFault, record: Record | None
    ) -> None:
        self._on_fault = report
        self._record = record or (lambda _step, _value: None)
        for each in listed:
            self._record("listed", each)
        self._record("start", now)
        self.cluster = options.cluster(workload=[it.demand for it in listed if isinstance(it, Pod) and not it.finished])
        self.cluster.scheduler.advance(now)
        # An object that raises is stored all the same, so each retry gets past one more such object.
        for _ in listed:
            try:
                self.cluster.apply_all(listed)
                break
            except MoorageError as error:
                report(error.ask if isinstance(error, PluginError) else None, error)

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
            self._on_fault(key, error)

    def schedule(self, now: float) -> tuple[list[Decision], bool]:
        """The decisions, and whether a fault cut the cycle short."""
        self._record("schedule", now)
        scheduler = self.cluster.scheduler
        try:
            scheduler.advance(max(now - scheduler.now, 0))
            return self.cluster.schedule(), False
        except PluginError as error:
            self._on_fault(error.ask, error)
            return [each for each in error.decisions if each.kind == "allocation" or each.needs_confirm], True

    def pod(self, key: str) -> Pod | None:
        namespace, _, name = key.partition("/")
        return self.cluster.store.get(Pod, name, namespace)

    def ask(self, key: str) -> Ask | None:
        try:
            return self.cluster.scheduler.find(key)
        except NotFoundError:
            return None

    def _change(self, change: Callable[[KubeObject], None], decoded: KubeObject) -> None:
        try:
            change(decoded)
        except MoorageError as error:
            culprit = error.ask if isinstance(error, PluginError) else None
            self._on_fault(culprit or (decoded.key if isinstance(decoded, Pod) else None), error)
