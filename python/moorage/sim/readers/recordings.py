"""A recording as a node list, and as rows for what needs plain jobs, such as `--fill`. `sim.pods` simulates it."""

from collections.abc import Iterable
from operator import itemgetter

from msgspec.structs import replace

from moorage._core import Resources
from moorage._util.files import StrPath
from moorage.kube.api.admission import priority_of
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.store import Store
from moorage.kube.batch.gpu_sharing import allocatable_of
from moorage.kube.batch.pod_groups import read_group_info
from moorage.kube.cluster.schedulers import EVERY_SCHEDULER
from moorage.kube.recording.files import Recording
from moorage.kube.recording.history import Life, read_history
from moorage.sim.model import Job, Machine
from moorage.sim.readers.history import FOREIGN, History

NODE_NAME = "moorage/node"
"""The attribute by which a copy of a machine still names the node that it was made from."""


def machine_of(node: KubeNode) -> Machine:
    capacity, cards, _ = allocatable_of(node)
    attributes = {**node.metadata.labels, NODE_NAME: node.name}
    return Machine(node.name, capacity, len(cards), cards[0].model if cards else "", attributes)


def machines_of(objects: Iterable[object]) -> dict[str, Machine]:
    """The nodes among the objects. One that changed has the most that it ever had of each resource."""
    machines: dict[str, Machine] = {}
    for new in (machine_of(each) for each in objects if isinstance(each, KubeNode)):
        if (old := machines.setdefault(new.name, new)) is not new:
            most = {name: max(old.resources[name], new.resources[name]) for name in (*old.resources, *new.resources)}
            machines[new.name] = replace(old if old.gpus > new.gpus else new, resources=Resources(most))
    return machines


def read_recording(path: StrPath) -> History:
    """A row for each pod with its replacements. One that was cancelled while waiting runs for as long as it waited."""
    recorded, rows, store = read_history(Recording.at(path)), History(), Store()
    rows.machines, name = machines_of(recorded.objects()), recorded.headers[0].what.scheduler_name
    for each in recorded.objects():
        store.put(each)
    replacements = {life.replacement for life in recorded.lives}
    events: list[tuple[int, int, Life, str]] = []
    for life in (each for each in recorded.lives if each not in replacements):
        # Of the pods at the start, those that run come first, so that a gang's pending members form one of their own.
        is_pending = not life.first.spec.node_name
        events.append((0 if life.is_listed else life.versions[0].order, is_pending, life, "arrive"))
        bound = next((each.order for each in life.versions if each.node), None)
        events += [] if bound is None else [(bound if is_pending or not life.is_listed else 0, 0, life, "start")]
        events += [(each.order, 2, life, "end") for each in life.endings[:1]]
    for *_, life, step in sorted(events, key=itemgetter(0, 1)):
        key = life.first.key
        if step == "arrive":
            rows.arrive(
                _row(life.first, life.arrival, store, is_ours=name in (EVERY_SCHEDULER, life.first.scheduler_name))
            )
        elif step == "start":
            rows.start(key, max(life.began or 0.0, life.arrival))
        else:
            index = rows.open[key]
            rows.end(key, life.endings[0].time)
            rows.jobs[index] = replace(rows.jobs[index], duration=life.run_time()) if life.cut else rows.jobs[index]
    return rows


def _row(pod: Pod, arrival: float, store: Store, *, is_ours: bool) -> Job:
    if not is_ours or pod.demand.gpu.memory or pod.demand.gpu.memory_share:
        reason = "a pod that asks for a GPU's memory" if is_ours else FOREIGN
        return Job(pod.key, Resources(), arrival=arrival, unusable=reason)
    info = read_group_info(pod, store, volcano_by_default=False)
    priority, may_preempt = priority_of(pod, store) or (0, False)
    volcano_queue = {"queue": info.app.queue} if info.for_volcano and info.app.queue else {}
    return Job(
        pod.key,
        pod.demand.resources,
        pod.demand.gpu,
        arrival=arrival,
        queue=None if info.for_volcano else info.app.queue,
        user=info.app.user,
        groups=info.app.groups or None,
        priority=priority,
        gang=info.app.id if info.app.gang else None,
        allow_preempt_self=info.preemptable,
        allow_preempt_other=may_preempt,
        tags={**pod.metadata.labels, **info.app.tags, **volcano_queue, "namespace": pod.namespace},
    )
