"""Run one simulation from start to end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from moorage._util.files import StrPath, protect_inputs
from moorage.config import ConfigSource
from moorage.loader.specs import PluginSource
from moorage.sim.metrics.decisions import recording
from moorage.sim.model import OnEvict
from moorage.sim.readers.inputs import Nodes, Reading, Workload, node_file
from moorage.sim.readers.node_events import NodeEvents
from moorage.sim.result import Result
from moorage.sim.runners.context import Progress
from moorage.sim.runners.speed import SpeedSource
from moorage.sim.simulation import Simulation

if TYPE_CHECKING:
    from moorage.kube.cluster.dumps import Objects


def simulate(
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
    decisions: StrPath | None = None,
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
) -> Result:
    """Replay `workload` on `nodes`. Without both, they are generated from `seed`.

    Args:
        nodes: A file, a description such as `24 x cpu=96 gpu=8`, or machines. A recording brings its own.
        fill: Ignore times, and offer jobs until they ask for this percentage of the GPUs, as the FGD paper does.
        compress: Make jobs arrive this many times as fast, which raises the load.
        policy: A built-in policy. With no policy, plugin or configuration, it is `fgd`.
        decisions: A file to write every decision to.
        progress: Called often, with how many jobs have been dealt with and how many there are.
        arguments: Keyword arguments for the policy and the plugins. Each gets those that it takes.
        on_evict: Whether an evicted job starts again from the beginning, or from where it stopped.
        restart_seconds: How long a job occupies its nodes without working, after each eviction, move or resize.
        speed: A function of a job and its members' nodes, which takes the place of the jobs' own speeds.
        node_events: A file or a list of the times at which nodes join, drain and fail.
        objects: In place of the nodes and the workload, Kubernetes objects, whose pending pods are placed.
        kube_version: For objects or a recording, the kube-scheduler to agree with, such as `"1.34"`.
        scheduler_name: For objects or a recording, the scheduler whose pods are placed, or `*` for every pod.
        as_recorded: Report on a recording or a log of jobs as it happened, with no scheduler.
        reading: The options of `read_workload`.
    """
    plugins = list(plugins)
    inputs: list[object] = [
        node_file(nodes),
        workload,
        config,
        *plugins,
        speed,
        node_events,
        reading.get("throughputs"),
    ]
    if objects is not None:
        from moorage.kube.cluster.dumps import as_sources

        inputs += (objects := as_sources(objects))
    protect_inputs(decisions, inputs)
    with recording(decisions) as record:
        simulation = Simulation(
            nodes,
            workload,
            fill=fill,
            compress=compress,
            policy=policy,
            seed=seed,
            config=config,
            plugins=plugins,
            full_scan=full_scan,
            on_decisions=None if decisions is None else record,
            progress=progress,
            arguments=arguments,
            on_evict=on_evict,
            restart_seconds=restart_seconds,
            speed=speed,
            node_events=node_events,
            objects=objects,
            kube_version=kube_version,
            scheduler_name=scheduler_name,
            as_recorded=as_recorded,
            **reading,
        )
        simulation.run()
    return simulation.result()
