"""A node's GPUs and allocatable resources as Volcano's agents report them, and the cards that bound pods have."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from moorage._core import Gpu, Resources
from moorage.kube.api.gpu_requests import (
    GPU_MEMORY,
    GPU_NUMBER,
    MAX_DEVICES,
    MAX_MIB,
    MIB,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    VgpuRequest,
)
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import Labels
from moorage.kube.api.requests import GPU

GPU_MODEL_LABEL = "nvidia.com/gpu.product"
SOFTWARE_MODE = "hami-core"

_REGISTER = "volcano.sh/node-vgpu-register"
_UNHEALTHY = "volcano.sh/gpu-unhealthy-ids"
INDEXES = "volcano.sh/gpu-index"
ASSIGNED = "volcano.sh/vgpu-ids-new"
_OVERSUBSCRIPTION = {"cpu": "volcano.sh/oversubscription-cpu", "memory": "volcano.sh/oversubscription-memory"}
_NODE_KEYS = (_REGISTER, _UNHEALTHY, *_OVERSUBSCRIPTION.values())
_NUMBER = r"\s*([0-9]{1,9})\s*"
_CARD = re.compile(rf"([^,]+),{_NUMBER},{_NUMBER},([^,]*),(true|false|t|f|1|0)(?:,([^,]*).*)?", re.IGNORECASE)
_USE = re.compile(rf"([^,]+),[^,]*,{_NUMBER},{_NUMBER}")


class Card(NamedTuple):
    """One physical GPU. `memory` is in MiB. Only vgpu reports a `uuid`, `slots` and a `mode`."""

    model: str
    memory: int = 0
    healthy: bool = True
    uuid: str = ""
    slots: int | None = None
    mode: str = ""

    def as_device(self) -> dict[str, object]:
        return {"model": self.model, "memory": self.memory * MIB, "slots": self.slots, "healthy": self.healthy}


class NodeAllocatable(NamedTuple):
    """A node's allocatable resources and GPUs. A malformed annotation is ignored, and described in `faults`."""

    capacity: Resources
    cards: tuple[Card, ...]
    faults: tuple[str, ...]


class GpuAssignment(Struct, frozen=True, gc=False):
    """A pod's GPU usage and, if its annotations name them, the indexes of its cards."""

    gpu: Gpu
    devices: tuple[int, ...] | None = None
    fault: str | None = None


def allocatable_of(node: KubeNode) -> NodeAllocatable:
    annotations = node.metadata.annotations
    relevant = Labels({key: annotations[key] for key in _NODE_KEYS if key in annotations})
    return _allocatable(node.allocatable, node.status.capacity, node.metadata.labels.get(GPU_MODEL_LABEL, ""), relevant)


@lru_cache(maxsize=8192)
def _allocatable(allocatable: Resources, capacity: Resources, model: str, annotations: Labels) -> NodeAllocatable:
    amounts, faults = dict(allocatable.items()), []
    cards: tuple[Card, ...] = ()
    # The annotation outlives the device plugin that wrote it, but the resources do not.
    lacking = [name for name in (VGPU_NUMBER, VGPU_MEMORY, VGPU_CORES) if not allocatable[name]]
    if annotations.get(_REGISTER) and lacking:
        faults.append(f"it offers no {lacking[0]}, so {_REGISTER} is ignored")
    try:
        if annotations.get(_REGISTER) and not lacking:
            cards = _vgpu_cards(annotations[_REGISTER])
        elif (whole := capacity if capacity[GPU_NUMBER] else allocatable)[GPU_NUMBER]:
            cards = _gpushare_cards(whole, model, annotations.get(_UNHEALTHY, ""))
        else:
            cards = (Card(model),) * min(int(allocatable[GPU]), MAX_DEVICES)
    except ValueError as error:
        faults.append(f"{error}, so its cards are not used")
    if any(card.mode == "mig" for card in cards):
        faults.append("moorage cannot divide cards in the mode mig, so they are not used")
    for name, key in _OVERSUBSCRIPTION.items():
        if (extra := _amount(annotations.get(key) or "0")) is None:
            faults.append(f"{key} is {annotations[key]!r:.60}, not a plain number, so it is ignored")
        elif extra and allocatable[name] < 2**52:
            amounts[name] = (allocatable + {name: f"{extra}m" if name == "cpu" else extra})[name]
    return NodeAllocatable(Resources(amounts), cards, tuple(faults))


def _amount(text: str) -> int | None:
    try:
        amount = float(text)
    except ValueError:
        return None
    return math.floor(amount) if 0 <= amount < 2**53 else None


def _vgpu_cards(text: str) -> tuple[Card, ...]:
    cards: dict[str, Card] = {}
    for entry in _entries(text, ":"):
        if not (found := _CARD.fullmatch(entry)):
            raise ValueError(f"{_REGISTER} has {entry!r:.100} in place of uuid,slots,memory,type,healthy,mode")
        uuid, slots, memory, model, healthy, mode = found.groups("")
        if uuid in cards or not int(memory) or len(cards) == MAX_DEVICES:
            problem = "twice" if uuid in cards else "past the limit" if int(memory) else "with no memory"
            raise ValueError(f"{_REGISTER} lists {uuid!r:.60} {problem}")
        usable = healthy[0] in "tT1" and mode != "mig"
        cards[uuid] = Card(model, int(memory), usable, uuid, int(slots), mode or SOFTWARE_MODE)
    return tuple(cards.values())


def _gpushare_cards(whole: Resources, model: str, unhealthy: str) -> tuple[Card, ...]:
    count, broken = int(whole[GPU_NUMBER]), _indexes(_UNHEALTHY, unhealthy)
    memory = min(int(whole[GPU_MEMORY]) // count, MAX_MIB)
    return tuple(Card(model, memory, index not in broken) for index in range(min(count, MAX_DEVICES)))


def _entries(text: str, separators: str) -> Iterator[str]:
    return filter(None, map(str.strip, re.split(f"[{separators}]", text)))


def _indexes(key: str, text: str) -> set[int]:
    entries = list(_entries(text, ","))
    if not all(re.fullmatch(_NUMBER, each) and int(each) < MAX_DEVICES for each in entries):
        raise ValueError(f"{key} is {text!r:.60}, not a list of indexes")
    return set(map(int, entries))


def assigned_gpus(pod: Pod, node: KubeNode | None) -> GpuAssignment:
    """Read a bound pod's cards from its annotations. If they name none, the engine picks the cards."""
    gpu, shared, annotations = pod.demand.gpu, pod.demand.shared, pod.metadata.annotations
    if shared is None or node is None:
        return GpuAssignment(gpu)
    try:
        if shared.vgpu and annotations.get(ASSIGNED):
            return _vgpu_assignment(annotations[ASSIGNED], allocatable_of(node).cards)
        if not shared.vgpu and (indexes := _indexes(INDEXES, annotations.get(INDEXES, ""))):
            if len(indexes) != gpu.count:
                raise ValueError(f"{INDEXES} names {len(indexes)} card(s), but it asks for {gpu.count}")
            return GpuAssignment(gpu, tuple(sorted(indexes)))
    except ValueError as error:
        return GpuAssignment(gpu, fault=f"{error}, so its cards are a guess")
    return GpuAssignment(gpu)


def _vgpu_assignment(text: str, cards: Sequence[Card]) -> GpuAssignment:
    indexes = {card.uuid: index for index, card in enumerate(cards)}
    used: list[tuple[int, VgpuRequest]] = []
    fault = None
    for entry in _entries(text, ":;"):
        if not (found := _USE.fullmatch(entry)):
            raise ValueError(f"{ASSIGNED} has {entry!r:.100} in place of uuid,type,memory,cores")
        # The uuid of a MIG instance is its card's, with a part in brackets.
        if (index := indexes.get(found[1].partition("[")[0])) is None:
            fault = f"{ASSIGNED} names the card {found[1]!r:.60}, which its node does not list"
        else:
            used.append((index, VgpuRequest(1, int(found[2]), 0, int(found[3]))))
    if len(used) > MAX_DEVICES:
        raise ValueError(f"{ASSIGNED} has more than {MAX_DEVICES} entries")
    if not used:
        return GpuAssignment(Gpu(0), fault=fault)
    devices, parts = zip(*sorted(used), strict=True)
    if len(set(devices)) == len(devices) and len(set(parts)) == 1:
        return GpuAssignment(parts[0]._replace(cards=len(devices)).as_gpu(), devices, fault)
    return GpuAssignment(Gpu._of_parts([each.as_gpu() for each in parts]), devices, fault)
