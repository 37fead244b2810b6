"""How the costs on the realistic cluster grow with its size, and with pods that nothing can help."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from benches.drivers.in_process import ROUND_SECONDS, Cost, Loaded, Worker, interleaved, loaded
from benches.harness import Options, Row, growth
from benches.workloads import steps
from benches.workloads.realistic import Json, RealisticCluster

TITLE = "The realistic cluster: from 500 nodes to 5,000, in process"
SHARES_MACHINE = True

NODES = 5000
CHANGES = 50
STUCK_ROUNDS = 4
NOTE = (
    "Each cost is the mean CPU time of a whole step: apply, delete and schedule(). A change touches as many pods at "
    "either size, and is timed with the pod that follows it, so that deferred work counts; it has that pod's limit."
)


def rows(options: Options) -> Iterator[Row]:
    few = options.sized(NODES // 10, least=30)
    with loaded(few) as small, loaded(10 * few) as large:
        for name, work in steps.PODS.items():
            before, after = interleaved([small, large], work, steps.sample_size(work, few))
            yield growth(name, before.step_ms, after.step_ms, 10 if work is steps.preemptor else 3)
        for name, work in steps.CHANGES.items():
            before, after = interleaved([small, large], work, options.sized(CHANGES))
            yield replace(growth(name, before.step_ms, after.step_ms, 3), note=NOTE)
        for name, make in (
            ("ten pods with a priority select no node", steps.misdirected_pods),
            ("fifty pods are larger than any node", steps.oversized_pods),
        ):
            before, after = _churn_beside(large, make, options.sized(CHANGES))
            yield growth(f"Churn on the large cluster while {name}", before.step_ms, after.step_ms, 1.5)


def _churn_beside(cluster: Worker, make: Callable[[RealisticCluster], list[Json]], count: int) -> tuple[Cost, Cost]:
    """The cost of churn in one Deployment without the stuck pods and with them, in turns."""
    without = beside = Cost()
    for _ in range(STUCK_ROUNDS):
        without += cluster.call(Loaded.run, steps.one_deployment, count, ROUND_SECONDS)
        cluster.call(Loaded.add_stuck, make)
        beside += cluster.call(Loaded.run, steps.one_deployment, count, ROUND_SECONDS)
        cluster.call(Loaded.remove_stuck)
    return without, beside
