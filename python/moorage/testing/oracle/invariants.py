"""What must be true of a scheduler under any configuration. Each function raises `AssertionError` if it is not."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from moorage._core import Decision, Node, Resources
from moorage.errors import PluginError
from moorage.scheduler import Scheduler
from moorage.testing.generate.calls import Call
from moorage.testing.oracle.model.entities import DEVICE, Work, amounts, by_owner, total
from moorage.testing.oracle.model.order import in_scheduling_order
from moorage.testing.oracle.model.policy import Policy
from moorage.testing.oracle.model.quotas import exceeded_quotas
from moorage.testing.oracle.model.state import ModelState

MAX_STEPS = 10_000
"""Far more than any cycle of a generated case takes."""
_ALLOCATED = ("running", "releasing")


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def require_equal(what: str, found: object, expected: object, source: str = "the model") -> None:
    if found != expected:
        raise AssertionError(f"{what}\n  the scheduler: {found}\n  {source}: {expected}")


def take_bounded(call: Call, scheduler: Scheduler) -> list[Decision]:
    """Make the call, but fail rather than hang on a cycle that does not end."""
    if call.name != "schedule":
        return call.on(scheduler)
    decisions = scheduler.schedule(steps=MAX_STEPS)
    require(scheduler.paused_after is None, f"the cycle has not ended after {MAX_STEPS} steps")
    return decisions


def check_allocation(model: ModelState, decision: Decision) -> None:
    """Check, before the model applies it, that an allocation overcommits no node or device and exceeds no quota."""
    work, node = model.work[decision.key or ""], model.nodes[decision.node or ""]
    subject, gpu = f"placing {work.key} on {node.id}", work.ask.gpu
    require(work.node is None, f"{subject} places it twice")
    require(not node.lacks(work), f"{subject} overcommits its {', '.join(node.lacks(work))}")
    fitting = {index for index in decision.devices if node.device_fits(index, gpu)}
    require(len(fitting) == len(decision.devices) == gpu.count, f"{subject} overcommits devices {decision.devices}")
    require(not (exceeded := exceeded_quotas(model, work)), f"{subject} exceeds {' and '.join(exceeded)}")
    require(work.ask.required_node in (None, node.id), f"{subject} ignores its required node")


def check_ledger(model: ModelState, scheduler: Scheduler) -> None:
    """Nodes run the same work as in the model, and the usage of nodes, applications and queues adds up."""
    pending = scheduler.pending()
    for node in scheduler.nodes():
        expected = model.nodes[node.id]
        found = {it.key: (it.devices, it.state == "releasing") for it in node.allocations if it.state in _ALLOCATED}
        require_equal(f"the work on {node.id}", found, {it.key: (it.devices, bool(it.leaving)) for it in expected.work})
        if _awaits_member(node):
            continue
        free = amounts(node.free)
        require_equal(f"what is free on {node.id}", free, {name: expected.free(name) for name in free})
        _check_sum(f"what is allocated on {node.id}", node.allocated, [it for it in expected.work if it.app])
        # The scheduler keeps a removed device, as unhealthy, if it was earmarked for an ask.
        known = [device for device in node.devices if device.healthy or device.index < len(expected.devices)]
        devices = [(round(device.free_share * 1000), device.free_memory) for device in known]
        # A device's free share excludes what is earmarked for pending asks, which the model does not track.
        if not model.may_keep_devices and not any(ask.gpu and ask.node == node.id for ask in pending):
            require_equal(f"the devices of {node.id}", devices, [*map(expected.free_on, range(len(expected.devices)))])
    running, waiting = by_owner(model.allocated()), by_owner(model.work[ask.key] for ask in pending)
    for app in scheduler.apps():
        _check_sum(f"what is allocated to {app.id}", app.allocated + app.placeholders, running[model.apps[app.id]])
    for view in scheduler.queues():
        if view.partition == model.partition.name:
            queue = model.queues.get(view.path)
            _check_sum(f"what is allocated in {view.path}", view.allocated, running[queue], with_devices=True)
            _check_sum(f"what is pending in {view.path}", view.pending, waiting[queue], with_devices=True)


def check_orders(model: ModelState, policy: Policy, scheduler: Scheduler, ranked: bool) -> None:
    """Compare the order of nodes, applications and asks. Without `ranked`, asks may be in any order."""
    nodes = scheduler.nodes()
    unsure = {node.id for node in nodes if _awaits_member(node)}
    found, expected = ([node.id for node in each if node.id not in unsure] for each in (nodes, model.nodes_in_order))
    require_equal("the order of nodes", found, expected)
    require_equal("the applications", [app.id for app in scheduler.apps()], list(model.apps))
    placed = replacing(scheduler)
    waiting = [work for work in model.waiting() if work.key not in placed]
    found = [ask.key for ask in scheduler.pending()]
    require_equal("the asks that wait", sorted(found), sorted(work.key for work in waiting))
    if ranked:
        expected = [work.key for work in in_scheduling_order(model, policy, waiting) if not model.in_backoff(work)]
        found = [key for key in found if not model.in_backoff(model.work[key])]
        require_equal("the order of queues, applications and asks", found, expected)


def check_gangs(model: ModelState, decisions: Sequence[Decision]) -> None:
    """Check, after the model has applied the decisions, that no gang that they touch runs below its minimum."""
    for name in dict.fromkeys(each.app for each in decisions if each.kind == "allocation" or each.needs_confirm):
        if (app := model.apps.get(name)) is None or not app.is_gang:
            continue
        members = [work for work in model.allocated() if work.app is app and not work.leaving]
        is_whole = app.has_its_minimum(members)
        require(is_whole or not members or app.has_lost_members, f"the gang {name} runs below its minimum")


def replacing(scheduler: Scheduler) -> set[str]:
    """The keys of the asks that are placed, and start once the release of a placeholder is confirmed."""
    pipelined = {ask.key for node in scheduler.nodes() for ask in node.allocations if ask.state == "pipelined"}
    return pipelined and pipelined - {ask.key for ask in scheduler.pending()}


def check_nothing_placeable(scheduler: Scheduler) -> None:
    """After a full-scan cycle every pending ask has a blocker."""
    for ask in scheduler.pending():
        # `why_pending` runs filters even for an ask that a quota blocks, so a hook may fail here but not in the cycle.
        with suppress(PluginError):
            require(scheduler.why_pending(ask.key), f"{ask.key} waits, but nothing blocks it")


def ledger_of(scheduler: Scheduler) -> dict[str, object]:
    """What a restart followed by recovery must bring back."""
    ledger: dict[str, object] = {f"app {app.id}": (app.allocated, app.placeholders) for app in scheduler.apps()}
    ledger |= {f"queue {queue.path}": queue.allocated for queue in scheduler.queues() if queue.allocated}
    for node in scheduler.nodes():
        work = {it.key: (it.devices, it.started) for it in node.allocations if it.state in _ALLOCATED}
        ledger[f"node {node.id}"] = node.capacity, node.allocated, node.occupied, node.free, node.drained, work
    return ledger


def _awaits_member(node: Node) -> bool:
    """Whether a gang member is pipelined here. It may count as allocated before any decision tells the model."""
    return any(ask.state == "pipelined" and ask.task_group for ask in node.allocations)


def _check_sum(what: str, found: Resources, works: Iterable[Work], with_devices: bool = False) -> None:
    counted, expected = {name: amount for name, amount in amounts(found).items() if amount}, total(works)
    for each in () if with_devices else (counted, expected):
        each.pop(DEVICE, None)
    require_equal(what, counted, expected)
