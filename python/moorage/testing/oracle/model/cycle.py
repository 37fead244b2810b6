"""The model's scheduling cycle, which tries every pending ask again after each allocation.

This models `reservations: none` and `preemption: none`, without gangs. Under other settings it is valid until
an ask qualifies for a reservation, a hold or preemption.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from moorage.testing.oracle.model.entities import Work
from moorage.testing.oracle.model.order import in_scheduling_order, knows_order
from moorage.testing.oracle.model.policy import MODELLED_HOOKS, HookFault, Policy
from moorage.testing.oracle.model.quotas import exceeded_quotas, lacks_slot
from moorage.testing.oracle.model.state import ModelState

_RESERVES_AFTER = 2
_MODELLED_FIELDS = frozenset(
    {"key", "app", "resources", "gpu", "priority", "created", "tags", "data", "duration", "required_node"}
    | {"allow_preempt_self", "allow_preempt_other", "originator", "budgets"}
)


class Outcome(NamedTuple):
    key: str
    node: str | None
    """`None` if a plugin's fault put the ask in backoff."""
    devices: tuple[int, ...] = ()


def is_modelled(model: ModelState, policy: Policy) -> bool:
    """Whether `schedule` can predict every decision of the next cycle."""
    config = model.config
    reserves_after = config.hold_after if config.reservations == "hold" else _RESERVES_AFTER

    def is_plain(work: Work) -> bool:
        is_old = not work.node and (model.now - work.ask.created >= reserves_after or work.ask.required_node)
        return (
            work.fields.keys() <= _MODELLED_FIELDS
            and not (config.topology or (work.app and work.app.fields.get("gang")))
            and (config.preemption == "none" or not work.ask.allow_preempt_other)
            and (config.reservations == "none" or not (is_old or work.leaving))
        )

    return knows_order(model) and policy.hooks <= MODELLED_HOOKS and all(map(is_plain, model.work.values()))


def schedule(model: ModelState, policy: Policy) -> Iterator[Outcome]:
    for work in model.waiting():
        try:
            if not model.in_backoff(work):
                policy.active_plugins(work)
        except HookFault:
            model.back_off(work)
            yield Outcome(work.key, None)
    while outcome := _decide(model, policy):
        yield outcome


def _decide(model: ModelState, policy: Policy) -> Outcome | None:
    for work in in_scheduling_order(model, policy, model.waiting()):
        if model.in_backoff(work) or lacks_slot(model, work.owner) or exceeded_quotas(model, work):
            continue
        required = work.ask.required_node
        allowed = [node for node in model.nodes_in_order if (node.id == required if required else not node.drained)]
        try:
            place = policy.place(work, [node for node in allowed if not node.lacks(work)])
        except HookFault:
            model.back_off(work)
            return Outcome(work.key, None)
        if place:
            model.allocate(work, *place)
            return Outcome(work.key, place[0].id, place[1])
    return None
