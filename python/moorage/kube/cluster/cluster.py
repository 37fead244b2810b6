"""A Kubernetes cluster, mirrored into a scheduler."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from moorage._core import Decision
from moorage.config import ConfigSource, load_config
from moorage.config.dialects.kube import DEFAULT_CONFIG, DEFAULT_SCHEDULER
from moorage.kube.api.admission import priority_of
from moorage.kube.api.batch_kinds import QueueObject
from moorage.kube.api.kinds import DisruptionBudget, KubeNode, Namespace, Pod, PriorityClass
from moorage.kube.api.objects import KubeObject, decode
from moorage.kube.batch.gpu_sharing import allocatable_of, assigned_gpus, device_annotations
from moorage.kube.batch.membership import Memberships
from moorage.kube.batch.pod_groups import GROUP_KINDS, PodGroupInfo, allows_preemption, names_volcano, read_group_info
from moorage.kube.batch.queues import Queues
from moorage.kube.cluster.extended_resources import ExtendedResourceSync
from moorage.kube.cluster.pod_sync import PodRequest, PodSync
from moorage.kube.cluster.profiles import Profile, build_profiles
from moorage.kube.plugins.device_share import with_shared_gpus
from moorage.kube.storage.store import Choices, ClusterStore
from moorage.loader.specs import PluginSource
from moorage.scheduler import Scheduler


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
        self.store = ClusterStore()
        given = DEFAULT_CONFIG if config is None else load_config(config)
        resolved, everywhere, self.profiles = build_profiles(given, plugins, self.store, kube_version)
        resolved, everywhere = with_shared_gpus(resolved, everywhere)
        self.queues, self.memberships = Queues(resolved), Memberships(self._read_group_info)
        self.scheduler = Scheduler(self.queues.config, everywhere, **options)
        self._is_volcano = resolved.dialect == "volcano"
        self._defer_queue_updates = False
        self._partition = resolved.partitions[0].name
        self._scheduler_name = scheduler_name
        self._pods = PodSync(self.scheduler, self._partition)
        self._extended = ExtendedResourceSync(self.store, self.scheduler, self._sync_node)
        self._gated: dict[str, str] = {}
        self._bound_to: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self.store.watch(Pod, self._pod_changed)
        self.store.watch(KubeNode, self._node_changed)
        self.store.watch(DisruptionBudget, self._budget_changed)
        self.store.watch(PriorityClass, self._class_changed)
        self.store.watch(QueueObject, self._queue_changed)
        self.store.watch(Namespace, self._namespace_changed)
        for kind in GROUP_KINDS:
            self.store.watch(kind, self._group_changed)

    def apply(self, new: KubeObject | Mapping[str, Any]) -> None:
        """Add or update an object, decoded or as parsed JSON. One of an unknown kind is ignored."""
        if (found := new if isinstance(new, KubeObject) else decode(new)) is not None:
            self.store.put(found)
            self._extended.refresh()

    def apply_all(self, objects: Iterable[KubeObject]) -> None:
        """Like `apply` for each object, but faster: they are ordered so that each pod is synced only once."""
        ordered = sorted(objects, key=lambda each: (isinstance(each, Pod), isinstance(each, KubeNode)))
        self._defer_queue_updates = True
        for queue in (each for each in ordered if isinstance(each, QueueObject)):
            self.store.put(queue)
        self._defer_queue_updates = False
        self._queue_changed(None, None)
        for each in ordered:
            self.store.put(each)
        self._extended.refresh()

    def delete(self, old: KubeObject | Mapping[str, Any]) -> None:
        """Remove an object, if it is there."""
        if (found := old if isinstance(old, KubeObject) else decode(old)) is not None:
            self.store.remove(type(found), found.name, found.namespace)
            self._extended.refresh()

    def schedule(self, *, seconds: float | None = None, steps: int | None = None) -> list[Decision]:
        """Decide all that can be decided now: the pods to bind, and the pods to evict and then `delete`.

        A placed pod is assumed on its node until its object says otherwise, or `scheduler.refuse` undoes the decision.
        `seconds` and `steps` bound the call, as for `Scheduler.schedule`.
        """
        self._extended.refresh()
        decisions = self.scheduler.schedule(seconds=seconds, steps=steps)
        self._extended.refresh()
        return [each for each in decisions if each.kind == "allocation" or each.needs_confirm]

    def choices(self, key: str) -> Choices:
        """The volumes and devices that were chosen for a pod that `schedule` has placed; none for most pods."""
        return Choices(self.store.volumes.chosen(key), self.store.devices.chosen(key))

    def annotations(self, allocation: Decision) -> dict[str, str]:
        """What the Binding of a pod must carry for the plugins that share GPUs; empty for most pods."""
        pod, node = self.scheduler.find(str(allocation.key)).data, self.scheduler.node(str(allocation.node)).data
        return device_annotations(pod, node, allocation.devices, allocation.time)

    def waits(self, pod: Pod) -> bool:
        """Whether a pod of the store has neither finished nor been given a node, by anyone."""
        if pod.spec.node_name or pod.finished:
            return False
        return pod.key in self._gated or self.scheduler.find(pod.key).state in ("pending", "pipelined")

    def gated_reason(self, key: str) -> str | None:
        """Why a pending pod is kept out of the scheduler, such as a scheduling gate or a missing PodGroup."""
        return self._gated.get(key)

    held = gated_reason

    def profile_of(self, pod: Pod) -> Profile | None:
        """The profile that schedules a pod, or None for another scheduler's pod."""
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
            self._gated.pop(old.key, None)
            self._pods.remove(old.key)
        if new is not None and new.spec.node_name:
            self._bound_to[new.spec.node_name][new.key] = new
        self._sync_all(filter(None, [new]), gone=filter(None, [old]))

    def _sync_node(self, old: KubeNode | None, new: KubeNode) -> None:
        capacity, cards, _ = allocatable_of(self._extended.with_devices(new))
        fields, devices = (new.name, capacity, new.metadata.labels), [card.as_device() for card in cards]
        if old is not None:
            self.scheduler.update_node(*fields, devices=devices, data=new)
            if [card.uuid for card in allocatable_of(old).cards] != [card.uuid for card in cards]:
                self._sync_all(self._bound_to.get(new.name, {}).values())
                self._pods.reassign_devices(new.name)
            return
        self.scheduler.add_node(*fields, devices=devices, partition=self._partition, data=new)
        self._sync_all(self._bound_to.get(new.name, {}).values())

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if new is not None:
            self._sync_node(old and self._extended.with_devices(old), new)
        elif old is not None:
            displaced = self._pods.clear_node(old.name)
            self.scheduler.remove_node(old.name)
            self._sync_all(filter(None, (self.store.get(Pod, pod.name, pod.namespace) for pod in displaced)))

    def _budget_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        budget = new or old
        assert budget is not None
        self.scheduler.set_budget(budget.key, None if new is None else max(new.status.disruptions_allowed, 0))
        if old is None or new is None or (old.spec, old.status.disrupted_pods) != (new.spec, new.status.disrupted_pods):
            self._sync_all(self.store.all(Pod, budget.namespace))

    def _class_changed(self, _old: PriorityClass | None, _new: PriorityClass | None) -> None:
        self._sync_all(self.store.all(Pod))

    def _queue_changed(self, _old: QueueObject | None, _new: QueueObject | None) -> None:
        if not self._defer_queue_updates and self.queues.update(self.store.all(QueueObject)):
            # Detach the pods first, because a leaf queue cannot become a parent while it has applications.
            pods = self._regroup(self.store.all(Pod))
            self.scheduler.reconfigure(self.queues.config)
            self._pods.forget_rejections()
            for pod in pods:
                self._sync(pod)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        for name in {each.name for each in (old, new) if each and each.metadata.annotations}:
            self._sync_all(self.store.all(Pod, name))

    def _group_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        group = new or old
        assert group is not None
        self._sync_all(self.memberships.pods_naming((type(group), group.namespace, group.name)))

    def _read_group_info(self, pod: Pod) -> PodGroupInfo | None:
        if self._scheduler_name is not None:
            is_ours = self.profile_of(pod) is not None
        else:
            # Without `scheduler_name` every pod is ours and so evictable, but Volcano evicts only its own pods.
            is_ours = not (self._is_volcano and pod.spec.node_name) or names_volcano(pod)
        if not is_ours:
            return None
        info = read_group_info(pod, self.store, volcano_by_default=self._is_volcano)
        if (named := self.store.get(PriorityClass, pod.spec.priority_class_name)) and not allows_preemption(named):
            info = info._replace(preemptable=False)
        return self.queues.route(pod, info)

    def _regroup(self, pods: Iterable[Pod], gone: Iterable[Pod] = ()) -> list[Pod]:
        """Update memberships. Returns these pods and all whose application changed; the caller must sync each."""
        by_key = {pod.key: pod for pod in pods}
        by_key |= {pod.key: pod for pod in self.memberships.update(by_key.values(), gone)}
        for key, pod in by_key.items():
            self._pods.detach(key, self.memberships.membership(pod))
        return list(by_key.values())

    def _sync_all(self, pods: Iterable[Pod], gone: Iterable[Pod] = ()) -> None:
        for pod in self._regroup(pods, gone):
            self._sync(pod)

    def _sync(self, pod: Pod) -> None:
        """Bring the scheduler in line with one pod."""
        key, node = pod.key, pod.spec.node_name
        profile, priority = self.profile_of(pod), priority_of(pod, self.store)
        gated = None if node or pod.finished else _pre_enqueue(pod, profile, priority)
        # An assumed pod stays on its node even if its group or queue becomes unusable.
        if not (gated or node or pod.finished) and (refusal := self.memberships.gated_reason(pod)):
            gated = None if self._pods.is_placed(key) else refusal
        if gated or pod.finished or (node and self.store.get(KubeNode, node) is None):
            self._pods.remove(key)
        else:
            value, may_preempt = priority or (0, False)
            info = self.memberships.group_info(pod)
            of_group = info and self.store.get(PriorityClass, info.priority_class)
            request = PodRequest(
                pod=pod,
                membership=self.memberships.membership(pod),
                profile=profile.name if profile else None,
                priority=of_group.value if of_group else value,
                may_preempt=may_preempt and profile is not None and profile.preempt,
                unchecked=() if node or profile is None else profile.unchecked(pod),
                budgets=tuple(each.key for each in self.store.all(DisruptionBudget, pod.namespace) if each.covers(pod)),
                gpus=assigned_gpus(pod, self.store.get(KubeNode, node)),
            )
            gated = self._pods.put(request)
        if gated:
            self._gated[key] = gated
        else:
            self._gated.pop(key, None)


def _pre_enqueue(pod: Pod, profile: Profile | None, priority: tuple[int, bool] | None) -> str | None:
    """Why a pending pod is gated for a reason of its own, as by kube-scheduler's PreEnqueue plugins."""
    if profile is None:
        return f"it names the scheduler {pod.scheduler_name!r}, which has no profile in the configuration"
    if pod.terminating:
        return "it is being deleted"
    if gates := pod.spec.scheduling_gates:
        return f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates)}]"
    if priority is None:
        return f"the PriorityClass {pod.spec.priority_class_name!r} is not among the objects"
    return pod.demand.shared.fault if pod.demand.shared else None
