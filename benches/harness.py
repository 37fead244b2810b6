"""Rows, and the ways of measuring that groups share."""

from __future__ import annotations

import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

REPEATS = 5


@dataclass(frozen=True)
class Options:
    """What the command line gave."""

    traces: Path | None
    kube_bin: Path | None = None


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is `None` where there is no target."""

    name: str
    measured: str
    target: str = ""
    met: bool | None = None
    note: str = ""


def at_most(name: str, value: float, limit: float, unit: str = "x", detail: str = "") -> Row:
    """A row whose value should not pass `limit`."""
    return Row(name, _shown(value, unit, detail), f"at most {limit:g}{unit}", value <= limit)


def at_least(name: str, value: float, limit: float, unit: str = "x", detail: str = "") -> Row:
    """A row whose value should reach `limit`."""
    return Row(name, _shown(value, unit, detail), f"at least {limit:g}{unit}", value >= limit)


def skipped(name: str, reason: str) -> Row:
    """A row that could not be measured."""
    return Row(name, f"skipped: {reason}")


def _shown(value: float, unit: str, detail: str) -> str:
    return f"{value:,.{0 if value >= 20 else 2}f}{unit}" + (f" ({detail})" if detail else "")


def timed(work: Callable[[], object]) -> float:
    """The seconds that one call takes."""
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def least(*measures: Callable[[], float], repeats: int = REPEATS) -> list[float]:
    """The least result of each measure. They take turns, so that a busy spell slows them alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [min(results) for results in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Usage:
    """What a whole command took."""

    seconds: float
    peak_mib: float
    cpu_seconds: float


def run_command(*arguments: str | Path) -> Usage:
    """Run `moorage` in a process of its own, from start-up to exit."""
    command = [sys.executable, "-m", "moorage", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    peak_mib = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Usage(seconds, peak_mib, usage.ru_utime + usage.ru_stime)
