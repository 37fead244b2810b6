"""The CPU time of the whole scheduler process on the realistic cluster, against kube-scheduler's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from benches.drivers.live import NEEDS_PROGRAMS, LiveCluster, is_bound, is_nominated, is_unschedulable, serving
from benches.harness import Options, Row, share_of_peer, skipped
from benches.peers.bind_rate import kube_scheduler_command
from benches.peers.control_plane import free_ports
from benches.workloads import steps
from benches.workloads.realistic import SCHEDULER, Json, RealisticCluster

TITLE = "The realistic cluster, live: CPU time on 250 nodes, as a share of kube-scheduler's"

NODES = 250
BURST = 300
CHURN = 100
PREEMPTORS = 10
START_UP = "Start-up to the first bind"
NOTE = (
    "Each scheduler has a control plane of its own with the same objects. kube-scheduler samples nodes as it does by "
    "default. A phase after start-up lasts until the process is quiet, so that it includes the writing of events."
)


def rows(options: Options) -> Iterator[Row]:
    if options.kube_bin is None:
        yield skipped("CPU time in each phase", NEEDS_PROGRAMS)
        return
    theirs = _phases(options, lambda cluster: kube_scheduler_command(cluster.plane, SCHEDULER, 0, *free_ports(1)))
    ours = _phases(options, lambda cluster: cluster.moorage_command("--no-leader-elect"))
    for name, own in ours.items():
        limit, aim = (1.5, 1) if name == START_UP else (0.33, 0.1)
        detail = f"{own:,.2f} against {theirs[name]:,.2f} ms"
        yield replace(share_of_peer(name, own / theirs[name], limit, aim, detail), note=NOTE)


def _phases(options: Options, command: Callable[[LiveCluster], list[str]]) -> dict[str, float]:
    """A scheduler's CPU milliseconds for its start-up, and for each pod of the later phases."""
    workload = RealisticCluster(options.sized(NODES, least=30))
    restarts = steps.restarts(workload)
    with serving(workload) as cluster, cluster.scheduled_by(command(cluster)):

        def each_ms(work: Callable[[int], None], full_count: int) -> float:
            count = options.sized(full_count)
            cluster.wait_until_quiet()
            before = cluster.cpu_seconds()
            work(count)
            cluster.wait_until_quiet()
            return 1000 * (cluster.cpu_seconds() - before) / count

        def submit(pods: list[Json], until: Callable[[Json], bool]) -> None:
            for pod in pods:
                cluster.create(pod)
            cluster.wait_for(pods, until)

        def burst(count: int) -> None:
            submit([workload.replica(workload.any_deployment()) for _ in range(count)], is_bound)

        def churn(count: int) -> None:
            for step in islice(restarts, count):
                cluster.take(step)

        def preempt(count: int) -> None:
            for step in islice(steps.preemptor(workload), count):
                cluster.take(step, until=is_nominated)

        churn(1)
        figures = {START_UP: 1000 * cluster.cpu_seconds()}
        figures["A pod of any Deployment"] = each_ms(burst, BURST)
        figures["Churn in one Deployment"] = each_ms(churn, CHURN)
        submit(stuck := steps.misdirected_pods(workload), is_unschedulable)
        figures["Churn while ten pods with a priority fit no node"] = each_ms(churn, CHURN)
        for pod in stuck:
            cluster.delete(pod)
        figures["A preemptor, until it is nominated"] = each_ms(preempt, PREEMPTORS)
    return figures
