"""Tells each waiting pod's tenant its place in line, its queue's use, its hold and its expected start.

`kubectl describe` shows a pod's events but not its conditions' messages, and events expire after an hour. So each pod
has one `Queued` event, which is rewritten in place and repeats the reason.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from moorage.errors import MoorageError
from moorage.kube.diagnosis.queue_status import WaitingJob, read_lines
from moorage.kube.diagnosis.status_text import standing
from moorage.kube.live.api import ApiError, path_of, timestamp
from moorage.kube.live.logs import log
from moorage.kube.live.status import StatusUpdater
from moorage.kube.live.writer import MAX_MESSAGE, Writer
from moorage.kube.recording.session import ClusterSession

PASS_SECONDS = 5.0
SECONDS_PER_PLACE = 10.0
"""A pod's event is revised at most this often, times its place: the front of a line is where a change matters."""
RENEW_SECONDS = 1800.0
EVENTS_PER_SECOND = 10
TIME_SHARE = 0.01
MOST_JOBS = 5000
FORECAST_SECONDS = 0.03
_PODS_PER_TURN = 2000


@dataclass(slots=True)
class _Told:
    uid: str
    checked_at: float
    is_new: bool = True
    written_at: float = 0.0
    message: str = ""


class StandingWriter:
    def __init__(self, session: ClusterSession, status: StatusUpdater, writer: Writer, scheduler_name: str) -> None:
        self._session = session
        self._status = status
        self._writer = writer
        self._name = scheduler_name
        self._told: dict[str, _Told] = {}
        self._busy_seconds = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(max(PASS_SECONDS, self._busy_seconds / TIME_SHARE))
            most, self._busy_seconds = EVENTS_PER_SECOND * max(PASS_SECONDS, self._busy_seconds / TIME_SHARE), 0.0
            if not self._status.unbound:
                self._told.clear()
                continue
            try:
                await self._write_all(await self._due(int(most) + 1))
            except MoorageError as error:
                log("warning", "a pod's place in line was not written", error=error)

    async def _due(self, most: int) -> dict[str, str]:
        """The messages that have changed or would soon expire, the most overdue first."""
        began, cluster, now = time.monotonic(), self._session.cluster, time.monotonic()
        queues, jobs = read_lines(cluster, most=MOST_JOBS, forecast_seconds=FORECAST_SECONDS)
        job_of = {key: job for job in jobs for key in job.pods}
        pods, previous, self._told, overdue = list(self._status.unbound.items()), self._told, {}, []
        for number, (key, known) in enumerate(pods, 1):
            if not known.written.reason or known.unreadable:
                continue
            told = previous.get(key)
            told = self._told[key] = told if told and told.uid == known.uid else _Told(known.uid, known.observed_at)
            # A first event is due at once, unless the pod is in no queue and has a FailedScheduling event to go by.
            is_first = told.is_new and not cluster.gated_reason(key)
            if (lateness := (now - told.checked_at) / _interval(job_of.get(key)) + is_first) >= 1:
                overdue.append((-lateness, key))
            if number % _PODS_PER_TURN == 0:
                self._busy_seconds += time.monotonic() - began
                await asyncio.sleep(0)
                began = time.monotonic()
        queue_at, listed = {queue.path: queue for queue in queues}, Counter(job.queue for job in jobs)
        due: dict[str, str] = {}
        for _, key in islice(sorted(overdue), _PODS_PER_TURN):
            pod, ask, told = self._session.pod(key), self._session.ask(key), self._told[key]
            if len(due) == most:
                break
            told.checked_at, told.is_new, waiting = now, False, self._status.unbound.get(key)
            if not (pod and waiting) or pod.spec.scheduling_gates or pod.terminating or pod.finished:
                continue
            sentences: list[str] = []
            if ask and ask.app and (queue := queue_at.get(cluster.scheduler.app(ask.app).queue)):
                if ask.state in ("running", "releasing"):
                    continue
                sentences += standing(queue, job_of.get(key), listed[queue.path])
            message = " ".join([*sentences, f"Why it waits: {waiting.written.message}"])[:MAX_MESSAGE]
            if message != told.message or now - told.written_at >= RENEW_SECONDS / 2:
                due[key] = message
        self._busy_seconds += time.monotonic() - began
        return due

    async def _write_all(self, messages: dict[str, str]) -> None:
        """A pod whose write fails, as in a namespace that is being deleted, waits for its next turn."""
        failure = None
        for key, message in messages.items():
            await self._writer.api.wait_while_throttled()
            if key in self._status.unbound:
                told = self._told[key]
                try:
                    await self._write(key, told.uid, message)
                    told.message, told.written_at = message, time.monotonic()
                except ApiError as error:
                    failure = error
                await asyncio.sleep(1 / EVENTS_PER_SECOND)
        if failure is not None:
            raise failure

    async def _write(self, key: str, uid: str, message: str) -> None:
        """Server-side apply creates the event or replaces it, whichever replica wrote it and whether it has expired."""
        (namespace, _, name), now = key.partition("/"), timestamp()
        event_name = f"{name[:200].rstrip('.-')}.queued-{uid}"
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": event_name},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid},
            "type": "Normal",
            "reason": "Queued",
            "message": message,
            "source": {"component": self._name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        path = f"{path_of('v1', 'events', namespace, event_name)}?fieldManager=moorage&force=true"
        await self._writer.send("PATCH", path, event, "application/apply-patch+yaml")


def _interval(job: WaitingJob | None) -> float:
    return RENEW_SECONDS if job is None else min(SECONDS_PER_PLACE * (job.place or 6), RENEW_SECONDS)
