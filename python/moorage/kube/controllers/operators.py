"""The pods of Kubeflow's jobs, Ray's clusters and LeaderWorkerSets."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from moorage.kube.api.batch_kinds import VolcanoGroup, VolcanoGroupSpec
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import MAX_NAME, KubeObject, Metadata, OwnerReference
from moorage.kube.api.operator_kinds import Operated
from moorage.kube.batch.pod_groups import VOLCANO_GROUP_NAME
from moorage.kube.controllers.pod_sets import PENDING, PodSet, marked

Owner = tuple[str, str, str]
"""The namespace, kind and name of a controller."""


def has_pods(wanted: Operated, owners: Iterable[Owner]) -> bool:
    """Whether it, or a controller that its operator would make for it, is among the owners."""
    name = re.escape(wanted.own_name)
    patterns = {wanted.kind: name}
    if wanted.kind in ("RayJob", "RayService"):
        patterns["RayCluster"] = rf"{name}(-raycluster)?-[a-z0-9]{{5}}"
    elif wanted.kind == "LeaderWorkerSet":
        patterns["StatefulSet"] = name
    return any(
        namespace == wanted.namespace and kind in patterns and re.fullmatch(patterns[kind], own)
        for namespace, kind, own in owners
    )


def of_operated(owner: Operated) -> Iterator[KubeObject | PodSet]:
    """Its PodGroup, if it asks for one, and a set of pods for each role."""
    name, group = owner.own_name, {}
    if owner.min_members:
        group = {VOLCANO_GROUP_NAME: name}
        members = min(owner.min_members, 2**31 - 1)
        spec = VolcanoGroupSpec(members, queue=owner.queue or "default", priority_class_name=owner.priority_class_name)
        yield VolcanoGroup(Metadata(name, owner.namespace), spec)
    owners = (OwnerReference(owner.api_version, owner.kind, name, controller=True),)
    for role in owner.roles:
        own, stem = role.template.metadata, f"{name}-{role.part}"[: MAX_NAME - 20]
        assert role.template.spec is not None
        first = Pod(
            Metadata(stem, owner.namespace, "", own.labels, own.annotations, owners), role.template.spec, PENDING
        )
        pods = PodSet(marked(first, {}, group), [], role.replicas, range(role.first, role.first + role.replicas))
        if role.index_label:
            pods.personalise = partial(_indexed, role.index_label)
        yield pods


def _indexed(label: str, pod: Pod, index: int) -> list[KubeObject]:
    return [marked(pod, {label: str(index)})]
