"""The releases of Kubernetes in which kube-scheduler began to answer differently for the same objects.

A field that an older release lacks needs no entry: only an API server with its feature gate on would have kept it.
"""

import re
from enum import Enum

from moorage.errors import InputError

_VERSION = re.compile(r"v?1\.([0-9]{1,3})(?:[.+-].*)?")


class Change(Enum):
    INCOMPLETE_POOLS_SKIPPED = "a DRA pool gives nothing while it lacks a slice", 35
    FIRST_AVAILABLE_SCORED = "a node scores more if it meets an earlier alternative of firstAvailable", 35
    IMPROVEMENT_IN_BALANCE_SCORED = "NodeResourcesBalancedAllocation scores the change that the pod makes", 36
    DECLARED_FEATURES_CHECKED = "a node must declare the features that a pod needs", 36
    IMAGE_VOLUMES_SCORED = "ImageLocality counts the images of volumes", 36
    STORAGE_CAPACITY_SCORED = "VolumeBinding prefers the node with the most storage to spare", 37

    def __init__(self, _description: str, minor: int) -> None:
        self.minor = minor


def changes_up_to(kube_version: str | None) -> frozenset[Change]:
    """The changes that a version such as `1.34` has. Without one, all."""
    if kube_version is None:
        return frozenset(Change)
    if not (found := _VERSION.fullmatch(kube_version.strip())):
        raise InputError(f"{kube_version!r} is not a version of Kubernetes, such as 1.34")
    return frozenset(each for each in Change if each.minor <= int(found[1]))
