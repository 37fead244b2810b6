"""Measure the cluster over time, in memory that does not grow with the run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from moorage._core import Decision, Gpu, Queue, Resources
from moorage.sim.metrics.fragmentation import Fragmentation
from moorage.sim.metrics.node_map import NodeMap
from moorage.sim.model import GPU, MILLI, Job, Machine, cpu_milli, demand_milli, percent, share_milli
from moorage.sim.result import NodeUse, Period, Use

MAX_PERIODS = 128


def queue_and_ancestors(path: str) -> Iterator[str]:
    """A queue and its ancestors, without the root."""
    while "." in path:
        yield path
        path = path.rpartition(".")[0]


def _milli(resources: Resources) -> dict[str, int]:
    return {name: round(amount * MILLI) for name, amount in resources.items()}


class _Gauge:
    """A value in thousandths, and its integral over time. A value that lasts no time does not count as a peak."""

    __slots__ = ("_area", "_peak", "_since", "level")

    def __init__(self) -> None:
        self.level = self._peak = 0
        self._area = self._since = 0.0

    def add(self, amount: int, now: float) -> None:
        if now > self._since:
            self._area += self.level * (now - self._since)
            self._since = now
            if self.level > self._peak:
                self._peak = self.level
        self.level += amount

    def area(self, now: float) -> float:
        return self._area + self.level * (now - self._since)

    def mean(self, now: float) -> float:
        return self.area(now) / now if now else self.level

    def peak(self) -> int:
        return max(self._peak, self.level)


class _Checkpoint(NamedTuple):
    """The integrals and the count of evictions from the start of the run up to `time`."""

    time: float
    used: Mapping[str, float]
    present: Mapping[str, float]
    waiting: float
    jobs_waiting: float
    fragmentation: float
    evictions: int
    job_evictions: int


class Meter:
    """Allocation, backlog and fragmentation, integrated over the time from the first change to the last.

    Mean percentages are of the nodes that were present, drained ones included.
    """

    def __init__(self, machines: Sequence[Machine], workload: Sequence[Job]) -> None:
        self.gpu_capacity = MILLI * sum(machine.gpus for machine in machines)
        self.waiting = self.evictions = 0
        """These two count members, and the next two count jobs."""
        self.jobs_waiting = self.job_evictions = 0
        self.seconds = 0.0
        self._capacity = Counter({GPU: self.gpu_capacity})
        for resources, count in Counter(machine.resources for machine in machines).items():
            self._capacity.update({name: amount * count for name, amount in _milli(resources).items()})
        self._cluster, self._present = self._gauges(), self._gauges()
        for name, gauge in self._present.items():
            gauge.add(self._capacity[name], 0.0)
        self._queues: defaultdict[str, dict[str, _Gauge]] = defaultdict(self._gauges)
        self._charges = lru_cache(4096)(self._charges_of)
        self._fragmentation = Fragmentation(machines, workload)
        self._nodes = NodeMap(machines)
        self._waiting_area = self._jobs_waiting_area = self._fragmentation_area = 0.0
        self._origin: float | None = None
        self._step = 1.0
        self._checkpoints = [self._checkpoint(0.0)]  # one at each multiple of the step

    @property
    def gpu(self) -> int:
        """The thousandths of a device that are allocated now."""
        return self._cluster[GPU].level

    def record_usage(
        self, resources: Resources, gpu: Gpu, allocations: Sequence[Decision], queue: str, sign: int = 1
    ) -> int:
        """Record that members of one size have started or, with `sign` -1, stopped. Returns the change in `gpu`."""
        charges, cpu, share, demand = self._charges(queue, resources, gpu)
        members, now = sign * len(allocations), self.seconds
        for gauge, amount in charges:
            gauge.add(members * amount, now)
        self._nodes.change(allocations, sign * cpu, sign * share, now)
        if self.gpu_capacity:
            for each in allocations:
                self._fragmentation.change(each.node or "", each.devices, sign * cpu, sign * share)
        return members * demand

    def record_node(self, machine: Machine, *, present: bool, now: float) -> None:
        """Record that a node has joined or left. Before the first arrival, this does not start the clock."""
        if self._origin is not None:
            self.advance_to(now)
        for name, amount in {**_milli(machine.resources), GPU: MILLI * machine.gpus}.items():
            self._present[name].add(amount if present else -amount, self.seconds)
        self._fragmentation.set_present(machine.name, present)

    def advance_to(self, now: float) -> None:
        """Integrate the current values up to `now`. Call this before changing them."""
        if self._origin is None:
            self._origin = now
        end = now - self._origin
        if (elapsed := end - self.seconds) <= 0:
            return
        while (time := len(self._checkpoints) * self._step) <= end:
            self._checkpoints.append(self._checkpoint(time))
            if len(self._checkpoints) > MAX_PERIODS:
                self._checkpoints, self._step = self._checkpoints[::2], self._step * 2
        self._waiting_area += elapsed * self.waiting
        self._jobs_waiting_area += elapsed * self.jobs_waiting
        if self.gpu_capacity:
            self._fragmentation_area += elapsed * self._fragmentation.milli()
        self.seconds = end

    def gpu_percent(self) -> float:
        """The share of all GPUs that was allocated."""
        return percent(self._cluster[GPU].mean(self.seconds), self._present[GPU].mean(self.seconds))

    def peak_gpu_percent(self) -> float:
        """The greatest share of all GPUs that was allocated."""
        return percent(self._cluster[GPU].peak(), self.gpu_capacity)

    def fragmentation_percent(self) -> float:
        """The share of all GPUs that was free but of no use to the typical job."""
        milli = self._fragmentation_area / self.seconds if self.seconds else self._fragmentation.milli()
        return percent(milli, self._present[GPU].mean(self.seconds))

    def utilisation_percent(self) -> dict[str, float]:
        """The allocated share of each resource other than GPUs."""
        return {
            name: percent(gauge.mean(self.seconds), self._present[name].mean(self.seconds))
            for name, gauge in self._cluster.items()
            if name != GPU
        }

    def queue_use(self, queue: Queue) -> dict[str, Use]:
        """The allocation of each of the cluster's resources to a queue and its descendants."""
        return {
            name: Use(
                round(gauge.mean(self.seconds) / MILLI, 3),
                gauge.peak() / MILLI,
                queue.guaranteed.get(name),
                queue.max.get(name),
            )
            for name, gauge in self._queues[queue.path].items()
            if self._capacity[name]
        }

    def node_map(self) -> list[NodeUse]:
        """What was allocated on the nodes and their devices."""
        return self._nodes.result(self.seconds)

    def timeline(self) -> list[Period]:
        """The run as periods of equal length, except that the last may be shorter."""
        checkpoints = [
            *(each for each in self._checkpoints if each.time < self.seconds),
            self._checkpoint(self.seconds),
        ]
        return [self._period(before, after) for before, after in pairwise(checkpoints)]

    def _gauges(self) -> dict[str, _Gauge]:
        return {name: _Gauge() for name in sorted(self._capacity)}

    def _charges_of(self, queue: str, resources: Resources, gpu: Gpu) -> tuple[list[tuple[_Gauge, int]], int, int, int]:
        """The gauges that a member counts in with the amount for each; its CPU; its share of a device, and of all."""
        amounts = {**_milli(resources), GPU: demand_milli(gpu)}
        scopes = [self._cluster, *(self._queues[path] for path in queue_and_ancestors(queue))]
        charges = [(gauges[name], amounts[name]) for gauges in scopes for name in gauges if amounts.get(name)]
        return charges, cpu_milli(resources), share_milli(gpu), demand_milli(gpu)

    def _checkpoint(self, time: float) -> _Checkpoint:
        elapsed = time - self.seconds
        return _Checkpoint(
            time,
            {name: gauge.area(time) for name, gauge in self._cluster.items()},
            {name: gauge.area(time) for name, gauge in self._present.items()},
            self._waiting_area + elapsed * self.waiting,
            self._jobs_waiting_area + elapsed * self.jobs_waiting,
            self._fragmentation_area + elapsed * self._fragmentation.milli(),
            self.evictions,
            self.job_evictions,
        )

    def _period(self, before: _Checkpoint, after: _Checkpoint) -> Period:
        length = after.time - before.time
        present = {name: area - before.present[name] for name, area in after.present.items()}
        used = {name: percent(area - before.used[name], present[name]) for name, area in after.used.items()}
        return Period(
            start=(self._origin or 0) + before.time,
            gpu_allocation_percent=used.pop(GPU),
            waiting=round((after.waiting - before.waiting) / length, 2),
            fragmentation_percent=percent(after.fragmentation - before.fragmentation, present[GPU]),
            utilisation_percent=used,
            evictions=after.evictions - before.evictions,
            jobs_waiting=round((after.jobs_waiting - before.jobs_waiting) / length, 2),
            job_evictions=after.job_evictions - before.job_evictions,
        )
