"""The main loop: applies watch events to the `Cluster`, runs cycles, and hands their decisions to the binder."""

import asyncio
import gc
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from moorage._core import Decision
from moorage.config.dialects.kube import DEFAULT_SCHEDULER
from moorage.errors import MoorageError
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.diagnosis.notes import batch_notes
from moorage.kube.live.api import Api, Json
from moorage.kube.live.binder import Binder
from moorage.kube.live.informer import ApiResource, Informer, discover, name_of, read_object, with_retries
from moorage.kube.live.logs import log
from moorage.kube.live.monitoring import Monitor
from moorage.kube.live.prebind import PreBinder
from moorage.kube.live.status import StatusUpdater
from moorage.kube.live.writer import PodRef, Writer
from moorage.kube.recording.session import ClusterOptions, ClusterSession, Record

BATCH_SECONDS = 0.01
DISCOVERY_SECONDS = 15.0
DRAIN_SECONDS = 10.0


class SchedulingLoop:
    """Lasts for one configuration and one term as leader. The next loop rebuilds all state by listing again."""

    def __init__(
        self,
        api: Api,
        options: ClusterOptions,
        monitor: Monitor,
        leading: Callable[[], bool],
        record: Record | None,
        *,
        dry_run: bool,
        gang_seconds: float,
    ) -> None:
        self._api = api
        self._options = options
        self._monitor = monitor
        self._record = record
        self._dry_run = dry_run
        self._gang_seconds = gang_seconds
        self._writer = Writer(api, leading, options.scheduler_name)
        self._status = StatusUpdater(self._writer, bool(options.config and options.config.cluster_quota))
        self._scheduler_names = {each.name for each in options.config.profiles} if options.config else set()
        self._scheduler_names = self._scheduler_names - {DEFAULT_SCHEDULER} | {options.scheduler_name}
        self._informers: dict[type[KubeObject], Informer] = {}
        self._sources: dict[type[KubeObject], ApiResource] = {}
        self._listed: dict[tuple[type[KubeObject], str, str], KubeObject] = {}
        self._problems: dict[tuple[type[KubeObject], str, str], str] = {}
        self._session: ClusterSession | None = None
        self._binder: Binder | None = None
        self._changed = asyncio.Event()
        self._draining = False

    @property
    def started(self) -> bool:
        return self._session is not None

    def why_not_ready(self) -> str | None:
        if self._session is None:
            return "the first lists are not complete"
        behind = [each.source.plural for each in self._informers.values() if not each.synced]
        return f"not watching {', '.join(behind)}" if behind else None

    async def run(self, *, retry_forever: bool) -> None:
        """List, then schedule until cancelled. Unless `retry_forever`, a failure of the first lists is raised."""
        for source in await with_retries(partial(discover, self._api), retry_forever=retry_forever):
            await self._list(source, retry_forever=retry_forever)
        listed = list(self._listed.values())
        session = self._session = ClusterSession(self._options, listed, time.time(), self._on_fault, self._record)
        log("info", "scheduling", objects=len(listed), pending=len(self._status.unbound), dry_run=self._dry_run)
        del listed
        self._listed.clear()
        gc.freeze()  # The listed objects live long, so the collector can skip them. `service` unfreezes them.
        for note in batch_notes(session.cluster, []):
            log("warning", "part of an object is not used", note=note)
        self._monitor.scheduler = session.cluster.scheduler
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(self._watch(informer))
            tasks.create_task(self._discover_new_kinds(tasks))
            if not self._dry_run:
                prebinder = PreBinder(self._writer, session.cluster.store, self._sources)
                spawn, wake = tasks.create_task, self._changed.set
                self._binder = Binder(
                    session, self._writer, self._status, prebinder, self._monitor, spawn, wake, self._gang_seconds
                )
                tasks.create_task(self._status.run(session))
                tasks.create_task(self._writer.send_events())
            await self._run_cycles(session)

    async def drain(self) -> None:
        """Stop running cycles, and wait for the binds and evictions under way."""
        self._draining = True
        if self._binder is not None:
            await self._binder.drain(DRAIN_SECONDS)

    def put(self, source: ApiResource, document: Json) -> None:
        namespace, name = name_of(document)
        decoded, problem = read_object(source, document)
        if source.model is Pod:
            key, spec = f"{namespace}/{name}", document["spec"]
            if spec.get("nodeName") or spec.get("schedulerName") not in self._scheduler_names:
                self._status.forget(key)
            else:
                self._status.observe(key, document, problem)
        identity = source.model, namespace, name
        if problem is None:
            self._problems.pop(identity, None)
        elif self._problems.get(identity) != problem:
            self._problems[identity] = problem
            self._monitor.faults.inc()
            kind = source.model.KIND
            log("warning", "an object is set aside", kind=kind, namespace=namespace, name=name, error=problem)
            if source.model is Pod:
                self._report_failure(f"{namespace}/{name}", problem)
        if decoded is None:
            self._drop(*identity)
        elif self._session is None:
            self._listed[identity] = decoded
        else:
            self._session.apply(decoded)

    def remove(self, source: ApiResource, namespace: str, name: str) -> None:
        if source.model is Pod:
            self._status.forget(f"{namespace}/{name}")
        self._problems.pop((source.model, namespace, name), None)
        self._drop(source.model, namespace, name)

    def _drop(self, model: type[KubeObject], namespace: str, name: str) -> None:
        if self._session is None:
            self._listed.pop((model, namespace, name), None)
        elif old := self._session.cluster.store.get(model, name, namespace):
            self._session.delete(old)

    async def _list(self, source: ApiResource, *, retry_forever: bool) -> Informer:
        self._sources[source.model] = source
        informer = Informer(self._api, source, self, self._changed.set)
        await with_retries(informer.relist, retry_forever=retry_forever)
        self._informers[source.model] = informer
        return informer

    async def _watch(self, informer: Informer) -> None:
        await informer.run_watch()
        del self._informers[informer.source.model]

    async def _discover_new_kinds(self, tasks: asyncio.TaskGroup) -> None:
        """A CRD may be installed at any time."""
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS)
            for source in await with_retries(partial(discover, self._api, self._informers), retry_forever=True):
                tasks.create_task(self._watch(await self._list(source, retry_forever=True)))

    async def _run_cycles(self, session: ClusterSession) -> None:
        scheduler = session.cluster.scheduler
        while True:
            self._changed.clear()
            deadline = None
            if not self._draining and all(self._is_synced(kind) for kind in (Pod, KubeNode)):
                with self._monitor.cycle.time():
                    decisions, cut_short = session.schedule(time.time())
                for decision in decisions:
                    self._execute(decision)
                # Preemptors are pipelined on their victims' nodes, and need their nominatedNodeName at once.
                for node in {str(each.node) for each in decisions if each.kind == "release"}:
                    for ask in scheduler.node(node).allocations:
                        self._status.update_now(ask.key)
                deadline = scheduler.now if cut_short else scheduler.next_deadline
            self._monitor.pending.set(len(self._status.unbound))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if deadline is None else deadline - time.time()):
                    await self._changed.wait()
            await asyncio.sleep(BATCH_SECONDS)

    def _is_synced(self, kind: type[KubeObject]) -> bool:
        return kind in self._informers and self._informers[kind].synced

    def _execute(self, decision: Decision) -> None:
        if self._binder is not None:
            self._binder.execute(decision)
        else:
            what = "would bind" if decision.kind == "allocation" else "would evict"
            log("info", what, pod=decision.key, node=decision.node, devices=decision.devices, reason=decision.reason)

    def _on_fault(self, key: str | None, error: MoorageError) -> None:
        self._monitor.faults.inc()
        log("error", "a fault in scheduling", pod=key, error=error)
        if key is not None and (known := self._status.unbound.get(key)) and known.error != str(error):
            self._status.set_error(key, str(error))
            self._report_failure(key, str(error))

    def _report_failure(self, key: str, problem: str) -> None:
        if known := self._status.unbound.get(key):
            self._writer.event(PodRef(key, known.uid), "FailedScheduling", problem)
