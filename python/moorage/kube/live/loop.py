"""One stretch of scheduling, under one configuration and one lease: list, then watch, decide and act."""

from __future__ import annotations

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
from moorage.kube.live.binder import Actor
from moorage.kube.live.informer import Source, Watcher, discover, name_of, patiently
from moorage.kube.live.logs import log
from moorage.kube.live.monitoring import Monitor
from moorage.kube.live.prebind import Claims
from moorage.kube.live.reading import read_object
from moorage.kube.live.status import Teller
from moorage.kube.live.writer import Subject, Writer
from moorage.kube.recording.session import Mirror, Policy, Record

BATCH_SECONDS = 0.01
DISCOVERY_SECONDS = 15.0
FINISH_SECONDS = 10.0


class Run:
    """It keeps nothing that the next run could not list again."""

    def __init__(
        self,
        api: Api,
        policy: Policy,
        monitor: Monitor,
        leading: Callable[[], bool],
        record: Record | None,
        *,
        dry_run: bool,
        gang_seconds: float,
    ) -> None:
        self._api = api
        self._policy = policy
        self._monitor = monitor
        self._record = record
        self._dry_run = dry_run
        self._gang_seconds = gang_seconds
        self._writer = Writer(api, leading, policy.scheduler_name)
        self._teller = Teller(self._writer, bool(policy.config and policy.config.cluster_quota))
        self._names = {each.name for each in policy.config.profiles} if policy.config else set()
        self._names = self._names - {DEFAULT_SCHEDULER} | {policy.scheduler_name}
        self._watchers: dict[type[KubeObject], Watcher] = {}
        self._sources: dict[type[KubeObject], Source] = {}
        self._listed: dict[tuple[type[KubeObject], str, str], KubeObject] = {}
        self._problems: dict[tuple[type[KubeObject], str, str], str] = {}
        self._mirror: Mirror | None = None
        self._actor: Actor | None = None
        self._news = asyncio.Event()
        self._finishing = False

    @property
    def started(self) -> bool:
        return self._mirror is not None

    def unready(self) -> str | None:
        if self._mirror is None:
            return "the first lists are not complete"
        behind = [each.source.plural for each in self._watchers.values() if not each.current]
        return f"not watching {', '.join(behind)}" if behind else None

    async def run(self, *, forever: bool) -> None:
        """Until cancelled. Unless `forever`, a failure to read the cluster at the start is raised."""
        for source in await patiently(partial(discover, self._api), forever=forever):
            await self._list(source, forever=forever)
        mirror = self._mirror = Mirror(
            self._policy, list(self._listed.values()), time.time(), self._fault, self._record
        )
        log("info", "scheduling", objects=len(self._listed), pending=len(self._teller.unbound), dry_run=self._dry_run)
        self._listed.clear()
        gc.freeze()  # Collecting would find nothing in the objects of the first lists. The run's end undoes this.
        for note in batch_notes(mirror.cluster, []):
            log("warning", "part of an object is not used", note=note)
        self._monitor.scheduler = mirror.cluster.scheduler
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers.values():
                tasks.create_task(self._follow(watcher))
            tasks.create_task(self._find_new_kinds(tasks))
            if not self._dry_run:
                claims = Claims(self._writer, mirror.cluster.store, self._sources)
                self._actor = Actor(
                    mirror,
                    self._writer,
                    self._teller,
                    claims,
                    self._monitor,
                    tasks.create_task,
                    self._news.set,
                    self._gang_seconds,
                )
                tasks.create_task(self._teller.run(mirror))
                tasks.create_task(self._writer.send_events())
            await self._decide(mirror)

    async def finish(self) -> None:
        """Decide no more, and let the writes under way end."""
        self._finishing = True
        if self._actor is not None:
            await self._actor.finish(FINISH_SECONDS)

    def put(self, source: Source, document: Json) -> None:
        namespace, name = name_of(document)
        thing, problem = read_object(source, document)
        if source.model is Pod:
            key, spec = f"{namespace}/{name}", document["spec"]
            if spec.get("nodeName") or spec.get("schedulerName") not in self._names:
                self._teller.forget(key)
            else:
                self._teller.note(key, document, problem)
        identity = source.model, namespace, name
        if problem is None:
            self._problems.pop(identity, None)
        elif self._problems.get(identity) != problem:
            self._problems[identity] = problem
            self._monitor.faults.inc()
            log(
                "warning",
                "an object is set aside",
                kind=source.model.KIND,
                namespace=namespace,
                name=name,
                error=problem,
            )
            if source.model is Pod:
                self._tell(f"{namespace}/{name}", problem)
        if thing is None:
            self._drop(*identity)
        elif self._mirror is None:
            self._listed[identity] = thing
        else:
            self._mirror.apply(thing)

    def remove(self, source: Source, namespace: str, name: str) -> None:
        if source.model is Pod:
            self._teller.forget(f"{namespace}/{name}")
        self._problems.pop((source.model, namespace, name), None)
        self._drop(source.model, namespace, name)

    def _drop(self, model: type[KubeObject], namespace: str, name: str) -> None:
        if self._mirror is None:
            self._listed.pop((model, namespace, name), None)
        elif old := self._mirror.cluster.store.get(model, name, namespace):
            self._mirror.delete(old)

    async def _list(self, source: Source, *, forever: bool) -> Watcher:
        self._sources[source.model] = source
        watcher = Watcher(self._api, source, self, self._news.set)
        await patiently(watcher.relist, forever=forever)
        self._watchers[source.model] = watcher
        return watcher

    async def _follow(self, watcher: Watcher) -> None:
        await watcher.follow()
        del self._watchers[watcher.source.model]

    async def _find_new_kinds(self, tasks: asyncio.TaskGroup) -> None:
        """A CRD may be installed at any time."""
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS)
            for source in await patiently(partial(discover, self._api, self._watchers), forever=True):
                tasks.create_task(self._follow(await self._list(source, forever=True)))

    async def _decide(self, mirror: Mirror) -> None:
        scheduler = mirror.cluster.scheduler
        while True:
            self._news.clear()
            deadline = None
            if not self._finishing and all(self._knows(kind) for kind in (Pod, KubeNode)):
                with self._monitor.cycle.time():
                    decisions, cut_short = mirror.schedule(time.time())
                for decision in decisions:
                    self._act(decision)
                for node in {str(each.node) for each in decisions if each.kind == "release"}:
                    for ask in scheduler.node(node).allocations:
                        self._teller.hurry(ask.key)
                deadline = scheduler.now if cut_short else scheduler.next_deadline
            self._monitor.pending.set(len(self._teller.unbound))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if deadline is None else deadline - time.time()):
                    await self._news.wait()
            await asyncio.sleep(BATCH_SECONDS)

    def _knows(self, kind: type[KubeObject]) -> bool:
        return kind in self._watchers and self._watchers[kind].current

    def _act(self, decision: Decision) -> None:
        if self._actor is not None:
            self._actor.act(decision)
        else:
            what = "would bind" if decision.kind == "allocation" else "would evict"
            log("info", what, pod=decision.key, node=decision.node, devices=decision.devices, reason=decision.reason)

    def _fault(self, key: str | None, error: MoorageError) -> None:
        self._monitor.faults.inc()
        log("error", "a fault in scheduling", pod=key, error=error)
        if key is not None and (known := self._teller.unbound.get(key)) and known.error != str(error):
            self._teller.explain_with(key, str(error))
            self._tell(key, str(error))

    def _tell(self, key: str, problem: str) -> None:
        if known := self._teller.unbound.get(key):
            self._writer.event(Subject(key, known.uid), "FailedScheduling", problem)
