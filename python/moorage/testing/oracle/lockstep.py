"""One list of calls, made on a scheduler, on a full scan and on the model at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from moorage._core import Decision
from moorage.config import Config, ConfigSource, load_config
from moorage.errors import PluginError
from moorage.framework.plugin import Request
from moorage.scheduler import Scheduler
from moorage.testing.fresh import ObservedScheduler, PluginRecipe, fresh_plugins
from moorage.testing.generate.calls import SCHEDULE, Call
from moorage.testing.oracle import evictions, invariants
from moorage.testing.oracle.invariants import require, require_equal
from moorage.testing.oracle.model import cycle
from moorage.testing.oracle.model.entities import STOPPED
from moorage.testing.oracle.model.order import knows_order
from moorage.testing.oracle.model.policy import ORDER_HOOKS, Policy
from moorage.testing.oracle.model.state import ModelState
from moorage.testing.plans import PlanRecorder


class Fault(NamedTuple):
    """A plugin's fault, which put an ask in backoff."""

    key: str


Results = list[Decision | Fault]
_TICK = 1e-6


@dataclass(frozen=True)
class Setup:
    plugins: Sequence[PluginRecipe] = ()
    workload: Sequence[Request] = ()
    cache_cells: int = 8_000_000
    tolerate_faults: bool = False


class Runner:
    """A scheduler that takes every step of a scenario, `restart` included."""

    def __init__(self, config: Config, setup: Setup, full_scan: bool, recorder: PlanRecorder | None = None) -> None:
        self._config, self._setup, self._full_scan, self._recorder = config, setup, full_scan, recorder
        self.scheduler = self._start()

    def take(self, call: Call) -> Results:
        if call.name == "restart":
            now, self.scheduler = self.scheduler.now, self._start()
            return [*Call("advance", {"seconds": now}).on(self.scheduler)]
        decisions: list[Decision] = []
        faults: list[Fault] = []
        while True:
            try:
                decisions += invariants.take_bounded(call, self.scheduler)
                break
            except PluginError as error:
                if call.name != "schedule" or not self._setup.tolerate_faults:
                    raise
                require(Fault(error.ask or "") not in faults, f"{error.ask} was not put in backoff after a fault")
                decisions += error.decisions
                faults.append(Fault(error.ask or ""))
        if call.name == "reconfigure":
            self._config = load_config(call.fields["config"])
        # Asks are signed in no particular order, so faults are sorted before they are compared.
        return [*decisions, *sorted(faults)]

    def _start(self) -> Scheduler:
        setup = self._setup
        arguments = self._recorder, self._config, fresh_plugins(setup.plugins), self._full_scan
        return ObservedScheduler(*arguments, workload=setup.workload, cache_cells=setup.cache_cells)


class Lockstep:
    """Raises `AssertionError` at the first step after which the three disagree or an invariant is broken."""

    def __init__(self, config: ConfigSource | None, setup: Setup) -> None:
        self._first_config, self._setup = load_config(config), setup
        self.uses_model = True
        """Whether steps are checked against the model and its invariants. That makes them several times slower."""
        self._cached = Runner(self._first_config, setup, full_scan=False)
        self.plans = PlanRecorder()
        """The plans of the latest call. They are recorded in the full scan, which has no cache to disturb."""
        self._reference = Runner(self._first_config, setup, full_scan=True, recorder=self.plans)
        self.history: list[tuple[Call, Results]] = []
        self._reset_model(self._first_config, 0)

    @property
    def scheduler(self) -> Scheduler:
        return self._cached.scheduler

    def take(self, call: Call) -> list[Decision]:
        """Make a call and check it. If the scheduler raises `ValueError`, check that nothing changed and re-raise."""
        self.history.append((call, results := []))
        self.plans.records.clear()
        try:
            results += self._cached.take(call)
        except ValueError:
            self.history.pop()
            self._check_state(call)
            raise
        require_equal(f"the decisions of {call}", results, self._reference.take(call), "a full scan")
        if self.uses_model:
            self._follow(call, results)
            self._check_state(call)
        if call.name == "schedule" and self.uses_model:
            if not self._may_plan_again():
                require_equal("what a further full scan decides", [], self._reference.take(SCHEDULE), "a full scan")
            invariants.check_nothing_placeable(self._reference.scheduler)
        return [each for each in results if isinstance(each, Decision)]

    @property
    def has_plans(self) -> bool:
        """Whether any plugin plans, whether it was passed in or is in the configuration."""
        return "plan" in self._policy.hooks

    def restart(self) -> None:
        """Start afresh, report everything again as a resource manager would, and compare the ledgers."""
        before, queues = invariants.ledger_of(self.scheduler), [app.queue for app in self.scheduler.apps()]
        # A member that waits for its placeholder to leave may already count as allocated, but is asked for anew.
        is_swapping = invariants.replacing(self.scheduler)
        calls = [Call("restart", {}), *_recovery(self.model)]
        rejections = [decision for call in calls for decision in self.take(call)]
        # A configuration that has changed since may reject applications, or place them in other queues.
        if not (rejections or is_swapping) and queues == [app.queue for app in self.scheduler.apps()]:
            require_equal("the ledger after recovery", invariants.ledger_of(self.scheduler), before, "before")

    def run_again(self) -> None:
        again = Runner(self._first_config, self._setup, full_scan=False)
        for call, results in self.history:
            require_equal(f"the decisions of {call}", results, again.take(call), "a second run")

    def _may_plan_again(self) -> bool:
        """Whether a plan has asked for a time that has come, which shows as a deadline one tick away."""
        deadline = self.scheduler.next_deadline
        return self.has_plans and deadline is not None and round(deadline - self.scheduler.now, 6) <= _TICK

    def _reset_model(self, config: Config, now: float) -> None:
        self.model = ModelState(config, now)
        self._policy = Policy(self.model, fresh_plugins(self._setup.plugins), 0, self._setup.workload)
        self.predicting = True
        """Whether the model still makes each decision itself, rather than checking the scheduler's."""
        self._replacing: set[str] = set()

    def _follow(self, call: Call, results: Results) -> None:
        model, decisions = self.model, [each for each in results if isinstance(each, Decision)]
        if any(each.kind == "rejection" for each in decisions):
            return
        if call.name == "restart":
            self._reset_model(model.config, model.now)
        elif call.name == "reconfigure":
            config = load_config(call.fields["config"])
            self.predicting &= config.profiles == model.config.profiles
            model.configure(config)
        elif call.name == "add_app":
            model.add_app(call.fields, self.scheduler.app(call.fields["id"]).queue)
        elif call.name == "schedule" and self.predicting:
            self.predicting = cycle.is_modelled(model, self._policy)
            if self.predicting:
                expected = sorted(cycle.schedule(model, self._policy), key=lambda it: "" if it.node else it.key)
                require_equal("the decisions of schedule()", [_outcome(each) for each in results], expected)
                return
        elif call.name == "advance":
            model.forget_idle_queues(keep={queue.path for queue in self.scheduler.queues()})
        self._apply(call, results, decisions)

    def _apply(self, call: Call, results: Results, decisions: Sequence[Decision]) -> None:
        model = self.model
        if "node" in call.fields and "gpu" in call.fields and not self.predicting:
            # Recovered work avoids earmarked devices, which the model does not track, so copy the scheduler's choice.
            there = self.scheduler.node(call.fields["node"]).allocations
            devices = next(each.devices for each in there if each.key == call.fields["key"])
            call = Call(call.name, {"devices": devices, **call.fields})
        model.take(call)
        if call.name == "ask" and "node" in call.fields and self.predicting:
            self._policy.recover(model.work[call.fields["key"]])
        for preemptor, group in groupby(decisions, lambda decision: decision.preemptor):
            run = list(group)
            if preemptor is not None:
                evictions.check_victims(model, self._policy, run, self._knows_order)
            for decision in run:
                # A member replaces its placeholder even if the node or a queue has since become overcommitted.
                if decision.kind == "allocation" and decision.key not in self._replacing:
                    invariants.check_allocation(model, decision)
                elif preemptor is None and decision.termination == "PREEMPTED_BY_SCHEDULER" and self.has_plans:
                    evictions.check_plan_victim(model, decision)
                model.apply(decision)
            invariants.check_gangs(model, run)
        for fault in (each for each in results if isinstance(each, Fault) and each.key in model.work):
            model.back_off(model.work[fault.key])
        # The model does not predict when an application completes; the YuniKorn conformance traces test that.
        alive = {app.id: app.state for app in self.scheduler.apps()}
        for app in list(model.apps.values()):
            if app.id not in alive:
                require(app.state != "Running" or app.fields.get("gang_style"), f"{app.id} ended while it ran")
                model.remove_app(app)
            elif not self.predicting:
                app.state = alive[app.id]
        self._policy.unreserve_ended()
        self._replacing = invariants.replacing(self.scheduler)

    @property
    def _knows_order(self) -> bool:
        """An order may depend on what `reserve` has counted, which the model's plugins know only while it predicts."""
        hooks = self._policy.hooks
        return knows_order(self.model) and (self.predicting or not ("reserve" in hooks and hooks & ORDER_HOOKS))

    def _check_state(self, call: Call) -> None:
        self.scheduler.audit()
        # Order hooks run in the next cycle, so the order that they give is known only after `schedule`.
        is_ranked = call.name == "schedule" or not self._policy.hooks & {"order_ask", "order_app"}
        invariants.check_orders(self.model, self._policy, self.scheduler, is_ranked and self._knows_order)
        invariants.check_ledger(self.model, self.scheduler)


def _outcome(result: Decision | Fault) -> cycle.Outcome:
    if isinstance(result, Fault):
        return cycle.Outcome(result.key, None)
    return cycle.Outcome(result.key or "", result.node if result.kind == "allocation" else result.kind, result.devices)


def _recovery(model: ModelState) -> Iterator[Call]:
    for node in model.nodes.values():
        yield Call("add_node", {**node.fields, "devices": [device._asdict() for device in node.devices]})
        if node.overhead:
            yield Call("set_overhead", {"id": node.id, "resources": dict(node.overhead.items())})
        if node.drained:
            yield Call("drain_node", {"id": node.id})
    yield from (Call("add_app", app.fields) for app in model.apps.values())
    for work in model.work.values():
        place = {"node": work.node.id, "devices": list(work.devices), "started": work.started} if work.node else {}
        leaving = {"terminating": True} if work.leaving == STOPPED else {}
        yield Call("ask" if work.app else "occupy", {**work.fields, **place, **leaving})
