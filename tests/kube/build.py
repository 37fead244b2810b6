"""Kubernetes objects in a line."""

from moorage import kube

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def node(name, cpu=4, labels=(), gpus=None, **spec):
    allocatable = {"cpu": cpu, "memory": "16Gi", "pods": 110} | ({} if gpus is None else {"nvidia.com/gpu": gpus})
    metadata = {"name": name, "labels": {HOSTNAME: name, **dict(labels)}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "spec": spec,
        "status": {"allocatable": allocatable},
    }


def pod(name, cpu=1, on=None, labels=(), gpus=None, metadata=(), status=(), **spec):
    resources = {"requests": {"cpu": cpu}} | ({} if gpus is None else {"limits": {"nvidia.com/gpu": gpus}})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": dict(labels), **dict(metadata)},
        "spec": {"containers": [{"name": "main", "image": "app:1", "resources": resources}], "nodeName": on, **spec},
        "status": dict(status),
    }


def anti_affinity(app, key=HOSTNAME):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def kube_config(plugins=None, **args):
    profile = {"plugins": plugins, "pluginConfig": [{"name": name, "args": each} for name, each in args.items()]}
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [profile]}


def cluster_of(*objects, **options):
    cluster = kube.Cluster(**options)
    for each in objects:
        cluster.apply(each)
    return cluster


def decide(cluster):
    """Each pod that is placed with its node, and each victim with None."""
    decisions = cluster.schedule()
    cluster.scheduler.audit()
    return {each.key.removeprefix("default/"): each.node if each.kind == "allocation" else None for each in decisions}
