"""Whether `moorage kube` starts on a large cluster and binds, without losing its Lease."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from benches.drivers.live import NEEDS_PROGRAMS, PATIENCE_SECONDS, LiveCluster, is_bound, serving
from benches.harness import Options, Row, at_least, at_most, skipped
from benches.peers.bind_rate import group_usage
from benches.workloads.realistic import SCHEDULER, SYSTEM, Json, RealisticCluster, manifest

TITLE = "The realistic cluster, live: starting on 5,000 nodes and 50,000 running pods under the default Lease"

NODES = 5000
REPLICAS_A_NODE = 4
PENDING = 200
RENEW_DEADLINE_SECONDS = 10
"""The leader stops writing after two thirds of the default Lease of 15 s."""
NOTE = "The Lease is followed from the scheduler's start until its first renewal after the last bind."

_LEASE = manifest("coordination.k8s.io/v1", "Lease", SCHEDULER, SYSTEM)


def rows(options: Options) -> Iterator[Row]:
    if options.kube_bin is None:
        yield skipped("Binding under the Lease", NEEDS_PROGRAMS)
        return
    workload = RealisticCluster(options.sized(NODES, least=30), REPLICAS_A_NODE)
    with serving(workload) as cluster:
        pods = [workload.replica(workload.any_deployment()) for _ in range(options.sized(PENDING))]
        for pod in pods:
            cluster.create(pod)
        with cluster.scheduled_by(cluster.moorage_command()) as scheduler:
            binds, renewals = _follow(cluster, pods)
            cpu, peak = group_usage(scheduler.pid)
        losses = cluster.log.read_text().count("the lease is lost")
    detail = f"beside {workload.running_pods:,} that run"
    yield replace(at_least("Pending pods that were bound", len(binds), len(pods), "", detail), note=NOTE)
    yield at_most("Times that the Lease was lost", losses, 0, "")
    longest = max((later - earlier for earlier, later in pairwise(renewals)), default=float("inf"))
    yield at_most("The longest time between renewals", longest, RENEW_DEADLINE_SECONDS, " s")
    if binds:
        yield Row("Seconds to the first bind, and to the last", f"{binds[0]:.1f}, {binds[-1]:.1f}")
    yield Row("CPU time and peak memory", f"{cpu:.1f} s, {peak:,.0f} MiB")


def _follow(cluster: LiveCluster, pods: list[Json]) -> tuple[list[float], list[float]]:
    """The seconds after which each pod was seen bound, and the times at which the Lease was renewed."""
    binds: list[float] = []
    renewals: list[float] = []
    start, last_bind = time.time(), float("inf")
    while not (renewals and renewals[-1] > last_bind):
        if time.time() - start > PATIENCE_SECONDS:
            return binds, [*renewals, time.time()]  # A renewal that is still awaited counts too.
        cluster.check_scheduler()
        if lease := cluster.get(_LEASE):
            renewed = datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()
            if renewed not in renewals:
                renewals.append(renewed)
        if len(binds) < len(pods) and (pod := cluster.get(pods[len(binds)])) and is_bound(pod):
            binds.append(time.time() - start)
            if len(binds) == len(pods):
                last_bind = time.time()
        else:
            time.sleep(0.2)
    return binds, renewals
