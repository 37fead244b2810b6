"""A scheduler on the real clock, in an asyncio event loop."""

from __future__ import annotations

import asyncio
import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, ParamSpec, Self, TypeVar

from moorage.errors import CallbackError, InputError, PluginError
from moorage.framework.slices import check_bound
from moorage.scheduler import Scheduler

__all__ = ["Driver"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _log(error: Exception) -> None:
    logging.getLogger(__name__).error("%s", error, exc_info=error)


def _refuse_async(role: str, function: object) -> None:
    if iscoroutinefunction(function):
        raise InputError(f"{role} is async, and nothing awaits it; give a plain def")


class Driver:
    """Inside `async with`, keeps a scheduler's clock in step with real time and schedules after every change.

    The scheduler, its plugins and its manager's callbacks all run in the event loop's thread. Decisions go to the
    manager. Everything but a callback reaches the scheduler through `call` or `submit`.

    Args:
        interval: The longest pause between cycles, in seconds, for predicates and plugins that read outside state.
        on_error: Gets what a cycle or a timer raises, such as a plugin's fault. By default that is logged.
        slice_seconds, slice_steps: The bounds of `Scheduler.schedule`. Between the slices of a long cycle, decisions
            are delivered, submitted calls run, and the event loop does its other work.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        *,
        interval: float = 1.0,
        on_error: Callable[[Exception], object] = _log,
        slice_seconds: float | None = None,
        slice_steps: int | None = None,
    ) -> None:
        if not 0 < interval < math.inf:
            raise InputError(f"interval must be a positive number of seconds, not {interval!r}")
        _refuse_async("on_error", on_error)
        check_bound(slice_seconds, slice_steps, "slice_")
        self._scheduler = scheduler
        # A subclass of `Scheduler` whose `schedule` takes no bound still works without one.
        bound: dict[str, Any] = {"seconds": slice_seconds, "steps": slice_steps}
        self._bound = {name: value for name, value in bound.items() if value is not None}
        self._interval = interval
        self._on_error = on_error
        self._origin = 0.0
        self._timer: asyncio.TimerHandle | None = None
        # Other threads touch only `_calls` and `_loop`, under the lock. `_loop` is None unless the driver runs.
        self._lock = threading.Lock()
        self._calls: list[tuple[Future[Any], Callable[[], Any]]] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        with self._lock:
            if self._loop is not None:
                raise RuntimeError("the driver is already running")
            self._origin = loop.time() - self._scheduler.now
            self._loop = loop
        loop.call_soon(self._wake)
        return self

    async def __aexit__(self, *_exception: object) -> None:
        """Take no more calls, run those already taken and one last cycle, and stop the clock."""
        with self._lock:
            self._loop = None
        self._cancel_timer()
        self._run_cycle()
        while self._scheduler.paused_after:
            await asyncio.sleep(0)
            self._run_cycle()
        await asyncio.sleep(0)  # Lets `on_error` run for errors of the last cycle.

    def submit(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """From any thread: run a method of the scheduler, or a function that makes several calls at one instant.

        Calls run in the order submitted. The future holds the result or the error; in the loop's own thread,
        waiting for it would block the loop, so use `call` there.
        """
        _refuse_async("the function", function)
        future: Future[_T] = Future()
        with self._lock:
            if self._loop is None:
                raise RuntimeError("the driver is not running; use it inside `async with`")
            if not self._calls:
                self._loop.call_soon_threadsafe(self._wake)
            self._calls.append((future, partial(function, *args, **kwargs)))
        return future

    async def call(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """`submit`, and wait for the result."""
        return await asyncio.wrap_future(self.submit(function, *args, **kwargs))

    def _wake(self) -> None:
        if self._loop is None:
            return
        self._cancel_timer()
        self._timer = self._loop.call_later(self._run_cycle(), self._wake)

    def _run_cycle(self) -> float:
        """Move the clock, run the calls that wait, and schedule. Returns how long to pause."""
        try:
            self._scheduler.advance(max(0.0, self._real_time() - self._scheduler.now))
        except Exception as error:
            self._report(error)
        self._run_calls()
        try:
            # The callbacks for these decisions may have asked for more, or made room.
            if self._scheduler.schedule(**self._bound):
                return 0.0
            deadline = self._scheduler.next_deadline
        except Exception as error:
            self._report(error)
            # The next cycle gets past a plugin's or a callback's error. Any other error would repeat at once.
            return 0.0 if isinstance(error, PluginError | CallbackError) else self._interval
        return self._interval if deadline is None else min(self._interval, deadline - self._real_time())

    def _run_calls(self) -> None:
        with self._lock:
            calls, self._calls = self._calls, []
        for future, call in calls:
            if future.set_running_or_notify_cancel():
                try:
                    result = call()
                except StopIteration as error:  # asyncio's futures cannot hold one, so `call` would never return.
                    failure = RuntimeError("the function raised StopIteration")
                    failure.__cause__ = error
                    future.set_exception(failure)
                except BaseException as error:  # As in an executor: whoever waits for the future gets it.
                    future.set_exception(error)
                else:
                    future.set_result(result)

    def _report(self, error: Exception) -> None:
        # `on_error` is deferred, so that an exception from it cannot interrupt the cycle.
        asyncio.get_running_loop().call_soon(self._on_error, error)

    def _real_time(self) -> float:
        return asyncio.get_running_loop().time() - self._origin

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
