"""The base of the volume filters."""

from collections.abc import Hashable

from moorage._core import Ask
from moorage.framework.plugin import SKIP, Context
from moorage.kube.api.kinds import Pod
from moorage.kube.plugins.base import KubePlugin
from moorage.kube.storage.store import ClusterStore


class VolumePlugin(KubePlugin):
    store: ClusterStore

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.store.volumes.listeners.append(context.invalidate)

    def sign(self, ask: Ask) -> Hashable:
        return (self._need(ask.data) or SKIP) if ask.data.storage else SKIP

    def pre_filter(self, ask: Ask) -> str | None:
        return need if isinstance(need := self._need(ask.data), str) else None

    def _need(self, pod: Pod) -> Hashable:
        """The filter's input for a pod: falsy if every node passes, or a string with the reason if none can."""
        raise NotImplementedError
