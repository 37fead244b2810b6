"""Does for Volcano's Queue objects what its scheduler would: creates `root` and `default`, and writes their usage."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from moorage._core import Resources
from moorage.config.dialects.volcano_queues import DEFAULT, ROOT
from moorage.errors import MoorageError
from moorage.kube.api.batch_kinds import QueueObject, VolcanoGroup
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import NOTHING, KubeObject
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.live.api import CONFLICT, MERGE_PATCH, NOT_FOUND, ApiError, Json, parse
from moorage.kube.live.informer import ApiResource, Change
from moorage.kube.live.logs import log
from moorage.kube.live.writer import Writer

PASS_SECONDS = 1.0
RETRY_SECONDS = 5.0

_ALWAYS_LISTED = ("cpu", "memory")


class QueueStatusUpdater:
    """Volcano's controllers run no Job without the two Queues, and its webhook reads `status.allocated`."""

    def __init__(self, writer: Writer, sources: dict[type[KubeObject], ApiResource]) -> None:
        self._writer = writer
        self._sources = sources
        self._written: dict[str, Json] = {}
        """Each Queue's `status.allocated`."""
        self._changed = asyncio.Event()
        self._logged = -1

    def observe(self, change: Change) -> None:
        """Take note of a change to an object of any kind."""
        if change.model is QueueObject and change.text is None:
            self._written.pop(change.name, None)
        elif change.model is QueueObject and change.text is not None:
            status = parse(change.text).get("status")
            allocated = status.get("allocated") if isinstance(status, dict) else None
            self._written[change.name] = allocated if isinstance(allocated, dict) else {}
        if change.model in (Pod, QueueObject, VolcanoGroup):
            self._changed.set()

    async def run(self, cluster: Cluster) -> None:
        while QueueObject not in self._sources:  # The CRD may be installed later.
            await asyncio.sleep(PASS_SECONDS)
        while True:
            self._changed.clear()
            errors = [await self._create(name) for name in (ROOT, DEFAULT) if name not in self._written]
            errors += [await self._write(name, used) for name, used in _allocated(cluster).items()]
            if error := next(filter(None, errors), None):
                if self._logged != error.status:
                    log("warning", "a Queue was not written", error=error)
                self._logged = error.status
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._logged = -1
                await self._changed.wait()
                await asyncio.sleep(PASS_SECONDS)

    async def _create(self, name: str) -> ApiError | None:
        source = self._sources[QueueObject]
        queue = {"apiVersion": source.api_version, "kind": QueueObject.KIND, "metadata": {"name": name}}
        return await self._send("POST", source.path(), queue | {"spec": {"weight": 1, "reclaimable": name != ROOT}})

    async def _write(self, name: str, used: Resources) -> ApiError | None:
        wanted = {
            key: _quantity(used.get(key, 0))
            for key in (*_ALWAYS_LISTED, *used)
            if used.get(key) or key in _ALWAYS_LISTED
        }
        if (written := self._written.get(name)) is None or _are_equal(written, wanted):
            return None
        body = {"status": {"allocated": dict.fromkeys(written) | wanted}}
        return await self._send("PATCH", self._sources[QueueObject].status_path("", name), body, MERGE_PATCH)

    async def _send(
        self, method: str, path: str, body: Json, content_type: str = "application/json"
    ) -> ApiError | None:
        try:
            async with self._writer:
                await self._writer.send(method, path, body, content_type)
        except ApiError as error:
            # The watch will soon show a Queue that has just come or gone.
            return None if error.status == (CONFLICT if method == "POST" else NOT_FOUND) else error
        return None


def _allocated(cluster: Cluster) -> dict[str, Resources]:
    """What each Queue's pods request, with those of its descendants."""
    parents = {each.name: each.spec.parent or ROOT for each in cluster.store.all(QueueObject)}
    sums: defaultdict[str, Resources] = defaultdict(Resources, dict.fromkeys(parents, NOTHING))
    for name, used in cluster.groups.allocated_by_queue().items():
        lineage = set()
        while name in parents and name not in lineage:
            lineage.add(name)
            sums[name] += used
            name = parents[name]
    return sums


def _quantity(amount: float) -> str:
    return str(int(amount)) if amount == int(amount) else f"{round(amount * 1000)}m"


def _are_equal(written: Json, wanted: Json) -> bool:
    """A controller that updates the Queue may spell its quantities in other units."""
    with suppress(MoorageError, TypeError):
        return written.keys() == wanted.keys() and Resources(written) == Resources(wanted)
    return False
