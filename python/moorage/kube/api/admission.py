"""Resolves a pod's priority from its PriorityClass, as the API server's admission does."""

from moorage.kube.api.kinds import Pod, PriorityClass
from moorage.kube.api.objects import Metadata
from moorage.kube.api.store import Store

_NO_CLASS = PriorityClass(Metadata("none"))
_SYSTEM_CLASSES = {
    name: PriorityClass(Metadata(name), value)
    for name, value in (("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000))
}


def priority_class(name: str, store: Store) -> PriorityClass | None:
    return store.get(PriorityClass, name) or _SYSTEM_CLASSES.get(name)


def default_class(store: Store) -> PriorityClass:
    defaults = (each for each in store.all(PriorityClass) if each.global_default)
    return min(defaults, key=lambda each: each.value, default=_NO_CLASS)


def priority_of(pod: Pod, store: Store) -> tuple[int, bool] | None:
    """The pod's priority and whether it may preempt, or None if the PriorityClass that it names is missing."""
    spec = pod.spec
    if spec.priority is not None:
        return spec.priority, spec.preemption_policy != "Never"
    found = priority_class(spec.priority_class_name, store) if spec.priority_class_name else default_class(store)
    return None if found is None else (found.value, (spec.preemption_policy or found.preemption_policy) != "Never")
