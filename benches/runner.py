"""Run the groups, each in a process of its own, so that one's failure or memory does not reach another."""

import pkgutil
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from benches import groups
from benches.harness import Options, Row, own_process

NAMES = [module.name for module in pkgutil.iter_modules(groups.__path__)]
_LONGEST = "large_simulation"


@dataclass(frozen=True)
class Outcome:
    """What a group measured. One that failed keeps the rows that it had by then."""

    name: str
    title: str
    rows: list[Row]
    seconds: float
    failure: str


def run(names: Sequence[str], options: Options) -> Iterator[Outcome]:
    """Yield each group as it ends. Those that declare `SHARES_MACHINE` come first, `options.jobs` at a time."""
    sharing = [name for name in names if getattr(_group(name), "SHARES_MACHINE", False)]
    # With the longest group first, the others run beside it and no core idles at the end.
    sharing.sort(key=lambda name: name != _LONGEST)
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for done in as_completed([pool.submit(_outcome, name, options) for name in sharing]):
            yield done.result()
    finally:
        pool.shutdown(cancel_futures=True)
    yield from (_outcome(name, options) for name in names if name not in sharing)


def _group(name: str) -> ModuleType:
    return import_module(f"{groups.__name__}.{name}")


def _outcome(name: str, options: Options) -> Outcome:
    start = time.monotonic()
    with own_process() as process:
        try:
            rows, failure = process.submit(_measure, name, options).result()
        except BrokenExecutor:
            rows, failure = [], "Its process ended abruptly."
    return Outcome(name, _group(name).TITLE, rows, time.monotonic() - start, failure)


def _measure(name: str, options: Options) -> tuple[list[Row], str]:
    rows: list[Row] = []
    try:
        for row in _group(name).rows(options):
            rows.append(row)
    except Exception:
        return rows, traceback.format_exc()
    return rows, ""
