"""The realistic cluster in a `moorage.kube.Cluster`, timed by process CPU.

It uses only the public API, so that a release can run it too. Run as a module with a number of nodes, it loads the
cluster and prints the CPU seconds, the peak MiB and the place of the package as JSON.
"""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Concatenate, ParamSpec, TypeVar

import moorage
from benches.harness import own_process, peak_mib
from benches.workloads.realistic import Json, RealisticCluster, bound, pod_reference
from benches.workloads.steps import Step, Work, preemptor
from moorage import kube

ROUNDS = 10
ROUND_SECONDS = 1.0
"""A round ends early after this much CPU time, so that a slow build gives its figures too."""

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Cost:
    """The CPU seconds of some steps: in `schedule()` alone, and with every `apply` and `delete` as well."""

    steps: int = 0
    deciding: float = 0
    whole: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.steps + other.steps, self.deciding + other.deciding, self.whole + other.whole)

    @property
    def decision_ms(self) -> float:
        return 1000 * self.deciding / self.steps

    @property
    def step_ms(self) -> float:
        return 1000 * self.whole / self.steps


class Loaded:
    """A loaded cluster. The garbage collector is set as `moorage kube` sets it, so give it a process of its own."""

    def __init__(self, nodes: int) -> None:
        gc.set_threshold(50_000)
        self._workload = RealisticCluster(nodes)
        self._series: dict[Work, Iterator[Step]] = {}
        self._stuck: list[Json] = []
        self._generating = 0.0
        start = time.process_time()
        self._cluster = kube.load_cluster({"apiVersion": "v1", "kind": "List", "items": self._objects()})
        self.load_seconds = time.process_time() - start - self._generating
        gc.freeze()

    def run(self, work: Work, steps: int, seconds: float = float("inf")) -> Cost:
        """Take further steps of one kind. The very first of each kind is not timed."""
        if work not in self._series:
            self._series[work] = work(self._workload)
            self._take(next(self._series[work]))
        total, victims = Cost(), 0
        while total.steps < steps and total.whole < seconds:
            cost, evicted = self._take(next(self._series[work]))
            total, victims = total + cost, victims + evicted
        if work is preemptor and not victims:
            raise RuntimeError("the preemptors evicted nothing")
        return total

    def add_stuck(self, make: Callable[[RealisticCluster], list[Json]]) -> None:
        """Add pods that nothing can help, and have them tried once."""
        self._stuck = make(self._workload)
        for pod in self._stuck:
            self._cluster.apply(pod)
        if self._cluster.schedule():
            raise RuntimeError("a pod that fits no node led to a decision")

    def remove_stuck(self) -> None:
        while self._stuck:
            self._cluster.delete(self._stuck.pop())

    def _objects(self) -> Iterator[Json]:
        """The objects, a few at a time, so that neither their JSON nor the time to generate it is counted."""
        objects = self._workload.objects()
        while True:
            start = time.process_time()
            batch = list(islice(objects, 100))
            self._generating += time.process_time() - start
            if not batch:
                return
            yield from batch

    def _take(self, step: Step) -> tuple[Cost, int]:
        """Apply a step, evict the victims and report the pod as running. Returns the cost and the number of victims."""
        cluster, metadata = self._cluster, step.pod["metadata"]
        deciding, victims, start = 0.0, 0, time.process_time()
        for old in step.deleted:
            cluster.delete(old)
        for new in (*step.applied, step.pod):
            cluster.apply(new)
        key, placed = f"{metadata['namespace']}/{metadata['name']}", False
        while True:
            before = time.process_time()
            decisions = cluster.schedule()
            if not placed:
                deciding += time.process_time() - before
            if not decisions:
                break
            for decision in decisions:
                if decision.kind != "allocation":
                    cluster.delete(pod_reference(*str(decision.key).split("/")))
                    victims += 1
                elif decision.key == key:
                    cluster.apply(bound(step.pod, str(decision.node)))
                    placed = True
        if not placed:
            raise RuntimeError(f"{key} was not placed")
        return Cost(1, deciding, time.process_time() - start), victims


_loaded: Loaded


def _load(nodes: int) -> None:
    global _loaded
    _loaded = Loaded(nodes)


def _call(method: Callable[..., _Result], arguments: tuple[object, ...], keywords: dict[str, object]) -> _Result:
    return method(_loaded, *arguments, **keywords)


class Worker:
    """A `Loaded` in another process, so that clusters that are compared share neither a heap nor a cache."""

    def __init__(self, process: Executor) -> None:
        self._process = process

    def call(
        self,
        method: Callable[Concatenate[Loaded, _Parameters], _Result],
        *arguments: _Parameters.args,
        **keywords: _Parameters.kwargs,
    ) -> _Result:
        return self._process.submit(_call, method, arguments, keywords).result()


@contextmanager
def loaded(nodes: int) -> Iterator[Worker]:
    with own_process() as process:
        process.submit(_load, nodes).result()
        yield Worker(process)


def interleaved(workers: Sequence[Worker], work: Work, steps: int) -> list[Cost]:
    """The cost of the same work on each cluster. They take turns, so that background load affects all alike."""
    rounds, totals = min(ROUNDS, steps), [Cost() for _ in workers]
    for _ in range(rounds):
        for index, worker in enumerate(workers):
            totals[index] += worker.call(Loaded.run, work, steps // rounds, ROUND_SECONDS)
    return totals


if __name__ == "__main__":
    cluster = Loaded(int(sys.argv[1]))
    print(json.dumps({"seconds": cluster.load_seconds, "peak_mib": peak_mib(), "package": moorage.__file__}))
