"""A store, with what follows from its volumes and devices."""

from __future__ import annotations

from typing import NamedTuple

from moorage.kube.api.store import Store
from moorage.kube.storage.dra.cache import DeviceChoice, DeviceLedger
from moorage.kube.storage.volumes.binding import VolumeChoice
from moorage.kube.storage.volumes.cache import VolumeLedger


class Choices(NamedTuple):
    """What has to be written to a pod's claims before it is bound."""

    volumes: tuple[VolumeChoice, ...]
    devices: tuple[DeviceChoice, ...]


class Inventory(Store):
    def __init__(self) -> None:
        super().__init__()
        self.volumes = VolumeLedger(self)
        self.devices = DeviceLedger(self)
