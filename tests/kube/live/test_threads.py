"""What counts as progress of the scheduling thread."""

import asyncio
from itertools import count
from types import SimpleNamespace

import pytest

from moorage.kube.live import threads


class Beating:
    _beats = count()

    @property
    def heartbeat(self):
        return next(self._beats)


@pytest.mark.parametrize(
    ("scheduler", "longest_step", "expected"),
    [(Beating(), 300, True), (Beating(), -1, False), (SimpleNamespace(heartbeat=1), 300, False)],
)
def test_a_blocked_event_loop_is_excused_by_a_heartbeat_but_not_for_ever(
    monkeypatch, scheduler, longest_step, expected
):
    monkeypatch.setattr(threads, "LONGEST_STEP_SECONDS", longest_step)

    async def create():
        return threads.SchedulingThread()

    with asyncio.Runner() as blocked:
        thread = blocked.run(create())
        thread.scheduler = scheduler
        assert asyncio.run(thread.makes_progress(0.01)) is expected
