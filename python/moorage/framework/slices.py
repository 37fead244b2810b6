"""The bound on one `schedule` call, which makes that call a slice of a cycle."""

import math
import sys
import time
from numbers import Integral, Real

from moorage._core import Engine
from moorage.errors import InputError


def check_bound(seconds: object, steps: object, prefix: str = "") -> None:
    """Raise unless each bound is None or valid. `prefix` goes before the argument's name in the message."""
    if seconds is not None and (isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) >= 0):
        raise InputError(f"{prefix}seconds must be a number, 0 or more, not {seconds!r}")
    if steps is not None and (isinstance(steps, bool) or not isinstance(steps, Integral) or int(steps) < 1):
        raise InputError(f"{prefix}steps must be a whole number, 1 or more, not {steps!r}")


class Slice:
    """Counts the steps of one call, in the engine and in the binding cycle.

    The bound is checked only right after a step. So every slice makes progress, and one that ran out of time after
    `taken` steps stops at the same place as one that was given that many.
    """

    def __init__(self, seconds: float | None, steps: int | None) -> None:
        check_bound(seconds, steps)
        self.taken = 0
        self.is_spent = False
        self._deadline = math.inf if seconds is None else time.monotonic() + float(seconds)
        self._limit = sys.maxsize if steps is None else min(int(steps), sys.maxsize)

    def run(self, engine: Engine) -> None:
        """Let the engine decide until its cycle ends or the slice is spent."""
        self.taken += engine.schedule_slice(self._deadline - time.monotonic(), max(self._limit - self.taken, 0))
        self.is_spent = engine.is_paused()

    def take_step(self) -> bool:
        """Count a step outside the engine. Returns whether another may follow."""
        self.taken += 1
        self.is_spent = self.taken >= self._limit or time.monotonic() >= self._deadline
        return not self.is_spent
