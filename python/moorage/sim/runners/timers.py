"""Decide when to stop firing timers that recur for ever."""

import math

HORIZON = 3600.0
"""Within this many seconds of the last change, plus the longest preemption delay, every timer fires."""

FIRINGS_BETWEEN_EVENTS = 200_000
FIRINGS_AT_THE_END = 10_000
FIRINGS_FOR_EACH_ASK = 4
"""Each waiting ask allows this many more firings, for its timers that do not recur, such as that of its age."""
FIRINGS_FOR_A_GANG_TIMEOUT = 2_000
"""A gang's timeout counts as this many firings, since a few in a row show that the gang will go on failing."""


class Timers:
    """The scheduler's timers fire however distant they are, unless very many in a row have changed nothing."""

    def __init__(self, longest_delay: float) -> None:
        self._horizon = HORIZON + longest_delay
        self.last_change = 0.0
        """When a job last arrived, started or stopped, or a node changed."""
        self.firings = self.gang_timeouts = 0
        """The instants processed, and the gangs that timed out, since `last_change`."""
        self.first_skipped: float | None = None

    def fires(self, deadline: float, next_event: float, waiting: int) -> bool:
        """Whether the clock stops for a timer that is due before the next event, while this many asks wait."""
        if next_event < math.inf:
            left = FIRINGS_BETWEEN_EVENTS - self.firings
        else:
            left = FIRINGS_AT_THE_END - self.firings - FIRINGS_FOR_A_GANG_TIMEOUT * self.gang_timeouts
        is_near = deadline <= self.last_change + self._horizon and self.firings < FIRINGS_BETWEEN_EVENTS
        if is_near or left + FIRINGS_FOR_EACH_ASK * waiting > 0:
            return True
        if self.first_skipped is None:
            self.first_skipped = deadline
        return False
