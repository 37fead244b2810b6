"""A Kubernetes cluster, mirrored into a scheduler."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from moorage._core import Decision
from moorage.config import ConfigSource, load_config
from moorage.config.kube import DEFAULT_CONFIG, DEFAULT_SCHEDULER
from moorage.kube.admission import priority_of
from moorage.kube.bookings import Booking, Bookings
from moorage.kube.demand import GPU, MAX_DEVICES
from moorage.kube.kinds import DisruptionBudget, KubeNode, Pod, PriorityClass
from moorage.kube.membership import membership_of, unhonoured_gang
from moorage.kube.objects import KubeObject, decode
from moorage.kube.profiles import Profile, build_profiles
from moorage.kube.store import Store
from moorage.plugins.loading import PluginSource
from moorage.scheduler import Scheduler

GPU_MODEL_LABEL = "nvidia.com/gpu.product"


class Cluster:
    """Give it objects and their changes, in any order; `scheduler` then holds the nodes and the pods.

    An ask's key is its pod's `NAMESPACE/NAME`. Timestamps become seconds since 1970 on the scheduler's clock.

    Args:
        config: In any dialect. Without one it is the default KubeSchedulerConfiguration.
        plugins: Added to every profile. A subclass of a default plugin takes its place.
        kube_version: The kube-scheduler to agree with where versions differ, such as `"1.34"`. The newest by default.
        scheduler_name: Place only the pods that name this scheduler, or a profile other than `default-scheduler`.
            The others merely occupy their nodes.
        options: Further arguments of `Scheduler`.
    """

    def __init__(
        self,
        config: ConfigSource | None = None,
        plugins: Iterable[PluginSource] = (),
        *,
        kube_version: str | None = None,
        scheduler_name: str | None = None,
        **options: Any,
    ) -> None:
        self.store = Store()
        given = DEFAULT_CONFIG if config is None else load_config(config)
        resolved, everywhere, self.profiles = build_profiles(given, plugins, self.store, kube_version)
        self.scheduler = Scheduler(resolved, everywhere, **options)
        self._partition = resolved.partitions[0].name
        self._scheduler_name = scheduler_name
        self._bookings = Bookings(self.scheduler, self._partition)
        self._held: dict[str, str] = {}
        self._bound_to: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self.store.watch(Pod, self._pod_changed)
        self.store.watch(KubeNode, self._node_changed)
        self.store.watch(DisruptionBudget, self._budget_changed)
        self.store.watch(PriorityClass, self._class_changed)

    def apply(self, new: KubeObject | Mapping[str, Any]) -> None:
        """Add or update an object, decoded or as parsed JSON. One of an unknown kind is ignored."""
        if (found := new if isinstance(new, KubeObject) else decode(new)) is not None:
            self.store.put(found)

    def delete(self, old: KubeObject | Mapping[str, Any]) -> None:
        """Remove an object, if it is there."""
        if (found := old if isinstance(old, KubeObject) else decode(old)) is not None:
            self.store.remove(type(found), found.name, found.namespace)

    def schedule(self) -> list[Decision]:
        """Decide all that can be decided now: the pods to bind, and the pods to evict and then `delete`.

        A pod stays booked on its node until its object says otherwise, or `scheduler.refuse` undoes the decision.
        """
        return [each for each in self.scheduler.schedule() if each.kind == "allocation" or each.needs_confirm]

    def waits(self, pod: Pod) -> bool:
        """Whether a pod of the store has neither finished nor been given a node, by anyone."""
        if pod.spec.node_name or pod.finished:
            return False
        return pod.key in self._held or self.scheduler.find(pod.key).state in ("pending", "pipelined")

    def held(self, key: str) -> str | None:
        """Why a pod without a node is not even tried, such as a scheduling gate."""
        return self._held.get(key)

    def profile_of(self, pod: Pod) -> Profile | None:
        """None for another scheduler's pod."""
        name, first = pod.scheduler_name, next(iter(self.profiles.values()))
        if self._scheduler_name is None:
            return self.profiles.get(name, None if first.exclusive else first)
        if name == self._scheduler_name:
            return self.profiles.get(name, first)
        return None if name == DEFAULT_SCHEDULER else self.profiles.get(name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and (node := old.spec.node_name):
            del self._bound_to[node][old.key]
            if not self._bound_to[node]:
                del self._bound_to[node]
        if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
            self._held.pop(old.key, None)
            self._bookings.remove(old.key)
        if new is not None:
            if new.spec.node_name:
                self._bound_to[new.spec.node_name][new.key] = new
            self._sync(new)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if new is not None:
            count = min(int(new.allocatable[GPU]), MAX_DEVICES)
            devices = {"count": count, "model": new.metadata.labels.get(GPU_MODEL_LABEL, "")}
            offer = (new.name, new.allocatable, new.metadata.labels)
            if old is not None:
                self.scheduler.update_node(*offer, devices=devices, data=new)
                if old.allocatable[GPU] != new.allocatable[GPU]:
                    self._bookings.reseat(new.name)
                return
            self.scheduler.add_node(*offer, devices=devices, partition=self._partition, data=new)
            self._sync_all(self._bound_to.get(new.name, {}).values())
        elif old is not None:
            displaced = self._bookings.clear_node(old.name)
            self.scheduler.remove_node(old.name)
            self._sync_all(filter(None, (self.store.get(Pod, pod.name, pod.namespace) for pod in displaced)))

    def _budget_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        budget = new or old
        assert budget is not None
        self.scheduler.set_budget(budget.key, None if new is None else max(new.status.disruptions_allowed, 0))
        if old is None or new is None or (old.spec, old.status.disrupted_pods) != (new.spec, new.status.disrupted_pods):
            self._sync_all(self.store.all(Pod, budget.namespace))

    def _class_changed(self, _old: PriorityClass | None, _new: PriorityClass | None) -> None:
        self._sync_all(pod for pod in self.store.all(Pod) if pod.spec.priority is None)

    def _sync_all(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._sync(pod)

    def _sync(self, pod: Pod) -> None:
        """Bring the scheduler in line with one pod."""
        key, node = pod.key, pod.spec.node_name
        profile, priority = self.profile_of(pod), priority_of(pod, self.store)
        hold = None if node or pod.finished else _hold(pod, profile, priority)
        if hold or pod.finished or (node and self.store.get(KubeNode, node) is None):
            self._bookings.remove(key)
        else:
            value, may_preempt = priority or (0, False)
            # Without a name of our own there is no telling whose pods are whose, and kube-scheduler evicts any.
            is_ours = profile is not None or self._scheduler_name is None
            booking = Booking(
                pod=pod,
                membership=membership_of(pod) if is_ours else None,
                profile=profile.name if profile else None,
                priority=value,
                may_preempt=may_preempt and profile is not None and profile.preempt,
                unchecked=() if node or profile is None else profile.unchecked(pod),
                budgets=tuple(each.key for each in self.store.all(DisruptionBudget, pod.namespace) if each.covers(pod)),
            )
            hold = self._bookings.put(booking)
        if hold:
            self._held[key] = hold
        else:
            self._held.pop(key, None)


def _hold(pod: Pod, profile: Profile | None, priority: tuple[int, bool] | None) -> str | None:
    if profile is None:
        return f"it names the scheduler {pod.scheduler_name!r}, which has no profile in the configuration"
    if pod.terminating:
        return "it is being deleted"
    if gates := pod.spec.scheduling_gates:
        return f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates)}]"
    if priority is None:
        return f"the PriorityClass {pod.spec.priority_class_name!r} is not among the objects"
    return unhonoured_gang(pod)
