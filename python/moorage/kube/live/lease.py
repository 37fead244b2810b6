"""Leader election on a Lease."""

from __future__ import annotations

import asyncio
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from moorage.kube.live.api import CONFLICT, NOT_FOUND, Api, ApiError, Json, path_of
from moorage.kube.live.informer import patiently
from moorage.kube.live.logs import log

_VERSION = "coordination.k8s.io/v1"


class Lease:
    """Expiry is judged by how long the Lease has been seen unchanged, so the replicas' clocks need not agree.

    The holder stops writing two thirds of the way through its lease, and others wait for all of it.
    """

    def __init__(self, api: Api, namespace: str, name: str, seconds: int) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._api = api
        self._namespace, self._name = namespace, name
        self._path = path_of(_VERSION, "leases", namespace, name)
        self._seconds = seconds
        self._interval = seconds / 7.5
        self._seen: Json = {}
        self._seen_at = self._held_until = 0.0

    def held(self) -> bool:
        return time.monotonic() < self._held_until

    async def claim(self, *, forever: bool) -> bool:
        """Take the Lease if it is free."""
        return await patiently(self._claim, forever=forever)

    async def acquire(self) -> None:
        log("info", "standing by", holder=self._seen.get("holderIdentity"))
        while not await self.claim(forever=True):
            await asyncio.sleep(self._interval)

    async def keep(self) -> None:
        """Renew until the Lease is lost."""
        while True:
            await asyncio.sleep(self._interval)
            try:
                if not (self.held() and await self._claim()):
                    self._held_until = 0
                    return
            except ApiError as error:
                log("warning", "cannot renew the lease", error=error)

    async def release(self) -> None:
        """Let the next replica lead at once."""
        if self.held():
            self._held_until = 0
            with suppress(ApiError):
                lease = await self._send("GET", self._path)
                if lease["spec"].get("holderIdentity") == self.identity:
                    await self._send("PUT", self._path, lease | {"spec": lease["spec"] | {"holderIdentity": None}})

    async def _claim(self) -> bool:
        start = time.monotonic()
        try:
            lease = await self._send("GET", self._path)
            method, path = "PUT", self._path
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            lease = {"metadata": {"name": self._name}}
            method, path = "POST", path_of(_VERSION, "leases", self._namespace)
        # A Lease that is deleted under its holder still has to run out.
        spec = lease.get("spec", {}) if method == "PUT" else self._seen
        if spec != self._seen:
            self._seen, self._seen_at = spec, time.monotonic()
        holder, now = spec.get("holderIdentity"), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder != self.identity:
            if holder and time.monotonic() < self._seen_at + spec.get("leaseDurationSeconds", self._seconds):
                return False
            spec = {
                "holderIdentity": self.identity,
                "acquireTime": now,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        spec = spec | {"renewTime": now, "leaseDurationSeconds": self._seconds}
        try:
            # The resource version in its metadata lets only one of two claims succeed.
            await self._send(method, path, lease | {"spec": spec})
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            return False
        self._seen, self._held_until = spec, start + self._seconds * 2 / 3
        return True

    async def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self._api.request(method, path, body, seconds=max(self._seconds / 3, 1))
