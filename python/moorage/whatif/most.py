"""How many replicas of a manifest fit, and what stops the next."""

from collections.abc import Collection, Iterable, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import msgspec

from moorage.errors import InputError
from moorage.kube.api.kinds import Pod, PriorityClass
from moorage.kube.api.objects import KubeObject, convert, encode_mapping
from moorage.kube.api.quota_kinds import LimitRange, ResourceQuota
from moorage.kube.controllers.daemons import belongs_to_node
from moorage.kube.controllers.expansion import RUNTIMES
from moorage.kube.controllers.pod_sets import PodSet
from moorage.kube.controllers.reconcile import MAX_PODS, Controllers
from moorage.kube.diagnosis.explanation import causes_of
from moorage.kube.storage.volumes.kinds import StorageClass
from moorage.sim.pods.dump import DumpLoop

_NOT_NAMES = frozenset(
    (
        *("namespace", "namespaces", "schedulerName", "priorityClassName", "storageClassName", "deviceClassName"),
        *("nodeSelector", "nodeAffinity", "tolerations", "containers", "initContainers", "runtimeRef"),
    )
)
"""Fields that may happen to hold the name of an object of the manifest, but do not refer to it."""


class Most(NamedTuple):
    replicas: int
    stops_next: str
    are_pods: bool
    """Whether a replica is one pod. Otherwise it is a copy of the whole manifest."""


def find_most(loop: DumpLoop, controllers: Controllers, manifests: Sequence[KubeObject]) -> Most:
    """Goes on from a loop that has settled with the manifests applied."""
    pods, sets = controllers.applied_pods, controllers.applied_sets
    bare = [each for each in manifests if isinstance(each, Pod)]
    if not (sets or bare) or any(each.spec.node_name for each in (*bare, *(it.first for it in sets))):
        raise InputError("--most needs a manifest with pods that a scheduler places, and that is no DaemonSet")
    members = map(loop.schedulers.ours.memberships.membership, pods)
    if len(sets) + len(bare) == 1 and not any(each and each.app.gang for each in members):
        return _most_pods(loop, controllers, sets[0] if sets else PodSet(bare[0], bare, 1))
    return _most_copies(loop, controllers, manifests, [pod for pod in pods if not belongs_to_node(pod)])


def _most_pods(loop: DumpLoop, controllers: Controllers, pods: PodSet) -> Most:
    asked = batch = list(pods.existing)
    more = controllers.more(pods, count(pods.numbers.start if isinstance(pods.numbers, range) else 0))
    while not (left := _left_out(loop, controllers, batch)) and len(asked) < MAX_PODS:
        made = islice(more, min(len(asked) // 4 + 1, MAX_PODS - len(asked)))
        batch = _create(loop, controllers, [each for objects in made for each in objects])
        asked = asked + batch
    return Most(len(asked) - len(_left_out(loop, controllers, asked)), _why(loop, controllers, left), are_pods=True)


def _most_copies(loop: DumpLoop, controllers: Controllers, manifests: Sequence[KubeObject], pods: list[Pod]) -> Most:
    shared = [each for kind in (StorageClass, PriorityClass, *RUNTIMES) for each in controllers.store.all(kind)]
    own = [it for it in manifests if it.NAMESPACED and not isinstance(it, (ResourceQuota, LimitRange, *RUNTIMES))]
    names, size, copies = {each.name for each in own}, max(len(pods), 1), 0
    while not (left := _left_out(loop, controllers, pods)) and pods and copies * size < MAX_PODS:
        copies += 1
        made = Controllers(shared, [_copy(each, names, f"-copy-{copies}") for each in own])
        pods = _create(loop, controllers, made.objects())
    return Most(copies, _why(loop, controllers, left), are_pods=False)


def _create(loop: DumpLoop, controllers: Controllers, objects: Sequence[KubeObject]) -> list[Pod]:
    loop.create(controllers.admitted(objects))
    loop.settle()
    return [each for each in objects if isinstance(each, Pod)]


def _copy(original: KubeObject, names: Collection[str], suffix: str) -> KubeObject:
    """The object with the suffix on every mention of these names: in labels, selectors, groups and claims."""

    def rename(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: it if key in _NOT_NAMES or "queue" in key else rename(it) for key, it in value.items()}
        if isinstance(value, list | tuple):
            return list(map(rename, value))
        return value + suffix if isinstance(value, str) and value in names else value

    return convert(rename(msgspec.to_builtins(original, enc_hook=encode_mapping)), type(original))


def _left_out(loop: DumpLoop, controllers: Controllers, pods: Iterable[Pod]) -> list[str]:
    return [pod.key for pod in pods if pod.key in loop.waiting or pod.key in controllers.refused]


def _why(loop: DumpLoop, controllers: Controllers, left_out: Sequence[str]) -> str:
    if not left_out:
        return f"the search ends at {MAX_PODS:,} pods"
    return (
        controllers.refused.get(left_out[0]) or causes_of(loop.schedulers, [loop.waiting[left_out[0]].pod])[0].message
    )
