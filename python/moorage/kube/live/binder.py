"""Decisions, carried out. Room is booked before a bind is sent, and given back only once it surely failed."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from moorage._core import Decision
from moorage.kube.api.kinds import Pod
from moorage.kube.live.api import CONFLICT, NOT_FOUND, TOO_MANY_REQUESTS, ApiError, Backoff, refusal, timestamp
from moorage.kube.live.logs import log
from moorage.kube.live.monitoring import Monitor
from moorage.kube.live.prebind import Claims
from moorage.kube.live.status import Teller
from moorage.kube.live.writer import Subject, Writer
from moorage.kube.recording.session import Mirror
from moorage.kube.storage.store import Choices


@dataclass(slots=True)
class _Bind:
    pod: Subject
    node: str
    annotations: dict[str, str]
    choices: Choices
    gang: str
    """The application, if its pods must run together."""
    decided: float = field(default_factory=time.monotonic)
    version: str = ""
    """The pod's resource version, where it was read more lately than the watch told."""
    sent: bool = False
    result: str = ""


class Actor:
    def __init__(
        self,
        mirror: Mirror,
        writer: Writer,
        teller: Teller,
        claims: Claims,
        monitor: Monitor,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        wake: Callable[[], None],
        gang_seconds: float,
    ) -> None:
        self._mirror = mirror
        self._writer = writer
        self._teller = teller
        self._claims = claims
        self._monitor = monitor
        self._spawn = spawn
        self._wake = wake
        self._gang_seconds = gang_seconds
        self._binds: dict[str, _Bind] = {}
        self._starting: dict[str, dict[str, _Bind]] = {}
        """The members of each gang that were decided with one whose bind has not ended."""
        self._tasks: set[asyncio.Task[None]] = set()

    def act(self, decision: Decision) -> None:
        assert decision.key is not None
        pod, ask = self._mirror.pod(decision.key), self._mirror.ask(decision.key)
        if pod is None or ask is None or ask.node != decision.node:
            return  # A fault held the decision back, and the pod or its node has gone since.
        subject = Subject(pod.key, pod.metadata.uid)
        if decision.kind == "allocation":
            assert decision.node is not None
            cluster = self._mirror.cluster
            gang = member.app.id if (member := cluster.memberships.membership(pod)) and member.app.gang else ""
            annotations = cluster.annotations(decision) if pod.demand.shared else {}
            bind = self._binds[pod.key] = _Bind(subject, decision.node, annotations, cluster.choices(pod.key), gang)
            if gang:
                self._starting.setdefault(gang, {})[pod.key] = bind
            self._start(self._bind(bind))
        elif (unsent := self._binds.get(pod.key)) and not unsent.sent:
            # It is not yet on the node, so it can wait for another instead of being deleted.
            self._undo(unsent, decision.reason or "preempted")
        else:
            self._start(self._evict(subject, "PreemptionByScheduler", decision.reason or "preempted"))

    async def finish(self, seconds: float) -> None:
        """Wait for the binds and evictions under way."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._spawn(work))
        task.add_done_callback(self._tasks.discard)

    async def _bind(self, bind: _Bind) -> None:
        backoff, in_doubt, told = Backoff(), False, -1
        while True:
            try:
                if any(bind.choices) and not bind.sent:
                    await self._claims.prepare(bind.pod, bind.choices, lambda: not self._overtaken(bind))
                result = await self._try(bind)
                break
            except ApiError as error:
                in_doubt = in_doubt or error.in_doubt
                reason = f"binding to {bind.node} failed: {error}"
                if error.status not in (told, CONFLICT):
                    told = error.status
                    log("warning", "a bind failed", pod=bind.pod.key, node=bind.node, error=error)
                    if error.status != TOO_MANY_REQUESTS:
                        self._writer.event(bind.pod, "FailedScheduling", reason)
                is_final = not (error.passing or error.status == CONFLICT or self._holds_for_gang(bind))
                if is_final and (not in_doubt or await self._is_settled(bind)):
                    result = await self._give_up(bind, reason)
                    break
                await backoff.pause(error)
        self._end(bind, result)

    async def _try(self, bind: _Bind) -> str:
        """One attempt. Sending a bind again is safe: the server takes it at most once."""
        async with self._writer:
            if outcome := self._overtaken(bind):
                return outcome
            # With the version, a bind fails if anyone has touched the pod since, such as the next leader.
            version = bind.version or self._teller.version(bind.pod.key)
            metadata = {"name": bind.pod.key.partition("/")[2], "uid": bind.pod.uid, "resourceVersion": version}
            body = {
                "metadata": metadata | {"annotations": bind.annotations},
                "target": {"kind": "Node", "name": bind.node},
            }
            bind.sent = True
            try:
                await self._writer.send("POST", bind.pod.path("binding"), body)
            except ApiError as error:
                if error.status in (CONFLICT, NOT_FOUND) and (outcome := await self._find_out(bind)):
                    return outcome
                if error.status == CONFLICT and bind.version == version:
                    # The pod has not changed, so the conflict is a refusal.
                    raise refusal(str(error)) from None
                raise
        return "bound"

    def _overtaken(self, bind: _Bind) -> str | None:
        """How the bind has ended, if the watch or a later decision has settled that."""
        key = bind.pod.key
        pod, ask = self._mirror.pod(key), self._mirror.ask(key)
        if pod is None or pod.metadata.uid != bind.pod.uid:
            return "dropped"
        if pod.spec.node_name:
            return "bound" if pod.spec.node_name == bind.node and bind.sent else "dropped"
        is_booked = self._binds.get(key) is bind and ask is not None and (ask.state, ask.node) == ("running", bind.node)
        return None if is_booked else "dropped"

    async def _find_out(self, bind: _Bind) -> str | None:
        """How the bind has ended, by the pod itself. The watch will bring the ledger in line."""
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

    async def _is_settled(self, bind: _Bind) -> bool:
        """Make sure that an earlier, unanswered request has not bound the pod, and never will.

        A change to the pod that succeeds only if it is still unbound leaves that request with a stale version.
        """
        try:
            async with self._writer:
                if await self._find_out(bind) == "bound":
                    return False
                condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}
                condition["message"] = f"binding to {bind.node} was given up at {timestamp()}"
                await self._writer.patch_status(bind.pod, {"conditions": [condition]}, bind.version)
        except ApiError:
            return False
        return True

    def _holds_for_gang(self, bind: _Bind) -> bool:
        return bool(bind.gang) and time.monotonic() < bind.decided + self._gang_seconds

    async def _give_up(self, bind: _Bind, reason: str) -> str:
        if not self._overtaken(bind):
            await self._claims.undo(bind.pod, bind.choices)
        if outcome := self._overtaken(bind):
            return outcome
        self._undo(bind, reason)
        return "refused"

    def _undo(self, bind: _Bind, reason: str) -> None:
        self._teller.explain_with(bind.pod.key, reason)
        self._mirror.refuse(bind.pod.key, reason)
        self._wake()

    def _end(self, bind: _Bind, result: str) -> None:
        bind.result = result
        if self._binds.get(bind.pod.key) is bind:
            del self._binds[bind.pod.key]
        self._monitor.binds.labels(result).inc()
        if result == "bound":
            self._monitor.bind.observe(time.monotonic() - bind.decided)
            log("info", "bound", pod=bind.pod.key, node=bind.node)
            self._writer.event(bind.pod, "Scheduled", f"Successfully assigned {bind.pod.key} to {bind.node}")
        if bind.gang in self._starting and all(each.result for each in reversed(self._starting[bind.gang].values())):
            self._review_gang(bind.gang, self._starting.pop(bind.gang))

    def _review_gang(self, app: str, binds: dict[str, _Bind]) -> None:
        """A gang that a refusal leaves short does not keep the part that has just been bound."""
        if not (refused := [key for key, each in binds.items() if each.result == "refused"]):
            return
        cluster, bound = self._mirror.cluster, {key for key, each in binds.items() if each.result == "bound"}
        placed = (it for it in cluster.store.all(Pod) if (it.spec.node_name or it.key in bound) and not it.finished)
        members = [it for it in map(cluster.memberships.membership, placed) if it and it.app.id == app]
        if members and (gang := members[0].app.gang):
            roles = Counter(each.role for each in members)
            if len(members) < gang.min_members or any(roles[role] < count for role, count in gang.roles):
                for key in sorted(bound):
                    self._start(
                        self._evict(binds[key].pod, "GangIncomplete", f"{refused[0]} of its gang was not bound")
                    )

    async def _evict(self, victim: Subject, reason: str, message: str) -> None:
        """Mark the pod, then delete it. Its room stays taken until the watch says that it is gone."""
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
        backoff = Backoff()
        while (pod := self._mirror.pod(victim.key)) and pod.metadata.uid == victim.uid and not pod.terminating:
            try:
                async with self._writer:
                    await self._writer.patch_status(
                        victim, {"conditions": [condition | {"lastTransitionTime": timestamp()}]}
                    )
                    await self._writer.send("DELETE", victim.path(), {"preconditions": {"uid": victim.uid}})
            except ApiError as error:
                if error.status != NOT_FOUND:
                    log("warning", "an eviction failed and will be tried again", pod=victim.key, error=error)
                await backoff.pause(error)
            else:
                self._monitor.evictions.inc()
                log("info", "evicted", pod=victim.key, reason=message)
                self._writer.event(victim, "Preempted" if reason == "PreemptionByScheduler" else reason, message)
                return
