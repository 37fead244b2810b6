"""Allocates devices to a pod's claims, from the pools that one node can reach."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.kube.storage.dra.capacity import consumed
from moorage.kube.storage.dra.kinds import Constraint, Device, DeviceTaint, TaintRule
from moorage.kube.storage.dra.needs import DeviceSubRequest, RefusalError, UnallocatedClaim
from moorage.kube.storage.dra.pools import NodeDevices
from moorage.kube.storage.dra.search import Amounts, Option, Problem, Rule, Supply, keep_largest_open, solve

_BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")


class Pick(NamedTuple):
    request: DeviceSubRequest
    device: Device
    consumed: Amounts


class Allocator:
    """Finds out whether a pod's claims can be met on one node, and raises `RefusalError` if not."""

    def __init__(
        self, claims: Sequence[UnallocatedClaim], on_node: NodeDevices, supply: Supply, taint_rules: Sequence[TaintRule]
    ) -> None:
        self._claims, self._node, self._supply, self._taint_rules = claims, on_node, supply, taint_rules
        self._error: str | None = None
        self._skip_reason = on_node.invalid
        constraints = [(index, each) for index, claim in enumerate(claims) for each in claim.constraints]
        self._requests = [
            (index, alternatives) for index, claim in enumerate(claims) for alternatives in claim.requests
        ]
        options = tuple(tuple(self._option(index, it, constraints) for it in each) for index, each in self._requests)
        rules = (Rule(not it.match_attribute, on_node.values(it.attribute)) for _, it in constraints)
        self._problem = Problem(options, tuple(rules), supply)
        solution = solve(self._problem)
        if solution == "gave up":
            raise RefusalError("timed out trying to allocate devices")
        # Falling back to a later subrequest would hide the CEL error of an earlier one, so report the error.
        if solution == "none" or (self._error and any(option for option, _ in solution)):
            raise RefusalError(self._error or self._skip_reason or "cannot allocate all claims")
        self._solution = solution

    def alternatives(self) -> list[DeviceSubRequest]:
        """The alternative that is used for each request."""
        return [each[option] for (_, each), (option, _) in zip(self._requests, self._solution, strict=True)]

    def picks(self) -> list[list[Pick]]:
        """The devices of each claim."""
        picks: list[list[Pick]] = [[] for _ in self._claims]
        best = keep_largest_open(self._problem, self._solution)
        for (claim, alternatives), options, (option, devices) in zip(
            self._requests, self._problem.requests, best, strict=True
        ):
            amounts = dict(options[option].candidates)
            picks[claim] += [Pick(alternatives[option], self._node.devices[each], amounts[each]) for each in devices]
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
        for index, error in self._node.selected(request.selectors):
            is_free = request.admin or index not in self._supply.taken
            if not (is_free or wants_all):
                continue
            if error is not None:
                # kube-scheduler tries devices in order, so it hits this error only if the earlier ones do not suffice.
                self._error = self._error or f"request {request.name}: CEL runtime error: {error}"
                matching += 1
                break
            device = self._node.devices[index]
            if (amounts := consumed(device, request.capacity) if request.capacity or device.is_shared else ()) is None:
                continue
            matching += 1
            if is_free and self._is_usable(device, request):
                candidates.append((index, amounts))
        return Option(claim, request.wanted or max(matching, 1), tuple(candidates), request.admin, rules)

    def _is_usable(self, device: Device, request: DeviceSubRequest) -> bool:
        if device.unsupported_field:
            self._skip_reason = f"moorage does not support devices with {device.unsupported_field}"
            return False
        if not (self._taint_rules or device.details.taints):
            return True
        rules = [each.spec for each in self._taint_rules if each.may_cover(device.id)]
        rules = [each for each in rules if _is_untolerated(each.taint, request)]
        selectors = filter(None, (each.device_selector for each in rules))
        if any(each.device_class_name or each.selectors for each in selectors):
            self._skip_reason = "moorage does not support a DeviceTaintRule with deviceClassName or selectors"
        return not rules and not any(_is_untolerated(taint, request) for taint in device.details.taints)


def _is_untolerated(taint: DeviceTaint, request: DeviceSubRequest) -> bool:
    return taint.effect in _BLOCKING_EFFECTS and not any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in request.tolerations
    )
