"""Keeps room for nominated pods while another pod is explained, as the live scheduler has pipelined them by then."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from moorage._core import Gpu, Resources
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.requests import GPU
from moorage.kube.cluster.cluster import Cluster

_NEVER_EVICTED = 2**31 - 1


def nominated_pods(cluster: Cluster, pods: Sequence[Pod]) -> list[Pod]:
    """The waiting pods among these that name a node on which the engine keeps no room for them yet."""
    named = (pod for pod in pods if cluster.store.get(KubeNode, pod.status.nominated_node_name))
    return [pod for pod in named if not cluster.gated_reason(pod.key) and _state(cluster, pod) == "pending"]


@contextmanager
def room_kept(cluster: Cluster, nominated: Sequence[Pod], pod: Pod, *, once_vacated: bool) -> Iterator[None]:
    """Unless `once_vacated`, a nominated pod takes only what it needs beyond the room of its terminating victims."""
    scheduler, own = cluster.scheduler, cluster.memberships.membership(pod)
    to_come: dict[str, tuple[Resources, Resources]] = {}
    with ExitStack() as stack:
        for other in nominated:
            is_mate = own and own.app.gang and (it := cluster.memberships.membership(other)) and it.app == own.app
            if other.key == pod.key or is_mate:
                continue
            node, needed = scheduler.node(other.status.nominated_node_name), other.demand.resources
            room, leaving = to_come.get(node.id, (node.free + node.releasing, node.releasing))
            if any(amount > room[name] for name, amount in needed.items()):
                continue  # The nomination is out of date.
            to_come[node.id] = room - needed, _positive(leaving - needed)
            kept = needed if once_vacated else _positive(needed - leaving)
            gpu = other.demand.gpu if other.demand.shared else Gpu(min(int(kept[GPU]), len(node.devices)))
            key = f"{other.key} (nominated)"
            scheduler.occupy(key, node.id, kept, gpu=gpu or None, priority=_NEVER_EVICTED, data=other)
            stack.callback(scheduler.vacate, key)
        yield


def _state(cluster: Cluster, pod: Pod) -> str:
    return cluster.scheduler.find(pod.key).state


def _positive(amounts: Resources) -> Resources:
    return Resources({name: amount for name, amount in amounts.items() if amount > 0})
