"""The decisions themselves, where they are simple: every waiting ask is tried again after each allocation.

This models `reservations: none` and `preemption: none`, without gangs. Under other switches it holds for as long as
no ask has had to wait for one of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from moorage.testing.oracle.model.entities import Work
from moorage.testing.oracle.model.order import in_turn, knows_order
from moorage.testing.oracle.model.policy import MODELLED_HOOKS, HookFault, Policy
from moorage.testing.oracle.model.quotas import lacks_slot, passed_maxima
from moorage.testing.oracle.model.state import Books

_RESERVES_AFTER = 2
_MODELLED_FIELDS = frozenset(
    {"key", "app", "resources", "gpu", "priority", "created", "tags", "data", "duration", "required_node"}
    | {"allow_preempt_self", "allow_preempt_other", "originator"}
)


class Outcome(NamedTuple):
    key: str
    node: str | None
    """`None` for a plugin's fault."""
    devices: tuple[int, ...] = ()


def is_modelled(books: Books, policy: Policy) -> bool:
    """Whether `schedule` knows all that the next cycle may do."""
    config = books.config
    patience = config.hold_after if config.reservations == "hold" else _RESERVES_AFTER

    def is_plain(work: Work) -> bool:
        is_old = not work.node and (books.now - work.ask.created >= patience or work.ask.required_node)
        return (
            work.fields.keys() <= _MODELLED_FIELDS
            and not (work.app and work.app.fields.get("gang"))
            and (config.preemption == "none" or not work.ask.allow_preempt_other)
            and (config.reservations == "none" or not (is_old or work.leaving))
        )

    return knows_order(books) and policy.hooks <= MODELLED_HOOKS and all(map(is_plain, books.work.values()))


def schedule(books: Books, policy: Policy) -> Iterator[Outcome]:
    for work in books.waiting():
        try:
            if not books.is_aside(work):
                policy.taking_part(work)
        except HookFault:
            books.set_aside(work)
            yield Outcome(work.key, None)
    while outcome := _decide(books, policy):
        yield outcome


def _decide(books: Books, policy: Policy) -> Outcome | None:
    for work in in_turn(books, policy, books.waiting()):
        if books.is_aside(work) or lacks_slot(books, work.owner) or passed_maxima(books, work):
            continue
        required = work.ask.required_node
        allowed = [node for node in books.nodes_in_order if (node.id == required if required else not node.drained)]
        try:
            place = policy.place(work, [node for node in allowed if not node.lacks(work)])
        except HookFault:
            books.set_aside(work)
            return Outcome(work.key, None)
        if place:
            books.book(work, *place)
            return Outcome(work.key, place[0].id, place[1])
    return None
