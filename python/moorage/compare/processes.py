"""An executor for this machine's cores, in which a crash fails only the call that caused it."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Any, ParamSpec, TypeVar

from moorage.errors import MoorageError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class IsolatedProcessPool(Executor):
    """A `ProcessPoolExecutor` fails all its work when one process dies, so each worker is a pool of its own.

    Shutting down abandons the calls that still run.
    """

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._context = multiprocessing.get_context("spawn")
        self._worker_end, self._parent_end = self._context.Pipe(duplex=False)

    def submit(
        self, fn: Callable[Arguments, Returned], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Returned]:
        return self._threads.submit(self._call, fn, args, kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._parent_end.close()
        self._threads.shutdown()
        for pool in self._pools.values():
            pool.shutdown()
        self._worker_end.close()

    def _call(self, *call: object) -> Any:
        thread = threading.get_ident()
        if thread not in self._pools:
            self._pools[thread] = ProcessPoolExecutor(1, self._context, _start_worker, (self._worker_end,))
        try:
            # Unpickle inside the call, so that a class the worker cannot import raises instead of killing the worker.
            return self._pools[thread].submit(_unpickle_and_call, pickle.dumps(call)).result()
        except BrokenProcessPool:
            self._pools.pop(thread).shutdown()
            raise MoorageError("the worker process died: it crashed, was killed or ran out of memory") from None


def _unpickle_and_call(call: bytes) -> object:
    function, args, kwargs = pickle.loads(call)
    return function(*args, **kwargs)


def _start_worker(parent_pipe: Connection) -> None:
    """Make a worker ignore Ctrl-C, and exit as soon as the parent closes its end of the pipe or dies."""

    def follow_parent() -> None:
        wait([parent_pipe])
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
