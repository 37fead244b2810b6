"""The main loop: applies watch events to the `Cluster`, runs cycles, and hands their decisions to the binder."""

import asyncio
import gc
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from moorage._core import Decision
from moorage._util.memory import collector_paused
from moorage.config.dialects.kube import DEFAULT_SCHEDULER
from moorage.errors import MoorageError
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.cluster.schedulers import EVERY_SCHEDULER
from moorage.kube.diagnosis.notes import batch_notes
from moorage.kube.diagnosis.shadow import Judgement
from moorage.kube.live.api import Api, Json, parse_with
from moorage.kube.live.binder import Binder
from moorage.kube.live.cleared_room import ClearedRoom
from moorage.kube.live.group_status import GroupStatusUpdater
from moorage.kube.live.informer import ApiResource, Change, Informer, discover, with_retries
from moorage.kube.live.logs import log
from moorage.kube.live.monitoring import Monitor
from moorage.kube.live.page import Source
from moorage.kube.live.prebind import PreBinder
from moorage.kube.live.standing import StandingWriter
from moorage.kube.live.status import OBSERVED, StatusUpdater
from moorage.kube.live.threads import SchedulingThread
from moorage.kube.live.volcano_queues import QueueStatusUpdater
from moorage.kube.live.writer import PodRef, Writer
from moorage.kube.recording.session import ClusterOptions, ClusterSession, Record
from moorage.kube.recording.shadow import ShadowSession

SLICE_SECONDS = 0.05
BATCH_SECONDS = 0.01
"""The least pause after a slice, in which its binds go out and changes gather."""
MAX_BATCH_SECONDS = 0.08
"""While new pods keep coming the pause doubles up to this, because pods cost less CPU time in batches."""
MAX_CLOCK_LAG_SECONDS = 1.0
DISCOVERY_SECONDS = 15.0
DRAIN_SECONDS = 10.0


class ChangeGate:
    """Says before which slices of a long cycle the changes that have come in are applied.

    Normally that is every slice. But a change may wake pods that fit nowhere, and if trying those takes all the time
    until the next change, no pod behind them is ever reached. So the number of slices between changes doubles whenever
    they have decided nothing, until the cycle ends.
    """

    def __init__(self) -> None:
        self._spacing = 1
        self._slices = 0
        self._has_decided = False

    @property
    def is_open(self) -> bool:
        return self._slices == 0 or self._slices >= self._spacing

    def count_slice(self, *, has_decided: bool) -> None:
        self._slices += 1
        self._has_decided |= has_decided

    def count_changes(self) -> None:
        if self._slices and not self._has_decided:
            self._spacing *= 2
        self._slices, self._has_decided = 0, False


class SchedulingLoop:
    """Lasts for one configuration and one term as leader. The next loop rebuilds all state by listing again."""

    def __init__(
        self,
        api: Api,
        options: ClusterOptions,
        monitor: Monitor,
        thread: SchedulingThread,
        record: Record | None,
        *,
        dry_run: bool,
        shadow: bool = False,
        gang_seconds: float,
        group_status: bool = True,
    ) -> None:
        self._api = api
        self._options = options
        self._monitor = monitor
        self._thread = thread
        self._record = record
        self._dry_run, self._shadow = dry_run or shadow, shadow
        self._gang_seconds = gang_seconds
        self._writer = Writer(api, options.scheduler_name)
        self._status = StatusUpdater(self._writer, bool(options.config and options.config.cluster_quota))
        self._scheduler_names = {each.name for each in options.config.profiles} if options.config else set()
        self._scheduler_names = self._scheduler_names - {DEFAULT_SCHEDULER} | {options.scheduler_name}
        self._informers: dict[type[KubeObject], Informer] = {}
        self._sources: dict[type[KubeObject], ApiResource] = {}
        self._groups = GroupStatusUpdater(self._writer, self._status, self._sources)
        self._queues = QueueStatusUpdater(self._writer, self._sources)
        self._writes_groups = group_status and not self._dry_run
        self._cleared_room = ClearedRoom(self._receive_first)
        self._listed: dict[type[KubeObject], dict[tuple[str, str], KubeObject]] | None = {}
        """The objects so far, until every kind has been listed. Later changes wait in `_inbox`."""
        self._inbox: deque[Change] = deque()
        self._problems: dict[tuple[type[KubeObject], str, str], str] = {}
        self._has_loaded = False
        self._binder: Binder | None = None
        self._changed = asyncio.Event()
        self._batch_seconds = BATCH_SECONDS
        self._draining = False

    @property
    def started(self) -> bool:
        return self._has_loaded

    def why_not_ready(self) -> str | None:
        """Any thread may call this."""
        if not self._has_loaded:
            return "the first lists are not complete"
        behind = [each.source.plural for each in self._informers.copy().values() if not each.synced]
        return f"not watching {', '.join(behind)}" if behind else None

    async def run(self, *, retry_forever: bool) -> None:
        """List, then schedule until cancelled. Unless `retry_forever`, a failure of the first lists is raised."""
        sources = await with_retries(partial(discover, self._api), retry_forever=retry_forever)
        try:
            async with asyncio.TaskGroup() as tasks:
                session = await self._load(await self._list_all(tasks, sources, retry_forever=retry_forever))
                tasks.create_task(self._discover_new_kinds(tasks))
                if not self._dry_run:
                    self._start_writing(tasks, session)
                await self._run_cycles(session)
        except ExceptionGroup as group:
            if isinstance(group.exceptions[0], MoorageError):
                raise group.exceptions[0] from None
            raise

    async def drain(self) -> None:
        """Stop running cycles, and wait for the binds and evictions under way."""
        self._draining = True
        if self._binder is not None:
            await self._binder.drain(DRAIN_SECONDS)

    # Starting

    async def _list_all(
        self, tasks: asyncio.TaskGroup, sources: list[ApiResource], *, retry_forever: bool
    ) -> list[KubeObject]:
        self._listed = {source.model: {} for source in sources}
        for source in sources:  # One at a time, so that a busy API server still gets to the Lease's renewals.
            await self._list(tasks, source, retry_forever=retry_forever)
        listed, self._listed = self._listed, None
        return [each for of_kind in listed.values() for each in of_kind.values()]

    async def _load(self, listed: list[KubeObject]) -> ClusterSession:
        with collector_paused():
            shadow = partial(ShadowSession, on_judgement=self._on_judgement, keeps_up=True)
            new_session: Callable[..., ClusterSession] = shadow if self._shadow else ClusterSession
            session = new_session(self._options, listed, time.time(), self._on_fault, self._record)
            self._thread.scheduler = session.cluster.scheduler
            for _ in session.load():
                await asyncio.sleep(0)
            gc.freeze()  # The listed objects live long, so the collector can skip them. `service` unfreezes them.
        self._has_loaded, self._monitor.scheduler = True, session.cluster.scheduler
        self._monitor.page.source = Source(session, self._status, is_writing=not self._dry_run)
        log("info", "scheduling", objects=len(listed), pending=len(self._status.unbound), dry_run=self._dry_run)
        for note in batch_notes(session.cluster, []):
            log("warning", "part of an object is not used", note=note)
        return session

    def _start_writing(self, tasks: asyncio.TaskGroup, session: ClusterSession) -> None:
        prebinder = PreBinder(self._writer, session.cluster.store, self._sources)
        spawn, wake, on_evicted = tasks.create_task, self._changed.set, self._groups.evicted
        self._binder = Binder(
            session, self._writer, self._status, prebinder, self._monitor, spawn, wake, self._gang_seconds, on_evicted
        )
        if self._writes_groups:
            tasks.create_task(self._groups.run(session))
            tasks.create_task(self._queues.run(session.cluster))
        tasks.create_task(self._status.run(session))
        tasks.create_task(StandingWriter(session, self._status, self._writer, self._options.scheduler_name).run())
        tasks.create_task(self._writer.send_events())

    # Following the cluster

    async def _list(self, tasks: asyncio.TaskGroup, source: ApiResource, *, retry_forever: bool) -> None:
        """List a kind, and watch it at once: the server may forget the list's version during a long load."""
        self._sources[source.model] = source
        informer = Informer(self._api, source, self._receive, self._changed.set)
        await with_retries(partial(_list_without_collecting, informer), retry_forever=retry_forever)
        self._informers[source.model] = informer
        tasks.create_task(self._watch(informer))

    async def _watch(self, informer: Informer) -> None:
        await informer.run_watch()
        del self._informers[informer.source.model]

    async def _discover_new_kinds(self, tasks: asyncio.TaskGroup) -> None:
        """A CRD may be installed at any time."""
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS)
            for source in await with_retries(partial(discover, self._api, self._informers), retry_forever=True):
                await self._list(tasks, source, retry_forever=True)

    def _receive(self, change: Change) -> None:
        if self._listed is None:
            self._inbox.append(change)
            self._changed.set()
            return
        self._observe(change)
        if change.decoded is None:
            self._listed[change.model].pop((change.namespace, change.name), None)
        else:
            self._listed[change.model][change.namespace, change.name] = change.decoded

    def _receive_first(self, changes: list[Change]) -> None:
        self._inbox.extendleft(reversed(changes))
        self._changed.set()

    async def _apply_changes(self, session: ClusterSession) -> None:
        """Apply the changes that have come in so far, and let the event loop turn now and then."""
        deadline = time.monotonic() + SLICE_SECONDS
        for _ in range(len(self._inbox)):
            if time.monotonic() > deadline:
                await asyncio.sleep(0)
                deadline = time.monotonic() + SLICE_SECONDS
            change = self._inbox.popleft()
            if change.model is Pod and not self._shadow and self._cleared_room.holds(change, session):
                continue
            self._observe(change)
            if change.decoded is not None:
                session.apply(change.decoded)
            elif old := session.cluster.store.get(change.model, change.name, change.namespace):
                session.delete(old)

    def _observe(self, change: Change) -> None:
        """Keep track of the objects whose status is written, and report an unreadable object once."""
        model, namespace, name, text, decoded, problem = change
        if model is Pod:
            is_bound = isinstance(decoded, Pod) and decoded.spec.node_name
            document: Json = {"spec": {}} if text is None or is_bound else parse_with(OBSERVED.decode, text)
            names = (document["spec"].get("schedulerName"), EVERY_SCHEDULER if document["spec"] else None)
            if document["spec"].get("nodeName") or self._scheduler_names.isdisjoint(names):
                self._status.forget(f"{namespace}/{name}")
            else:
                self._status.observe(f"{namespace}/{name}", document, problem)
        if self._writes_groups:
            self._groups.observe(change)
            self._queues.observe(change)
        if problem is None:
            self._problems.pop((model, namespace, name), None)
        elif self._problems.get((model, namespace, name)) != problem:
            self._problems[model, namespace, name] = problem
            self._monitor.faults.inc()
            log("warning", "an object is set aside", kind=model.KIND, namespace=namespace, name=name, error=problem)
            if model is Pod:
                self._report_failure(f"{namespace}/{name}", problem)

    # Deciding

    async def _run_cycles(self, session: ClusterSession) -> None:
        scheduler, gate = session.cluster.scheduler, ChangeGate()
        while True:
            self._changed.clear()
            # Read this first: a list that ends while changes are applied leaves its last objects in the inbox.
            was_synced = self._is_synced()
            if self._inbox and gate.is_open:
                gate.count_changes()
                # Only a cycle moves the engine's clock. Run one first, or a deleted pod's `attained` would be too low.
                is_clock_behind = session.cluster.has_plans and time.time() - scheduler.now > MAX_CLOCK_LAG_SECONDS
                if is_clock_behind and was_synced and not self._draining and not scheduler.paused_after:
                    self._decide(session)
                await self._apply_changes(session)
            deadline, has_decided = None, False
            if not self._draining and was_synced and self._is_synced():
                decisions, is_unfinished = self._decide(session)
                gate.count_slice(has_decided=(has_decided := bool(decisions)))
                deadline = scheduler.now if is_unfinished else session.next_deadline
            if deadline is None or not scheduler.paused_after:
                gate = ChangeGate()
            self._monitor.pending.set(len(self._status.unbound))
            await self._pause(deadline, has_decided=has_decided)

    async def _pause(self, deadline: float | None, *, has_decided: bool) -> None:
        """Wait for a change or the deadline, and then for the rest of the batch."""
        is_due = deadline is not None and deadline <= time.time()
        start, least = time.monotonic(), self._batch_seconds if has_decided and not is_due else BATCH_SECONDS
        if not self._inbox:
            loop = asyncio.get_running_loop()
            timer = None if deadline is None else loop.call_later(max(deadline - time.time(), 0), self._changed.set)
            await self._changed.wait()
            if timer is not None:
                timer.cancel()
        waited = time.monotonic() - start
        self._batch_seconds = min(2 * least, MAX_BATCH_SECONDS) if waited < 2 * least else BATCH_SECONDS
        if waited < least:
            await asyncio.sleep(least - waited)

    def _decide(self, session: ClusterSession) -> tuple[list[Decision], bool]:
        start = time.monotonic()
        decisions, is_unfinished = session.schedule(time.time(), seconds=SLICE_SECONDS)
        self._monitor.cycle.observe(time.monotonic() - start)
        for decision in decisions:
            self._execute(decision)
        # Preemptors are pipelined on their victims' nodes, and need their nominatedNodeName at once.
        for node in {str(each.node) for each in decisions if each.kind == "release"}:
            for ask in session.cluster.scheduler.node(node).allocations:
                self._status.update_now(ask.key)
        return decisions, is_unfinished

    def _is_synced(self) -> bool:
        return all(kind in self._informers and self._informers[kind].synced for kind in (Pod, KubeNode))

    def _execute(self, decision: Decision) -> None:
        if self._binder is not None:
            self._binder.execute(decision)
        else:
            what = "would bind" if decision.kind == "allocation" else "would evict"
            log("info", what, pod=decision.key, node=decision.node, devices=decision.devices, reason=decision.reason)

    def _on_judgement(self, found: Judgement) -> None:
        self._monitor.shadow.labels(found.verdict).inc()
        if found.differs:
            places = {"node": found.node, "ours": found.ours}
            log(
                "info",
                "would have decided differently",
                verdict=found.verdict,
                pod=found.pod,
                **places,
                reason=found.reason,
            )

    def _on_fault(self, key: str | None, error: MoorageError) -> None:
        self._monitor.faults.inc()
        log("error", "a fault in scheduling", pod=key, error=error)
        if key is not None and (known := self._status.unbound.get(key)) and known.error != str(error):
            self._status.set_error(key, str(error))
            self._report_failure(key, str(error))

    def _report_failure(self, key: str, problem: str) -> None:
        if known := self._status.unbound.get(key):
            self._writer.event(PodRef(key, known.uid), "FailedScheduling", problem)


async def _list_without_collecting(informer: Informer) -> None:
    with collector_paused():
        await informer.relist()
        gc.freeze()
