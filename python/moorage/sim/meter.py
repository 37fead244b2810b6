"""Measure the cluster over time, in memory that does not grow with the run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from moorage._core import Decision
from moorage.sim.fragmentation import Fragmentation
from moorage.sim.model import MILLI, Job, Machine, cpu_milli, share_milli
from moorage.sim.result import Period

MAX_PERIODS = 128


def percent(part: float, whole: float) -> float:
    """Rounded for a report; 0 if there is no whole."""
    return round(100 * part / whole, 4) if whole else 0.0


class Meter:
    """Levels, and their integrals over the time between the first change and the last."""

    def __init__(self, machines: Sequence[Machine], workload: Sequence[Job]) -> None:
        self.gpu_capacity = MILLI * sum(machine.gpus for machine in machines)
        self.gpu = 0
        self.peak_gpu = 0
        self.waiting = 0
        self.seconds = 0.0
        self._capacity: defaultdict[str, float] = defaultdict(float)
        for resources, count in Counter(machine.resources for machine in machines).items():
            for name, amount in resources.items():
                self._capacity[name] += amount * count
        self._used: defaultdict[str, float] = defaultdict(float)
        self._used_area: defaultdict[str, float] = defaultdict(float)
        self._fragmentation = Fragmentation(machines, workload)
        self._gpu_area = self._waiting_area = self._fragmentation_area = 0.0
        self._origin: float | None = None
        self._step = 1.0
        self._marks = [(0.0, 0.0)]  # the GPU and waiting areas at each multiple of the step

    def book(self, job: Job, allocation: Decision, sign: int = 1) -> None:
        """A job has started or, with `sign` -1, stopped."""
        for name, amount in job.resources.items():
            self._used[name] += sign * amount
        share, devices = sign * share_milli(job.gpu), allocation.devices
        self.gpu += share * len(devices)
        self.peak_gpu = max(self.peak_gpu, self.gpu)
        self._fragmentation.change(allocation.node or "", devices, sign * cpu_milli(job.resources), share)

    def move_to(self, now: float) -> None:
        """The levels have held until `now`."""
        if self._origin is None:
            self._origin = now
        end = now - self._origin
        if (elapsed := end - self.seconds) <= 0:
            return
        while (mark := len(self._marks) * self._step) <= end:
            part = mark - self.seconds
            self._marks.append((self._gpu_area + part * self.gpu, self._waiting_area + part * self.waiting))
            if len(self._marks) > MAX_PERIODS:
                self._marks, self._step = self._marks[::2], self._step * 2
        self._gpu_area += elapsed * self.gpu
        self._waiting_area += elapsed * self.waiting
        self._fragmentation_area += elapsed * self._fragmentation.milli()
        for name, amount in self._used.items():
            self._used_area[name] += elapsed * amount
        self.seconds = end

    def gpu_percent(self) -> float:
        """The share of all GPUs that was allocated."""
        return percent(self._mean(self._gpu_area, self.gpu), self.gpu_capacity)

    def fragmentation_percent(self) -> float:
        """The share of all GPUs that was free but of no use to the typical job."""
        return percent(self._mean(self._fragmentation_area, self._fragmentation.milli()), self.gpu_capacity)

    def utilisation_percent(self) -> dict[str, float]:
        """The share of each resource that was allocated."""
        return {
            name: percent(self._mean(self._used_area[name], self._used[name]), capacity)
            for name, capacity in sorted(self._capacity.items())
        }

    def timeline(self) -> list[Period]:
        """Periods of equal length but for the last, which may be shorter."""
        marks = [(index * self._step, *areas) for index, areas in enumerate(self._marks)]
        marks.append((self.seconds, self._gpu_area, self._waiting_area))
        return [
            Period(
                (self._origin or 0) + start,
                percent((gpu - gpu_before) / (end - start), self.gpu_capacity),
                round((waiting - waiting_before) / (end - start), 2),
            )
            for (start, gpu_before, waiting_before), (end, gpu, waiting) in pairwise(marks)
            if end > start
        ]

    def _mean(self, area: float, level: float) -> float:
        return area / self.seconds if self.seconds else level
