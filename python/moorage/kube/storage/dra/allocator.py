"""Devices for a pod's claims, from the pools that one node can reach."""

from __future__ import annotations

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
from moorage.kube.storage.dra.needs import RefusalError, Wanted, Wish
from moorage.kube.storage.dra.search import Option, Rule, solve
from moorage.kube.storage.node_index import selects

Picks = list[tuple[Wish, Device]]

_BARRING_EFFECTS = ("NoSchedule", "NoExecute")


class Shelf(NamedTuple):
    """The devices that a node can reach, from the newest generation of each pool."""

    devices: list[Device]
    incomplete: str | None
    """A pool that lacks a slice."""
    invalid: str | None
    """What is wrong with a pool that has been left out."""


def shelf_of(node: KubeNode, slices: Iterable[ResourceSlice]) -> Shelf:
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
    return Shelf(devices, incomplete, invalid)


def verdict(selectors: Iterable[str], device: Device) -> bool | str:
    """Whether a device passes all selectors, or the error of the first that it does not pass."""
    return next((found for each in selectors if (found := matches(each, device)) is not True), True)


class Allocator:
    """For one attempt on one node."""

    def __init__(self, shelf: Shelf, in_use: Container[DeviceId], taint_rules: Sequence[TaintRule]) -> None:
        self._shelf, self._in_use, self._taint_rules = shelf, in_use, taint_rules
        self._error: str | None = None
        self._passed_over = shelf.invalid

    def allocate(self, claims: Sequence[Wanted]) -> list[Picks]:
        """The devices of each claim. Raises `RefusalError` if there are not enough."""
        constraints = [(index, each) for index, claim in enumerate(claims) for each in claim.constraints]
        requests = [(index, wishes) for index, claim in enumerate(claims) for wishes in claim.requests]
        options = tuple(tuple(self._option(index, wish, constraints) for wish in wishes) for index, wishes in requests)
        solution = solve(options, tuple(self._rule(each) for _, each in constraints))
        if solution == "gave up":
            raise RefusalError("timed out trying to allocate devices")
        # An alternative that is used because a selector failed on the one before it would hide the failure.
        if solution == "none" or (self._error and any(option for option, _ in solution)):
            raise RefusalError(self._error or self._passed_over or "cannot allocate all claims")
        picks: list[Picks] = [[] for _ in claims]
        for (index, wishes), (option, devices) in zip(requests, solution, strict=True):
            picks[index] += [(wishes[option], self._shelf.devices[device]) for device in devices]
        return picks

    def _option(self, claim: int, wish: Wish, constraints: Sequence[tuple[int, Constraint]]) -> Option:
        names = {wish.name, wish.name.partition("/")[0]}
        rules = tuple(
            number
            for number, (owner, each) in enumerate(constraints)
            if owner == claim and (not each.requests or not names.isdisjoint(each.requests))
        )
        wants_all = wish.wanted is None
        if wants_all and (self._shelf.incomplete or self._shelf.invalid):
            problem = self._shelf.invalid or f"resource pool {self._shelf.incomplete} is currently being updated"
            raise RefusalError(f"request {wish.name}: asks for all devices, but {problem}")
        matching, candidates = 0, []
        for index, device in enumerate(self._shelf.devices):
            is_free = wish.admin or device.id not in self._in_use
            found = (is_free or wants_all) and verdict(wish.selectors, device)
            if isinstance(found, str):
                # kube-scheduler takes devices in order, and meets an error only if those before do not suffice.
                self._error = self._error or f"request {wish.name}: CEL runtime error: {found}"
                matching += 1
                break
            matching += found
            if found and is_free and self._is_usable(device, wish):
                candidates.append(index)
        return Option(claim, wish.wanted or max(matching, 1), tuple(candidates), wish.admin, rules)

    def _is_usable(self, device: Device, wish: Wish) -> bool:
        rules = [each.spec for each in self._taint_rules if each.may_cover(device.id)]
        rules = [each for each in rules if _repels(each.taint, wish)]
        selectors = filter(None, (each.device_selector for each in rules))
        if any(each.device_class_name or each.selectors for each in selectors):
            self._passed_over = "moorage does not support a DeviceTaintRule with deviceClassName or selectors"
        elif field := device.details.unhandled:
            self._passed_over = f"moorage does not support devices with {field}"
            return False
        return not rules and not any(_repels(taint, wish) for taint in device.details.taints)

    def _rule(self, constraint: Constraint) -> Rule:
        name = constraint.match_attribute or constraint.distinct_attribute
        numbers: dict[Attribute, int] = {}
        attributes = (device.attribute(name) for device in self._shelf.devices)
        values = tuple(None if each is None else numbers.setdefault(each, len(numbers)) for each in attributes)
        return Rule(not constraint.match_attribute, values)


def _repels(taint: DeviceTaint, wish: Wish) -> bool:
    return taint.effect in _BARRING_EFFECTS and not any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in wish.tolerations
    )
