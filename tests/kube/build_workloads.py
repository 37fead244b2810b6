"""Controllers and their pods in a line."""

from tests.kube.build import pod

TEAMS = {
    "dialect": "kubernetes",
    "preemption": "reclaim",
    "reservations": "hold",
    "partitions": [
        {
            "name": "default",
            "placementrules": [{"name": "tag", "value": "namespace"}],
            "queues": [
                {
                    "name": "root",
                    "submitacl": "*",
                    "queues": [
                        {"name": name, "resources": {"guaranteed": {"nvidia.com/gpu": 16}}}
                        for name in ("vision", "nlp")
                    ],
                }
            ],
        }
    ],
}
"""Two namespaces, each a queue that is guaranteed 16 GPUs."""


def template(app, cpu=1, gpus=None, annotations=(), **spec):
    own = pod("", cpu, gpus=gpus, **spec)["spec"]
    return {"metadata": {"labels": {"app": app}, "annotations": dict(annotations)}, "spec": own}


def manifest(version, kind, name, namespace="default", metadata=(), status=None, **spec):
    metadata = {"name": name, "namespace": namespace, **dict(metadata)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec} | (
        {"status": status} if status else {}
    )


def workload(kind, name, replicas=None, namespace="default", metadata=(), spec=(), **pods):
    """A Deployment, ReplicaSet, StatefulSet or DaemonSet whose pods have the label `app`."""
    fields = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name, **pods)}
    return manifest("apps/v1", kind, name, namespace, metadata, **fields | dict(spec))


def job(name, status=None, pods=(), **spec):
    return manifest("batch/v1", "Job", name, status=status, template=template(name, **dict(pods)), **spec)


def owned_by(kind, name):
    """For the `metadata` of an object."""
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": name, "controller": True}]}


def replica(name, on=None, cpu=1, kind="ReplicaSet", metadata=(), **fields):
    """A pod whose controller and label `app` are its name up to the last dash."""
    app = name.rpartition("-")[0]
    return pod(name, cpu, on, {"app": app}, metadata=owned_by(kind, app) | dict(metadata), **fields)


def budget(app, allowed=None, **spec):
    status = None if allowed is None else {"disruptionsAllowed": allowed}
    return manifest(
        "policy/v1", "PodDisruptionBudget", app, status=status, **{"selector": {"matchLabels": {"app": app}}} | spec
    )
