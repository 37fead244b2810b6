"""Whether a pod costs more in a process that has placed thousands of others."""

from collections.abc import Iterator
from dataclasses import replace

from benches.drivers.in_process import Loaded, interleaved, loaded
from benches.harness import Options, Row, growth
from benches.workloads import steps

TITLE = "The realistic cluster: 1,000 nodes, freshly loaded and after 3,000 other pods"
SHARES_MACHINE = True

NODES = 1000
HISTORY: dict[steps.Work, int] = {steps.any_deployment: 2000, steps.new_replica_set: 500, steps.stateful_set: 500}
LIMIT = 1.25
NOTE = (
    "For each kind a new process loads the objects that the old one has by then, and the two take turns at the same "
    "steps. No cost should grow; the limit allows for the noise of timing."
)


def rows(options: Options) -> Iterator[Row]:
    nodes = options.sized(NODES, least=30)
    with loaded(nodes) as old:
        for work, count in HISTORY.items():
            old.call(Loaded.run, work, options.sized(count))
        for name, work in steps.PODS.items():
            with loaded(nodes, old.call(Loaded.snapshot)) as fresh:
                before, after = interleaved([fresh, old], work, steps.sample_size(work, nodes))
            row = growth(name, before.step_ms, after.step_ms, LIMIT)
            victims = f", for {before.victims} and {after.victims} victims" if work is steps.preemptor else ""
            yield replace(row, measured=row.measured + victims, note=NOTE)
