"""The rows of the results table, and the measuring helpers that the groups share."""

from __future__ import annotations

import gc
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from moorage import Decision

REPEATS = 5


@dataclass(frozen=True)
class Options:
    """The command-line options."""

    traces: Path | None
    kube_bin: Path | None = None
    yunikorn: Path | None = None
    release: Path | None = None
    jobs: int = 1
    scale: float = 1
    churn_minutes: float = 1.25
    scratch: Path | None = None
    """A folder that the groups of one run share."""

    def sized(self, count: int, least: int = 1) -> int:
        """A workload's size under `--scale`."""
        return max(least, round(count * self.scale))


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is `None` where there is no target."""

    name: str
    measured: str
    target: str = ""
    met: bool | None = None
    note: str = ""
    aim: str = ""
    """A stretch goal beyond the target. The rows that have one are listed again at the end."""


def at_most(name: str, value: float, limit: float, unit: str = "x", detail: str = "") -> Row:
    """A row whose value should not pass `limit`."""
    return Row(name, _shown(value, unit, detail), f"at most {limit:,g}{unit}", value <= limit)


def at_least(name: str, value: float, limit: float, unit: str = "x", detail: str = "") -> Row:
    """A row whose value should reach `limit`."""
    return Row(name, _shown(value, unit, detail), f"at least {limit:,g}{unit}", value >= limit)


def against_peer(name: str, ratio: float, target: int, aim: int, detail: str) -> Row:
    """A row that compares moorage with another scheduler. It is repeated in the last table."""
    return replace(at_least(name, ratio, target, detail=detail), aim=f"{aim:,}x, {'met' if ratio >= aim else 'missed'}")


def share_of_peer(name: str, share: float, limit: float, aim: float, detail: str) -> Row:
    """Like `against_peer`, for a cost as a share of the other scheduler's."""
    return replace(at_most(name, share, limit, detail=detail), aim=f"{aim:g}x, {'met' if share <= aim else 'missed'}")


def growth(name: str, before_ms: float, after_ms: float, limit: float) -> Row:
    """A row for a cost that should grow by at most `limit` times."""
    return at_most(name, after_ms / before_ms, limit, detail=f"{before_ms:,.3f} to {after_ms:,.3f} ms")


def skipped(name: str, reason: str) -> Row:
    """A row that could not be measured."""
    return Row(name, f"skipped: {reason}")


def _shown(value: float, unit: str, detail: str) -> str:
    return f"{value:,.{0 if value >= 20 else 2}f}{unit}" + (f" ({detail})" if detail else "")


def expect_placed(decisions: Iterable[Decision], count: int) -> None:
    """Fail the benchmark unless exactly `count` asks were placed."""
    if (placed := sum(decision.kind == "allocation" for decision in decisions)) != count:
        raise RuntimeError(f"{placed} asks were placed, not {count}")


def timed(work: Callable[[], object]) -> float:
    """The seconds that one call takes."""
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cpu_timed(work: Callable[[], object]) -> float:
    """The CPU seconds that one call takes. A pause of the process, or another group beside it, does not count."""
    start = time.process_time()
    work()
    return time.process_time() - start


def own_process() -> ProcessPoolExecutor:
    """An executor with one new process, which inherits none of this one's memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def least(*measures: Callable[[], float], repeats: int = REPEATS, seconds: float = float("inf")) -> list[float]:
    """The minimum result of each measure. The measures are interleaved, so that load affects all alike.

    No further round starts after `seconds` of CPU time.
    """
    rounds: list[list[float]] = []
    start = time.process_time()
    while len(rounds) < repeats and time.process_time() - start < seconds:
        rounds.append([measure() for measure in measures])
    return [min(results) for results in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Usage:
    """The time and memory that a whole process used, and its output."""

    seconds: float
    peak_mib: float
    """An upper bound, because a child's peak starts at the memory of the benchmark process that started it."""
    cpu_seconds: float
    output: bytes


def run_command(*arguments: str | Path, checkout: Path | None = None) -> Usage:
    """Run `moorage` in a process of its own, from start-up to exit."""
    return run_python("-m", "moorage", *arguments, checkout=checkout)


def run_python(*arguments: str | Path, checkout: Path | None = None) -> Usage:
    """Run Python at the root of this checkout, with the package of another `checkout` if one is given.

    Bytecode caching is on, as it is for an installed package.
    """
    command = [sys.executable, *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if checkout is not None:
        environment["PYTHONPATH"] = str(checkout / "python")
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1], env=environment) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Usage(seconds, peak, usage.ru_utime + usage.ru_stime, output)


def peak_mib() -> float:
    """This process's peak resident memory so far, on Linux. `ru_maxrss` would include its parent's peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024
