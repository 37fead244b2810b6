"""PreBind: writes the volumes and devices chosen for a pod to its claims, before the binder sends the Binding."""

import asyncio
import time
from collections.abc import Callable, Mapping

from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.live.api import MERGE_PATCH, Json, parse, permanent_error
from moorage.kube.live.device_claims import DeviceClaims
from moorage.kube.live.informer import ApiResource
from moorage.kube.live.writer import PodRef, Writer
from moorage.kube.storage.store import Choices
from moorage.kube.storage.volumes.binding import VolumeChoice
from moorage.kube.storage.volumes.kinds import SELECTED_NODE, PersistentVolume, VolumeClaim

VOLUME_SECONDS = 600.0
POLL_SECONDS = 0.25

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class PreBinder:
    """Each write follows a fresh read and carries its resource version, so a retry is safe."""

    def __init__(self, writer: Writer, store: Store, sources: Mapping[type[KubeObject], ApiResource]) -> None:
        self._writer = writer
        self._store = store
        self._sources = sources
        self.devices = DeviceClaims(writer, store, sources)

    async def prebind(self, pod: PodRef, node: str, choices: Choices, is_wanted: Callable[[], bool]) -> None:
        """Write the choices, then wait until the pod's volumes and devices are ready or `is_wanted` turns false."""
        if choices.devices:
            await self.devices.reserve(pod, choices.devices, is_wanted)
        async with self._writer:
            if not is_wanted():
                return
            for volume in choices.volumes:
                await (self._select_node(volume) if volume.volume is None else self._bind_volume(volume, volume.volume))
        deadline = time.monotonic() + VOLUME_SECONDS
        for volume in choices.volumes:
            await self._await_volume(volume, node, deadline, is_wanted)
        await self.devices.await_devices(pod, choices.devices, is_wanted)

    async def unreserve(self, pod: PodRef, choices: Choices) -> None:
        """Free the devices of a pod that was not bound. As with kube-scheduler, a volume stays with its claim."""
        await self.devices.unreserve(pod, choices.devices)

    async def _select_node(self, choice: VolumeChoice) -> None:
        path = self._path(VolumeClaim, choice.key)
        claim = await self._read(path, choice.key, choice.uid)
        if (selected := claim["metadata"].get("annotations", {}).get(SELECTED_NODE)) is None:
            await self._patch(path, claim, {"metadata": {"annotations": {SELECTED_NODE: choice.node}}})
        elif selected != choice.node:
            raise permanent_error(f"claim {choice.key} has selected the node {selected}")

    async def _bind_volume(self, choice: VolumeChoice, name: str) -> None:
        path = self._path(PersistentVolume, name)
        volume = await self._writer.api.request("GET", path)
        namespace, _, claim = choice.key.partition("/")
        ours = {"apiVersion": "v1", "kind": VolumeClaim.KIND, "namespace": namespace, "name": claim, "uid": choice.uid}
        if (claim_ref := volume["spec"].get("claimRef")) is None:
            marked = {"annotations": {_BOUND_BY_CONTROLLER: "yes"}}
            await self._patch(path, volume, {"metadata": marked, "spec": {"claimRef": ours}})
        elif any(claim_ref.get(field, ours[field]) != ours[field] for field in ("namespace", "name", "uid")):
            raise permanent_error(f"the volume {name} has gone to another claim")
        elif "uid" not in claim_ref:
            await self._patch(path, volume, {"spec": {"claimRef": ours}})

    async def _await_volume(
        self, choice: VolumeChoice, on: str, deadline: float, is_wanted: Callable[[], bool]
    ) -> None:
        namespace, _, name = choice.key.partition("/")
        while is_wanted():
            claim, node = self._store.get(VolumeClaim, name, namespace), self._store.get(KubeNode, on)
            if claim is None or claim.metadata.uid != choice.uid:
                raise permanent_error(f"claim {choice.key} was deleted")
            if claim.is_bound and node and (volume := self._store.get(PersistentVolume, claim.spec.volume_name)):
                if volume.nodes is not None and not volume.nodes.matches(node.name, node.metadata.labels):
                    raise permanent_error(f"the volume of claim {choice.key} cannot be reached from the node")
                return
            if time.monotonic() > deadline:
                raise permanent_error(f"claim {choice.key} was not bound in {VOLUME_SECONDS:g} s")
            await asyncio.sleep(POLL_SECONDS)
            if choice.volume is None and SELECTED_NODE not in claim.metadata.annotations:
                # Either the watch is behind, or the provisioner has taken the annotation off to ask for another node.
                fresh = await self._read(self._path(VolumeClaim, choice.key), choice.key, choice.uid)
                if SELECTED_NODE not in fresh["metadata"].get("annotations", {}):
                    raise permanent_error(f"no volume could be provisioned there for claim {choice.key}")

    def _path(self, kind: type[KubeObject], key: str) -> str:
        namespace, _, name = key.rpartition("/")
        return self._sources[kind].path(namespace, name)

    async def _read(self, path: str, key: str, uid: str) -> Json:
        claim = await self._writer.api.request("GET", path)
        if claim["metadata"]["uid"] != uid or "deletionTimestamp" in claim["metadata"]:
            raise permanent_error(f"claim {key} was deleted")
        return claim

    async def _patch(self, path: str, read: Json, change: Json) -> Json:
        metadata = change.get("metadata", {}) | {"resourceVersion": read["metadata"]["resourceVersion"]}
        return parse(await self._writer.send("PATCH", path, change | {"metadata": metadata}, MERGE_PATCH))
