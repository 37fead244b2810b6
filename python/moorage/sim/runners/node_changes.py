"""Nodes that join, drain and fail during a timed run."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from moorage.sim.model import Machine, NodeEvent
from moorage.sim.readers.node_events import absent_at_first
from moorage.sim.runners.context import RunContext
from moorage.sim.runners.lifecycle import Lifecycle, Stop


class NodeChanges:
    """Plays node events, which are in order of time, on the scheduler and the meter."""

    def __init__(
        self, context: RunContext, lifecycle: Lifecycle, machines: Mapping[str, Machine], events: Sequence[NodeEvent]
    ) -> None:
        self.next_time = events[0].time if events else math.inf
        self._context, self._scheduler, self._lifecycle = context, context.scheduler, lifecycle
        self._machines, self._events, self._absent = machines, deque(events), absent_at_first(events)
        for name in self._absent:
            context.meter.record_node(name, machines[name].resources, present=False, now=0.0)

    def apply_next(self, now: float) -> None:
        """Apply the event that is due at `next_time`. An absent node can only join."""
        event = self._events.popleft()
        self.next_time = self._events[0].time if self._events else math.inf
        name, machine = event.node, self._machines[event.node]
        if name in self._absent:
            if event.event == "join":
                self._absent.remove(name)
                self._context.meter.record_node(name, machine.resources, present=True, now=now)
                self._scheduler.add_nodes([{**machine.as_node(), "partition": self._context.partition}])
        elif event.event == "join":
            self._scheduler.undrain_node(name)
        elif event.event == "drain":
            self._scheduler.drain_node(name)
        else:
            self._fail(machine, now)

    def _fail(self, machine: Machine, now: float) -> None:
        # Decisions that timers have made come first, so that the releases below are all due to the failure.
        self._lifecycle.act_on(self._scheduler.take_decisions(), now)
        self._absent.add(machine.name)
        self._context.meter.record_node(machine.name, machine.resources, present=False, now=now)
        self._scheduler.remove_node(machine.name)
        decisions = self._scheduler.take_decisions()
        stops: dict[str, Stop] = {}
        for each in decisions:
            if each.kind == "release" and each.node == machine.name and each.app in self._lifecycle.jobs:
                stops.setdefault(each.app, Stop(None)).keys.add(each.key)
        self._lifecycle.act_on(decisions, now, stops)
