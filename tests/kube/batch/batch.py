"""Volcano's objects, and the gangs of every convention, in a line."""

import json

from moorage import kube

YUNIKORN = "yunikorn.apache.org/"
VGPU = "volcano.sh/vgpu-"
CONVENTIONS = ("volcano", "coscheduling", "kubernetes", "workload", "yunikorn")


def thing(version, kind, name, spec=None, metadata=(), **rest):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **dict(metadata)}, "spec": spec, **rest}


def node(name, cpu=4, room=(), labels=(), annotations=()):
    allocatable = {"cpu": cpu, "memory": "64Gi", "pods": 110, **dict(room)}
    metadata = {"labels": dict(labels), "annotations": dict(annotations)}
    return thing("v1", "Node", name, metadata=metadata, status={"allocatable": allocatable, "capacity": allocatable})


def pod(name, cpu=1, on=None, limits=(), labels=(), annotations=(), phase=None, metadata=(), **spec):
    container = {"name": "main", "resources": {"requests": {"cpu": cpu}, "limits": dict(limits)}}
    spec = {"containers": [container], "nodeName": on, **spec}
    metadata = {"labels": dict(labels), "annotations": dict(annotations), **dict(metadata)}
    return thing("v1", "Pod", name, spec, metadata, status={"phase": phase})


def queue(name, state=None, **spec):
    return thing("scheduling.volcano.sh/v1beta1", "Queue", name, spec, status={"state": state})


def group(name, **spec):
    return thing("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec)


def member(name, of, role=None, **fields):
    annotations = {"scheduling.k8s.io/group-name": of, "volcano.sh/task-spec": role}
    return pod(name, annotations=annotations, schedulerName="volcano", **fields)


def loners(in_queue, count, prefix=None, **fields):
    """Pods without a PodGroup."""
    annotations = {"scheduling.volcano.sh/queue-name": in_queue}
    names = (f"{prefix or in_queue}-{index}" for index in range(count))
    return [pod(name, annotations=annotations, schedulerName="volcano", **fields) for name in names]


def gang(convention, name, minimum, pods):
    """The object that defines a gang, if there is one, then its pods."""
    policy = {"gang": {"minCount": minimum}}
    task_groups = json.dumps([{"name": "all", "minMember": minimum, "minResource": {"cpu": 1}}])
    definition, fields = {
        "volcano": (group(name, minMember=minimum), {"annotations": {"scheduling.k8s.io/group-name": name}}),
        "coscheduling": (
            thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, {"minMember": minimum}),
            {"labels": {"scheduling.x-k8s.io/pod-group": name}},
        ),
        "kubernetes": (
            thing("scheduling.k8s.io/v1beta1", "PodGroup", name, {"schedulingPolicy": policy}),
            {"schedulingGroup": {"podGroupName": name}},
        ),
        "workload": (
            thing("scheduling.k8s.io/v1alpha1", "Workload", name, {"podGroups": [{"name": "all", "policy": policy}]}),
            {"workloadRef": {"name": name, "podGroup": "all"}},
        ),
        "yunikorn": (
            None,
            {
                "labels": {"applicationId": name},
                "annotations": {YUNIKORN + "task-group-name": "all", YUNIKORN + "task-groups": task_groups},
            },
        ),
    }[convention]
    return [*filter(None, [definition]), *(pod(f"{name}-{index}", **fields) for index in range(pods))]


def conf(actions="enqueue, allocate, backfill", sharing="proportion", **arguments):
    names = dict.fromkeys(("priority", "gang", "conformance", "drf", "predicates", sharing, "nodeorder", *arguments))
    return {"actions": actions, "tiers": [{"plugins": [{"name": it, "arguments": arguments.get(it)} for it in names]}]}


def why(cluster, name):
    found = kube.explain(cluster, name)
    assert found.node is None
    return "; ".join(filter(None, [*found.blockers, found.message]))
