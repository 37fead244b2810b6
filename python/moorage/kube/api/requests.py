"""A pod's total resource requests, computed as kube-scheduler does."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from moorage._core import Gpu, Resources
from moorage._util.memory import Memo
from moorage.kube.api.gpu_requests import MAX_DEVICES, VGPU_PERCENTAGE, SharedRequest, shared_request
from moorage.kube.api.objects import NOTHING
from moorage.kube.api.specs import Container, ContainerStatus, PodCondition, PodSpec, PodStatus, Requirements

GPU = "nvidia.com/gpu"

_ONE_POD = Resources({"pods": 1})
_NOMINAL = Resources({"cpu": "100m", "memory": "200Mi"})
_INFEASIBLE_RESIZE = PodCondition("PodResizePending", "Infeasible")


class Demand(NamedTuple):
    resources: Resources
    """The total requests, including `pods: 1` and leaving out amounts of 0."""
    gpu: Gpu
    nominal: tuple[Resources, Resources]
    """The CPU and memory that NodeResourcesFit's score charges: while the pod is pending, and once it is bound."""
    shared: SharedRequest | None
    extended: tuple[str, ...]
    """The names of the extended resources in `resources`."""


def demand_of(spec: PodSpec, status: PodStatus) -> Demand:
    statuses = status.container_statuses + status.init_container_statuses
    infeasible = _INFEASIBLE_RESIZE in status.conditions
    pod_level = spec.resources
    if status.resources is not None and pod_level.requests:
        granted = _larger(status.resources.requests, status.allocated_resources)
        pod_level = _resized(pod_level, granted, infeasible)
    return _demands[spec.containers, spec.init_containers, pod_level, spec.overhead, statuses, infeasible]


def _resized(pod_level: Requirements, granted: Resources, resize_infeasible: bool) -> Requirements:
    """While a pod's own requests are resized, it counts as the larger of what it wants and what it still has."""
    wanted = pod_level.requests
    amounts = _overlay(wanted, granted) if resize_infeasible else _larger(wanted, granted)
    return Requirements(Resources({name: amounts[name] for name in wanted}), pod_level.limits)


@lru_cache(maxsize=256)
def _demand(
    containers: tuple[Container, ...],
    init_containers: tuple[Container, ...],
    pod_level: Requirements,
    overhead: Resources,
    statuses: tuple[ContainerStatus, ...],
    resize_infeasible: bool,
) -> Demand:
    granted = {
        each.name: _larger(each.resources.requests, each.allocated_resources) for each in statuses if each.resources
    }

    def requests(container: Container, *, resizable: bool) -> Resources:
        wanted = _overlay(container.resources.limits, container.resources.requests)
        if not resizable or container.name not in granted:
            return wanted
        return granted[container.name] if resize_infeasible else _larger(wanted, granted[container.name])

    def total(defaults: Resources) -> Resources:
        running = sum((_overlay(defaults, requests(each, resizable=True)) for each in containers), NOTHING)
        sidecars = starting = NOTHING
        for each in init_containers:
            own = _overlay(defaults, requests(each, resizable=each.is_sidecar))
            starting = _larger(starting, sidecars + own)
            sidecars += own if each.is_sidecar else NOTHING
        return _larger(running + sidecars, starting)

    of_containers, pending = total(NOTHING), total(_NOMINAL) + overhead
    # A pod-level limit stands in for a request only where no container has one.
    of_pod = _overlay(_without(pod_level.limits, of_containers), pod_level.requests)
    real = _overlay(of_containers, of_pod) + overhead
    bound = _overlay(total(_without(_NOMINAL, real)), of_pod) + overhead if of_pod else pending
    shared = shared_request(containers, init_containers)
    amounts = ((name, amount) for name, amount in (real + _ONE_POD).items() if name != VGPU_PERCENTAGE)
    resources = Resources({name: amount for name, amount in amounts if amount})
    return Demand(
        resources=resources,
        gpu=shared.gpu if shared else Gpu(min(int(real[GPU]), MAX_DEVICES)),
        nominal=(_cpu_and_memory(pending), _cpu_and_memory(bound)),
        shared=shared,
        extended=tuple(name for name in resources if "/" in name),
    )


def _new_demand(key: tuple[Any, ...]) -> Demand:
    """Most workloads differ in their images but not in their requests, so a recent result can often be copied."""
    containers, init_containers = (
        tuple([Container(each.name, "", each.resources, (), each.restart_policy) for each in part]) for part in key[:2]
    )
    return Demand(*_demand(containers, init_containers, *key[2:]))


_demands = Memo(_new_demand)


def _overlay(under: Resources, over: Resources) -> Resources:
    return Resources(dict(under.items()) | dict(over.items())) if under else over


def _without(amounts: Resources, named: Resources) -> Resources:
    return Resources({name: amount for name, amount in amounts.items() if name not in named})


def _larger(one: Resources, other: Resources) -> Resources:
    return Resources({name: max(one[name], other[name]) for name in (*one, *other)}) if other else one


def _cpu_and_memory(amounts: Resources) -> Resources:
    return Resources({name: amounts[name] for name in _NOMINAL})
