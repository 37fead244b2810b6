"""What the room left on a device is worth, given the mix of shares that asks want."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from moorage.plugins._milli import WHOLE

TEMPERATURE = 15
"""In thousandths of a device: a way to fill one is `e` times less likely for each this much that it leaves over."""
ROUNDS = 200
MAX_SIZES = 32


class ShareValues(NamedTuple):
    """Two tables, each indexed by a device's free thousandths."""

    waste: list[float]
    """Lower where common shares add up to that room more exactly. Only differences mean anything."""
    usable: list[float]
    """How much of the room will be taken, on average."""


def share_values(counts: Counter[int]) -> ShareValues:
    """Plan how to pack `counts` (asks by share, each below a whole device), and read the values off that plan.

    The plan is the linear programme of bin packing, softened by entropy: each sequence of shares that fits a device
    is used in proportion to `exp(-leftover / TEMPERATURE)` times a weight for each of its shares. The weights are
    scaled in rounds until the plan uses every share as often as the mix has it.
    """
    common = dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_SIZES])
    mix = {size: count / sum(common.values()) for size, count in common.items()}
    weights, step = dict(mix), math.gcd(WHOLE, *mix)
    for _ in range(ROUNDS):
        uses = _uses(weights, step)
        weights = {size: weight * (mix[size] / uses[size]) ** (size / WHOLE) for size, weight in weights.items()}

    ways, usable = _ways_to_fill(weights, 1), [0.0] * (WHOLE + 1)
    for room in range(WHOLE):
        taken = (
            weight * ways[room - size] * (size + usable[room - size])
            for size, weight in weights.items()
            if size <= room
        )
        usable[room] = sum(taken) / ways[room]
    usable[WHOLE] = WHOLE
    return ShareValues([-TEMPERATURE * math.log(each) for each in ways], usable)


def _ways_to_fill(weights: Mapping[int, float], step: int) -> list[float]:
    """For each room that is a multiple of `step`, the total weight of the sequences that fit it."""
    ways = [0.0] * (WHOLE + 1)
    for room in range(0, WHOLE + 1, step):
        further = sum(weight * ways[room - size] for size, weight in weights.items() if size <= room)
        ways[room] = math.exp(-room / TEMPERATURE) + further
    return ways


def _uses(weights: Mapping[int, float], step: int) -> dict[int, float]:
    """How often the plan uses each share."""
    ways, uses = _ways_to_fill(weights, step), dict.fromkeys(weights, 0.0)
    reached = [0.0] * WHOLE + [1.0]
    for room in range(WHOLE, 0, -step):
        for size, weight in weights.items():
            if size <= room:
                reached[room - size] += reached[room] * weight
                uses[size] += reached[room] * weight * ways[room - size]
    return uses
