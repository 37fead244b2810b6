"""What the live page costs the pods that are bound while people look at it."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import mean, median
from threading import Event

from benches.drivers.churn import read_page
from benches.drivers.live import NEEDS_PROGRAMS, PATIENCE_SECONDS, LiveCluster, is_bound, stored_entry
from benches.harness import Options, Row, at_most, skipped
from benches.peers.bind_rate import PODS, Json, make_node, make_pod
from benches.peers.control_plane import ControlPlane, free_ports
from benches.workloads.realistic import SCHEDULER

TITLE = "The live page: 5,000 nodes, 20,000 running pods and 2,000 that wait"

NODES, RUNNING, WAITING = 5000, 20_000, 2000
VIEWERS = 2
ROUNDS, ROUND_SECONDS = 4, 5
NOTE = "Each viewer asks without a pause for another waiting pod's explanation, which is the page at its most costly."


def rows(options: Options) -> Iterator[Row]:
    if options.kube_bin is None:
        yield skipped("Time to a bind", NEEDS_PROGRAMS)
        return
    waiting, [port], numbers = options.sized(WAITING), free_ports(1), count()
    with ControlPlane(stored=map(stored_entry, _objects(options)), timeout=PATIENCE_SECONDS) as plane:
        cluster, is_over = LiveCluster(plane), Event()
        watch = plane.client(PATIENCE_SECONDS).open(
            "GET", f"{PODS}?watch=true&resourceVersion=0&labelSelector=app%3Dnew"
        )
        changes = (json.loads(line)["object"] for line in watch)

        def bind_seconds() -> float:
            start, name = time.monotonic(), f"new-{next(numbers)}"
            cluster.create(_pod(name, app="new"))
            next(pod for pod in changes if pod["metadata"]["name"] == name and is_bound(pod))
            seconds = time.monotonic() - start
            time.sleep(0.1)  # Pods that keep coming are gathered into batches, which would hide a delay.
            return seconds

        def one_round() -> list[float]:
            end = time.monotonic() + ROUND_SECONDS
            return [bind_seconds() for _ in iter(lambda: time.monotonic() < end, False)]

        def view() -> None:
            while not is_over.is_set():
                read_page(port, f"/?pod=default/waiting-{next(numbers) % waiting}")

        with cluster.scheduled_by(cluster.moorage_command("--no-leader-elect", f"--listen={port}")):
            bind_seconds()
            read_page(port, "/?rack=r0")  # The first request imports the page's code.
            time.sleep(5)
            start, size = time.monotonic(), len(read_page(port, "/"))
            yield at_most("The whole page", time.monotonic() - start, 1, " s", f"{size / 1024:,.0f} KiB")
            alone, watched = list[float](), list[float]()
            for _ in range(ROUNDS):
                alone += one_round()
                is_over.clear()
                with ThreadPoolExecutor(VIEWERS) as pool:
                    viewers = [pool.submit(view) for _ in range(VIEWERS)]
                    try:
                        watched += one_round()
                    finally:
                        is_over.set()
                for viewer in viewers:
                    viewer.result()
    for name, figure, limit in (("Median", median, 1.2), ("Mean", mean, 1.5)):
        detail = f"{1000 * figure(watched):.0f} against {1000 * figure(alone):.0f} ms"
        yield at_most(f"{name} time to a bind, with viewers", figure(watched) / figure(alone), limit, detail=detail)
    yield Row("Longest time to a bind", f"{1000 * max(watched):.0f} against {1000 * max(alone):.0f} ms", note=NOTE)


def _objects(options: Options) -> Iterator[Json]:
    nodes = options.sized(NODES)
    for number in range(nodes):
        node: Json = make_node(number, "basic")[0] | {"apiVersion": "v1", "kind": "Node"}
        node["metadata"]["labels"]["rack"] = f"r{number // 20}"
        node["status"]["allocatable"]["nvidia.com/gpu"] = "8"
        yield node
    for number in range(options.sized(RUNNING)):
        pod = _pod(f"running-{number}", gpus=2)
        pod["spec"]["nodeName"] = f"node-{number % nodes:05}"
        pod["metadata"]["annotations"] = {"moorage/duration": str(10**8 + number)}
        yield pod
    yield from (_pod(f"waiting-{number}", gpus=8) for number in range(options.sized(WAITING)))


def _pod(name: str, gpus: int = 0, app: str = "old") -> Json:
    pod: Json = make_pod(0, 0, SCHEDULER)[0] | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"] |= {"name": name, "namespace": "default", "labels": {"app": app}}
    if gpus:
        resources = pod["spec"]["containers"][0]["resources"]
        resources["limits"] = {"nvidia.com/gpu": str(gpus)}
        resources["requests"] |= resources["limits"]
    return pod
