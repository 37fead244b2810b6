"""The units of the FGD paper's policies: whole thousandths of a core or a device, so that sums are exact."""

from moorage._core import Node

WHOLE = 1000
# The largest node of the paper's cluster, which its scores are measured against.
LARGEST_CPU = 128 * WHOLE
LARGEST_GPU = 8 * WHOLE


def milli(amount: float) -> int:
    return round(amount * WHOLE)


def free_shares(node: Node) -> tuple[int, ...]:
    """What is free on each device, in rising order."""
    return tuple(sorted([round(device.free_share * WHOLE) for device in node.devices]))


def free_gpu(node: Node) -> int:
    """What is free on all devices together."""
    return milli(sum(device.free_share for device in node.devices))
