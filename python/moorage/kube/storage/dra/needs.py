"""What a pod's claims ask for, with their classes looked up and without their names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from moorage.kube.api.kinds import Pod
from moorage.kube.api.selectors import NodeSelector, Toleration
from moorage.kube.api.specs import PodClaim
from moorage.kube.storage.assume import Reader, is_made_for
from moorage.kube.storage.dra.cel import compile_selector
from moorage.kube.storage.dra.kinds import (
    ClaimTemplate,
    Constraint,
    Demanded,
    DeviceClaim,
    DeviceClass,
    Request,
    ResourceClaim,
    Selector,
)
from moorage.kube.storage.dra.search import MAX_DEVICES_PER_CLAIM


class RefusalError(Exception):
    """The reason for which a pod may not go to a node, or to any."""


class Wish(NamedTuple):
    """A request, or one of its `firstAvailable`."""

    name: str
    """`REQUEST` or `REQUEST/SUBREQUEST`."""
    class_name: str
    selectors: tuple[str, ...]
    """The class's, then its own."""
    wanted: int | None
    """None for all that match."""
    admin: bool = False
    tolerations: tuple[Toleration, ...] = ()


class Wanted(NamedTuple):
    """A claim that has no devices yet."""

    requests: tuple[tuple[Wish, ...], ...]
    constraints: tuple[Constraint, ...] = ()
    shared_as: str | None = None


class Backed(NamedTuple):
    """A request for the devices that stand for an extended resource, on a node that has none of it."""

    resource: str
    container: str
    wish: Wish


class DeviceNeed(NamedTuple):
    pinned: tuple[NodeSelector, ...]
    """The nodes of the claims that have devices."""
    wanted: tuple[Wanted, ...]
    backed: tuple[Backed, ...]
    shared: tuple[str, ...]
    """The claims whose devices are only assumed, and so may be given back in mid-cycle."""


class Source(NamedTuple):
    """One claim of a pod. Where only its template exists, `claim` is None and `key` made up."""

    key: str
    claim: ResourceClaim | None
    devices: DeviceClaim


def claim_name(pod: Pod, entry: PodClaim) -> str | None:
    made = (each.resource_claim_name for each in pod.status.resource_claim_statuses if each.name == entry.name)
    return entry.resource_claim_name or next(made, None)


def sources_of(pod: Pod, reader: Reader) -> list[Source]:
    sources: dict[str, Source] = {}
    for entry in pod.spec.resource_claims:
        if name := claim_name(pod, entry):
            claim = _usable_claim(pod, name, reader, must_own=not entry.resource_claim_name)
            sources[claim.key] = Source(claim.key, claim, claim.spec.devices)
        elif not entry.resource_claim_template_name:
            raise RefusalError(f'pod "{pod.key}", spec.resourceClaim "{entry.name}": it names no claim or template')
        elif all(each.name != entry.name for each in pod.status.resource_claim_statuses):
            if (template := reader.get(ClaimTemplate, entry.resource_claim_template_name, pod.namespace)) is None:
                raise RefusalError(f'pod "{pod.key}": ResourceClaim not created yet')
            key = f"{pod.key}/{entry.name}"
            sources[key] = Source(key, None, template.spec.spec.devices)
    return list(sources.values())


def _usable_claim(pod: Pod, name: str, reader: Reader, *, must_own: bool) -> ResourceClaim:
    if (claim := reader.get(ResourceClaim, name, pod.namespace)) is None:
        raise RefusalError(f'could not find ResourceClaim "{pod.namespace}/{name}"')
    if claim.metadata.deletion_timestamp:
        raise RefusalError(f'resourceclaim "{name}" is being deleted')
    if must_own and not is_made_for(claim, pod):
        raise RefusalError(f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)")
    return claim


def wanted_by(devices: DeviceClaim, shared_as: str | None, reader: Reader) -> Wanted:
    requests = tuple(tuple(_wishes(request, reader)) for request in devices.requests)
    if not all(each.match_attribute or each.distinct_attribute for each in devices.constraints):
        raise RefusalError("moorage supports only the constraints matchAttribute and distinctAttribute")
    if (least := sum(min(wish.wanted or 0 for wish in wishes) for wishes in requests)) > MAX_DEVICES_PER_CLAIM:
        raise RefusalError(f"number of requested devices {least} exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}")
    return Wanted(requests, devices.constraints, shared_as)


def _wishes(request: Request, reader: Reader) -> Iterator[Wish]:
    if not request.first_available:
        yield _wish(request.name, request.exactly or request, reader)
    for each in request.first_available:
        yield _wish(f"{request.name}/{each.name}", each, reader)


def _wish(name: str, demanded: Demanded, reader: Reader) -> Wish:
    if not demanded.device_class_name:
        raise RefusalError(f"request {name}: moorage supports only exactly and firstAvailable, with a deviceClassName")
    if (device_class := reader.get(DeviceClass, demanded.device_class_name)) is None:
        raise RefusalError(f"request {name}: device class {demanded.device_class_name} does not exist")
    if demanded.allocation_mode not in ("", "ExactCount", "All"):
        raise RefusalError(f"request {name}: moorage does not support the allocationMode {demanded.allocation_mode}")
    if demanded.capacity is not None:
        raise RefusalError(f"request {name}: moorage does not support capacity requests")
    selectors = class_selectors(device_class) + _expressions(f"request {name}", demanded.selectors)
    wanted = None if demanded.allocation_mode == "All" else demanded.count or 1
    return Wish(name, device_class.name, selectors, wanted, demanded.admin_access, demanded.tolerations)


def class_selectors(device_class: DeviceClass) -> tuple[str, ...]:
    return _expressions(f"class {device_class.name}", device_class.spec.selectors)


def _expressions(owner: str, selectors: tuple[Selector, ...]) -> tuple[str, ...]:
    for index, selector in enumerate(selectors):
        if selector.cel is None:
            raise RefusalError(f"{owner}: selector #{index}: moorage supports only cel")
        if isinstance(problem := compile_selector(selector.cel.expression), str):
            raise RefusalError(f"{owner}: selector #{index}: CEL compile error: {problem}")
    return tuple(selector.cel.expression for selector in selectors if selector.cel)


def backed_by(pod: Pod, resource: str, device_class: DeviceClass) -> Iterator[Backed]:
    """One request for each container that keeps running, and one for what an init container needs beyond those."""
    selectors, left = class_selectors(device_class), int(pod.demand.resources[resource])
    inits, number = pod.spec.init_containers, pod.demand.extended.index(resource)
    amounts = [
        (int(each.resources.requests[resource] or each.resources.limits[resource]), index, each)
        for index, each in enumerate(inits + pod.spec.containers)
    ]
    for amount, index, container in sorted(
        amounts, key=lambda it: (0, 0) if it[1] >= len(inits) or it[2].is_sidecar else (1, -it[0])
    ):
        if count := min(amount, left):
            left -= count
            wish = Wish(f"container-{index}-request-{number}", device_class.name, selectors, count)
            yield Backed(resource, container.name, wish)
