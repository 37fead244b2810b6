"""The base of plugins that read Kubernetes objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

from moorage.framework.plugin import Context, Plugin
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.pod_info import Shape
from moorage.kube.api.store import Store


def twin_of(pod: Pod) -> Shape | None:
    """The pod's shape, where that is all that the default plugins sign of it."""
    spec, demand = pod.spec, pod.demand
    has_claims = spec.resource_claims or (spec.volumes and pod.storage)
    return None if has_claims or demand.extended or demand.shared or spec.node_name else pod.shape


class KubePlugin(Plugin):
    """In its hooks `ask.data` is a `Pod` and `node.data` a `KubeNode`. The other objects are in `store`."""

    watches: ClassVar[tuple[type[KubeObject], ...]] = ()
    """The kinds in the store that its answers depend on."""

    store: Store
    """Set by the `Cluster` before `setup`, while it is still empty."""

    context: Context

    _twin = staticmethod(twin_of)

    def setup(self, context: Context) -> None:
        self.context = context
        for kind in self.watches:
            self.store.watch(kind, self.object_changed)

    def object_changed(self, old: Any, new: Any) -> None:
        """A watched object came, changed or went. Forget every answer and signature, unless overridden."""
        self.context.invalidate()

    def unchecked_resources(self, pod: Pod) -> Iterable[str]:
        """The resources of a pending pod for which a node need not have room."""
        return ()
