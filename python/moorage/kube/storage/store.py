"""The object store of a cluster, with the assume caches for its volumes and devices."""

from typing import NamedTuple

from moorage._core import Engine
from moorage.kube.api.store import Store
from moorage.kube.storage.dra.cache import DeviceCache, DeviceChoice
from moorage.kube.storage.volumes.binding import VolumeChoice
from moorage.kube.storage.volumes.cache import VolumeCache


class Choices(NamedTuple):
    """What has to be written to a pod's claims before it is bound."""

    volumes: tuple[VolumeChoice, ...]
    devices: tuple[DeviceChoice, ...]


class ClusterStore(Store):
    def __init__(self, kube_version: str | None = None) -> None:
        super().__init__(kube_version)
        self.volumes = VolumeCache(self)
        self.devices = DeviceCache(self)

    def use_ledger_of(self, engine: Engine) -> None:
        self.volumes.engine = self.devices.engine = self.devices.inventory.engine = engine
