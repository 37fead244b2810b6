"""What must be true of a scheduler under any configuration. Each function raises `AssertionError` if it is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from moorage._core import Decision, Node, Resources
from moorage.errors import PluginError
from moorage.scheduler import Scheduler
from moorage.testing.oracle.model.entities import DEVICE, Work, amounts, total
from moorage.testing.oracle.model.order import in_turn
from moorage.testing.oracle.model.policy import Policy
from moorage.testing.oracle.model.quotas import passed_maxima
from moorage.testing.oracle.model.state import Books

_HELD = ("running", "releasing")


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def require_equal(what: str, found: object, expected: object, source: str = "the model") -> None:
    if found != expected:
        raise AssertionError(f"{what}\n  the scheduler: {found}\n  {source}: {expected}")


def check_allocation(books: Books, decision: Decision) -> None:
    """Before it is entered: it overcommits no node or device, and passes no maximum."""
    work, node = books.work[decision.key or ""], books.nodes[decision.node or ""]
    subject, gpu = f"placing {work.key} on {node.id}", work.ask.gpu
    require(work.node is None, f"{subject} places it twice")
    require(not node.lacks(work), f"{subject} overcommits its {', '.join(node.lacks(work))}")
    fitting = {index for index in decision.devices if node.device_fits(index, gpu)}
    require(len(fitting) == len(decision.devices) == gpu.count, f"{subject} overcommits devices {decision.devices}")
    require(not (passed := passed_maxima(books, work)), f"{subject} passes the maximum of {' and '.join(passed)}")
    require(work.ask.required_node in (None, node.id), f"{subject} ignores its required node")


def check_ledger(books: Books, scheduler: Scheduler) -> None:
    """Nodes hold what was put on them, and usage adds up from allocations through applications to the root."""
    pending = scheduler.pending()
    for node in scheduler.nodes():
        machine = books.nodes[node.id]
        held = {it.key: (it.devices, it.state == "releasing") for it in node.allocations if it.state in _HELD}
        require_equal(f"the work on {node.id}", held, {it.key: (it.devices, bool(it.leaving)) for it in machine.work})
        if _awaits_member(node):
            continue
        free = amounts(node.free)
        require_equal(f"what is free on {node.id}", free, {name: machine.free(name) for name in free})
        _check_sum(f"what is allocated on {node.id}", node.allocated, (it for it in machine.work if it.app))
        # A device that has gone stays, as unhealthy, if it was promised to an ask.
        known = [device for device in node.devices if device.healthy or device.index < len(machine.devices)]
        devices = [(round(device.free_share * 1000), device.free_memory) for device in known]
        # What a device shows as free leaves out what is promised to asks that wait.
        if not any(ask.gpu and ask.node == node.id for ask in pending):
            require_equal(f"the devices of {node.id}", devices, [*map(machine.free_on, range(len(machine.devices)))])
    held_work = books.held()
    for app in scheduler.apps():
        own = (work for work in held_work if work.owner.id == app.id)
        _check_sum(f"what {app.id} holds", app.allocated + app.placeholders, own)
    waiting = [books.work[ask.key] for ask in pending]
    for queue in scheduler.queues():
        if queue.partition == books.partition.name:
            for what, found, works in (("holds", queue.allocated, held_work), ("waits for", queue.pending, waiting)):
                below = (work for work in works if books.queues[queue.path] in work.owner.queue.upwards())
                _check_sum(f"what {queue.path} {what}", found, below, with_devices=True)


def check_orders(books: Books, policy: Policy, scheduler: Scheduler, ranked: bool) -> None:
    """Without `ranked`, the plugins' order is not known, and asks are only counted."""
    nodes = scheduler.nodes()
    unsure = {node.id for node in nodes if _awaits_member(node)}
    found, expected = ([node.id for node in each if node.id not in unsure] for each in (nodes, books.nodes_in_order))
    require_equal("the order of nodes", found, expected)
    require_equal("the applications", [app.id for app in scheduler.apps()], list(books.apps))
    placed = replacing(scheduler)
    waiting = [work for work in books.waiting() if work.key not in placed]
    found = [ask.key for ask in scheduler.pending()]
    require_equal("the asks that wait", sorted(found), sorted(work.key for work in waiting))
    if ranked:
        expected = [work.key for work in in_turn(books, policy, waiting) if not books.is_aside(work)]
        found = [key for key in found if not books.is_aside(books.work[key])]
        require_equal("the order of queues, applications and asks", found, expected)


def check_gangs(books: Books, decisions: Sequence[Decision]) -> None:
    """After they are entered: no gang that they start or evict from runs below its minimum."""
    for name in dict.fromkeys(each.app for each in decisions if each.kind == "allocation" or each.needs_confirm):
        if (app := books.apps.get(name)) is None or not (gang := app.fields.get("gang")):
            continue
        gang = gang if isinstance(gang, Mapping) else {"min_members": gang}
        members = [work for work in books.held() if work.app is app and not work.leaving]
        roles = Counter(work.ask.role for work in members)
        is_whole = len(members) >= gang.get("min_members", 0) and roles >= Counter(gang.get("roles", {}))
        require(is_whole or not members or app.has_lost_members, f"the gang {name} runs below its minimum")


def replacing(scheduler: Scheduler) -> set[str]:
    """The asks that have their place, and start once the release of a placeholder is confirmed."""
    pipelined = {ask.key for node in scheduler.nodes() for ask in node.allocations if ask.state == "pipelined"}
    return pipelined and pipelined - {ask.key for ask in scheduler.pending()}


def check_nothing_placeable(scheduler: Scheduler) -> None:
    """After `schedule()`, with `full_scan`. `why_pending` cannot foresee what `reserve` refuses."""
    pending = scheduler.pending()
    refused = {ask.app for ask in pending if scheduler.refusals(ask.key)}
    for ask in pending:
        # It also surveys the nodes of an ask that a quota keeps from them, where a hook may fail.
        with suppress(PluginError):
            require(scheduler.why_pending(ask.key) or ask.app in refused, f"{ask.key} waits, but nothing blocks it")


def ledger_of(scheduler: Scheduler) -> dict[str, object]:
    """What a restart followed by recovery must bring back."""
    ledger: dict[str, object] = {f"app {app.id}": (app.allocated, app.placeholders) for app in scheduler.apps()}
    ledger |= {f"queue {queue.path}": queue.allocated for queue in scheduler.queues() if queue.allocated}
    for node in scheduler.nodes():
        work = {it.key: (it.devices, it.started) for it in node.allocations if it.state in _HELD}
        ledger[f"node {node.id}"] = node.capacity, node.allocated, node.occupied, node.free, node.drained, work
    return ledger


def _awaits_member(node: Node) -> bool:
    """A member that could not take its placeholder's own place already counts as allocated, which no decision tells."""
    return any(ask.state == "pipelined" and ask.task_group for ask in node.allocations)


def _check_sum(what: str, found: Resources, works: Iterable[Work], with_devices: bool = False) -> None:
    counted, expected = {name: amount for name, amount in amounts(found).items() if amount}, dict(total(works))
    if not with_devices:
        counted.pop(DEVICE, None)
        expected.pop(DEVICE, None)
    require_equal(what, counted, expected)
