"""What `moorage kube --record` wrote, read as nodes and a workload."""

from __future__ import annotations

from io import BytesIO
from itertools import chain, pairwise

import msgspec

from moorage._util.files import RECORDING_MARK, StrPath
from moorage.errors import InputError
from moorage.kube.api.admission import priority_of
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject, decode
from moorage.kube.api.store import Store
from moorage.kube.batch.gpu_sharing import offer_of
from moorage.kube.batch.pod_groups import read_statement
from moorage.kube.recording.format import Line, read_header
from moorage.sim.model import Job, Machine
from moorage.sim.readers.history import FOREIGN, History


def read_recording(path: StrPath, text: str) -> History:
    """Pods arrive, start and end when the recording saw them do so."""
    watcher = _Watcher()
    for number, (line, following) in enumerate(pairwise(chain(BytesIO(text.encode()), [b""])), 1):
        try:
            if line.strip():
                watcher.read(line)
        except (msgspec.DecodeError, RecursionError) as error:
            # A run that is killed leaves half a line.
            may_be_cut = number > 1 and (not line.endswith(b"\n") or following.startswith(RECORDING_MARK))
            if not may_be_cut or isinstance(error, msgspec.ValidationError):
                raise InputError(f"not a line of a recording: {error}", file=path, line=number) from None
        except InputError as error:
            error.file, error.line = path, number
            raise
    watcher.catch_up(watcher.now)
    return watcher.history


class _Watcher:
    """A change has no time of its own, and takes that of the cycle after it."""

    def __init__(self) -> None:
        self.history = History()
        self.now = 0.0
        self._name = ""
        self._store = Store()
        self._changes: list[tuple[KubeObject, bool]] = []
        self._uids: dict[str, object] = {}

    def read(self, text: bytes) -> None:
        if text.startswith(RECORDING_MARK):
            header = read_header(text)
            self.catch_up(self.now)
            self._name, self._store = header.scheduler_name, Store()
            return
        line = msgspec.json.decode(text, type=Line)
        if (written := line.listed or line.apply or line.delete) and (thing := decode(written)):
            self._changes.append((thing, line.delete is None))
        elif line.schedule is not None:
            self.catch_up(line.schedule)
        elif line.start is not None:
            # In the first lists, pods come after the classes and groups that they name, and bound ones first.
            self._changes.sort(key=lambda each: (2 - bool(each[0].spec.node_name)) if isinstance(each[0], Pod) else 0)
            self.catch_up(line.start)
            for key in self.history.open.keys() - {pod.key for pod in self._store.all(Pod)}:
                self.history.end(key, self.now)

    def catch_up(self, now: float) -> None:
        self.now = max(self.now, round(now, 6))
        for thing, exists in self._changes:
            if exists:
                self._store.put(thing)
            else:
                self._store.remove(type(thing), thing.name, thing.namespace)
            if isinstance(thing, Pod):
                self._pod(thing, exists and not thing.finished)
            elif isinstance(thing, KubeNode) and exists:
                self.history.machines[thing.name] = _machine(thing)
        self._changes.clear()

    def _pod(self, pod: Pod, is_alive: bool) -> None:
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
        if pod.scheduler_name != self._name:
            self.history.skip(pod.key, FOREIGN)
            return
        if pod.demand.gpu.memory or pod.demand.gpu.memory_share:
            self.history.skip(pod.key, "a pod that asks for a GPU's memory")
            return
        said = read_statement(pod, self._store, volcano_by_default=False)
        priority, may_preempt = priority_of(pod, self._store) or (0, False)
        volcano_queue = {"queue": said.app.queue} if said.for_volcano and said.app.queue else {}
        job = Job(
            pod.key,
            pod.demand.resources,
            pod.demand.gpu,
            arrival=self.now,
            queue=None if said.for_volcano else said.app.queue,
            user=said.app.user,
            groups=said.app.groups or None,
            priority=priority,
            gang=said.app.id if said.app.gang else None,
            allow_preempt_self=said.preemptable,
            allow_preempt_other=may_preempt,
            tags={**pod.metadata.labels, **said.app.tags, **volcano_queue, "namespace": pod.namespace},
        )
        self.history.arrive(job)


def _machine(node: KubeNode) -> Machine:
    capacity, cards, _ = offer_of(node)
    return Machine(node.name, capacity, len(cards), cards[0].model if cards else "", dict(node.metadata.labels))
