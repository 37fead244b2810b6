"""The amounts of asks and nodes, whether GPUs are devices or a plain resource."""

from collections import defaultdict
from collections.abc import Iterable

from moorage._core import Ask, Node

PLAIN_GPUS = ("nvidia.com/gpu", "gpu")
DEVICES = "moorage/gpu"


def by_node(asks: Iterable[Ask]) -> dict[str, list[Ask]]:
    found = defaultdict(list)
    for ask in asks:
        if ask.node is not None:
            found[ask.node].append(ask)
    return dict(found)


def gpus_of(ask: Ask) -> float:
    gpu = ask.gpu
    return gpu.count * gpu.share if gpu else max(ask.resources[name] for name in PLAIN_GPUS)


def free_gpus(node: Node) -> float:
    if devices := node.devices:
        return round(sum(device.free_share for device in devices), 3)
    return max(node.room[name] for name in PLAIN_GPUS)


def amount_of(ask: Ask, name: str) -> float:
    """An ask for only a device's memory counts as the least share."""
    return ask.gpu.count * max(ask.gpu.share, 0.001) if name == DEVICES else ask.resources[name]


def size_of(ask: Ask) -> tuple[float, float, float]:
    return gpus_of(ask), ask.resources["cpu"], ask.resources["memory"]
