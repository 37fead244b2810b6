"""The event loop over Kubernetes objects. It plays the API server and the kubelets, and keeps the accounts."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from heapq import heappop, heappush
from typing import Any

from moorage._core import Decision, IdleGpus, Queue
from moorage.errors import NotFoundError
from moorage.kube.api.index import Index
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.batch.gpu_sharing import allocatable_of
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.cluster.schedulers import Schedulers
from moorage.kube.controllers.replacements import bound, finished, terminating
from moorage.kube.recording.history import DELETED, TERMINATING
from moorage.sim.metrics.decisions import Recorder
from moorage.sim.metrics.wait_reasons import WaitReasonSampler
from moorage.sim.pods.work import Run, Work, usage_of
from moorage.sim.result import JobOutcome
from moorage.sim.runners.event_loop import EventLoop
from moorage.sim.runners.setup import longest_delay
from moorage.sim.runners.timers import Timers

LAST = 1 << 62
"""The `order` of an event that comes after the recorded ones of its instant."""
NO_QUEUE = "(none)"
OTHER_SCHEDULERS = "(other schedulers)"


class PodLoop(EventLoop):
    """A subclass says when pods arrive and end, and what follows an eviction."""

    jobs: dict[str, Run]

    def __init__(self, schedulers: Schedulers, record: Recorder | None, *, is_measured: bool = True) -> None:
        """Unless `is_measured`, what only a result needs is left out."""
        scheduler, config = schedulers.ours.scheduler, schedulers.ours.queues.config
        super().__init__(scheduler, Timers(longest_delay(config.partitions[0])), None, scheduler.now)
        self.start = self.timers.last_change = self.now
        self.jobs = {}
        self.works: list[Work] = []
        self.waiting: dict[str, Run] = {}
        """The pods that a simulated scheduler is to place."""
        self.placements: dict[str, Run] = {}
        self.victims: list[str] = []
        self.node_changes: list[tuple[float, KubeNode, bool]] = []
        """Each change's time and node, and whether the node is there afterwards."""
        self.first_nodes = list(schedulers.ours.store.all(KubeNode))
        self.queues: dict[str, Queue] = {}
        self.samplers: list[WaitReasonSampler] = []
        self.stats: Counter[str] = Counter()
        """The counts of the earlier schedulers, which a change of configuration has replaced."""
        self._record, self._is_measured = record, is_measured
        self.on_node: Index[str, str, Run] = Index()
        self._events: list[tuple[float, int, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = 0
        self._arrived: list[Run] = []
        self._use(schedulers)

    def at(self, time: float, order: int, action: Callable[..., object], *arguments: Any) -> None:
        """Events of one instant happen by `order`, and then as they were planned."""
        self._serial += 1
        heappush(self._events, (max(time, self.now), order, self._serial, action, arguments))

    def after(self, run: Run, action: Callable[[], None]) -> None:
        """Do something once a pod has stopped waiting or using its room."""
        if run.stopped is None:
            run.on_stop.append(action)
        else:
            self.at(self.now, LAST, action)

    def put(self, new: KubeObject) -> None:
        """Add or update an object that is no pod, or a pod that no scheduler is to place."""
        if isinstance(new, KubeNode):
            self.node_changes.append((self.now, new, True))
        self.schedulers.apply(new)

    def delete(self, old: KubeObject) -> None:
        if isinstance(old, KubeNode):
            self.node_changes.append((self.now, old, False))
            for run in self.on_node.under(old.name):
                self._stop(run)
        self.schedulers.delete(old)

    def arrive(self, pod: Pod, work: Work | None = None, *, is_fixed: bool = False) -> Run:
        """Create a pod, unless the store has it. One that has a node starts there."""
        if work is None:
            self.works.append(work := Work(pod, self.now))
        run = self.jobs[pod.key] = Run(pod, work, self.now, is_fixed=is_fixed)
        work.runs.append(run)
        if not (pod.spec.node_name or is_fixed):
            self.waiting[pod.key] = run
            self._arrived.append(run)
        self.update(run, pod)
        if run.started is None:
            self._classify(run)
        return run

    def update(self, run: Run, pod: Pod) -> None:
        run.pod = pod
        if pod.spec.node_name:
            self.waiting.pop(pod.key, None)
        if pod.key in self.waiting:
            self._submit(pod)
            return
        self.put(pod)
        if pod.spec.node_name and run.started is None:
            self._begin(run)

    def end(self, run: Run, how: str) -> None:
        """Take a pod one step towards its end: `TERMINATING`, a last phase, or `DELETED`. One that waits is deleted."""
        if self.jobs.get(key := run.pod.key) is not run:
            return
        run.is_ending = True
        if how == DELETED or run.started is None:
            self._stop(run)
            del self.jobs[key]
            self.waiting.pop(key, None)
            self.delete(run.pod)
        elif how == TERMINATING:
            self.update(run, terminating(run.pod, self.now))
        else:
            self._stop(run)
            self.update(run, finished(run.pod, how))

    def displace(self, run: Run) -> None:
        """Evict a pod for a reason that is not the scheduler's."""
        if not (run.is_ending or run.is_fixed):
            run.is_evicted = run.is_ending = True
            self._evict(run)

    def close(self, work: Work, outcome: JobOutcome) -> None:
        if work.outcome is None:
            work.outcome, work.end = outcome, self.now

    def finish(self) -> None:
        """Timers that changed nothing do not lengthen a run that is over."""
        if self.next_time() == math.inf:
            self.now = self.timers.last_change

    def run_of(self, key: str) -> Run:
        """The run of a pod in the store. One that has only taken room so far gets its run now."""
        if (run := self.jobs.get(key)) is None:
            namespace, _, name = key.partition("/")
            pod = self.schedulers.ours.store.get(Pod, name, namespace)
            assert pod is not None
            run = self.arrive(pod)
            if run.started is not None:
                run.work.is_counted, run.work.was_running = False, True
                run.started = run.arrived = run.work.arrival = self.start
        return run

    def cluster_of(self, pod: Pod) -> Cluster:
        schedulers = self.schedulers
        return schedulers.stand_in if schedulers.stand_in and schedulers.is_foreign(pod) else schedulers.ours

    def queue_of(self, app: str | None) -> str:
        """Keeps each queue as first seen, because one that a placement rule created is removed once it is empty."""
        if app is None:
            return OTHER_SCHEDULERS
        found = self.scheduler.app(app)
        path = found.queue
        while "." in path and path not in self.queues:
            self.queues[path] = self.scheduler.queue(path, found.partition)
            path = path.rpartition(".")[0]
        return found.queue

    @abstractmethod
    def _placed(self, run: Run) -> None:
        """A simulated scheduler has started a pod."""

    @abstractmethod
    def _evict(self, run: Run) -> None:
        """End a victim, and replace it if a controller would."""

    def _use(self, schedulers: Schedulers) -> None:
        self.schedulers, self.scheduler = schedulers, schedulers.ours.scheduler
        self.samplers.append(WaitReasonSampler(self.scheduler, len(self.first_nodes)))
        config = schedulers.ours.queues.config
        self.queues |= {each.path: each for each in self.scheduler.queues() if each.path != "root"}
        may_idle = self._is_measured and config.reservations != "none" and any(map(_has_gpus, self.first_nodes))
        self._idle = IdleGpus(whole_node=config.reservations == "node") if may_idle else None

    def _submit(self, pod: Pod) -> None:
        self.schedulers.submit(pod)

    def _classify(self, run: Run) -> None:
        """Note a pod's queue, user and gang. They may become known only after its arrival."""
        if not self._is_measured:
            return
        work, membership = run.work, self.schedulers.ours.memberships.membership(run.pod)
        if membership is None:
            work.queue = work.queue or OTHER_SCHEDULERS
            return
        app = membership.app
        work.user, work.gang, work.queue = app.user, app.id if app.gang else None, app.queue or NO_QUEUE
        with suppress(NotFoundError):
            work.queue = self.queue_of(app.id)

    def _begin(self, run: Run) -> None:
        pod, run.started = run.pod, self.now
        self._classify(run)
        if not pod.finished and (node := self.schedulers.ours.store.get(KubeNode, pod.spec.node_name)):
            run.usage = usage_of(self.scheduler.find(pod.key), node) if self._is_measured else None
            self.on_node.add(node.name, pod.key, run)

    def _stop(self, run: Run) -> None:
        if run.stopped is None:
            run.stopped = self.now
            self.on_node.discard(run.pod.spec.node_name, run.pod.key)
            for action in run.on_stop:
                self.at(self.now, LAST, action)

    def _next_event(self) -> float | None:
        return self._events[0][0] if self._events else math.inf if self.waiting else None

    def _process(self, now: float) -> None:
        if (stand_in := self.schedulers.stand_in) and now > stand_in.scheduler.now:
            stand_in.scheduler.advance(now - stand_in.scheduler.now)
        events = self._events
        while events and events[0][0] <= now:
            self.timers.last_change, self.timers.firings = now, 0
            *_, action, arguments = heappop(events)
            action(*arguments)
        self.schedule()
        if self.scheduler.paused_after:
            return
        ours, arrived, self._arrived = self.schedulers.ours, self._arrived, []
        for run in arrived if self._is_measured else ():
            if self.waiting.get(key := run.pod.key) is run and not ours.gated_reason(key):
                self.samplers[-1].observe(key, run.work.gang and (now, run.work.gang, run.pod.demand.resources))

    def _decide(self) -> list[Decision]:
        """One scheduler's decisions are carried out before the next decides, so the two never take the same room."""
        return next(filter(None, (cluster.schedule() for cluster in self.schedulers.all)), [])

    def _act_on(self, decisions: list[Decision], now: float) -> bool:
        if self._record:
            self._record(decisions)
        self.timers.last_change, self.timers.firings = now, 0
        placed = {str(each.key): each for each in decisions if each.kind == "allocation"}
        victims = []
        for key in (str(each.key) for each in decisions if each.needs_confirm):
            if placed.pop(key, None) is None:
                victims.append(self.run_of(key))
            else:  # As in the live driver, a victim that has no Binding yet goes back to pending.
                self.cluster_of(self.run_of(key).pod).scheduler.refuse(key, "preempted")
        for key, decision in placed.items():
            run = self.run_of(key)
            if run.pod.demand.shared:
                run.annotations = self.cluster_of(run.pod).annotations(decision)
            self.update(run, bound(run.pod, str(decision.node), run.annotations))
            self.placements.pop(key, None)
            self.placements[key] = run
            self._placed(run)
        for run in victims:
            if not run.is_ending:
                self.victims.append(run.pod.key)
                run.is_evicted = run.is_ending = True
                self._evict(run)
        return True

    def _waiting(self) -> int:
        return len(self.waiting)


def _has_gpus(node: KubeNode) -> bool:
    return bool(allocatable_of(node).cards)
