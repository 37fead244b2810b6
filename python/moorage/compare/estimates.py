"""Means with Student's confidence intervals."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev

from moorage.compare.result import Estimate

CONFIDENCE = 0.95
DIGITS = 6


def estimate(values: Sequence[float]) -> Estimate:
    """The mean of a sample that is not empty."""
    mean, count = fmean(values), len(values)
    if count == 1:
        return Estimate(round(mean, DIGITS), None, None, count)
    margin = critical_t(count - 1) * stdev(values) / math.sqrt(count)
    return Estimate(round(mean, DIGITS), round(mean - margin, DIGITS), round(mean + margin, DIGITS), count)


@cache
def critical_t(freedom: int) -> float:
    """The `t` such that Student's distribution holds `CONFIDENCE` between `-t` and `t`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _mass_within(middle, freedom) < CONFIDENCE else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _mass_within(angle: float, freedom: int) -> float:
    """The probability between `-t` and `t`, where `t = sqrt(freedom) * tan(angle)`."""
    # In terms of the angle, the density is a power of the cosine, which integrates by parts.
    sine, cosine = math.sin(angle), math.cos(angle)
    odd = freedom % 2
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + sine * total) * 2 / math.pi if odd else sine * total
