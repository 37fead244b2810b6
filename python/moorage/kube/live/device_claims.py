"""Writes the devices chosen for a pod to its ResourceClaims, and takes them back from a pod that was not bound."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from http import HTTPStatus
from weakref import WeakValueDictionary

import msgspec

from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.live.api import CONFLICT, MERGE_PATCH, NOT_FOUND, ApiError, Json, parse, permanent_error, timestamp
from moorage.kube.live.informer import ApiResource
from moorage.kube.live.logs import log
from moorage.kube.live.protobuf import PROTOBUF, field, merged
from moorage.kube.live.writer import PodRef, Writer
from moorage.kube.storage.dra.cache import DeviceChoice
from moorage.kube.storage.dra.extended import claim_for, claim_name_for, request_mappings
from moorage.kube.storage.dra.kinds import Allocation, ResourceClaim
from moorage.kube.storage.dra.needs import claims_named_by, group_that_reserves

ATTACH_SECONDS = 600.0
POLL_SECONDS = 0.5

_FINALIZER = "resource.kubernetes.io/delete-protection"
_NO_ALLOCATION = {"allocation": None, "devices": None}
# The numbers of fields in the API's protobuf messages.
_METADATA, _STATUS, _RESOURCE_VERSION, _FINALIZERS, _RESERVED_FOR = 1, 3, 6, 14, 2
_CONSUMER_FIELDS = {"apiGroup": 1, "resource": 3, "name": 4, "uid": 5}


class DeviceClaims:
    """Each write follows a fresh read and carries its resource version, so a retry is safe."""

    def __init__(self, writer: Writer, store: Store, sources: Mapping[type[KubeObject], ApiResource]) -> None:
        self._writer, self._store, self._sources = writer, store, sources
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By pod, so that its claims are not taken back while they are written."""
        self._swept: set[tuple[str, str]] = set()
        """The UIDs of waiting pods, each with a claim that is not reserved for it or cannot be taken back."""

    async def reserve(self, ref: PodRef, choices: Iterable[DeviceChoice], is_wanted: Callable[[], bool]) -> None:
        async with self._turn(ref), self._writer:
            if not is_wanted() or (pod := self._pod(ref)) is None:
                return
            for choice in choices:
                self._swept.discard((ref.uid, choice.key))
                if choice.claim is not None:
                    claim = await self._read(choice.key)
                    if claim is None or claim["metadata"]["uid"] != choice.claim.metadata.uid or _is_deleted(claim):
                        raise permanent_error(f"claim {choice.key} was deleted")
                    await self._reserve(pod, choice.key, claim, choice)
                elif choice.backed:
                    await self._reserve_extended(pod, choice)
                else:
                    raise permanent_error(f"the ResourceClaim for {choice.key} has not been made yet")

    async def await_devices(self, ref: PodRef, choices: Iterable[DeviceChoice], is_wanted: Callable[[], bool]) -> None:
        """Wait until the drivers report the `bindingConditions` of the pod's devices, such as being attached."""
        deadline = time.monotonic() + ATTACH_SECONDS
        for choice in filter(_has_binding_conditions, choices):
            key = _key(ref, choice)
            while is_wanted() and not _is_ready(key, await self._read(key)):
                if time.monotonic() > deadline:
                    raise permanent_error(f"the devices of claim {key} were not ready in {ATTACH_SECONDS:g} s")
                await asyncio.sleep(POLL_SECONDS)

    async def unreserve(self, ref: PodRef, choices: Iterable[DeviceChoice]) -> None:
        for choice in choices:
            # Devices that did not become ready are given up whoever chose them, so that others can be tried.
            frees = choice.allocation is not None or _has_binding_conditions(choice)
            await self._take_back(ref, _key(ref, choice), lambda: True, frees=frees)

    async def sweep(self, waiting: Iterable[Pod], waits: Callable[[Pod], bool]) -> None:
        """Take back the claims that a bind which never ended, as after a crash, has left with pods that wait."""
        left: list[tuple[Pod, str]] = []
        for pod in waiting if any(self._store.all(ResourceClaim)) else ():
            names = [*claims_named_by(pod, self._store), claim_name_for(pod.name, pod.metadata.uid)]
            claims = filter(None, (self._store.get(ResourceClaim, name, pod.namespace) for name in names))
            left += [(pod, each.key) for each in claims if each.status.allocation or each.name == names[-1]]
        self._swept &= {(pod.metadata.uid, key) for pod, key in left}
        for pod, key in left:
            ref = PodRef(pod.key, pod.metadata.uid)
            if (ref.uid, key) not in self._swept:
                await self._take_back(ref, key, partial(waits, pod), frees=True)

    async def _take_back(self, ref: PodRef, key: str, is_due: Callable[[], bool], *, frees: bool) -> None:
        try:
            async with self._turn(ref), self._writer:
                if not is_due() or (claim := await self._read(key)) is None:
                    return
                if key == _extended_key(ref):
                    await self._delete(key, claim)
                    return
                consumers = claim.get("status", {}).get("reservedFor", [])
                if (others := [each for each in consumers if each["uid"] != ref.uid]) != consumers:
                    freed = _NO_ALLOCATION if frees and not others else {}
                    await self._patch(key, claim, {"status": {"reservedFor": others} | freed})
                self._swept.add((ref.uid, key))
        except ApiError as error:
            if not (error.retryable or error.status == CONFLICT):
                self._swept.add((ref.uid, key))
            log("warning", "a claim stays reserved", claim=key, pod=ref.key, error=error)

    async def _reserve(self, pod: Pod, key: str, claim: Json, choice: DeviceChoice) -> None:
        status: Json = claim.get("status", {})
        if "allocation" in status:
            is_as_chosen = _devices(status["allocation"]) == _devices(msgspec.to_builtins(_allocation(choice)))
        else:
            is_as_chosen = choice.allocation is not None
        if not is_as_chosen:
            raise permanent_error(f"the allocation of ResourceClaim {key} has changed")
        consumer = {"resource": "pods", "name": pod.name, "uid": pod.metadata.uid}
        if group := group_that_reserves(pod, key.partition("/")[2], self._store):
            consumer = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": group.name}
            consumer["uid"] = group.metadata.uid
        if any(each["uid"] == consumer["uid"] for each in status.get("reservedFor", ())):
            return
        change: Json = {"reservedFor": [*status.get("reservedFor", ()), consumer]}
        if "allocation" in status:
            reference = (field(_CONSUMER_FIELDS[name], value) for name, value in consumer.items())
            await self._add(key, claim, {"status": change}, field(_STATUS, field(_RESERVED_FOR, *reference)))
            return
        if _FINALIZER not in (finalizers := claim["metadata"].get("finalizers", [])):
            finalized = {"metadata": {"finalizers": [*finalizers, _FINALIZER]}}
            claim = await self._add(key, claim, finalized, field(_METADATA, field(_FINALIZERS, _FINALIZER)))
        change["allocation"] = msgspec.to_builtins(choice.allocation)
        if _has_binding_conditions(choice):
            change["allocation"]["allocationTimestamp"] = timestamp()
        await self._patch(key, claim, {"status": change})

    async def _reserve_extended(self, pod: Pod, choice: DeviceChoice) -> None:
        """Make the claim for a pod's extended resources, and tell the kubelet which container gets which request."""
        ref, new = PodRef(pod.key, pod.metadata.uid), claim_for(pod, choice.backed)
        claim = await self._read(key := _extended_key(ref))
        written = claim and claim.get("status", {}).get("allocation")
        if claim and (not written or _devices(written) != _devices(msgspec.to_builtins(choice.allocation))):
            await self._delete(key, claim)
            claim = None
        if claim is None:
            new["metadata"]["finalizers"] = [_FINALIZER]
            claim = parse(await self._writer.send("POST", self._sources[ResourceClaim].path(pod.namespace), new))
        await self._reserve(pod, key, claim, choice)
        mapping = {
            "resourceClaimName": claim["metadata"]["name"],
            "requestMappings": request_mappings(pod, choice.backed),
        }
        change = {"metadata": {"uid": ref.uid}, "status": {"extendedResourceClaimStatus": mapping}}
        answer = parse(await self._writer.send("PATCH", ref.path("status"), change, MERGE_PATCH))
        if "extendedResourceClaimStatus" not in answer["status"]:
            raise permanent_error("a DeviceClass backs its extended resource, but the gate DRAExtendedResource is off")

    async def _delete(self, key: str, claim: Json) -> None:
        if _FINALIZER in (finalizers := claim["metadata"].get("finalizers", [])):
            await self._patch(key, claim, {"metadata": {"finalizers": [it for it in finalizers if it != _FINALIZER]}})
        if not _is_deleted(claim):
            await self._writer.send("DELETE", self._path(key), {"preconditions": {"uid": claim["metadata"]["uid"]}})

    async def _add(self, key: str, read: Json, change: Json, addition: bytes) -> Json:
        """Patch the claim or, if its opaque parameters do not survive JSON, update it with the same as protobuf."""
        try:
            return await self._patch(key, read, change)
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
        stored = await self._writer.api.get_as(self._path(key), PROTOBUF)
        version = field(_METADATA, field(_RESOURCE_VERSION, read["metadata"]["resourceVersion"]))
        path = self._path(key) + ("/status" if "status" in change else "")
        return parse(await self._writer.api.write("PUT", path, merged(stored, addition + version), PROTOBUF))

    async def _patch(self, key: str, read: Json, change: Json) -> Json:
        metadata = change.get("metadata", {}) | {"resourceVersion": read["metadata"]["resourceVersion"]}
        path = self._path(key) + ("/status" if "status" in change else "")
        return parse(await self._writer.send("PATCH", path, change | {"metadata": metadata}, MERGE_PATCH))

    async def _read(self, key: str) -> Json | None:
        try:
            return await self._writer.api.request("GET", self._path(key))
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            return None

    def _path(self, key: str) -> str:
        return self._sources[ResourceClaim].path(*key.split("/", 1))

    def _pod(self, ref: PodRef) -> Pod | None:
        namespace, _, name = ref.key.partition("/")
        return self._store.get(Pod, name, namespace)

    def _turn(self, ref: PodRef) -> asyncio.Lock:
        return self._turns.setdefault(ref.key, asyncio.Lock())


def _key(ref: PodRef, choice: DeviceChoice) -> str:
    return choice.key if choice.claim else _extended_key(ref)


def _extended_key(ref: PodRef) -> str:
    namespace, _, name = ref.key.partition("/")
    return f"{namespace}/{claim_name_for(name, ref.uid)}"


def _allocation(choice: DeviceChoice) -> Allocation:
    return choice.allocation or (choice.claim.status.allocation if choice.claim else None) or Allocation()


def _has_binding_conditions(choice: DeviceChoice) -> bool:
    return any(each.binding_conditions for each in _allocation(choice).devices.results)


def _is_deleted(claim: Json) -> bool:
    return "deletionTimestamp" in claim["metadata"]


def _devices(allocation: Json) -> list[tuple[str, str, str]]:
    return sorted(map(_device, allocation.get("devices", {}).get("results", ())))


def _device(entry: Json) -> tuple[str, str, str]:
    return entry["driver"], entry["pool"], entry["device"]


def _is_ready(key: str, claim: Json | None) -> bool:
    """Whether all binding conditions of a claim's devices hold. Raises if a device has failed."""
    if claim is None or "allocation" not in (status := claim.get("status", {})):
        raise permanent_error(f"the allocation of ResourceClaim {key} has changed")
    is_ready = True
    for result in status["allocation"]["devices"]["results"]:
        of_share = (None, result.get("shareID"))
        reports = (
            it for it in status.get("devices", ()) if _device(it) == _device(result) and it.get("shareID") in of_share
        )
        held = {it["type"] for each in reports for it in each.get("conditions") or () if it["status"] == "True"}
        if failed := held.intersection(result.get("bindingFailureConditions", ())):
            raise permanent_error(f"the device {result['device']} of claim {key} reports {min(failed)}")
        is_ready = is_ready and held.issuperset(result.get("bindingConditions", ()))
    return is_ready
