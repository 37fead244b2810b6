"""Scores a node by how much of the volumes or the storage capacity that it offers a pod's unbound PVCs would use."""

from collections.abc import Sequence
from itertools import pairwise
from math import trunc

from moorage._core import Resources
from moorage.kube.storage.volumes.binding import DelayedClaim
from moorage.kube.storage.volumes.kinds import PersistentVolume, StorageCapacity

Shape = Sequence[tuple[int, int]]
"""Points of utilisation, from 0 to 100, each with a score from 0 to 10."""


def capacity_score(
    claims: Sequence[DelayedClaim],
    volumes: Sequence[PersistentVolume | None],
    space: Sequence[StorageCapacity],
    shape: Shape,
) -> int:
    """The mean over storage classes. Claims to provision count only if no claim has one of `volumes`."""
    by_class: dict[str, tuple[int, int]] = {}
    for claim, volume in zip(claims, volumes, strict=True):
        name = claim.storage_class.name
        requested, offered = by_class.get(name, (0, 0))
        if volume is not None:
            by_class[name] = requested + int(claim.size), offered + int(volume.spec.capacity["storage"])
        elif claim.checks_capacity and not any(volumes):
            enough = (each for each in space if each.storage_class_name == name and each.largest >= claim.size)
            total = next((each.capacity for each in enough), None) or 0
            by_class[name] = requested + int(claim.size), int(Resources({"storage": total})["storage"])
    scores = [_at(shape, min(100 * used // of, 100) if of else 100) for used, of in by_class.values()]
    return int(sum(scores) / len(scores) + 0.5) if scores else 0


def _at(shape: Shape, utilisation: int) -> int:
    if utilisation <= shape[0][0]:
        return 10 * shape[0][1]
    for (start, first), (end, last) in pairwise(shape):
        if utilisation <= end:
            return 10 * first + trunc(10 * (last - first) * (utilisation - start) / (end - start))
    return 10 * shape[-1][1]
