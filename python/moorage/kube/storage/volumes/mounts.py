"""A pod's volumes, followed to their claims, persistent volumes, classes and drivers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from moorage.kube.api.kinds import Pod
from moorage.kube.api.specs import DiskSources
from moorage.kube.storage.assume import Reader
from moorage.kube.storage.volumes.kinds import PersistentVolume, StorageClass, VolumeClaim

Handle = tuple[str, str]
"""A CSI driver, and what it calls a volume."""

# Built-in sources that a CSI driver has taken over: the field, its provisioner, and the driver.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {provisioner: driver for _, provisioner, driver in _MIGRATED}


class Mount(NamedTuple):
    """One claim of a pod. An object that is missing is None."""

    name: str
    is_ephemeral: bool
    claim: VolumeClaim | None
    volume: PersistentVolume | None
    storage_class: StorageClass | None

    @property
    def handle(self) -> Handle | None:
        """What would be attached to the node. A volume that is yet to be made goes by its claim."""
        if self.volume is not None:
            return handle_of(self.volume)
        if self.claim is None or self.storage_class is None:
            return None
        provisioner = self.storage_class.provisioner
        return _DRIVERS.get(provisioner, provisioner), f"claim {self.claim.key}"


def claim_names(pod: Pod) -> Iterator[tuple[str, bool]]:
    """Each with whether it is an ephemeral volume's."""
    for volume in pod.storage:
        if volume.persistent_volume_claim is not None:
            yield volume.persistent_volume_claim.claim_name, False
        elif volume.ephemeral is not None:
            yield f"{pod.name}-{volume.name}", True


def mounts_of(pod: Pod, reader: Reader) -> list[Mount]:
    mounts = []
    for name, is_ephemeral in dict.fromkeys(claim_names(pod)):
        claim = reader.get(VolumeClaim, name, pod.namespace)
        volume = reader.get(PersistentVolume, claim.spec.volume_name) if claim and claim.spec.volume_name else None
        storage_class = reader.get(StorageClass, claim.class_name) if claim and claim.class_name else None
        mounts.append(Mount(name, is_ephemeral, claim, volume, storage_class))
    return mounts


def handle_of(volume: PersistentVolume) -> Handle | None:
    csi = volume.spec.csi
    return migrated_handle(volume.spec) if csi is None else (csi.driver, csi.volume_handle)


def migrated_handle(sources: DiskSources) -> Handle | None:
    for field, _, driver in _MIGRATED:
        if (disk := getattr(sources, field)) is not None:
            # An EBS volume may be named aws://ZONE/ID.
            return driver, disk.volume_id.rpartition("/")[2] or disk.pd_name or disk.disk_uri
    return None


def not_found(kind: str, name: str) -> str:
    return f'{kind} "{name}" not found'
