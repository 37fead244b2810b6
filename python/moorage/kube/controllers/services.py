"""The pods of Deployments, ReplicaSets, ReplicationControllers and StatefulSets."""

import zlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.kube.api.kinds import Pod, ReplicaSet, ReplicationController, StatefulSet, TemplateMetadata
from moorage.kube.api.objects import KubeObject, Labels, Metadata, OwnerReference, convert
from moorage.kube.api.selectors import LabelSelector
from moorage.kube.api.specs import ClaimVolume, Volume
from moorage.kube.api.store import Store
from moorage.kube.api.workload_kinds import Deployment
from moorage.kube.controllers.pod_sets import (
    OwnedPods,
    PodSet,
    controller_of,
    is_active,
    is_current,
    marked,
    pod_from,
    reference_to,
)
from moorage.kube.storage.volumes.kinds import VolumeClaim

_APPS = "apps/v1"
_HASH = "pod-template-hash"


def deployment_of(replica_set: ReplicaSet, store: Store) -> Deployment | None:
    """The Deployment among the objects that owns a ReplicaSet, or that would adopt it."""
    if (owner := controller_of(replica_set)) is not None:
        return store.get(Deployment, owner.name, replica_set.namespace) if owner.kind == Deployment.KIND else None
    labels = replica_set.metadata.labels or replica_set.spec.template.metadata.labels
    candidates = store.all(Deployment, replica_set.namespace)
    return next((each for each in candidates if each.spec.selector and each.spec.selector.matches(labels)), None)


def of_replica_set(owner: ReplicaSet | ReplicationController, pods: OwnedPods) -> PodSet:
    if isinstance(owner, ReplicaSet):
        version, selector = _APPS, owner.spec.selector
    else:
        version, selector = "v1", LabelSelector(owner.spec.selector or owner.spec.template.metadata.labels)
    existing = list(filter(is_active, pods.of(owner, selector)))
    return PodSet(pod_from(owner.spec.template, owner, version), existing, _wanted(owner.spec.replicas, existing))


def of_deployment(
    owner: Deployment, own_sets: Sequence[ReplicaSet], pods: OwnedPods, store: Store
) -> Iterator[KubeObject | PodSet]:
    """The pods of all its revisions count. A ReplicaSet is made if none has its template, as spreading reads that."""
    spec, names = owner.spec, {each.name for each in own_sets}

    def accepts(controller: OwnerReference | None) -> bool:
        if controller is None or controller.kind != ReplicaSet.KIND:
            return controller is None or (controller.kind, controller.name) == (owner.KIND, owner.name)
        return controller.name in names or store.get(ReplicaSet, controller.name, owner.namespace) is None

    selector = spec.selector or LabelSelector(spec.template.metadata.labels)
    existing = list(filter(is_active, pods.selected(owner.namespace, selector, accepts) if selector else ()))
    plain = pod_from(spec.template, owner, _APPS)
    revisions = (each for each in own_sets if each.spec.template.spec is not None)
    newest_first = sorted(revisions, key=lambda each: each.spec.replicas or 0, reverse=True)
    current = next((it for it in newest_first if is_current(pod_from(it.spec.template, it, _APPS), plain)), None)
    if current is None:
        yield (current := _new_revision(owner, selector, next((it for it in existing if is_current(it, plain)), None)))
    first = pod_from(current.spec.template, current, _APPS, owner.name)
    yield PodSet(first, existing, _wanted(spec.replicas, existing))


def _new_revision(owner: Deployment, selector: LabelSelector, sample: Pod | None) -> ReplicaSet:
    """`sample` is a pod of the revision, whose ReplicaSet the objects leave out."""
    template = owner.spec.template
    digest = f"{zlib.crc32(repr(template).encode()):08x}" if sample is None else sample.metadata.labels.get(_HASH)
    revision = {_HASH: digest} if digest else {}
    labels, owners = Labels(template.metadata.labels | revision), (reference_to(owner, _APPS),)
    spec = replace(
        owner.spec,
        selector=replace(selector, match_labels=Labels(selector.match_labels | revision)),
        template=replace(template, metadata=TemplateMetadata(labels, template.metadata.annotations)),
    )
    name = sample.info.controller.name if sample and sample.info.controller else f"{owner.name[:240]}-{digest or 0}"
    return ReplicaSet(Metadata(name, owner.namespace, "", labels, owner.metadata.annotations, owners), spec)


def of_stateful_set(owner: StatefulSet, pods: OwnedPods, store: Store) -> PodSet:
    spec, active = owner.spec, list(filter(is_active, pods.of(owner, owner.spec.selector)))
    ordinals = range(spec.ordinals.start, spec.ordinals.start + _wanted(spec.replicas, active))

    def personalise(pod: Pod, ordinal: int) -> list[KubeObject]:
        templates = [_claim_template(owner, each) for each in spec.volume_claim_templates]
        claims = {
            each.name: VolumeClaim(
                replace(each.metadata, name=f"{each.name}-{pod.name}", namespace=pod.namespace), each.spec
            )
            for each in templates
        }
        volumes = [Volume(name, ClaimVolume(claim.name)) for name, claim in claims.items()]
        volumes += [each for each in pod.spec.volumes if each.name not in claims]
        labels = {"statefulset.kubernetes.io/pod-name": pod.name, "apps.kubernetes.io/pod-index": str(ordinal)}
        missing = [each for each in claims.values() if store.get(VolumeClaim, each.name, pod.namespace) is None]
        return [*missing, marked(Pod(pod.metadata, replace(pod.spec, volumes=tuple(volumes)), pod.status), labels)]

    def has_place(pod: Pod) -> bool:
        return (suffix := pod.name.rpartition("-")[2]).isdecimal() and int(suffix) in ordinals

    existing, surplus = [it for it in active if has_place(it)], [it for it in active if not has_place(it)]
    return PodSet(pod_from(spec.template, owner, _APPS), existing, len(ordinals), ordinals, 0, surplus, personalise)


def _claim_template(owner: StatefulSet, document: object) -> VolumeClaim:
    try:
        return convert(document, VolumeClaim)
    except InputError as error:
        raise InputError(f"StatefulSet {owner.key}: spec.volumeClaimTemplates: {error.message}") from None


def _wanted(replicas: int | None, existing: Sequence[Pod]) -> int:
    """A manifest leaves `replicas` out when an autoscaler sets it."""
    return (len(existing) or 1) if replicas is None else replicas
