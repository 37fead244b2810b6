"""Which application, queue and gang a pod belongs to."""

from __future__ import annotations

from typing import NamedTuple

from moorage.kube.kinds import Pod
from moorage.kube.objects import Labels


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
