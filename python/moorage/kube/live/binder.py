"""Executes the engine's decisions: an allocation becomes a Binding, and a release becomes an eviction.

The engine has assumed the pod on its node by then. Its room is freed only when the bind has certainly failed.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from moorage._core import Decision
from moorage.kube.api.kinds import Pod
from moorage.kube.diagnosis.overview import Eviction
from moorage.kube.live.api import CONFLICT, NOT_FOUND, TOO_MANY_REQUESTS, ApiError, Backoff, permanent_error, timestamp
from moorage.kube.live.logs import log
from moorage.kube.live.monitoring import Monitor
from moorage.kube.live.prebind import PreBinder
from moorage.kube.live.status import StatusUpdater
from moorage.kube.live.writer import PodRef, Writer
from moorage.kube.recording.session import ClusterSession
from moorage.kube.storage.store import Choices

CONCURRENT_EVICTIONS = 8
"""Fewer than the write slots, so that a preemptor's many victims leave slots for binds."""


@dataclass(slots=True)
class _Bind:
    pod: PodRef
    node: str
    annotations: dict[str, str]
    choices: Choices
    gang: str
    """The id of the pod's application if that is a gang, and otherwise empty."""
    decided_at: float = field(default_factory=time.monotonic)
    version: str = ""
    """The pod's resource version from a direct read, which may be ahead of the watch. Empty before such a read."""
    sent: bool = False
    result: str = ""
    """Empty until the bind ends as `bound`, `refused`, or `dropped` (the pod is gone, or was placed elsewhere)."""


class Binder:
    def __init__(
        self,
        session: ClusterSession,
        writer: Writer,
        status: StatusUpdater,
        prebinder: PreBinder,
        monitor: Monitor,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        wake: Callable[[], None],
        gang_seconds: float,
    ) -> None:
        self._session = session
        self._writer = writer
        self._status = status
        self._prebinder = prebinder
        self._monitor = monitor
        self._spawn = spawn
        self._wake = wake
        self._gang_seconds = gang_seconds
        self._binds: dict[str, _Bind] = {}
        self._gang_binds: dict[str, dict[str, _Bind]] = {}
        """Each gang's binds by pod key, kept until all of them have ended."""
        self._eviction_slots = asyncio.Semaphore(CONCURRENT_EVICTIONS)
        self._tasks: set[asyncio.Task[None]] = set()

    def execute(self, decision: Decision) -> None:
        assert decision.key is not None
        pod, ask = self._session.pod(decision.key), self._session.ask(decision.key)
        if pod is None or ask is None or ask.node != decision.node:
            return  # A plugin's fault delayed this decision, and the pod or its node has gone since.
        ref = PodRef(pod.key, pod.metadata.uid)
        if decision.kind == "allocation":
            assert decision.node is not None
            cluster = self._session.cluster
            gang = member.app.id if (member := cluster.memberships.membership(pod)) and member.app.gang else ""
            annotations = cluster.annotations(decision) if pod.demand.shared else {}
            bind = self._binds[pod.key] = _Bind(ref, decision.node, annotations, cluster.choices(pod.key), gang)
            if gang:
                self._gang_binds.setdefault(gang, {})[pod.key] = bind
            self._start(self._bind(bind))
        elif (unsent := self._binds.get(pod.key)) and not unsent.sent:
            # The victim's Binding has not been sent, so it can go back to pending instead of being deleted.
            self._unassume(unsent, decision.reason or "preempted")
        else:
            self._start(self._evict(ref, "PreemptionByScheduler", decision.reason or "preempted"))

    async def drain(self, seconds: float) -> None:
        """Wait for the binds and evictions under way."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._spawn(work))
        task.add_done_callback(self._tasks.discard)

    async def _bind(self, bind: _Bind) -> None:
        backoff, in_doubt, logged_status = Backoff(), False, -1
        while True:
            try:
                if any(bind.choices) and not bind.sent:
                    await self._prebinder.prebind(bind.pod, bind.choices, lambda: not self._cached_outcome(bind))
                result = await self._attempt(bind)
                break
            except ApiError as error:
                in_doubt = in_doubt or error.in_doubt
                reason = f"binding to {bind.node} failed: {error}"
                if error.status not in (logged_status, CONFLICT):
                    logged_status = error.status
                    log("warning", "a bind failed", pod=bind.pod.key, node=bind.node, error=error)
                    if error.status != TOO_MANY_REQUESTS:
                        self._writer.event(bind.pod, "FailedScheduling", reason)
                is_final = not (error.retryable or error.status == CONFLICT or self._retries_for_gang(bind))
                if is_final and (not in_doubt or await self._fence(bind)):
                    result = await self._give_up(bind, reason)
                    break
                await backoff.pause(error)
        self._record_result(bind, result)

    async def _attempt(self, bind: _Bind) -> str:
        """POST the Binding once, and return the result. A repeat is safe: the server binds a pod at most once."""
        async with self._writer:
            if outcome := self._cached_outcome(bind):
                return outcome
            # The resource version makes the bind fail if anyone, such as a new leader, has changed the pod.
            version = bind.version or self._status.version(bind.pod.key)
            metadata = {"name": bind.pod.key.partition("/")[2], "uid": bind.pod.uid, "resourceVersion": version}
            body = {
                "metadata": metadata | {"annotations": bind.annotations},
                "target": {"kind": "Node", "name": bind.node},
            }
            bind.sent = True
            try:
                await self._writer.send("POST", bind.pod.path("binding"), body)
            except ApiError as error:
                if error.status in (CONFLICT, NOT_FOUND) and (outcome := await self._fetch_outcome(bind)):
                    return outcome
                if error.status == CONFLICT and bind.version == version:
                    # The pod has not changed, so the conflict is not a stale version, and a retry would fail too.
                    raise permanent_error(str(error)) from None
                raise
        return "bound"

    def _cached_outcome(self, bind: _Bind) -> str | None:
        """The bind's result if the watch or a later decision has already determined it, and otherwise None."""
        key = bind.pod.key
        pod, ask = self._session.pod(key), self._session.ask(key)
        if pod is None or pod.metadata.uid != bind.pod.uid:
            return "dropped"
        if pod.spec.node_name:
            return "bound" if pod.spec.node_name == bind.node and bind.sent else "dropped"
        is_assumed = (
            self._binds.get(key) is bind and ask is not None and (ask.state, ask.node) == ("running", bind.node)
        )
        return None if is_assumed else "dropped"

    async def _fetch_outcome(self, bind: _Bind) -> str | None:
        """Read the pod from the API server, and return the bind's result, or None if the pod is still unbound."""
        try:
            pod = await self._writer.api.request("GET", bind.pod.path())
        except ApiError as error:
            if error.status == NOT_FOUND:
                return "dropped"
            raise
        if pod["metadata"]["uid"] != bind.pod.uid or pod["metadata"].get("deletionTimestamp"):
            return "dropped"
        bind.version = pod["metadata"]["resourceVersion"]
        node = pod["spec"].get("nodeName")
        return ("bound" if node == bind.node else "dropped") if node else None

    async def _fence(self, bind: _Bind) -> bool:
        """Try to ensure that an earlier, unanswered Binding has not taken effect and never will. True if ensured.

        The pod is patched on condition that it is still unbound, which makes that Binding's resource version stale.
        """
        try:
            async with self._writer:
                if await self._fetch_outcome(bind) == "bound":
                    return False
                condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}
                condition["message"] = f"binding to {bind.node} was given up at {timestamp()}"
                await self._writer.patch_status(bind.pod, {"conditions": [condition]}, bind.version)
        except ApiError:
            return False
        return True

    def _retries_for_gang(self, bind: _Bind) -> bool:
        return bool(bind.gang) and time.monotonic() < bind.decided_at + self._gang_seconds

    async def _give_up(self, bind: _Bind, reason: str) -> str:
        if not self._cached_outcome(bind):
            await self._prebinder.unreserve(bind.pod, bind.choices)
        if outcome := self._cached_outcome(bind):
            return outcome
        self._unassume(bind, reason)
        return "refused"

    def _unassume(self, bind: _Bind, reason: str) -> None:
        self._status.set_error(bind.pod.key, reason)
        self._session.refuse(bind.pod.key, reason)
        self._wake()

    def _record_result(self, bind: _Bind, result: str) -> None:
        bind.result = result
        if self._binds.get(bind.pod.key) is bind:
            del self._binds[bind.pod.key]
        self._monitor.binds.labels(result).inc()
        if result == "bound":
            self._monitor.bind.observe(time.monotonic() - bind.decided_at)
            log("info", "bound", pod=bind.pod.key, node=bind.node)
            self._writer.event(bind.pod, "Scheduled", f"Successfully assigned {bind.pod.key} to {bind.node}")
        if bind.gang in self._gang_binds and all(
            each.result for each in reversed(self._gang_binds[bind.gang].values())
        ):
            self._evict_incomplete_gang(bind.gang, self._gang_binds.pop(bind.gang))

    def _evict_incomplete_gang(self, app: str, binds: dict[str, _Bind]) -> None:
        """If refused binds leave a gang below its minimum, evict the members that were just bound."""
        if not (refused := [key for key, each in binds.items() if each.result == "refused"]):
            return
        cluster, bound = self._session.cluster, {key for key, each in binds.items() if each.result == "bound"}
        placed = (it for it in cluster.store.all(Pod) if (it.spec.node_name or it.key in bound) and not it.finished)
        members = [it for it in map(cluster.memberships.membership, placed) if it and it.app.id == app]
        if members and (gang := members[0].app.gang):
            roles = Counter(each.role for each in members)
            if len(members) < gang.min_members or any(roles[role] < count for role, count in gang.roles):
                message = f"{refused[0]} of its gang was not bound"
                for key in sorted(bound):
                    self._start(self._evict(binds[key].pod, "GangIncomplete", message))

    async def _evict(self, victim: PodRef, reason: str, message: str) -> None:
        """Set the victim's DisruptionTarget condition and delete it. Its room is freed when the watch sees it go."""
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
        backoff = Backoff()
        while (pod := self._session.pod(victim.key)) and pod.metadata.uid == victim.uid and not pod.terminating:
            try:
                async with self._eviction_slots, self._writer:
                    condition["lastTransitionTime"] = timestamp()
                    await self._writer.patch_status(victim, {"conditions": [condition]})
                    await self._writer.send("DELETE", victim.path(), {"preconditions": {"uid": victim.uid}})
            except ApiError as error:
                if error.status != NOT_FOUND:
                    log("warning", "an eviction failed and will be tried again", pod=victim.key, error=error)
                await backoff.pause(error)
            else:
                self._monitor.evictions.inc()
                self._monitor.page.evictions.append(Eviction(time.time(), victim.key, pod.spec.node_name, message))
                log("info", "evicted", pod=victim.key, reason=message)
                self._writer.event(victim, "Preempted" if reason == "PreemptionByScheduler" else reason, message)
                return
