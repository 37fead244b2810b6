"""A Kubernetes cluster as people run it, as parsed JSON.

Each node runs 3 DaemonSet pods, 3 StatefulSet pods with a bound CSI volume, and 24 pods of Deployments. There are as
many Deployments as nodes, of skewed sizes, 20 to a namespace. Each has a Service and a ReplicaSet, half prefer
anti-affinity by host, and a third have a disruption budget.
"""

from collections.abc import Iterable, Iterator
from random import Random
from typing import Any, NamedTuple

Json = dict[str, Any]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
CSI_DRIVER = "ebs.csi.aws.com"
SCHEDULER = "default-scheduler"
SYSTEM = "kube-system"
CREATED = "2026-01-01T00:00:00Z"
RUNNING = {"phase": "Running", "startTime": CREATED}
HIGH_PRIORITY: Json = {"priority": 100, "priorityClassName": "high"}
DAEMONS_A_NODE = STATEFUL_A_NODE = 3
REPLICAS_A_NODE = 24


class Size(NamedTuple):
    cpu: str
    memory: str


_SIZES = (
    Size("100m", "128Mi"),
    Size("250m", "512Mi"),
    Size("500m", "1Gi"),
    Size("1", "2Gi"),
    Size("200m", "256Mi"),
    Size("50m", "64Mi"),
    Size("2", "4Gi"),
    Size("300m", "1Gi"),
)
_DAEMON_SIZE, _STATEFUL_SIZE = Size("50m", "64Mi"), Size("1", "2Gi")
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def manifest(version: str, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def pod_reference(namespace: str, name: str) -> Json:
    """Enough of a pod to delete it."""
    return manifest("v1", "Pod", name, namespace, spec={"containers": [{"name": "main"}]})


def bound(pod: Json, node_name: str) -> Json:
    """The pod once it runs on a node."""
    return {**pod, "spec": {**pod["spec"], "nodeName": node_name}, "status": RUNNING}


def node(index: int, images: Iterable[str] = (), **labels: str) -> Json:
    cores = (32, 48, 64)[index % 3]
    amounts = {"cpu": str(cores), "memory": f"{cores * 4}Gi", "pods": "110", "ephemeral-storage": "100Gi"}
    pulled = [{"names": [image], "sizeBytes": 1_000_000 * (50 + sum(image.encode()) % 500)} for image in images]
    status = {"capacity": amounts, "allocatable": amounts, "images": pulled}
    made = manifest("v1", "Node", f"n{index}", spec={}, status=status)
    made["metadata"]["uid"] = f"n{index}"
    made["metadata"]["labels"] = {
        HOSTNAME: f"n{index}",
        ZONE: _zone_of(index),
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": f"m.{cores}",
        "pool": f"p{index % 4}",
        **labels,
    }
    return made


def service(name: str, namespace: str, app: str) -> Json:
    spec = {"clusterIP": "None", "selector": {"app": app}, "ports": [{"port": 80}]}
    return manifest("v1", "Service", name, namespace, spec=spec)


def budget(name: str, namespace: str, app: str) -> Json:
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}}
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec, status={"disruptionsAllowed": 1})


def priority_class(name: str, value: int) -> Json:
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)


def _controller(kind: str, name: str, namespace: str, labels: dict[str, str]) -> Json:
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "x"}]}}
    return manifest("apps/v1", kind, name, namespace, spec={"selector": {"matchLabels": labels}, "template": template})


def _zone_of(node_index: int) -> str:
    return f"z{node_index // 3 % 3}"


def _replica_labels(deployment: int, revision: int) -> dict[str, str]:
    return {"app": f"d{deployment}", "pod-template-hash": f"h{deployment}x{revision}"}


class RealisticCluster:
    """Generates the objects, and further pods for them. The same calls always give the same objects."""

    def __init__(self, nodes: int, replicas_a_node: int = REPLICAS_A_NODE) -> None:
        self.nodes = nodes
        self.stateful_sets = max(1, nodes // 2)
        self.random = Random(1)
        self._replicas_a_node = replicas_a_node
        self._namespaces = max(1, nodes // 20)
        self._serial = 0
        self._replicas: list[tuple[int, str]] = []

    @property
    def running_pods(self) -> int:
        return self.nodes * (DAEMONS_A_NODE + STATEFUL_A_NODE + self._replicas_a_node)

    def objects(self) -> Iterator[Json]:
        """Every object of the cluster, each after those that it refers to. Call it once."""
        binding = {"provisioner": CSI_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
        yield manifest("storage.k8s.io/v1", "StorageClass", "gp3", **binding)
        yield priority_class(HIGH_PRIORITY["priorityClassName"], HIGH_PRIORITY["priority"])
        for number in range(self._namespaces):
            yield manifest("v1", "Namespace", f"ns{number}")
        for number in range(self.nodes):
            yield from self.deployment(number)
            if number % 3 == 0:
                yield budget(f"d{number}", self.namespace(number), f"d{number}")
        for number in range(self.stateful_sets):
            yield _controller("StatefulSet", f"s{number}", self.namespace(number), {"app": f"s{number}"})
        for index in range(self.nodes):
            yield from self._node_with_pods(index)

    def namespace(self, workload: int) -> str:
        return f"ns{workload % self._namespaces}"

    def any_deployment(self) -> int:
        """A random Deployment. The low numbers are the large ones."""
        return int(self.nodes * self.random.random() ** 2)

    def take_replica(self) -> tuple[int, Json]:
        """A random one of the first pods of the Deployments, never the same twice, and the number of its Deployment."""
        replicas, index = self._replicas, self.random.randrange(len(self._replicas))
        replicas[index], replicas[-1] = replicas[-1], replicas[index]
        deployment, name = replicas.pop()
        return deployment, pod_reference(self.namespace(deployment), name)

    def deployment(self, number: int) -> list[Json]:
        """What a scheduler sees of a Deployment besides its pods."""
        return [service(f"d{number}", self.namespace(number), f"d{number}"), self.replica_set(number, 0)]

    def replica_set(self, deployment: int, revision: int) -> Json:
        labels = _replica_labels(deployment, revision)
        return _controller("ReplicaSet", f"d{deployment}-{revision}", self.namespace(deployment), labels)

    def replica(self, deployment: int, revision: int = 0, size: Size | None = None, **spec: Any) -> Json:
        """A new pending pod of a Deployment."""
        if deployment % 2:
            term = {"labelSelector": {"matchLabels": {"app": f"d{deployment}"}}, "topologyKey": HOSTNAME}
            preferred = [{"weight": 100, "podAffinityTerm": term}]
            spec["affinity"] = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
        return self.pod(
            f"d{deployment}-{revision}-{self._serial}",
            self.namespace(deployment),
            _replica_labels(deployment, revision),
            owner=("ReplicaSet", f"d{deployment}-{revision}"),
            image=f"reg/d{deployment}:{revision}",
            size=size or _SIZES[deployment // 2 % len(_SIZES)],
            **spec,
        )

    def daemon(self, daemon_set: int, node_index: int) -> Json:
        """The pending pod of a DaemonSet for one node."""
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [f"n{node_index}"]}]}
        name = f"ds{daemon_set}"
        return self.pod(
            f"{name}-{node_index}",
            SYSTEM,
            {"app": name},
            owner=("DaemonSet", name),
            image=f"reg/{name}:1",
            size=_DAEMON_SIZE,
            affinity={
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            },
        )

    def stateful(self, number: int) -> Json:
        """A pending pod of a StatefulSet. The numbers run through all the sets, one ordinal after another."""
        ordinal, stateful_set = divmod(number, self.stateful_sets)
        app, name = f"s{stateful_set}", f"s{stateful_set}-{ordinal}"
        return self.pod(
            name,
            self.namespace(stateful_set),
            {"app": app, "statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)},
            owner=("StatefulSet", app),
            image=f"reg/db{stateful_set % 5}:1",
            size=_STATEFUL_SIZE,
            volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}],
        )

    def pod(
        self,
        name: str,
        namespace: str,
        labels: dict[str, str],
        *,
        owner: tuple[str, str],
        image: str,
        size: Size,
        volumes: Iterable[Json] = (),
        **spec: Any,
    ) -> Json:
        """A pending pod, with the token volume and the tolerations that admission adds."""
        self._serial += 1
        token = f"kube-api-access-{self._serial:05x}"
        mount = {"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
        source = {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}}
        container = {
            "name": "main",
            "image": image,
            "ports": [{"containerPort": 8080, "protocol": "TCP"}],
            "resources": {"requests": size._asdict()},
            "volumeMounts": [mount],
        }
        spec = {
            "containers": [container],
            "volumes": [*volumes, {"name": token, "projected": {"sources": [source]}}],
            "tolerations": _TOLERATIONS,
            "priority": 0,
            "serviceAccountName": "default",
            "schedulerName": SCHEDULER,
            **spec,
        }
        kind, owner_name = owner
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": owner_name, "controller": True}
        made = manifest("v1", "Pod", name, namespace, spec=spec, status={"phase": "Pending"})
        made["metadata"].update(
            uid=f"u{self._serial}", creationTimestamp=CREATED, labels=labels, ownerReferences=[reference]
        )
        return made

    def _node_with_pods(self, index: int) -> Iterator[Json]:
        name, deployments = f"n{index}", [self.any_deployment() for _ in range(self._replicas_a_node)]
        images = [f"reg/ds{number}:1" for number in range(DAEMONS_A_NODE)]
        yield node(index, images + [f"reg/d{number}:0" for number in sorted(set(deployments))])
        driver = {"name": CSI_DRIVER, "nodeID": name, "allocatable": {"count": 25}}
        yield manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})
        for number in range(DAEMONS_A_NODE):
            yield bound(self.daemon(number, index), name)
        for number in range(STATEFUL_A_NODE * index, STATEFUL_A_NODE * (index + 1)):
            pod = self.stateful(number)
            yield from _bound_volume(f"data-{pod['metadata']['name']}", pod["metadata"]["namespace"], _zone_of(index))
            yield bound(pod, name)
        for deployment in deployments:
            pod = self.replica(deployment)
            self._replicas.append((deployment, pod["metadata"]["name"]))
            yield bound(pod, name)


def _bound_volume(claim_name: str, namespace: str, zone: str) -> list[Json]:
    """A zonal PersistentVolume, and the claim that is bound to it."""
    shared, status = {"accessModes": ["ReadWriteOnce"], "storageClassName": "gp3"}, {"phase": "Bound"}
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    volume_spec = {
        **shared,
        "capacity": {"storage": "10Gi"},
        "csi": {"driver": CSI_DRIVER, "volumeHandle": claim_name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        "claimRef": {"namespace": namespace, "name": claim_name},
    }
    claim_spec = {**shared, "resources": {"requests": {"storage": "10Gi"}}, "volumeName": f"pv-{claim_name}"}
    claim = manifest("v1", "PersistentVolumeClaim", claim_name, namespace, spec=claim_spec, status=status)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [manifest("v1", "PersistentVolume", f"pv-{claim_name}", spec=volume_spec, status=status), claim]
