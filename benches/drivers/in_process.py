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
from dataclasses import astuple, dataclass
from itertools import islice
from operator import add
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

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
    victims: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(add, astuple(self), astuple(other)))

    @property
    def decision_ms(self) -> float:
        return 1000 * self.deciding / self.steps

    @property
    def step_ms(self) -> float:
        return 1000 * self.whole / self.steps


class Snapshot(NamedTuple):
    """What another process needs to load the objects that a cluster now has, and to take the same steps next."""

    workload: RealisticCluster
    changes: dict[str, str | None]
    """The JSON text of each object that has changed since loading, or None if it is deleted."""


class Loaded:
    """A loaded cluster. The garbage collector is set as `moorage kube` sets it, so give it a process of its own."""

    def __init__(self, nodes: int, snapshot: Snapshot | None = None) -> None:
        gc.set_threshold(50_000)
        self._workload, self._changes = snapshot or Snapshot(RealisticCluster(nodes), {})
        objects = (
            _with_changes(RealisticCluster(nodes).objects(), self._changes) if snapshot else self._workload.objects()
        )
        self._series: dict[Work, Iterator[Step]] = {}
        self._stuck: list[Json] = []
        self._generating = 0.0
        start = time.process_time()
        self._cluster = kube.load_cluster({"apiVersion": "v1", "kind": "List", "items": self._untimed(objects)})
        self.load_seconds = time.process_time() - start - self._generating
        gc.freeze()

    def run(self, work: Work, steps: int, seconds: float = float("inf")) -> Cost:
        """Take further steps of one kind. The very first of each kind is not timed."""
        if work not in self._series:
            self._series[work] = work(self._workload)
            self._take(next(self._series[work]))
        total = Cost()
        while total.steps < steps and total.whole < seconds:
            total += self._take(next(self._series[work]))
        if work is preemptor and not total.victims:
            raise RuntimeError("the preemptors evicted nothing")
        return total

    def snapshot(self) -> Snapshot:
        """Each kind of work starts its series anew after this, as it does in a process that loads the snapshot."""
        self._series.clear()
        # A young collection comes every few thousand steps at any age, and takes as long as 50. A new process starts a
        # whole interval away from its first, so this one must too, or only its sample could hold one.
        gc.collect(0)
        return Snapshot(self._workload, self._changes)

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

    def _untimed(self, objects: Iterator[Json]) -> Iterator[Json]:
        """The objects, a few at a time, so that neither their JSON nor the time to generate it is counted."""
        while True:
            start = time.process_time()
            batch = list(islice(objects, 100))
            self._generating += time.process_time() - start
            if not batch:
                return
            yield from batch

    def _take(self, step: Step) -> Cost:
        """Apply a step, evict the victims and report the pod as running."""
        cluster, metadata = self._cluster, step.pod["metadata"]
        victims: list[Json] = []
        deciding, start = 0.0, time.process_time()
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
                    victims.append(pod_reference(*str(decision.key).split("/")))
                    cluster.delete(victims[-1])
                elif decision.key == key:
                    cluster.apply(running := bound(step.pod, str(decision.node)))
                    placed = True
        if not placed:
            raise RuntimeError(f"{key} was not placed")
        cost = Cost(1, deciding, time.process_time() - start, len(victims))
        self._changes |= {_identity(old): None for old in (*step.deleted, *victims)}
        self._changes |= {_identity(new): json.dumps(new) for new in (*step.applied, running)}
        return cost


def _identity(item: Json) -> str:
    return f"{item['kind']}/{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


def _with_changes(objects: Iterator[Json], changes: dict[str, str | None]) -> Iterator[Json]:
    yield from (item for item in objects if _identity(item) not in changes)
    yield from (json.loads(text) for text in changes.values() if text)


_loaded: Loaded


def _load(nodes: int, snapshot: Snapshot | None) -> None:
    global _loaded
    _loaded = Loaded(nodes, snapshot)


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
def loaded(nodes: int, snapshot: Snapshot | None = None) -> Iterator[Worker]:
    with own_process() as process:
        process.submit(_load, nodes, snapshot).result()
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
