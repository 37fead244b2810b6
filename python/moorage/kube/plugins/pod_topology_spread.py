from collections.abc import Mapping, Sequence
from typing import Any

from moorage._core import Ask, Program
from moorage.errors import InputError
from moorage.framework.plugin import Context
from moorage.kube.api.index import Index
from moorage.kube.api.kinds import ReplicaSet, ReplicationController, Service, StatefulSet
from moorage.kube.api.objects import Labels, convert
from moorage.kube.api.pod_info import PodInfo
from moorage.kube.api.selectors import HOSTNAME, ZONE, LabelSelector
from moorage.kube.api.specs import SpreadConstraint
from moorage.kube.plugins.counting import CountingPlugin

_SYSTEM_DEFAULTS = (SpreadConstraint(3, HOSTNAME, "ScheduleAnyway"), SpreadConstraint(5, ZONE, "ScheduleAnyway"))
_OWNERS: Mapping[tuple[str, str], type[ReplicaSet | StatefulSet | ReplicationController]] = {
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
    ("v1", "ReplicationController"): ReplicationController,
}


class PodTopologySpread(CountingPlugin):
    """Spread pods over zones, hosts or any other label of nodes, as their `topologySpreadConstraints` say.

    A pod without any, which a Service selects or a controller owns, gets `default_constraints`. Without those it is
    spread softly over hosts and zones.
    """

    weight = 2
    watches = _followed = (Service, *_OWNERS.values())

    def __init__(self, default_constraints: Sequence[Mapping[str, Any]] | None = None) -> None:
        self._system_defaults = default_constraints is None
        self._defaults = (
            _SYSTEM_DEFAULTS if self._system_defaults else convert(default_constraints, tuple[SpreadConstraint, ...])
        )
        if any(constraint.label_selector is not None for constraint in self._defaults):
            raise InputError("a default constraint takes no labelSelector: it comes from the pod's services and owner")

    def setup(self, context: Context) -> None:
        for kind in self._followed:
            self.store.watch(kind, self._selector_changed)
        super().setup(context)
        self._services: Index[tuple[str, str, str], str, Labels] = Index()
        """The selector of each Service, under its namespace and one of its labels."""
        self._latest: tuple[PodInfo | None, Program | None] = None, None

    def _selector_changed(self, old: Any, new: Any) -> None:
        changed = new or old
        if old and new and old.spec == new.spec:
            return
        self._latest = None, None
        if isinstance(changed, Service):
            self._service_changed(old, new)
        else:
            self._engine.sign_owned_again(changed.namespace, changed.name)
        if self._has_own_sign:
            self.context.invalidate()

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if old and old.spec.selector:
            for label in old.spec.selector.items():
                self._services.discard((old.namespace, *label), old.name)
            self._engine.sign_selected_again(old.namespace, old.spec.selector)
        if new and new.spec.selector:
            # The least used label keeps each list short, even if all Services share some label.
            terms = [(new.namespace, *label) for label in new.spec.selector.items()]
            self._services.add(min(terms, key=lambda it: len(self._services.get(it, ()))), new.name, new.spec.selector)
            self._engine.sign_selected_again(new.namespace, new.spec.selector)

    def _program(self, ask: Ask) -> Program | None:
        info: PodInfo = ask.data.info
        if self._latest[0] is not info:
            self._latest = info, Program.spread(info, info.spread) if info.spread else self._default_program(info)
        return self._latest[1]

    def _default_program(self, info: PodInfo) -> Program | None:
        """Default constraints count the pods that are in all of this pod's Services and that its controller selects."""
        labels: dict[str, str] = {}
        for key, value in info.labels.items():
            for of_service in self._services.under((info.namespace, key, value)):
                if of_service.items() <= info.labels.items():
                    labels |= of_service
        reference = info.controller
        kind = _OWNERS.get((reference.api_version, reference.kind)) if reference else None
        owner = self.store.get(kind, reference.name, info.namespace) if reference and kind else None
        selector = owner.spec.selector if owner else None
        if not isinstance(selector, LabelSelector):
            labels, selector = labels | (selector or {}), None
        if not (self._defaults and (labels or selector)):
            return None
        return Program.spread(info, self._defaults, labels, selector, allow_missing=self._system_defaults)
