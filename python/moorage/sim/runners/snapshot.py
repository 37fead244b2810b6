"""Schedule the pending pods of a dump."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from moorage._core import Device
from moorage._util.files import StrPath, protect_inputs
from moorage.config import ConfigSource
from moorage.kube.api.kinds import Pod
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.cluster.dumps import Objects, as_sources, load_cluster
from moorage.kube.diagnosis.explanation import Cause, caveats, explain_pending
from moorage.loader.specs import PluginSource
from moorage.sim.metrics.decisions import recording
from moorage.sim.model import percent
from moorage.sim.readers.inputs import check_arguments
from moorage.sim.runners.plugins import load_with_arguments


class Outcome(Struct, frozen=True, kw_only=True):
    """`moorage simulate -f --json` prints these fields."""

    version: int = 1
    nodes: int
    gpus: int
    submitted: int
    placed: int
    unplaced: int
    evictions: int
    gpu_allocation_percent: float
    placements: dict[str, str]
    """The node of each pod that was placed, in the order of the decisions."""
    annotations: dict[str, dict[str, str]]
    """For each placed pod that shares GPUs, the annotations that tell the device plugin which devices it has."""
    evicted: list[str]
    causes: list[Cause]
    """Why the pods that were not placed are still pending."""
    notes: list[str]


def simulate(
    objects: Objects,
    *,
    policy: str | None = None,
    config: ConfigSource | None = None,
    plugins: Iterable[PluginSource] = (),
    arguments: Mapping[str, Any] | None = None,
    kube_version: str | None = None,
    seed: int = 0,
    full_scan: bool = False,
    decisions: StrPath | None = None,
) -> Outcome:
    """Place the pending pods at one instant. Victims of preemption are deleted at once, and are not recreated."""
    sources, plugins = as_sources(objects), [*filter(None, [policy]), *plugins]
    check_arguments(None, None, None, policy)
    protect_inputs(decisions, [*sources, config, *plugins])
    if arguments:
        plugins = [*load_with_arguments(plugins, arguments)]
    cluster = load_cluster(sources, config, plugins, kube_version=kube_version, seed=seed, full_scan=full_scan)
    pods = {pod.key: pod for pod in cluster.store.all(Pod)}
    pending = [pod for pod in pods.values() if cluster.waits(pod)]
    placements: dict[str, str] = {}
    annotations: dict[str, dict[str, str]] = {}
    evicted: list[str] = []
    with recording(decisions) as record:
        while (decided := cluster.schedule()) or _finish_terminating(cluster):
            record(decided)
            for decision in decided:
                key = str(decision.key)
                if decision.kind == "allocation":
                    placements[key] = str(decision.node)
                    annotations[key] = cluster.annotations(decision)
                else:
                    evicted.append(key)
                    cluster.delete(pods[key])
    nodes, left = cluster.scheduler.nodes(), explain_pending(cluster)
    devices = [device for node in nodes for device in node.devices if device.healthy]
    gpus, free = len(devices), sum(map(_free_part, devices))
    return Outcome(
        nodes=len(nodes),
        gpus=gpus,
        submitted=len(pending),
        placed=len(placements),
        unplaced=left.pending,
        evictions=len(evicted),
        gpu_allocation_percent=percent(gpus - free, gpus),
        placements=placements,
        annotations={key: each for key, each in annotations.items() if each},
        evicted=evicted,
        causes=left.causes,
        notes=caveats(cluster, pending),
    )


def _free_part(device: Device) -> float:
    """The free fraction of a device: the lesser of its free share and its free memory."""
    return min(device.free_share, max(device.free_memory, 0) / device.memory if device.memory else 1)


def _finish_terminating(cluster: Cluster) -> bool:
    """Delete the terminating pods on nodes where a preemptor waits for room. Returns whether there were any."""
    awaited = (node for node in cluster.scheduler.nodes() if any(node.pipelined.values()))
    leaving = [ask.data for node in awaited for ask in node.allocations if ask.data.terminating]
    for pod in leaving:
        cluster.delete(pod)
    return bool(leaving)
