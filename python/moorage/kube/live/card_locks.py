"""Keeps apart the Bindings of pods that share one node's GPUs, so that its device plugin serves each its own cards."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from weakref import WeakValueDictionary

from moorage.kube.api.kinds import Pod
from moorage.kube.live.api import MERGE_PATCH, ApiError, Json, path_of
from moorage.kube.live.logs import log
from moorage.kube.live.writer import Writer

POLL_SECONDS = 0.25
LOCK_LIFETIME = timedelta(minutes=5)


class NodeLock:
    """Volcano's node lock for one bind: an annotation with a time, which the device plugin removes when it is done."""

    def __init__(self, writer: Writer, node: str, name: str) -> None:
        self._writer, self._path, self._name = writer, path_of("v1", "nodes", name=node), name
        self._written: str | None = None
        """Set before the write is sent, so that a lock whose answer was lost is still known to be this one."""

    async def acquire(self, is_wanted: Callable[[], bool]) -> None:
        while is_wanted():
            async with self._writer:
                metadata, held = await self._read()
                if held is not None and held == self._written:
                    return
                if held is None or _has_expired(held):
                    self._written = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                    await self._write(metadata, self._written)
                    return
            await asyncio.sleep(POLL_SECONDS)

    async def release(self) -> None:
        """For a pod that was not bound, which the device plugin will never see."""
        try:
            async with self._writer:
                metadata, held = await self._read() if self._written else ({}, None)
                if held is not None and held == self._written:
                    await self._write(metadata, None)
        except ApiError as error:
            log("warning", "a node stays locked until the lock expires", lock=self._name, error=error)

    async def _read(self) -> tuple[Json, str | None]:
        metadata = (await self._writer.api.request("GET", self._path))["metadata"]
        return metadata, metadata.get("annotations", {}).get(self._name)

    async def _write(self, read: Json, value: str | None) -> None:
        metadata = {"resourceVersion": read["resourceVersion"], "annotations": {self._name: value}}
        await self._writer.send("PATCH", self._path, {"metadata": metadata}, MERGE_PATCH)


def _has_expired(held: str) -> bool:
    try:
        return datetime.now(UTC) - datetime.fromisoformat(held) > LOCK_LIFETIME
    except (ValueError, TypeError):
        return True


class CardLocks:
    def __init__(self, writer: Writer, *, locks_nodes: bool) -> None:
        self._writer, self._locks_nodes = writer, locks_nodes
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn(self, pod: Pod, node: str) -> AbstractAsyncContextManager[object]:
        """The plugin goes by the times in the pods' annotations, so they are bound one by one in that order."""
        return self._turns.setdefault(node, asyncio.Lock()) if pod.demand.shared else nullcontext()

    def node_lock(self, pod: Pod, node: str) -> NodeLock | None:
        """As in Volcano, a pod that takes whole cards by `gpu-number` needs none."""
        if not self._locks_nodes or (shared := pod.demand.shared) is None or not (shared.vgpu or shared.gpu.memory):
            return None
        return NodeLock(self._writer, node, "hamivgpu" if shared.vgpu else "gpu")
