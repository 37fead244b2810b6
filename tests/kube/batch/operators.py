"""The objects that KubeRay 1.7, the Spark operator 2.5, Kubeflow's training operator 1.9 and Trainer 2.3 create.

Each pod asks for one core. A builder returns its objects by name, in the order in which the controller creates them.
"""

import json

from tests.kube.batch.batch import YUNIKORN, pod, thing

JOBSET, TRAINING = "jobset.sigs.k8s.io/", "training.kubeflow.org/"


def owned_by(version, kind, name):
    return {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}]}


def pod_group(scheduler, name, members, cores, owner):
    spec = {"minMember": members, "minResources": {"cpu": str(cores)}}
    if scheduler == "volcano":
        return {
            "group": thing("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec, owner, status={"phase": "Pending"})
        }
    if scheduler == "coscheduling":
        return {"group": thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec, owner)}
    return {}


def grouped(scheduler, group, name, labels, owner, *, task=None, annotations=(), **spec):
    annotations = dict(annotations)
    if scheduler == "volcano":
        annotations |= {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": task}
    elif scheduler == "coscheduling":
        labels = labels | {"scheduling.x-k8s.io/pod-group": group}
    else:
        annotations[YUNIKORN + "task-group-name"] = task
    return pod(name, labels=labels, annotations=annotations, metadata=owner, schedulerName="volcano", **spec)


def task_groups(minima):
    groups = [{"name": name, "minMember": count, "minResource": {"cpu": "1"}} for name, count in minima.items()]
    return {YUNIKORN + "task-groups": json.dumps(groups)}


def ray(scheduler, workers, least, *, has_submitter=False, worker_group="small"):
    """An autoscaling cluster with `minReplicas: least`. A RayJob creates its submitter once the cluster is ready."""
    owner, minima = owned_by("ray.io/v1", "RayCluster", "ray"), {"headgroup": 1, worker_group: least}
    minima |= {"submittergroup": 1} if has_submitter else {}
    annotations, app = (task_groups(minima), {"applicationId": "ray"}) if scheduler == "yunikorn" else ({}, {})
    group = "ray-ray-pg" if scheduler == "volcano" else "ray"

    def member(name, task, node_type, owner=owner):
        labels = {"ray.io/cluster": "ray", "ray.io/group": task, "ray.io/node-type": node_type} if node_type else {}
        return {name: grouped(scheduler, group, name, labels | app, owner, task=task, annotations=annotations)}

    objects = pod_group(scheduler, group, 1 + least, sum(minima.values()), owner) | member("head", "headgroup", "head")
    for index in range(workers):
        objects |= member(f"{worker_group}-{index}", worker_group, "worker")
    job = owned_by("batch/v1", "Job", "ray")
    return objects | (member("submitter", "submittergroup", None, job) if has_submitter else {})


def spark(scheduler, executors, initial):
    """The driver creates and owns the executors, and only the driver defines task groups."""
    owner = owned_by("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl")
    minima = {"spark-driver": 1} | ({"spark-executor": initial} if initial else {})

    def member(name, role, owner, annotations=()):
        labels, task = {"spark-app-selector": "spark-1", "spark-role": role}, f"spark-{role}"
        task, annotations = (task, annotations) if scheduler == "yunikorn" else (None, ())
        return {name: grouped(scheduler, "spark-etl-pg", name, labels, owner, task=task, annotations=annotations)}

    objects = pod_group(scheduler, "spark-etl-pg", 1, 1 + initial, owner)
    objects |= member("driver", "driver", owner, task_groups(minima))
    for index in range(executors):
        objects |= member(f"exec-{index}", "executor", owned_by("v1", "Pod", "driver"))
    return objects


def training_job(scheduler, workers, min_available=None, kind="PyTorchJob"):
    """The operator goes through the replica types in no fixed order, so here the master comes last."""
    owner, least = owned_by("kubeflow.org/v1", kind, "bert"), min_available or 1 + workers
    objects = pod_group(scheduler, "bert", least, least, owner)
    for task, index in [*(("worker", index) for index in range(workers)), ("master", 0)]:
        labels = {"operator-name": f"{kind.lower()}-controller", "job-name": "bert", "replica-type": task}
        labels |= {"replica-index": str(index)} | ({"job-role": "master"} if task == "master" else {})
        labels = {TRAINING + key: value for key, value in labels.items()}
        name, first = f"{task}-{index}", [{"name": "init-pytorch"}] if (kind, task) == ("PyTorchJob", "worker") else []
        objects[name] = grouped(scheduler, "bert", name, labels, owner, task=task, initContainers=first)
    return objects


def mpi_operator_job(scheduler, workers, min_available):
    """The MPI operator 0.8 runs the launcher as a Job, which it creates after the workers or once they are ready."""
    owner = owned_by("kubeflow.org/v2beta1", "MPIJob", "pi")
    objects = pod_group(scheduler, "pi", min_available, min_available, owner)
    for role, index in [*(("worker", index) for index in range(workers)), ("launcher", 0)]:
        labels = {TRAINING + "operator-name": "mpi-operator", TRAINING + "job-role": role}
        own = owner if role == "worker" else owned_by("batch/v1", "Job", "pi-launcher")
        objects[f"{role}-{index}"] = grouped(scheduler, "pi", f"{role}-{index}", labels, own)
    return objects


def train_job(scheduler, steps, *, is_mpi=False):
    """`steps` has the pods of each replicated Job of the runtime. The PodGroup's minimum counts them all."""
    total = sum(steps.values())
    objects = pod_group(scheduler, "llm", total, total, owned_by("trainer.kubeflow.org/v1alpha1", "TrainJob", "llm"))
    for step, count in steps.items():
        labels = {JOBSET + "jobset-name": "llm", JOBSET + "replicatedjob-name": step, JOBSET + "job-index": "0"}
        has_keys = is_mpi and step in ("node", "launcher")
        volumes = [{"name": "mpi-ssh-auth", "secret": {"secretName": "llm-mpi-ssh-auth"}}] if has_keys else []
        for name in (f"{step}-{index}" for index in range(count)):
            owner = owned_by("batch/v1", "Job", f"llm-{step}-0")
            objects[name] = grouped(scheduler, "llm", name, labels, owner, volumes=volumes)
    return objects
