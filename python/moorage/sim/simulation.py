"""A simulation that the caller moves forward."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from msgspec.structs import replace

from moorage._util.documents import map_scalars
from moorage.config import ConfigSource, load_config
from moorage.errors import InputError
from moorage.framework.exits import reporting_exit
from moorage.loader.specs import PluginSource
from moorage.scheduler import Scheduler
from moorage.sim import notes
from moorage.sim.as_recorded import RecordedLoop
from moorage.sim.metrics.decisions import Recorder
from moorage.sim.model import CLOCK_LIMIT, Job, OnEvict
from moorage.sim.readers.inputs import (
    Nodes,
    Reading,
    Workload,
    check_arguments,
    check_job_model,
    check_pod_arguments,
    check_reading,
    is_of_pods,
    nodes_for,
    simulated_partition,
)
from moorage.sim.readers.loading import Loaded, load
from moorage.sim.readers.node_events import NodeEvents
from moorage.sim.result import Result
from moorage.sim.runners.context import Progress
from moorage.sim.runners.event_loop import EventLoop
from moorage.sim.runners.execution import JobModel
from moorage.sim.runners.fill import run_fill
from moorage.sim.runners.plugins import load_configured, load_with_arguments, plugin_name
from moorage.sim.runners.setup import new_context, new_loop, prepare_fill
from moorage.sim.runners.speed import SpeedSource, load_speed
from moorage.sim.runners.summary import summarise

if TYPE_CHECKING:
    from moorage.kube.cluster.dumps import Objects

DEFAULT_POLICY = "fgd"


class Simulation:
    """A run that the caller moves forward. It takes the arguments of `simulate`, except for the file `decisions`.

    Args:
        on_decisions: Called with each batch of the scheduler's decisions.
    """

    _loop: EventLoop
    _report: Callable[[dict[str, Any]], Result]

    @reporting_exit()
    def __init__(
        self,
        nodes: Nodes | None = None,
        workload: Workload | None = None,
        *,
        fill: float | None = None,
        compress: float = 1.0,
        policy: str | None = None,
        seed: int = 0,
        config: ConfigSource | None = None,
        plugins: Iterable[PluginSource] = (),
        full_scan: bool = False,
        on_decisions: Recorder | None = None,
        progress: Progress | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_evict: OnEvict = "restart",
        restart_seconds: float = 0.0,
        speed: SpeedSource | None = None,
        node_events: NodeEvents = (),
        objects: Objects | None = None,
        kube_version: str | None = None,
        scheduler_name: str | None = None,
        as_recorded: bool = False,
        **reading: Unpack[Reading],
    ) -> None:
        plugins = list(plugins)
        sources = {"nodes": nodes, "workload": workload, "config": config, "node_events": node_events, "speed": speed}
        self._description: dict[str, Any] = {
            "generated": workload is None and objects is None,
            "policy": policy,
            "plugins": [plugin_name(plugin) for plugin in plugins],
            "arguments": dict(arguments or {}),
            "seed": seed,
            "fill": fill,
            "compress": compress,
            "on_evict": on_evict,
            "restart_seconds": restart_seconds,
            "inputs": {name: str(value) for name, value in sources.items() if isinstance(value, str | PathLike)},
            "as_recorded": as_recorded,
            "notes": [],
        }
        self._to_offer: Sequence[Job] = ()
        self._result: Result | None = None
        check_job_model(fill, on_evict, restart_seconds, speed, node_events)
        model = JobModel(on_evict, restart_seconds, None if speed is None else load_speed(speed))
        needs_rows = fill is not None or speed is not None or any(reading.values())
        has_pods = objects is not None or (is_of_pods(workload) and not needs_rows)
        check_pod_arguments(has_pods, objects, as_recorded, kube_version or scheduler_name, self._description, sources)
        check_reading(workload, reading)
        if as_recorded and not has_pods:
            self._set_up_log(nodes, workload, config, reading, progress)
            return
        if not has_pods:
            self._description["notes"] += notes.on_rows_of_pods() if is_of_pods(workload) else ()
            self._set_up_jobs(
                nodes, workload, config, plugins, model, node_events, reading, full_scan, on_decisions, progress
            )
            return
        from moorage.sim.pods import setup

        check_arguments(None, None, None, policy, compress)
        plugins = [*filter(None, [policy]), *plugins]
        options = setup.Options(
            config=config,
            plugins=load_with_arguments(plugins, arguments) if arguments else plugins,
            scheduler_name=scheduler_name,
            kube_version=kube_version,
            seed=seed,
            full_scan=full_scan,
        )
        if objects is not None:
            self._loop, self._report = setup.for_dump(objects, options, on_decisions)
        else:
            variation = setup.Variation(as_recorded=as_recorded, compress=compress, model=model)
            self._loop, self._report = setup.for_recording(
                workload, nodes, node_events, variation, options, on_decisions, progress
            )

    def _set_up_log(
        self,
        nodes: Nodes | None,
        workload: Workload | None,
        config: ConfigSource | None,
        reading: Reading,
        progress: Progress | None,
    ) -> None:
        check_arguments(nodes := nodes_for(nodes, workload), workload, None, None)
        partition = simulated_partition(settings := load_config(config))
        inputs = load(
            nodes, workload, (), reading, partition=partition, seed=0, compress=1, timed=True, as_recorded=True
        )
        context = new_context(Scheduler(settings), partition.name, inputs, inputs.machines, None, progress)
        loop = self._loop = RecordedLoop(context, inputs)
        self._report = loop.report
        self._description["notes"] += inputs.notes
        self._description |= _sizes(inputs)

    def _set_up_jobs(
        self,
        nodes: Nodes | None,
        workload: Workload | None,
        config: ConfigSource | None,
        plugins: Sequence[PluginSource],
        model: JobModel,
        node_events: NodeEvents,
        reading: Reading,
        full_scan: bool,
        on_decisions: Recorder | None,
        progress: Progress | None,
    ) -> None:
        description = self._description
        policy, fill, compress, seed = (description[name] for name in ("policy", "fill", "compress", "seed"))
        nodes, timed = nodes_for(nodes, workload), fill is None
        check_arguments(nodes, workload, fill, policy, compress)
        if isinstance(nodes, str | PathLike):
            description["inputs"] = {"nodes": str(nodes), **description["inputs"]}
        if policy is None and not plugins and config is None:
            policy = description["policy"] = DEFAULT_POLICY
            description["notes"].append(f"No policy, plugin or configuration was given, so the policy is {policy}.")

        settings = load_config(config)
        partition = simulated_partition(settings)
        inputs = load(
            nodes, workload, node_events, reading, partition=partition, seed=seed, compress=compress, timed=timed
        )
        machines = order = inputs.machines
        if fill is not None:
            self._to_offer, order, settings = prepare_fill(inputs, settings, fill, seed)
        given = load_with_arguments([*filter(None, [policy]), *plugins], description["arguments"])
        settings, configured = load_configured(replace(settings, punctual=timed))
        every = [*configured, *given]
        scheduler = Scheduler(settings, given, full_scan, seed=seed, workload=inputs.members)
        context = self._context = new_context(scheduler, partition.name, inputs, order, on_decisions, progress)
        loop = self._loop = new_loop(context, inputs, settings, every, model, timed=timed)

        description["notes"] += notes.on_inputs(inputs, fill, settings, partition)
        description["notes"] += notes.on_idle_hooks(every, inputs.rows, machines, fill, settings)
        description["notes"] += notes.on_mechanisms(every, inputs.rows, settings, partition) if timed else ()
        description |= _sizes(inputs)

        def report(fields: dict[str, Any]) -> Result:
            by_field, has_rejections = bool(reading.get("queue_by")), bool(context.counters.rejections)
            missing = notes.on_missing_queues(inputs.rows, settings, partition, by_field) if has_rejections else None
            unused = notes.on_unused_queues(inputs.rows, context.counters.queues.values(), partition)
            return summarise(context, loop.log, machines, **fields, problem=missing or unused)

        self._report = report

    @property
    def scheduler(self) -> Scheduler:
        """For queries and `fork`. The simulation submits and ends the work, so do not do that through it."""
        return self._loop.scheduler

    @property
    def now(self) -> float:
        """The time, on the workload's clock."""
        return self._loop.now

    @property
    def next_time(self) -> float | None:
        """When the next arrival, departure, node event or timer is due. `None` once nothing more can happen."""
        if self._result is not None:
            return None
        time = self.now if self._to_offer else self._loop.next_time()
        return None if time == math.inf else time

    @property
    def active(self) -> Collection[str]:
        """The names of the jobs that have been submitted and have not ended, oldest first. It is a live view."""
        return self._loop.jobs.keys()

    def step(self) -> bool:
        """Process everything that is due at `next_time`. Returns whether there was anything."""
        if (time := self.next_time) is None:
            return False
        self._run(time, once=True)
        return True

    def run(self, until: float | None = None) -> None:
        """Step to the end or, with `until`, through that time. The clock stops there unless the run ends earlier."""
        if until is not None and not self.now <= until <= CLOCK_LIMIT:
            raise InputError(f"until is {until:g}: expected a time from {self.now:.15g} to {CLOCK_LIMIT:g} s")
        if self._result is None:
            self._run(CLOCK_LIMIT if until is None else until)
            if until is not None and self.now < until and self.next_time is not None:
                self._run(until, once=True)

    @reporting_exit()
    def schedule(self) -> None:
        """Let the scheduler decide again without moving the clock, as after `scheduler.update_ask`."""
        if self._result is None:
            self._loop.schedule()

    @reporting_exit()
    def result(self) -> Result:
        """End the run where it is, and report on the jobs that have been submitted."""
        if self._result is None:
            self._loop.finish()
            skipped = notes.on_skipped_timers(self._loop.timers.first_skipped)
            arguments = map_scalars(_infinity_as_text, self._description["arguments"])
            last = {"notes": [*self._description["notes"], *skipped], "arguments": arguments}
            self._result = self._report(self._description | last)
        return self._result

    @reporting_exit()
    def _run(self, until: float, *, once: bool = False) -> None:
        loop = self._loop
        if offered := self._to_offer:
            self._to_offer = ()
            run_fill(self._context, offered)
        elif once:
            loop.step(until)
        else:
            loop.run(until)


def _sizes(inputs: Loaded) -> dict[str, Any]:
    """The fields of a result that count the nodes and the unusable rows."""
    return {
        "nodes": len(inputs.machines),
        "gpus": sum(machine.gpus for machine in inputs.machines),
        "unusable": sum(inputs.unusable.values()),
        "unusable_reasons": inputs.unusable,
    }


def _infinity_as_text(value: Any) -> Any:
    """JSON has no infinity."""
    return str(value) if isinstance(value, float) and math.isinf(value) else value
