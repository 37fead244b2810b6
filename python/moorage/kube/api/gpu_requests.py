"""What a pod asks of GPUs that are shared through Volcano's gpushare or vgpu. Their memory is counted in MiB."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from moorage._core import Gpu
from moorage.kube.api.specs import Container

GPU_MEMORY = "volcano.sh/gpu-memory"
GPU_NUMBER = "volcano.sh/gpu-number"
VGPU_NUMBER = "volcano.sh/vgpu-number"
VGPU_MEMORY = "volcano.sh/vgpu-memory"
VGPU_PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
VGPU_CORES = "volcano.sh/vgpu-cores"
MIB = 1 << 20
MAX_MIB = 2**32
MAX_DEVICES = 1024


class VgpuRequest(NamedTuple):
    """One container's vgpu request per card: `memory` in MiB or as a `percentage`, and a percentage of `cores`."""

    cards: int
    memory: int
    percentage: int
    cores: int

    def as_gpu(self) -> Gpu:
        share, memory_share = (min(each, 100) / 100 for each in (self.cores, self.percentage))
        return Gpu(self.cards, share, min(self.memory, MAX_MIB) * MIB, memory_share=memory_share)


class SharedRequest(NamedTuple):
    """A pod's request for shared GPUs. `vgpu` is empty under gpushare, and `fault` says why the request is invalid."""

    gpu: Gpu
    vgpu: tuple[VgpuRequest, ...] = ()
    fault: str | None = None


def shared_request(containers: Sequence[Container], init_containers: Sequence[Container]) -> SharedRequest | None:
    if vgpu := tuple(filter(None, map(_container_request, containers))):
        return _combine_vgpu(vgpu)

    def total(name: str) -> int:
        starting = (each.resources.limits[name] for each in init_containers)
        return int(max([sum(each.resources.limits[name] for each in containers), *starting]))

    if memory := total(GPU_MEMORY):
        return SharedRequest(Gpu(1, memory=min(memory, MAX_MIB) * MIB))
    return SharedRequest(Gpu(min(count, MAX_DEVICES))) if (count := total(GPU_NUMBER)) else None


def _container_request(container: Container) -> VgpuRequest | None:
    limits, requests = container.resources.limits, container.resources.requests
    if not (cards := int(limits.get(VGPU_NUMBER, VGPU_MEMORY in limits))):
        return None
    memory, percentage, cores = (int(limits.get(it, requests[it])) for it in (VGPU_MEMORY, VGPU_PERCENTAGE, VGPU_CORES))
    if memory and not percentage:
        return VgpuRequest(cards, memory, 0, cores)
    return VgpuRequest(cards, 0, percentage or 100, cores)


def _combine_vgpu(vgpu: tuple[VgpuRequest, ...]) -> SharedRequest:
    """Each container is a part of the ask, and the parts may share cards."""
    cards, _, percentage, cores = zip(*vgpu, strict=True)
    if sum(cards) > MAX_DEVICES:
        return SharedRequest(Gpu(MAX_DEVICES), vgpu, f"{VGPU_NUMBER} cannot be over {MAX_DEVICES}")
    over = VGPU_CORES if max(cores) > 100 else VGPU_PERCENTAGE if max(percentage) > 100 else None
    gpu = Gpu._of_parts([each.as_gpu() for each in vgpu])
    return SharedRequest(gpu, vgpu, over and f"{over} is a percentage of one card, so it cannot be over 100")
