"""The base of plugins that read Kubernetes objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

from moorage.kube.kinds import Pod
from moorage.kube.objects import KubeObject
from moorage.kube.store import Store
from moorage.plugins.base import Context, Plugin


class KubePlugin(Plugin):
    """In its hooks `ask.data` is a `Pod` and `node.data` a `KubeNode`. The other objects are in `store`."""

    watches: ClassVar[tuple[type[KubeObject], ...]] = ()
    """The kinds in the store that its answers depend on."""

    store: Store
    """Set by the `Cluster` before `setup`, while it is still empty."""

    context: Context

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
