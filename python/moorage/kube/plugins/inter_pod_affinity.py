from moorage._core import Ask, Program
from moorage.errors import InputError
from moorage.framework.plugin import Context
from moorage.kube.api.kinds import KubeNode, Namespace, Pod
from moorage.kube.plugins.counting import CountingPlugin


class InterPodAffinity(CountingPlugin):
    """Follow a pod's affinity and anti-affinity to other pods, and theirs to it.

    Args:
        hard_pod_affinity_weight: What a running pod's required affinity to this one adds to the score.
        ignore_preferred_terms_of_existing_pods: Score only pods that have preferred terms of their own.
    """

    weight = 2
    watches = _followed = (Namespace,)

    def __init__(
        self, hard_pod_affinity_weight: int = 1, ignore_preferred_terms_of_existing_pods: bool = False
    ) -> None:
        if not 0 <= hard_pod_affinity_weight <= 100:
            raise InputError(f"the weight of hard pod affinity is from 0 to 100, not {hard_pod_affinity_weight}")
        self._hard_weight = hard_pod_affinity_weight
        self._needs_own_preference = ignore_preferred_terms_of_existing_pods

    def setup(self, context: Context) -> None:
        self.store.watch(Namespace, self._namespace_changed)
        super().setup(context)
        self._latest: Program | None = None
        if self._has_own_sign:
            self.store.watch(Pod, self._pod_changed)
            self.store.watch(KubeNode, self._node_changed)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        changed = new or old
        assert changed is not None
        selects_others = self._engine.set_namespace(changed.name, new.metadata.labels if new else {})
        if selects_others or self._has_own_sign:
            self.context.invalidate()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if any(pod and pod.info.terms for pod in (old, new)):
            self.context.invalidate()

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        # A bound pod's terms count only while its node is known.
        if old is None or new is None:
            self.context.invalidate()

    def _program(self, ask: Ask) -> Program | None:
        program = self._engine.pod_affinity(ask.key, self._hard_weight, self._needs_own_preference)
        # An equal program is reused, because it keeps its counts from one call of `filter_domain` to the next.
        if program != self._latest:
            self._latest = program
        return self._latest
