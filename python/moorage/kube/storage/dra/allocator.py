"""Allocates devices to a pod's claims, from the pools that one node can reach."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from moorage.kube.api.kinds import KubeNode
from moorage.kube.storage.dra.cel import matches
from moorage.kube.storage.dra.kinds import (
    Attribute,
    Constraint,
    Device,
    DeviceId,
    DeviceTaint,
    ResourceSlice,
    TaintRule,
)
from moorage.kube.storage.dra.needs import DeviceSubRequest, RefusalError, UnallocatedClaim
from moorage.kube.storage.dra.search import Option, Rule, solve
from moorage.kube.storage.node_index import selects

Picks = list[tuple[DeviceSubRequest, Device]]

_BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")


class NodeDevices(NamedTuple):
    """The devices that a node can reach, from the newest generation of each pool."""

    devices: list[Device]
    incomplete: str | None
    """The name of a pool that has not published all of its slices, if there is one."""
    invalid: str | None
    """Why a pool was left out as invalid, if one was."""


def devices_of(node: KubeNode, slices: Iterable[ResourceSlice]) -> NodeDevices:
    pools: dict[str, list[ResourceSlice]] = {}
    for each in slices:
        pools.setdefault(f"{each.spec.driver}/{each.spec.pool.name}", []).append(each)
    devices, incomplete, invalid = [], None, None
    for name, members in sorted(pools.items()):
        generation = max(each.spec.pool.generation for each in members)
        newest = [each for each in members if each.spec.pool.generation == generation]
        listed = [device for each in newest for device in each.devices]
        if len({device.id for device in listed}) < len(listed):
            invalid = f"pool {name} is invalid: two devices have one name"
        elif reached := [device for device in listed if selects(device.nodes, node)]:
            devices += reached
            incomplete = name if len(newest) != newest[0].spec.pool.resource_slice_count else incomplete
    return NodeDevices(devices, incomplete, invalid)


def match_selectors(selectors: Iterable[str], device: Device) -> bool | str:
    """Whether a device passes all selectors, or the error of the first that it does not pass."""
    return next((found for each in selectors if (found := matches(each, device)) is not True), True)


class Allocator:
    """Allocates devices for one pod on one node. An instance is used once."""

    def __init__(self, on_node: NodeDevices, in_use: Container[DeviceId], taint_rules: Sequence[TaintRule]) -> None:
        self._node, self._in_use, self._taint_rules = on_node, in_use, taint_rules
        self._error: str | None = None
        self._skip_reason = on_node.invalid

    def allocate(self, claims: Sequence[UnallocatedClaim]) -> list[Picks]:
        """The devices of each claim. Raises `RefusalError` if there are not enough."""
        constraints = [(index, each) for index, claim in enumerate(claims) for each in claim.constraints]
        requests = [(index, alternatives) for index, claim in enumerate(claims) for alternatives in claim.requests]
        options = tuple(tuple(self._option(index, it, constraints) for it in each) for index, each in requests)
        solution = solve(options, tuple(self._rule(each) for _, each in constraints))
        if solution == "gave up":
            raise RefusalError("timed out trying to allocate devices")
        # Falling back to a later subrequest would hide the CEL error of an earlier one, so report the error.
        if solution == "none" or (self._error and any(option for option, _ in solution)):
            raise RefusalError(self._error or self._skip_reason or "cannot allocate all claims")
        picks: list[Picks] = [[] for _ in claims]
        for (index, alternatives), (option, devices) in zip(requests, solution, strict=True):
            picks[index] += [(alternatives[option], self._node.devices[device]) for device in devices]
        return picks

    def _option(self, claim: int, request: DeviceSubRequest, constraints: Sequence[tuple[int, Constraint]]) -> Option:
        names = {request.name, request.name.partition("/")[0]}
        rules = tuple(
            number
            for number, (owner, each) in enumerate(constraints)
            if owner == claim and (not each.requests or not names.isdisjoint(each.requests))
        )
        wants_all = request.wanted is None
        if wants_all and (self._node.incomplete or self._node.invalid):
            problem = self._node.invalid or f"resource pool {self._node.incomplete} is currently being updated"
            raise RefusalError(f"request {request.name}: asks for all devices, but {problem}")
        matching, candidates = 0, []
        for index, device in enumerate(self._node.devices):
            is_free = request.admin or device.id not in self._in_use
            found = (is_free or wants_all) and match_selectors(request.selectors, device)
            if isinstance(found, str):
                # kube-scheduler tries devices in order, so it hits this error only if the earlier ones do not suffice.
                self._error = self._error or f"request {request.name}: CEL runtime error: {found}"
                matching += 1
                break
            matching += found
            if found and is_free and self._is_usable(device, request):
                candidates.append(index)
        return Option(claim, request.wanted or max(matching, 1), tuple(candidates), request.admin, rules)

    def _is_usable(self, device: Device, request: DeviceSubRequest) -> bool:
        rules = [each.spec for each in self._taint_rules if each.may_cover(device.id)]
        rules = [each for each in rules if _is_untolerated(each.taint, request)]
        selectors = filter(None, (each.device_selector for each in rules))
        if any(each.device_class_name or each.selectors for each in selectors):
            self._skip_reason = "moorage does not support a DeviceTaintRule with deviceClassName or selectors"
        elif field := device.details.unsupported_field:
            self._skip_reason = f"moorage does not support devices with {field}"
            return False
        return not rules and not any(_is_untolerated(taint, request) for taint in device.details.taints)

    def _rule(self, constraint: Constraint) -> Rule:
        name = constraint.match_attribute or constraint.distinct_attribute
        numbers: dict[Attribute, int] = {}
        attributes = (device.attribute(name) for device in self._node.devices)
        values = tuple(None if each is None else numbers.setdefault(each, len(numbers)) for each in attributes)
        return Rule(not constraint.match_attribute, values)


def _is_untolerated(taint: DeviceTaint, request: DeviceSubRequest) -> bool:
    return taint.effect in _BLOCKING_EFFECTS and not any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in request.tolerations
    )
