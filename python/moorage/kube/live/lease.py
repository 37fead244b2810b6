"""Leader election on a Lease."""

import asyncio
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from moorage.kube.live.api import CONFLICT, NOT_FOUND, Api, ApiError, Json, path_of
from moorage.kube.live.informer import with_retries
from moorage.kube.live.logs import log
from moorage.kube.live.threads import SchedulingThread

_VERSION = "coordination.k8s.io/v1"


class Lease:
    """Expiry is judged by how long the Lease has been seen unchanged, so the replicas' clocks need not agree.

    Without a renewal, the leader stops writing after two thirds of the duration. Standbys wait for all of it.
    """

    def __init__(self, api: Api, namespace: str, name: str, seconds: int) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._api = api
        self._namespace, self._name = namespace, name
        self._path = path_of(_VERSION, "leases", namespace, name)
        self._seconds = seconds
        self._interval = seconds / 7.5
        self._observed: Json = {}
        self._written: Json = {}
        """The Lease as the API server answered this replica's last write."""
        self._observed_at = self._held_until = 0.0

    def held(self) -> bool:
        return time.monotonic() < self._held_until

    async def try_acquire(self, *, retry_forever: bool) -> bool:
        """Take the Lease if it is free."""
        return await with_retries(self._acquire_or_renew, retry_forever=retry_forever)

    async def wait_to_acquire(self) -> None:
        log("info", "standing by", holder=self._observed.get("holderIdentity"))
        while not await self.try_acquire(retry_forever=True):
            await asyncio.sleep(self._interval)

    async def keep_renewing(self, scheduling: SchedulingThread) -> None:
        """Renew until the Lease is lost. Each renewal waits for a sign that the scheduling thread does not hang."""
        while True:
            await asyncio.sleep(self._interval)
            if self.held() and not await scheduling.makes_progress(self._held_until - time.monotonic()):
                log("error", "scheduling hangs, so the lease is left to expire")
                self._held_until = 0
            try:
                if not (self.held() and await self._renew()):
                    self._held_until = 0
                    return
            except ApiError as error:
                log("warning", "cannot renew the lease", error=error)

    async def release(self) -> None:
        """Clear the Lease's holder, so that a standby need not wait for it to expire."""
        if self.held():
            self._held_until = 0
            with suppress(ApiError):
                lease = await self._send("GET", self._path)
                if lease["spec"].get("holderIdentity") == self.identity:
                    await self._send("PUT", self._path, lease | {"spec": lease["spec"] | {"holderIdentity": None}})

    async def _renew(self) -> bool:
        """One request is enough, unless the Lease has changed since the last write."""
        return await self._write("PUT", self._path, self._written, self._observed) or await self._acquire_or_renew()

    async def _acquire_or_renew(self) -> bool:
        try:
            lease = await self._send("GET", self._path)
            method, path = "PUT", self._path
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            lease = {"metadata": {"name": self._name}}
            method, path = "POST", path_of(_VERSION, "leases", self._namespace)
        # If the Lease was deleted, its last holder may still be writing, so the last observed spec has to expire.
        spec = lease.get("spec", {}) if method == "PUT" else self._observed
        if spec != self._observed:
            self._observed, self._observed_at = spec, time.monotonic()
        if (holder := spec.get("holderIdentity")) != self.identity:
            if holder and time.monotonic() < self._observed_at + spec.get("leaseDurationSeconds", self._seconds):
                return False
            spec = {
                "holderIdentity": self.identity,
                "acquireTime": _micro_time(),
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        return await self._write(method, path, lease, spec)

    async def _write(self, method: str, path: str, lease: Json, spec: Json) -> bool:
        start = time.monotonic()
        spec = spec | {"renewTime": _micro_time(), "leaseDurationSeconds": self._seconds}
        try:
            # The resource version in its metadata lets only one of two competing replicas succeed.
            self._written = await self._send(method, path, lease | {"spec": spec})
        except ApiError as error:
            if error.status not in ((CONFLICT, NOT_FOUND) if method == "PUT" else (CONFLICT,)):
                raise
            return False
        self._observed, self._held_until = spec, start + self._seconds * 2 / 3
        return True

    async def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self._api.request(method, path, body, seconds=max(self._seconds / 3, 1))


def _micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
