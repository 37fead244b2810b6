"""Runs every controller once over a set of objects: makes the pods that are missing, and rolls manifests out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count, islice

from msgspec.structs import replace

from moorage._util.text import some
from moorage.errors import InputError
from moorage.kube.api.kinds import KubeNode, Pod, ReplicaSet, ReplicationController, StatefulSet
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.operator_kinds import Operated
from moorage.kube.api.store import Store
from moorage.kube.api.workload_kinds import BatchJob, DaemonSet, Deployment, JobSet, Unmodelled, VolcanoJob
from moorage.kube.controllers import daemons, jobs, operators, services
from moorage.kube.controllers.claims import own_claims, provisioned
from moorage.kube.controllers.expansion import Expansion
from moorage.kube.controllers.pod_sets import OwnedPods, PodSet, controller_of, is_active, is_current, pod_from
from moorage.kube.controllers.quotas import Quotas
from moorage.kube.storage.volumes.kinds import VolumeClaim

MAX_PODS = 200_000
WORKLOADS = (Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, JobSet, BatchJob, VolcanoJob)

_ROLLING = (Deployment, StatefulSet, DaemonSet)
_NAMES_SHOWN = 5


class Controllers:
    """The objects, with `manifests` applied over them, once their controllers have caught up.

    Pods that are too many or out of date are deleted only for a manifest. In a dump they are still using their room.
    """

    def __init__(self, objects: Sequence[KubeObject], manifests: Sequence[KubeObject] = ()) -> None:
        self.store = Store()
        self.notes: list[str] = []
        expansion = Expansion(chain(objects, manifests), self.notes)
        manifests = list(expansion.of(manifests, are_applied=True))
        self._order = {(type(each), each.key): each for each in expansion.of(objects, are_applied=False)}
        self.applied_pods: list[Pod] = []
        """The pods that the manifests stand for, old and new."""
        self.applied_sets: list[PodSet] = []
        self._later: dict[tuple[str, object], Iterator[list[KubeObject]]] = {}
        self.refused: dict[str, str] = {}
        """Why each pod would not be created. It is not among the objects."""
        self._quotas = Quotas(self.store)
        self._replaced: dict[tuple[type[KubeObject], str], KubeObject | None] = {}
        """What each object of the manifests was before."""
        self.is_partial = False
        """Whether a manifest would make pods that are left out."""
        self._left_out: list[str] = []
        self._made = 0
        self._lacking: list[str] = []
        for each in self._order.values():
            self.store.put(each)
        for each in sorted(manifests, key=lambda each: isinstance(each, VolumeClaim | Pod)):
            self._apply(each)
        # A manifest's pods are the youngest, and are made in its order.
        places = {(type(each), each.key): place for place, each in enumerate(manifests)}
        owners = [
            each for kind in (*WORKLOADS, Operated) for each in self.store.all(kind) if not self._is_in_job_set(each)
        ]
        for owner in sorted(owners, key=lambda each: places.get((type(each), each.key), -1)):
            self._reconcile(owner, (type(owner), owner.key) in places)
        for each in self.store.all(Unmodelled):
            self._leave_out(each)
        self.notes += self._closing_notes()

    def objects(self) -> list[KubeObject]:
        """In the order in which they were given, and then made."""
        return list(self._order.values())

    def pods(self) -> list[Pod]:
        return [each for each in self._order.values() if isinstance(each, Pod)]

    def next_after(self, pod: Pod) -> list[KubeObject]:
        """The pod that a Job makes when this one has completed, if any, after its claims."""
        controller = pod.info.controller
        made = next(self._later.get((pod.namespace, controller and (controller.kind, controller.name)), iter(())), [])
        return [self._quotas.with_defaults(each) if isinstance(each, Pod) else each for each in made]

    def admitted(self, made: Iterable[KubeObject]) -> Iterator[KubeObject]:
        """New objects as the API server would keep them. A pod that it would refuse goes to `refused` instead."""
        for each in made:
            if not isinstance(each, Pod) or each.metadata.uid:
                yield each
            elif reason := self._quotas.admit(pod := self._quotas.with_defaults(each)):
                self.refused[pod.key] = reason
            else:
                yield pod

    def more(self, pods: PodSet, numbers: Iterable[int] | None = None) -> Iterator[list[KubeObject]]:
        """Further pods of a set, each after its claims, under names that no pod in the store has."""
        for number in count() if numbers is None else numbers:
            *claims, pod = pods.make(number)
            assert isinstance(pod, Pod)
            if (taken := self.store.get(Pod, pod.name, pod.namespace)) is None or (
                pods.numbers is not None and not is_active(taken) and taken not in pods.existing
            ):
                made = (it for each in claims if isinstance(each, VolumeClaim) for it in provisioned(each, self.store))
                yield [*made, *own_claims(pod, self.store), pod]

    @cached_property
    def node_daemons(self) -> daemons.NodeDaemons:
        return daemons.NodeDaemons(self.store, self._pods)

    @cached_property
    def _pods(self) -> OwnedPods:
        return OwnedPods(self.store.all(Pod))

    @cached_property
    def _owners(self) -> set[operators.Owner]:
        """Every controller that owns something among the objects."""
        owned = ((it.namespace, controller_of(it)) for kind in (Pod, *WORKLOADS) for it in self.store.all(kind))
        return {(namespace, each.kind, each.name) for namespace, each in owned if each is not None}

    @cached_property
    def _revisions(self) -> dict[str, list[ReplicaSet]]:
        """The ReplicaSets of each Deployment."""
        found = defaultdict(list)
        for each in self.store.all(ReplicaSet):
            if owner := services.deployment_of(each, self.store):
                found[owner.key].append(each)
        return found

    def _put(self, new: KubeObject) -> None:
        self._remove(new)
        self.store.put(new)
        self._order[type(new), new.key] = new

    def _remove(self, old: KubeObject) -> None:
        self.store.remove(type(old), old.name, old.namespace)
        self._order.pop((type(old), old.key), None)

    def _apply(self, new: KubeObject) -> None:
        """As for `kubectl apply`, what a manifest cannot say stays as it is."""
        old = self._replaced[type(new), new.key] = self.store.get(type(new), new.name, new.namespace)
        made = [new]
        if isinstance(new, VolumeClaim):
            made = [] if old else provisioned(new, self.store)
        elif isinstance(new, Pod):
            self._delete([old] if isinstance(old, Pod) else [])
            made = list(self.admitted([*own_claims(new, self.store), new]))
            self.applied_pods.append(new)
        elif old is not None and not isinstance(new, KubeNode):
            kept = {"status": old.status} if hasattr(old, "status") else {}
            made = [replace(new, metadata=replace(new.metadata, uid=old.metadata.uid), **kept)]
        for each in made:
            self._put(each)

    def _is_in_job_set(self, owner: KubeObject) -> bool:
        above = controller_of(owner)
        return bool(above and above.kind == JobSet.KIND and self.store.get(JobSet, above.name, owner.namespace))

    def _reconcile(self, owner: KubeObject, is_applied: bool) -> None:
        if owner.metadata.deletion_timestamp is not None:
            return
        if isinstance(owner, BatchJob | JobSet) and owner.spec.suspend:
            if is_applied or not self._pods.of(owner):
                self.notes.append(f"{owner.KIND} {owner.key} is suspended, so it makes no pods.")
        elif isinstance(owner, Operated) and owner.is_suspended:
            self.notes.append(f"{_named(owner)} is suspended, so it makes no pods.")
        elif isinstance(owner, Operated) and operators.has_pods(owner, self._owners):
            if is_applied:
                self._leave_out(owner)
        elif isinstance(owner, JobSet):
            self._make_jobs(owner, is_applied)
        elif isinstance(owner, DaemonSet):
            self._make_daemons(owner, is_applied)
        else:
            for each in self._wishes(owner):
                if isinstance(each, PodSet):
                    self._fill(owner, each, is_applied)
                else:
                    self._put(each)

    def _wishes(self, owner: KubeObject) -> Iterable[KubeObject | PodSet]:
        if isinstance(owner, Operated):
            return operators.of_operated(owner)
        if isinstance(owner, VolcanoJob):
            if owner.status.state.phase not in ("", "Pending", "Running", "Restarting"):
                return ()
            self._note_order(owner, any(task.depends_on is not None for task in owner.spec.tasks))
            return jobs.of_volcano_job(owner, self._pods, self.store)
        assert isinstance(owner, Deployment | ReplicaSet | ReplicationController | StatefulSet | BatchJob)
        if owner.spec.template.spec is None:
            return ()
        if isinstance(owner, Deployment):
            return services.of_deployment(owner, self._revisions.get(owner.key, ()), self._pods, self.store)
        if isinstance(owner, StatefulSet):
            return [services.of_stateful_set(owner, self._pods, self.store)]
        if isinstance(owner, BatchJob):
            return () if owner.is_over else [jobs.of_job(owner, self._pods)]
        if isinstance(owner, ReplicaSet) and services.deployment_of(owner, self.store):
            return ()
        return [services.of_replica_set(owner, self._pods)]

    def _fill(self, owner: KubeObject, pods: PodSet, is_applied: bool) -> None:
        if is_applied:
            self._roll_out(owner, pods)
        missing = max(pods.wanted - len(pods.existing), 0)
        self._count_made(owner, missing, is_applied)
        if not (missing or pods.later or is_applied):
            return
        more = self.more(pods, pods.numbers)
        for made in islice(more, missing):
            for each in self.admitted(made):
                self._put(each)
            pods.existing += [each for each in made if isinstance(each, Pod)]
        if pods.later:
            self._later[owner.namespace, (owner.KIND, owner.name)] = islice(more, min(pods.later, MAX_PODS))
        if is_applied:
            self.applied_sets.append(pods)
            self.applied_pods += pods.existing

    def _may_roll(self, owner: KubeObject) -> bool:
        """A webhook may have changed a pod in any way. So the earlier template is compared first, if that is known."""
        if not isinstance(owner, _ROLLING):
            return False
        before = self._replaced.get((type(owner), owner.key))
        if not isinstance(before, _ROLLING) or before.spec.template.spec is None:
            return True
        old, new = (pod_from(each.spec.template, owner, "apps/v1") for each in (before, owner))
        return not (is_current(old, new) and is_current(new, old))

    def _roll_out(self, owner: KubeObject, pods: PodSet) -> None:
        """Delete the pods of an earlier template, and then those that are too many: pending and young ones first."""
        may_roll = self._may_roll(owner)
        kept = [pod for pod in pods.existing if not may_roll or is_current(pod, pods.first)]
        if len(kept) < len(pods.existing):
            self._note_rollout(owner)
        kept.sort(key=lambda pod: (not pod.spec.node_name, str(pod.metadata.creation_timestamp)))
        stays = {pod.key for pod in kept[: pods.wanted]}
        self._delete([pod for pod in (*pods.existing, *pods.surplus) if pod.key not in stays])
        pods.existing = kept[: pods.wanted]

    def _make_jobs(self, owner: JobSet, is_applied: bool) -> None:
        if owner.status.terminal_state:
            return
        self._check_limit(owner, sum(each.replicas for each in owner.spec.replicated_jobs))
        self._note_order(owner, any(each.depends_on for each in owner.spec.replicated_jobs))
        for job in jobs.jobs_of(owner):
            if (existing := self.store.get(BatchJob, job.name, job.namespace)) is None:
                self._put(job)
            self._reconcile(existing or job, is_applied)

    def _make_daemons(self, owner: DaemonSet, is_applied: bool) -> None:
        if owner.spec.template.spec is None:
            return
        template = daemons.template_of(owner)
        existing = list(filter(is_active, self._pods.of(owner, owner.spec.selector)))
        if (
            is_applied
            and self._may_roll(owner)
            and (outdated := [pod for pod in existing if not is_current(pod, template)])
        ):
            self._note_rollout(owner)
            self._delete(outdated)
            existing = [pod for pod in existing if is_current(pod, template)]
        served = set(map(daemons.node_of, existing))
        nodes = [it for it in self.store.all(KubeNode) if it.name not in served and daemons.runs_on(template, it)]
        self._count_made(owner, len(nodes), is_applied)
        made = [daemons.pod_for(template, node.name) for node in nodes]
        for pod in self.admitted(made):
            self._put(pod)
        self.applied_pods += existing + made if is_applied else []

    def _delete(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self._remove(pod)
            self._quotas.recount(pod.namespace)

    def _count_made(self, owner: KubeObject, pods: int, is_applied: bool) -> None:
        self._check_limit(owner, pods)
        self._made += pods
        if pods and not is_applied:
            self._lacking.append(f"{_named(owner)} ({pods:,})")

    def _check_limit(self, owner: KubeObject, pods: int) -> None:
        if self._made + pods > MAX_PODS:
            raise InputError(f"{_named(owner)} would bring the new pods past the limit of {MAX_PODS:,}")

    def _note_rollout(self, owner: KubeObject) -> None:
        self.notes.append(
            f"{owner.KIND} {owner.key} has a new template. This is the end of its rollout, with the old pods gone."
        )

    def _note_order(self, owner: KubeObject, has_order: bool) -> None:
        if has_order:
            self.notes.append(f"{owner.KIND} {owner.key} gets all its pods at once: dependsOn is not followed.")

    def _leave_out(self, owner: Unmodelled | Operated) -> None:
        """An object that already owns something in the dump has made its pods, unless a manifest may change it."""
        is_applied = (type(owner), owner.key) in self._replaced
        if is_applied or (owner.namespace, owner.kind, owner.own_name) not in self._owners:
            self._left_out.append(_named(owner))
        self.is_partial |= is_applied

    def _closing_notes(self) -> Iterator[str]:
        if self._lacking:
            yield f"These lack pods, which their controllers are taken to make: {some(self._lacking, _NAMES_SHOWN)}."
        if self._left_out:
            yield f"These would create pods, which are left out: {some(self._left_out, _NAMES_SHOWN)}."


def _named(owner: KubeObject) -> str:
    if isinstance(owner, Unmodelled | Operated):
        return f"{owner.kind} {owner.namespace}/{owner.own_name}"
    return f"{owner.KIND} {owner.key}"
