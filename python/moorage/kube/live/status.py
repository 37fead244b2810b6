"""Why each pod waits, written to its PodScheduled condition and to events."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from moorage._core import Blocker
from moorage.errors import MoorageError
from moorage.kube.api.kinds import Pod
from moorage.kube.diagnosis.explanation import explain, likeness
from moorage.kube.live.api import CONFLICT, NOT_FOUND, ApiError, Json, timestamp
from moorage.kube.live.logs import log
from moorage.kube.live.writer import MAX_MESSAGE, Subject, Writer
from moorage.kube.recording.session import Mirror

UNSCHEDULABLE, WAITING, ERROR = "Unschedulable", "Waiting", "SchedulerError"
"""Autoscalers add nodes for the first of these reasons only."""

PASS_SECONDS = 0.25
REVISIT_SECONDS = 5.0
PATCHES_PER_SECOND = 50
THINKING_SHARE = 0.1


class Cause(NamedTuple):
    reason: str
    message: str
    nominated: str = ""


@dataclass(slots=True)
class _Unbound:
    """What the cluster says of a pod without a node, beyond what the engine reads."""

    uid: str
    version: str
    written: Cause
    due: float = 0.0
    error: str | None = None
    unreadable: bool = False


class Teller:
    """Knows the unbound pods of this scheduler. It writes a cause only when it differs from what the pod says."""

    def __init__(self, writer: Writer, cluster_quota: bool) -> None:
        self.unbound: dict[str, _Unbound] = {}
        self._writer = writer
        self._cluster_quota = cluster_quota
        self._thought = 0.0
        """Seconds spent on explaining since the last rest."""

    def note(self, key: str, document: Json, unreadable: str | None = None) -> None:
        metadata, status = document["metadata"], document.get("status", {})
        said: Json = next((it for it in status.get("conditions", ()) if it["type"] == "PodScheduled"), {})
        written = Cause(said.get("reason", ""), said.get("message", ""), status.get("nominatedNodeName", ""))
        if (known := self.unbound.get(key)) is None or known.uid != metadata["uid"] or known.unreadable:
            known = self.unbound[key] = _Unbound(metadata["uid"], "", written)
        known.version, known.written = metadata["resourceVersion"], written
        if unreadable:
            known.error, known.unreadable = unreadable, True

    def forget(self, key: str) -> None:
        self.unbound.pop(key, None)

    def version(self, key: str) -> str:
        return known.version if (known := self.unbound.get(key)) else ""

    def explain_with(self, key: str, error: str) -> None:
        """The engine knows only that the pod is set aside. This is why."""
        if known := self.unbound.get(key):
            known.error = error

    def hurry(self, key: str) -> None:
        """A nomination does not wait for its turn."""
        if known := self.unbound.get(key):
            known.due = -1

    async def run(self, mirror: Mirror) -> None:
        while True:
            await asyncio.sleep(PASS_SECONDS)
            now = time.monotonic()
            judged: dict[Hashable, Cause | None] = {}
            # Pods that have been told nothing go first. A pass is short, so that what it has judged stays true.
            for _, key in sorted((it.due, key) for key, it in self.unbound.items() if it.due <= now):
                if time.monotonic() > now + 2:
                    break
                if known := self.unbound.get(key):
                    await self._visit(mirror, key, known, judged)

    async def _visit(self, mirror: Mirror, key: str, known: _Unbound, judged: dict[Hashable, Cause | None]) -> None:
        start = time.monotonic()
        try:
            cause = self._cause(mirror, key, known, judged)
        except MoorageError as error:
            cause = Cause(ERROR, str(error))
        self._thought += time.monotonic() - start
        known.due = start + (REVISIT_SECONDS if cause or known.written.reason else 1)
        if cause and (cause := cause._replace(message=cause.message[:MAX_MESSAGE])) != known.written:
            await self._write(key, known, cause)
            await asyncio.sleep(1 / PATCHES_PER_SECOND)
        if self._thought > 0.002:
            await asyncio.sleep(min(self._thought / THINKING_SHARE, 1))
            self._thought = 0

    def _cause(self, mirror: Mirror, key: str, known: _Unbound, judged: dict[Hashable, Cause | None]) -> Cause | None:
        pod, ask = mirror.pod(key), mirror.ask(key)
        if known.unreadable or pod is None:
            return Cause(ERROR, known.error or "")
        if pod.spec.scheduling_gates or pod.terminating or pod.finished:
            return None  # The API server says that itself.
        if ask is None:
            held = mirror.cluster.held(key)
            return Cause(WAITING, held) if held else Cause(ERROR, known.error) if known.error else None
        if ask.state in ("running", "releasing"):
            return None
        if known.error or ask.node:
            return self._judge(mirror, pod, known.error)
        if (alike := (ask.app, likeness(pod))) not in judged:
            judged[alike] = self._judge(mirror, pod, None)
        return judged[alike]

    def _judge(self, mirror: Mirror, pod: Pod, error: str | None) -> Cause | None:
        scheduler = mirror.cluster.scheduler
        blockers, ask = scheduler.why_pending(pod.key), scheduler.find(pod.key)
        if not blockers:
            return None
        said = "; ".join(map(str, blockers))
        if ask.state == "pipelined":
            return Cause(WAITING, said, ask.node or "")
        if any(each.kind == "fault" for each in blockers):
            return Cause(ERROR, error or "set aside for a while after a fault")
        found = explain(mirror.cluster, pod.key)
        message = "; ".join(filter(None, [*found.blockers, found.message])) or said
        # A refusal of every node at once, as for a claim that does not exist, would meet a new node too.
        helps = all(map(self._more_nodes_help, blockers)) and not any(
            it.early for it in scheduler.verdicts(pod.key)[:1]
        )
        return Cause(UNSCHEDULABLE if helps else WAITING, message)

    def _more_nodes_help(self, blocker: Blocker) -> bool:
        if blocker.kind == "gang":  # It lacks members, quota or nodes.
            return "nodes" in str(blocker).removeprefix(f"gang {blocker.name}")
        if blocker.kind == "queue":
            return self._cluster_quota and blocker.name == "root" and blocker.resource is not None
        # A share only keeps it from evicting others.
        return blocker.kind in ("nodes", "share")

    async def _write(self, key: str, known: _Unbound, cause: Cause) -> None:
        pod, version = Subject(key, known.uid), known.version
        condition = {"type": "PodScheduled", "status": "False", "reason": cause.reason, "message": cause.message}
        condition |= {} if known.written.reason else {"lastTransitionTime": timestamp()}
        try:
            async with self._writer:
                # The version keeps this from landing on a pod that has just been bound.
                status = {"conditions": [condition], "nominatedNodeName": cause.nominated or None}
                await self._writer.patch_status(pod, status, version)
        except ApiError as error:
            if error.status == CONFLICT:
                known.due = 0
            elif error.status != NOT_FOUND:
                log("warning", "a pod's condition was not written", pod=key, error=error)
            return
        known.written = cause
        if cause.reason != ERROR:  # A fault has had an event of its own.
            self._writer.event(pod, "FailedScheduling", cause.message)
