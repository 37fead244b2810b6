"""Every write to pods, claims, groups, queues and events goes through here, to limit concurrency."""

import asyncio
import time
from collections import deque
from typing import NamedTuple

from moorage.kube.live.api import STRATEGIC_PATCH, Api, ApiError, Json, path_of, timestamp
from moorage.kube.live.logs import log

CONCURRENT_WRITES = 16
EVENTS_PER_SECOND = 25
CONCURRENT_EVENTS = 8
GATHER_SECONDS = 0.2
MAX_QUEUED_EVENTS = 1000
MAX_MESSAGE = 1000


class PodRef(NamedTuple):
    """A pod's `NAMESPACE/NAME`, and the UID that tells it from a later pod of the same name."""

    key: str
    uid: str

    def path(self, subresource: str = "") -> str:
        namespace, _, name = self.key.partition("/")
        return path_of("v1", "pods", namespace, name, subresource)


class ObjectRef(NamedTuple):
    """What an event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class _Event(NamedTuple):
    about: ObjectRef
    reason: str
    message: str
    is_warning: bool


class Writer:
    """`async with writer` takes one of a few slots for requests."""

    def __init__(self, api: Api, scheduler_name: str) -> None:
        self.api = api
        self._name = scheduler_name
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._other_events: deque[_Event] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._scheduled_events: deque[_Event] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._has_events = asyncio.Event()

    async def __aenter__(self) -> None:
        """Wait for a slot and for any Retry-After. The cluster may change meanwhile, so callers check again."""
        await self._slots.acquire()
        try:
            await self.api.wait_while_throttled()
        except BaseException:
            self._slots.release()
            raise

    async def __aexit__(self, *_error: object) -> None:
        self._slots.release()

    async def send(self, method: str, path: str, body: Json, content_type: str = "application/json") -> bytes:
        return await self.api.write(method, path, body, content_type)

    async def patch_status(self, pod: PodRef, status: Json, version: str | None = None) -> None:
        """Conditions are merged by their type. With a `version`, it fails if the pod has changed since."""
        metadata = {"uid": pod.uid} | ({"resourceVersion": version} if version else {})
        await self.send("PATCH", pod.path("status"), {"metadata": metadata, "status": status}, STRATEGIC_PATCH)

    def event(self, pod: PodRef, reason: str, message: str) -> None:
        namespace, _, name = pod.key.partition("/")
        is_warning = reason not in ("Scheduled", "Preempted")
        self.event_about(ObjectRef("v1", "Pod", namespace, name, pod.uid), reason, message, is_warning=is_warning)

    def event_about(self, about: ObjectRef, reason: str, message: str, *, is_warning: bool) -> None:
        """Queue an event. A full queue drops its oldest."""
        queue = self._scheduled_events if reason == "Scheduled" else self._other_events
        queue.append(_Event(about, reason, message, is_warning))
        self._has_events.set()

    async def send_events(self) -> None:
        """Send queued events until cancelled. Scheduled events go last, and only while a write slot is free."""
        # Events go in groups, because waking the process for each one costs more than sending it.
        second_ends, sent = 0.0, 0
        while True:
            if not (self._other_events or self._scheduled_events):
                self._has_events.clear()
                await self._has_events.wait()
                await asyncio.sleep(GATHER_SECONDS)
            await self.api.wait_while_throttled()
            if (now := time.monotonic()) >= second_ends:
                second_ends, sent = now + 1, 0
            queue = self._other_events or (deque() if self._slots.locked() else self._scheduled_events)
            if count := min(len(queue), CONCURRENT_EVENTS, EVENTS_PER_SECOND - sent):
                sent += count
                await asyncio.gather(*[self._send_event(*queue.popleft()) for _ in range(count)])
            else:
                await asyncio.sleep(second_ends - now)

    async def _send_event(self, about: ObjectRef, reason: str, message: str, is_warning: bool) -> None:
        (api_version, kind, namespace, name, uid), now = about, timestamp()
        event = {
            "metadata": {"name": f"{name[:230].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": api_version,
                "kind": kind,
                "namespace": namespace,
                "name": name,
                "uid": uid,
            },
            "type": "Warning" if is_warning else "Normal",
            "reason": reason,
            "message": message[:MAX_MESSAGE],
            "source": {"component": self._name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self.send("POST", path_of("v1", "events", namespace), event)
        except ApiError as error:
            log("warning", "an event was not written", error=error)
