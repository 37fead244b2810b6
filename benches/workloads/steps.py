"""What happens to the realistic cluster. Each kind of work is an endless series of steps that each bring a pod."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from benches.workloads.realistic import (
    DAEMONS_A_NODE,
    HIGH_PRIORITY,
    STATEFUL_A_NODE,
    SYSTEM,
    Json,
    RealisticCluster,
    Size,
    bound,
    budget,
    node,
    pod_reference,
    priority_class,
    service,
)

_CHURNING = 1
"""A large Deployment that has anti-affinity."""
_SELECTED_PODS = 10


@dataclass(frozen=True)
class Step:
    """Objects are deleted, others are applied, and then a pod arrives that must be placed."""

    pod: Json
    deleted: Sequence[Json] = ()
    applied: Sequence[Json] = ()


Work = Callable[[RealisticCluster], Iterator[Step]]


def any_deployment(cluster: RealisticCluster) -> Iterator[Step]:
    """A random pod is replaced."""
    while True:
        deployment, old = cluster.take_replica()
        yield Step(cluster.replica(deployment), deleted=[old])


def one_deployment(cluster: RealisticCluster) -> Iterator[Step]:
    """A random pod ends, and one Deployment grows."""
    while True:
        yield Step(cluster.replica(_CHURNING), deleted=[cluster.take_replica()[1]])


def restarts(cluster: RealisticCluster) -> Iterator[Step]:
    """The newest pod of one Deployment is replaced."""
    previous: list[Json] = []
    while True:
        pod = cluster.replica(_CHURNING)
        yield Step(pod, deleted=previous)
        previous = [pod]


def new_deployment(cluster: RealisticCluster) -> Iterator[Step]:
    for number in count(cluster.nodes | 1, 2):
        yield Step(cluster.replica(number), applied=cluster.deployment(number))


def new_replica_set(cluster: RealisticCluster) -> Iterator[Step]:
    for revision in count(1):
        deployment = cluster.any_deployment()
        yield Step(cluster.replica(deployment, revision), applied=[cluster.replica_set(deployment, revision)])


def stateful_set(cluster: RealisticCluster) -> Iterator[Step]:
    """A StatefulSet's pod is replaced, and must follow its volume."""
    for number in count():
        pod = cluster.stateful(number % (STATEFUL_A_NODE * cluster.nodes))
        yield Step(pod, deleted=[pod_reference(pod["metadata"]["namespace"], pod["metadata"]["name"])])


def daemon_set(cluster: RealisticCluster) -> Iterator[Step]:
    """New DaemonSets reach one node after another."""
    for number in count(DAEMONS_A_NODE * cluster.nodes):
        yield Step(cluster.daemon(*divmod(number, cluster.nodes)))


def preemptor(cluster: RealisticCluster) -> Iterator[Step]:
    """A pod that needs most of one of the largest nodes. A third of the nodes can take one each."""
    while True:
        yield Step(cluster.replica(_CHURNING, size=Size("57", "1Gi"), **HIGH_PRIORITY))


def new_budget(cluster: RealisticCluster) -> Iterator[Step]:
    return _selecting(cluster, budget, "budgeted")


def new_service(cluster: RealisticCluster) -> Iterator[Step]:
    return _selecting(cluster, service, "served")


def _selecting(cluster: RealisticCluster, make: Callable[[str, str, str], Json], app: str) -> Iterator[Step]:
    """An object that selects ten pods replaces the last. They are in kube-system, which grows with the nodes."""
    owner, size = ("ReplicaSet", app), Size("10m", "16Mi")
    pods = [
        bound(cluster.pod(f"{app}-{index}", SYSTEM, {"app": app}, owner=owner, image=app, size=size), f"n{index}")
        for index in range(_SELECTED_PODS)
    ]
    yield Step(cluster.replica(_CHURNING), applied=pods)
    for number in count():
        old, new = (make(f"{app}-{each}", SYSTEM, app) for each in (number, number + 1))
        yield Step(cluster.replica(_CHURNING), deleted=[old], applied=[new])


def new_class(cluster: RealisticCluster) -> Iterator[Step]:
    return _after(cluster, lambda number: priority_class(f"unused-{number}", number))


def image_pulled(cluster: RealisticCluster) -> Iterator[Step]:
    return _after(cluster, lambda number: node(number % cluster.nodes, [f"reg/d{_CHURNING}:0", f"reg/x{number}:0"]))


def node_relabelled(cluster: RealisticCluster) -> Iterator[Step]:
    return _after(cluster, lambda number: node(number % cluster.nodes, patched=str(number)))


def node_joins(cluster: RealisticCluster) -> Iterator[Step]:
    return _after(cluster, lambda number: node(cluster.nodes + number))


def _after(cluster: RealisticCluster, change: Callable[[int], Json]) -> Iterator[Step]:
    for number, step in enumerate(one_deployment(cluster)):
        yield Step(step.pod, step.deleted, [change(number)])


def misdirected_pods(cluster: RealisticCluster) -> list[Json]:
    """Ten pods that outrank the rest, but select no node."""
    return [cluster.replica(2 * number, nodeSelector={"pool": "gpu"}, **HIGH_PRIORITY) for number in range(10)]


def oversized_pods(cluster: RealisticCluster) -> list[Json]:
    """Fifty pods that are larger than any node."""
    return [cluster.replica(2 * number + 1, size=Size("65", "1Gi")) for number in range(50)]


# Preemptors come last, because they fill nodes that a DaemonSet's pod needs.
PODS: dict[str, Work] = {
    "A pod of any Deployment": any_deployment,
    "Churn in one Deployment": one_deployment,
    "The first pod of a new Deployment": new_deployment,
    "The first pod of a new ReplicaSet": new_replica_set,
    "A StatefulSet's pod": stateful_set,
    "A DaemonSet's pod": daemon_set,
    "A preemptor": preemptor,
}
CHANGES: dict[str, Work] = {
    "A budget over ten pods is replaced": new_budget,
    "A Service over ten pods is replaced": new_service,
    "An unused PriorityClass is created": new_class,
    "A node pulls an image": image_pulled,
    "A node is relabelled": node_relabelled,
    "A node joins": node_joins,
}


def sample_size(work: Work, nodes: int) -> int:
    """How many steps to time on a cluster of this size."""
    return min(30, nodes // 10) if work is preemptor else min(200, nodes)
