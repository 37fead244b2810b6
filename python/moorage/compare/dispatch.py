"""Run trials in this process, on this machine's cores, on Dask, or on any other executor."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from moorage.compare.processes import IsolatedProcessPool, core_count
from moorage.compare.trial import Inputs, Outcome, Trial, run_trial
from moorage.errors import InputError, MoorageError
from moorage.extras import require

if TYPE_CHECKING:
    from distributed import Client

Key = TypeVar("Key")

CONNECT_SECONDS = 10


def run_trials(
    shared: Inputs,
    trials: Mapping[Key, Trial],
    workers: int | None,
    dask: str | Client | None,
    executor: Executor | None,
) -> Generator[tuple[Key, Outcome], None, None]:
    """The outcomes, as they come in. Closing the generator cancels the rest."""
    if not trials:
        return
    inputs = shared.dump()
    if executor is not None:
        yield from _gather(executor, inputs, trials)
    elif dask is not None:
        with _connected(dask) as client:
            # Submitted as a task, the inputs are sent once and, unlike scattered data, survive the loss of a worker.
            remote_inputs = client.submit(bytes, inputs, pure=False)
            yield from _gather(client.get_executor(pure=False), remote_inputs, trials)
    elif workers == 1:
        yield from ((key, run_trial(inputs, trial)) for key, trial in trials.items())
    else:
        with IsolatedProcessPool(workers or core_count()) as processes:
            yield from _gather(processes, inputs, trials)


def _gather(executor: Executor, inputs: Any, trials: Mapping[Key, Trial]) -> Iterator[tuple[Key, Outcome]]:
    futures = {}
    try:
        for key, trial in trials.items():
            futures[executor.submit(run_trial, inputs, trial)] = key
        for future in as_completed(futures):
            if future.cancelled():
                outcome = Outcome(error="the run was cancelled, or the connection to its worker was lost")
            elif error := future.exception():
                kind = "" if isinstance(error, MoorageError) else f"{type(error).__name__}: "
                outcome = Outcome(error=f"{kind}{error}")
            else:
                outcome = future.result()
            yield futures[future], outcome
    finally:
        for future in futures:
            future.cancel()


@contextmanager
def _connected(dask: str | Client) -> Iterator[Any]:
    if not isinstance(dask, str):
        yield dask
        return
    require("dask", "--dask", "distributed")
    distributed = import_module("distributed")
    try:
        distributed.comm.resolve_address(dask)  # a client with a malformed address takes 20 s to close
        client = distributed.Client(dask, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {dask!r}: {error}") from None
    with client:
        if not client.nthreads():
            warnings.warn(f"the Dask scheduler at {dask} has no workers; waiting for one", stacklevel=1)
        yield client
