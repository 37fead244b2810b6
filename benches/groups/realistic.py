"""How long a decision takes on the realistic cluster, against kube-scheduler's own timing of the same steps."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from benches.drivers.in_process import interleaved, loaded
from benches.drivers.live import LiveCluster, is_nominated, serving
from benches.harness import Options, Row, against_peer
from benches.peers.bind_rate import AlgorithmTime, algorithm_time, kube_scheduler_command
from benches.peers.control_plane import free_ports
from benches.workloads.realistic import SCHEDULER, RealisticCluster
from benches.workloads.steps import PODS, Step, preemptor, sample_size

TITLE = "The realistic cluster: a decision on 1,000 nodes with 30,000 pods, in process"

NODES = 1000
NOTE = (
    "kube-scheduler's time is its scheduling_algorithm_duration_seconds with every node scored; for a preemptor, that "
    "of the one attempt that finds the victims. moorage's is the CPU time of each schedule() until the pod is placed. "
    "The whole step adds every apply and delete. Both are means, without the first pod of each kind."
)


def peer_ms(nodes: int) -> dict[str, float]:
    """kube-scheduler's milliseconds for each kind of pod."""
    workload, figures = RealisticCluster(nodes), {}
    with serving(workload) as cluster:
        (port,) = free_ports(1)
        spent = partial(algorithm_time, cluster.plane, port)
        with cluster.scheduled_by(kube_scheduler_command(cluster.plane, SCHEDULER, 100, port)):
            for name, work in PODS.items():
                steps = islice(work(workload), 1 + sample_size(work, nodes))
                figures[name] = 1000 * (_preempting if work is preemptor else _placing)(cluster, steps, spent)
    return figures


def _placing(cluster: LiveCluster, steps: Iterator[Step], spent: Callable[[], AlgorithmTime]) -> float:
    cluster.take(next(steps))
    before = spent()
    for step in steps:
        cluster.take(step)
    after = spent()
    return (after.seconds - before.seconds) / (after.attempts - before.attempts)


def _preempting(cluster: LiveCluster, steps: Iterator[Step], spent: Callable[[], AlgorithmTime]) -> float:
    """No kubelet ends the victims, so each preemptor is deleted once nominated. One that was retried is left out."""
    samples = []
    for number, step in enumerate(steps):
        before = spent()
        cluster.take(step, until=is_nominated)
        after = spent()
        cluster.delete(step.pod)
        if number and after.attempts == before.attempts + 1:
            samples.append(after.seconds - before.seconds)
    return statistics.fmean(samples)


def rows(options: Options) -> Iterator[Row]:
    nodes = options.sized(NODES, least=30)
    theirs = peer_ms(nodes) if options.kube_bin else None
    with loaded(nodes) as cluster:
        for name, work in PODS.items():
            (own,) = interleaved([cluster], work, sample_size(work, nodes))
            decision, whole = f"{own.decision_ms:.3f} ms", f"the whole step {own.step_ms:.3f} ms"
            if theirs is None:
                yield Row(name, f"{decision}; {whole}; no peer without --kube-bin")
                continue
            target, aim = (5, 50) if work is preemptor else (20, 100)
            detail = f"{decision} against {theirs[name]:.1f} ms; {whole}"
            yield replace(against_peer(name, theirs[name] / own.decision_ms, target, aim, detail), note=NOTE)
