"""Which application, queue and gang a pod belongs to."""

from __future__ import annotations

from typing import NamedTuple

from moorage.kube.kinds import Pod
from moorage.kube.objects import Labels

_GANG_MARKS = ("scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group", "yunikorn.apache.org/task-group-name")


class Membership(NamedTuple):
    """The arguments of `Scheduler.add_app`. The first pod of an application settles them."""

    app: str
    queue: str | None
    user: str
    tags: Labels


def membership_of(pod: Pod) -> Membership:
    """One application for each namespace, which the configuration's placement rules put in a queue."""
    return Membership(app=pod.namespace, queue=None, user="nobody", tags=Labels(namespace=pod.namespace))


def unhonoured_gang(pod: Pod) -> str | None:
    """Why a pod that belongs to a gang may not be placed alone."""
    for field, given in (("schedulingGroup", pod.spec.scheduling_group), ("workloadRef", pod.spec.workload_ref)):
        if given is not None:
            return f"moorage cannot honour spec.{field}"
    return None


def ignored_gang(pod: Pod) -> str | None:
    """The label or annotation by which another scheduler would treat the pod as part of a gang."""
    return next((mark for mark in _GANG_MARKS if mark in pod.metadata.labels or mark in pod.metadata.annotations), None)
