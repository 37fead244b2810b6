"""What `moorage kube --record` wrote, read as nodes and a workload."""

from io import BytesIO

from moorage._util.files import StrPath
from moorage.kube.api.admission import priority_of
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject, decode
from moorage.kube.api.store import Store
from moorage.kube.batch.gpu_sharing import allocatable_of
from moorage.kube.batch.pod_groups import read_group_info
from moorage.kube.recording.format import Header, Line, read_lines
from moorage.sim.model import Job, Machine
from moorage.sim.readers.history import FOREIGN, History


def read_recording(path: StrPath, text: str) -> History:
    """Pods arrive, start and end when the recording saw them do so."""
    builder = _HistoryBuilder()
    for _ in read_lines(BytesIO(text.encode()), path, builder.read, warn=None):
        pass
    builder.apply_changes(builder.now)
    return builder.history


class _HistoryBuilder:
    """Turns lines into a history. A recorded change has no timestamp, so it gets the time of the next cycle."""

    def __init__(self) -> None:
        self.history = History()
        self.now = 0.0
        self._scheduler_name = ""
        self._store = Store()
        self._changes: list[tuple[KubeObject, bool]] = []
        self._uids: dict[str, object] = {}

    def read(self, line: Header | Line) -> None:
        if isinstance(line, Header):
            self.apply_changes(self.now)
            self._scheduler_name, self._store = line.scheduler_name, Store()
        elif (written := line.listed or line.apply or line.delete) and (decoded := decode(written)):
            self._changes.append((decoded, line.delete is None))
        elif line.schedule is not None:
            self.apply_changes(line.schedule)
        elif line.start is not None:
            # Order the first lists: the classes and groups that pods name, then bound pods, then pending pods.
            self._changes.sort(key=lambda each: (2 - bool(each[0].spec.node_name)) if isinstance(each[0], Pod) else 0)
            self.apply_changes(line.start)
            for key in self.history.open.keys() - {pod.key for pod in self._store.all(Pod)}:
                self.history.end(key, self.now)

    def apply_changes(self, now: float) -> None:
        self.now = max(self.now, round(now, 6))
        for decoded, exists in self._changes:
            if exists:
                self._store.put(decoded)
            else:
                self._store.remove(type(decoded), decoded.name, decoded.namespace)
            if isinstance(decoded, Pod):
                self._pod_changed(decoded, exists and not decoded.finished)
            elif isinstance(decoded, KubeNode) and exists:
                self.history.machines[decoded.name] = _machine(decoded)
        self._changes.clear()

    def _pod_changed(self, pod: Pod, is_alive: bool) -> None:
        if self._uids.pop(pod.key, None) != pod.metadata.uid or not is_alive:
            self.history.end(pod.key, self.now)
        if not is_alive:
            return
        self._uids[pod.key] = pod.metadata.uid
        if pod.key not in self.history.open:
            self._arrive(pod)
        if pod.spec.node_name:
            self.history.start(pod.key, self.now)

    def _arrive(self, pod: Pod) -> None:
        if pod.scheduler_name != self._scheduler_name:
            self.history.skip(pod.key, FOREIGN)
            return
        if pod.demand.gpu.memory or pod.demand.gpu.memory_share:
            self.history.skip(pod.key, "a pod that asks for a GPU's memory")
            return
        info = read_group_info(pod, self._store, volcano_by_default=False)
        priority, may_preempt = priority_of(pod, self._store) or (0, False)
        volcano_queue = {"queue": info.app.queue} if info.for_volcano and info.app.queue else {}
        job = Job(
            pod.key,
            pod.demand.resources,
            pod.demand.gpu,
            arrival=self.now,
            queue=None if info.for_volcano else info.app.queue,
            user=info.app.user,
            groups=info.app.groups or None,
            priority=priority,
            gang=info.app.id if info.app.gang else None,
            allow_preempt_self=info.preemptable,
            allow_preempt_other=may_preempt,
            tags={**pod.metadata.labels, **info.app.tags, **volcano_queue, "namespace": pod.namespace},
        )
        self.history.arrive(job)


def _machine(node: KubeNode) -> Machine:
    capacity, cards, _ = allocatable_of(node)
    return Machine(node.name, capacity, len(cards), cards[0].model if cards else "", dict(node.metadata.labels))
