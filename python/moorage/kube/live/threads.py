"""The two threads of `moorage kube`. One schedules, and the other renews the Lease and answers the probes.

An attempt for a large gang cannot be cut short, so the scheduling thread may not return to its event loop for longer
than the Lease lasts. The other thread goes on for as long as the scheduling thread shows progress.
"""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Self, TypeVar

from moorage.scheduler import Scheduler

POLL_SECONDS = 0.05
LONGEST_STEP_SECONDS = 300.0
"""After this the heartbeat no longer counts, because a `plan` hook that loops for ever keeps it going."""

_T = TypeVar("_T")


class SchedulingThread:
    """Lets another thread call into the scheduling thread and watch its progress. The scheduling thread creates it."""

    def __init__(self) -> None:
        self.scheduler: Scheduler | None = None
        """The scheduler whose heartbeat counts as progress."""
        self._loop = asyncio.get_running_loop()
        self._awaited_since = math.inf
        """The time of the oldest `call` that has not run yet."""

    def call(self, function: Callable[[], _T]) -> asyncio.Future[_T]:
        """Run the function at the next turn of this thread's event loop, unless the future is cancelled first."""
        future: Future[_T] = Future()

        def run() -> None:
            self._awaited_since = math.inf
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)

        self._awaited_since = min(self._awaited_since, time.monotonic())
        self._loop.call_soon_threadsafe(run)
        return asyncio.wrap_future(future)

    async def makes_progress(self, seconds: float) -> bool:
        """Whether, within that time, the thread's event loop turns or its scheduler gets to another ask or hook."""
        deadline, before, turned = time.monotonic() + seconds, self._heartbeat(), self.call(lambda: None)
        is_overdue = time.monotonic() - self._awaited_since > LONGEST_STEP_SECONDS
        try:
            while not turned.done() and (is_overdue or self._heartbeat() == before):
                if time.monotonic() >= deadline:
                    return False
                await asyncio.wait([turned], timeout=POLL_SECONDS)
        finally:
            turned.cancel()
        return True

    def _heartbeat(self) -> int | None:
        scheduler = self.scheduler
        return None if scheduler is None else scheduler.heartbeat


class SideThread:
    """Inside `async with`, a thread with an event loop of its own."""

    async def __aenter__(self) -> Self:
        started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

        async def idle() -> None:
            started.set_result((asyncio.get_running_loop(), stop := asyncio.Event()))
            await stop.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(idle()), name="lease-and-probes", daemon=True)
        self._thread.start()
        self._loop, self._stop = started.result()
        return self

    async def __aexit__(self, *_error: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run the coroutine in the side thread. Cancelling this call cancels it."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    @asynccontextmanager
    async def hosting(self, manager: AbstractAsyncContextManager[_T]) -> AsyncIterator[_T]:
        """Enter and leave the context manager in the side thread."""
        stack = AsyncExitStack()
        try:
            yield await self.run(stack.enter_async_context(manager))
        finally:
            await self.run(stack.aclose())
