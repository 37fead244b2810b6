"""A scenario, read as nodes and a workload."""

from collections import defaultdict

from moorage._core import Node
from moorage._util.files import StrPath
from moorage.errors import NotFoundError
from moorage.scenario import Scenario
from moorage.scheduler import Scheduler
from moorage.sim.model import Job, Machine
from moorage.sim.readers.history import FOREIGN, History


def read_scenario(path: StrPath) -> History:
    """Play a scenario to get its jobs, because its steps say when an ask ended but not when it started."""
    history, gangs = History(), set[str]()
    keys: defaultdict[str, set[str]] = defaultdict(set)
    for step, decisions, scheduler in Scenario.load(path).play():
        fields = step.fields
        match step.name:
            case "add_node" | "update_node":
                history.machines[fields["id"]] = _machine(scheduler.node(fields["id"]))
            case "add_app" if fields.get("gang") or fields.get("placeholder_ask"):
                gangs.add(fields["id"])
            case "ask" if fields["key"] not in history.open:  # a restart reports running asks again
                keys[fields["app"]].add(fields["key"])
                _ask(history, scheduler, fields["key"], fields["app"], fields["app"] in gangs)
            case "occupy" if fields["key"] not in history.open:
                history.skip(fields["key"], FOREIGN)
            case "release" | "vacate":
                keys[fields.get("app", "")].discard(fields["key"])
                history.end(fields["key"], scheduler.now)
            case "remove_app" | "fail_app":
                gangs.discard(fields["id"])
                for key in keys.pop(fields["id"], ()):
                    history.end(key, scheduler.now)
        for decision in decisions:
            if decision.kind == "allocation":
                history.start(decision.key or "", decision.time)
            elif decision.kind == "rejection":
                history.end(decision.key or "", decision.time)
    return history


def _machine(node: Node) -> Machine:
    model = node.devices[0].model if node.devices else ""
    return Machine(node.id, node.capacity, len(node.devices), model, dict(node.attributes) or None)


def _ask(history: History, scheduler: Scheduler, key: str, app: str, in_gang: bool) -> None:
    try:
        ask, owner = scheduler.find(key), scheduler.app(app)
    except NotFoundError:
        history.skip(key, "an ask that was rejected")
        return
    if ask.placeholder:
        history.skip(key, "a placeholder")
        return
    job = Job(
        key,
        ask.resources,
        ask.gpu,
        arrival=scheduler.now,
        duration=ask.duration,
        queue=owner.queue,
        user=owner.user,
        groups=tuple(owner.groups),
        priority=ask.priority,
        gang=app if in_gang else None,
        allow_preempt_self=ask.allow_preempt_self or None,
        allow_preempt_other=ask.allow_preempt_other,
        tags={**owner.tags, **ask.tags} or None,
    )
    history.arrive(job)
