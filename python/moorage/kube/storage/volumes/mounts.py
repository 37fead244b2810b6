"""Resolves a pod's volumes to their PVCs, PersistentVolumes, StorageClasses and CSI drivers."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.kube.api.kinds import Pod
from moorage.kube.api.specs import DiskSources
from moorage.kube.storage.assume import TrackingReader
from moorage.kube.storage.volumes.kinds import PersistentVolume, StorageClass, VolumeClaim

Handle = tuple[str, str]
"""A CSI driver's name and a volume handle."""

# In-tree sources that are migrated to CSI: the field, the in-tree provisioner and the CSI driver.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {provisioner: driver for _, provisioner, driver in _MIGRATED}


class Mount(NamedTuple):
    """One PVC of a pod, with the objects that it refers to. An object that is missing is None."""

    name: str
    is_ephemeral: bool
    claim: VolumeClaim | None
    volume: PersistentVolume | None
    storage_class: StorageClass | None

    @property
    def handle(self) -> Handle | None:
        """The volume that would be attached. One that is not provisioned yet is identified by its PVC."""
        if self.volume is not None:
            return handle_of(self.volume)
        if self.claim is None or self.storage_class is None:
            return None
        provisioner = self.storage_class.provisioner
        return _DRIVERS.get(provisioner, provisioner), f"claim {self.claim.key}"


def claim_names(pod: Pod) -> Iterator[tuple[str, bool]]:
    """The name of each of the pod's PVCs, and whether it belongs to an ephemeral volume."""
    for volume in pod.storage:
        if volume.persistent_volume_claim is not None:
            yield volume.persistent_volume_claim.claim_name, False
        elif volume.ephemeral is not None:
            yield f"{pod.name}-{volume.name}", True


def mounts_of(pod: Pod, reader: TrackingReader) -> list[Mount]:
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
