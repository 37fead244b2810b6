"""The state of a cluster's storage, with the bindings that are assumed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.store import Store
from moorage.kube.storage.assume import ClaimLedger, Reader, fact_of
from moorage.kube.storage.node_index import Groups, Reach
from moorage.kube.storage.volumes.binding import Binding, VolumeChoice, Waiting, bind, could_serve, unusable
from moorage.kube.storage.volumes.kinds import (
    SELECTED_NODE,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
    VolumeClaim,
)
from moorage.kube.storage.volumes.mounts import (
    Handle,
    Mount,
    claim_names,
    handle_of,
    migrated_handle,
    mounts_of,
    not_found,
)
from moorage.kube.storage.volumes.zones import Zones, zones_of


class VolumeNeed(NamedTuple):
    """One part for each filter. Text is a reason to refuse every node."""

    exclusive: frozenset[str] | str
    """The claims that only one pod may use."""
    handles: frozenset[tuple[str, str | int]]
    """The volumes to attach. One that no node can have yet has a mere number, so that replicas are equal."""
    binding: Binding | str | None
    zones: Zones | str


class VolumeLedger(ClaimLedger[VolumeNeed, VolumeChoice]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, (VolumeClaim, PersistentVolume, StorageClass, CsiDriver))
        self._free: Reach[PersistentVolume] = Reach(store)
        self._taken: dict[str, str] = {}
        """By volume: the claim that is assumed to have it."""
        self._capacities: Reach[StorageCapacity] = Reach(store)
        self._names: Groups[Hashable] = Groups()
        """Of objects, by what they refer to."""
        self._nodes_by_fact: Groups[Hashable] = Groups()
        store.watch(VolumeClaim, self._claim_changed)
        store.watch(PersistentVolume, self._volume_changed)
        store.watch(StorageCapacity, self._capacity_changed)
        store.watch(CsiNode, self._limits_changed)
        store.watch(VolumeAttachment, self._attachment_changed)

    def bind(self, need: Binding, node: KubeNode) -> list[str | None] | str:
        if not need.waiting:
            return bind(need, node, (), ())
        free = [each for each in self._free.at(node) if each.name not in self._taken]
        return bind(need, node, free, self._capacities.at(node))

    def attached(self, node: str, pods: Iterable[Pod]) -> tuple[set[Handle], set[Handle]]:
        """What the pods of a node use, and what else is still attached to it."""
        reader = Reader(self._store)
        used = {each for pod in pods if pod.storage for each in _handles(pod, mounts_of(pod, reader))}
        attached = set()
        for name in self._names.get(("attachments", node), ()):
            attachment = self._store.get(VolumeAttachment, name)
            volume = attachment and reader.get(PersistentVolume, attachment.spec.source.persistent_volume_name)
            if attachment and volume and volume.spec.csi:
                attached.add((attachment.spec.attacher, volume.spec.csi.volume_handle))
        for fact in reader.facts:
            self._nodes_by_fact.add(fact, node)
        return used, attached - used

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        return [f"{pod.namespace}/{name}" for name, _ in claim_names(pod)] if pod.storage else ()

    def _work_out(self, pod: Pod, reader: Reader) -> VolumeNeed:
        mounts = mounts_of(pod, reader)
        return VolumeNeed(
            exclusive=_exclusive(mounts),
            handles=self._to_attach(pod, mounts, reader),
            binding=unusable(pod, mounts) or self._binding(mounts, reader),
            zones=zones_of(mounts),
        )

    def _to_attach(self, pod: Pod, mounts: Sequence[Mount], reader: Reader) -> frozenset[tuple[str, str | int]]:
        handles: set[tuple[str, str | int]] = set(_handles(pod, ()))
        for number, mount in enumerate(mounts):
            if mount.claim is not None and (handle := mount.handle) is not None:
                is_elsewhere = (
                    self._assumption(mount.claim.key, reader)[1]
                    or handle in handles
                    or len(self._named(("handle", handle), reader)) > 1
                    or self._named(("attached", mount.claim.spec.volume_name), reader)
                )
                handles.add(handle if is_elsewhere else (handle[0], number))
        return frozenset(each for each in handles if self._is_limited(each[0], reader))

    def _is_limited(self, driver: str, reader: Reader) -> bool:
        reader.facts.add(("limited", driver))
        return ("limits", driver) in self._names

    def _binding(self, mounts: Sequence[Mount], reader: Reader) -> Binding | None:
        bound, lacks_volume, waiting = [], False, []
        for _, _, claim, volume, storage_class in mounts:
            if claim and storage_class and not claim.is_bound:
                waiting.append(self._waiting(claim, storage_class, reader))
            elif volume is None:
                lacks_volume = True
            elif volume.nodes is not None and not lacks_volume:
                bound.append(volume.nodes)
        return Binding(tuple(bound), lacks_volume, tuple(waiting)) if bound or lacks_volume or waiting else None

    def _waiting(self, claim: VolumeClaim, storage_class: StorageClass, reader: Reader) -> Waiting:
        assumed, is_shared = self._assumption(claim.key, reader)
        names = [assumed.volume] if assumed and assumed.volume else sorted(self._named(("promised", claim.key), reader))
        promised = (
            volume
            for volume in filter(None, (reader.get(PersistentVolume, name) for name in names))
            if volume.spec.claim_ref is None or volume.spec.claim_ref.uid in ("", claim.metadata.uid)
            if could_serve(volume, claim.spec, storage_class.name)
        )
        driver = reader.get(CsiDriver, storage_class.provisioner)
        selected = assumed.node if assumed and not assumed.volume else claim.metadata.annotations.get(SELECTED_NODE)
        return Waiting(
            spec=claim.spec,
            storage_class=storage_class,
            checks_capacity=bool(
                driver and driver.spec.storage_capacity and "storage" in claim.spec.resources.requests
            ),
            selected_node=selected,
            promised=next(promised, None),
            shared_as=claim.key if is_shared else None,
        )

    def _named(self, reference: Hashable, reader: Reader) -> set[str]:
        reader.facts.add(reference)
        return self._names.get(reference, set())

    def _choose(self, pod: Pod, need: VolumeNeed, node: KubeNode) -> tuple[VolumeChoice, ...] | str:
        if not isinstance(need.binding, Binding):
            return need.binding or ()
        if isinstance(volumes := self.bind(need.binding, node), str):
            return volumes
        claims = [each.claim for each in mounts_of(pod, Reader(self._store)) if each.claim and not each.claim.is_bound]
        return tuple(
            VolumeChoice(claim.key, claim.metadata.uid, node.name, volume)
            for claim, volume in zip(claims, volumes, strict=True)
        )

    def _is_open(self, choice: VolumeChoice) -> bool:
        namespace, _, name = choice.key.partition("/")
        claim = self._store.get(VolumeClaim, name, namespace)
        if claim is None or claim.metadata.uid != choice.uid:
            return False
        if choice.volume is None:
            return not claim.spec.volume_name and SELECTED_NODE not in claim.metadata.annotations
        # The claim may be seen bound before the volume is, and until then nobody else may have that volume.
        volume = self._store.get(PersistentVolume, choice.volume)
        return volume is not None and volume.is_available and claim.spec.volume_name in ("", choice.volume)

    def _count(self, choice: VolumeChoice, change: int) -> None:
        if choice.volume is not None:
            if change > 0:
                self._taken[choice.volume] = choice.key
            else:
                self._taken.pop(choice.volume, None)
            self._tell(self._free.nodes_of(choice.volume))

    def _object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        super()._object_changed(old, new)
        self._tell(sorted(self._nodes_by_fact.pop(fact_of(old, new), ())))

    def _claim_changed(self, old: VolumeClaim | None, _new: VolumeClaim | None) -> None:
        if old is not None:
            self._review(old.key)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None:
            self._tell(self._free.remove(old.name))
            if old.name in self._taken:
                self._review(self._taken[old.name])
        if new is not None and new.is_available:
            self._tell(self._free.put(new.name, new, new.nodes))
        self._index(old, new)

    def _capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if new is not None:
            self._tell(self._capacities.put(new.key, new, new.nodes))
        elif old is not None:
            self._tell(self._capacities.remove(old.key))

    def _limits_changed(self, old: CsiNode | None, new: CsiNode | None) -> None:
        drivers = [driver for each in (old, new) if each for driver in each.limits]
        before = {driver for driver in drivers if ("limits", driver) in self._names}
        self._index(old, new)
        for driver in before ^ {driver for driver in drivers if ("limits", driver) in self._names}:
            self._outdate(("limited", driver))
        self._tell({each.name for each in (old, new) if each})

    def _attachment_changed(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        self._index(old, new)
        self._tell(each.spec.node_name for each in (old, new) if each)

    def _index(self, old: _Indexed | None, new: _Indexed | None) -> None:
        before, after = (set(_references(each)) if each else set() for each in (old, new))
        for reference in before ^ after:
            if new is not None and reference in after:
                self._names.add(reference, new.name)
            elif old is not None:
                self._names.discard(reference, old.name)
            self._outdate(reference)


_Indexed = PersistentVolume | CsiNode | VolumeAttachment


def _references(found: _Indexed) -> Iterator[Hashable]:
    if isinstance(found, CsiNode):
        yield from (("limits", driver) for driver in found.limits)
    elif isinstance(found, VolumeAttachment):
        yield "attachments", found.spec.node_name
        if found.spec.source.persistent_volume_name:
            yield "attached", found.spec.source.persistent_volume_name
    else:
        if found.spec.claim_ref is not None:
            yield "promised", found.spec.claim_ref.key
        if (handle := handle_of(found)) is not None:
            yield "handle", handle


def _handles(pod: Pod, mounts: Sequence[Mount]) -> Iterator[Handle]:
    return filter(None, (*map(migrated_handle, pod.storage), *(mount.handle for mount in mounts)))


def _exclusive(mounts: Sequence[Mount]) -> frozenset[str] | str:
    named = [each for each in mounts if not each.is_ephemeral]
    if missing := next((each for each in named if each.claim is None), None):
        return not_found("persistentvolumeclaim", missing.name)
    claims = filter(None, (each.claim for each in named))
    return frozenset(claim.key for claim in claims if "ReadWriteOncePod" in claim.spec.access_modes)
