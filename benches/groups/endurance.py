"""Churn with faults, for as long as `--churn-minutes` says."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from statistics import median

from benches.drivers.churn import GPUS, MACHINES, Churn, read_page
from benches.drivers.live import NEEDS_PROGRAMS
from benches.harness import Options, Row, at_most, skipped
from benches.peers.control_plane import ControlPlane

TITLE = f"Churn with kills, API restarts and 429s: two teams on {MACHINES * GPUS} GPUs, under the chart's account"

STEP_SECONDS = 0.5
THROTTLE_SECONDS = 2.5
PATIENCE_SECONDS = 120
NOTE = (
    "Leaders are killed in the first third of the run. One process then serves the rest, so that a leak would show: "
    "its memory in the last sixth is compared with that in the fourth."
)


def rows(options: Options) -> Iterator[Row]:
    if options.kube_bin is None:
        yield skipped("Nodes that differ from the ledger", NEEDS_PROGRAMS)
        return
    with ControlPlane() as plane:
        churn = Churn(plane)
        try:
            yield from _rows(churn, 60 * options.churn_minutes)
        finally:
            for replica in churn.replicas:
                replica.kill()
        logs = "".join(path.read_text() for path in plane.directory.glob("replica-*.log"))
        yield _none("Tracebacks in the logs", logs.count("Traceback"))


def _rows(churn: Churn, seconds: float) -> Iterator[Row]:
    counts, memory = churn.counts, list[tuple[float, float]]()

    def work_for(duration: float) -> None:
        end = time.monotonic() + duration
        while time.monotonic() < end:
            churn.step()
            with suppress(OSError):  # A standby has no page.
                read_page(churn.replicas[0].port, "/")
            memory.append((time.monotonic(), churn.replicas[0].resident_mib()))
            time.sleep(STEP_SECONDS)

    def kill_leader() -> None:
        if leader := next((each for each in churn.replicas if each.leads()), None):
            churn.step()  # The kill then comes amid the binds of new pods.
            churn.kill(leader)
            churn.start_replica()
            counts["kills"] += 1

    def restart_apiserver() -> None:
        _wait_until(lambda: all(each.has_started() for each in churn.replicas))
        churn.step()
        churn.restart_apiserver()
        counts["restarts"] += 1

    def throttle() -> None:
        churn.throttle(is_on=True)
        work_for(THROTTLE_SECONDS)
        churn.throttle(is_on=False)

    def run(faults: list[Callable[[], None]], until: float) -> None:
        for fault in cycle(faults):
            work_for(min(seconds / 12, 30, max(until - time.monotonic(), 0)))
            if time.monotonic() >= until:
                return
            fault()

    churn.start_replica()
    churn.start_replica()
    _wait_until(lambda: any(each.leads() for each in churn.replicas))
    start = time.monotonic()
    run([kill_leader, throttle, kill_leader, restart_apiserver], start + seconds / 3)
    _wait_until(lambda: all(each.has_started() for each in churn.replicas))
    churn.kill(min(churn.replicas, key=lambda each: each.leads()))
    run([throttle, restart_apiserver], start + seconds)
    [survivor] = churn.replicas

    def differences() -> int:
        churn.step(submits=False, ends=False)
        with suppress(OSError):
            return churn.ledger_differences(survivor)
        return MACHINES

    _wait_until(lambda: not differences())
    yield _none("Nodes that differ from the ledger at the end", differences())
    _wait_until(lambda: not churn.step(submits=False))
    yield _none("Jobs that never start once no more come", churn.step(submits=False))
    yield _none(f"Of {counts['snapshots']:,} lists of the pods, those that overcommit a node", counts["overcommitted"])
    early, late = (_median_near(memory, start + seconds * part / 12, seconds / 12) for part in (7, 11))
    row = at_most("Memory, late against early", late / early, 1.05, detail=f"{early:.1f} to {late:.1f} MiB")
    yield replace(row, note=NOTE)
    counts["429s"] += churn.throttled_requests(survivor)
    faults = f"{counts['kills']} kills, {counts['restarts']} restarts, {counts['429s']:,} answers of 429"
    yield Row("Faults", faults, "some of each", all(counts[it] for it in ("kills", "restarts", "429s")))
    yield Row(f"Jobs in {seconds / 60:g} minutes", f"{counts['finished']:,} finished, {counts['evicted']:,} evicted")


def _none(name: str, count: int) -> Row:
    return Row(name, f"{count:,}", "0", count == 0)


def _median_near(samples: list[tuple[float, float]], moment: float, within: float) -> float:
    """A restart of the API server may leave no sample in a short window, and then the nearest one serves."""
    nearest = min(samples, key=lambda sample: abs(sample[0] - moment))
    return median([value for at, value in samples if abs(at - moment) <= within] or [nearest[1]])


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(STEP_SECONDS)
