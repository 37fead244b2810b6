"""What a decision about a ResourceClaim costs, for whole GPUs, MIG partitions, shares and network devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benches.harness import Options, Row, cpu_timed, expect_placed
from moorage import kube

NODES = 500
GPUS = 8
PODS_PER_NODE = 4
TITLE = f"Devices: claims on {NODES} nodes of {GPUS} GPUs, in process"

_Object = dict[str, Any]
_DRIVER = "gpu.example.com"
# Each MIG profile of an A100: its compute slices, its memory slices, and where those may start.
_MIG = {"1g": (1, 1, range(7)), "2g": (2, 2, (0, 2, 4)), "3g": (3, 4, (0, 4)), "4g": (4, 4, (0,)), "7g": (7, 8, (0,))}
_NOTE = "A decision changes what every node can have of that pool, so each node is filtered again. It places 50 pods."


def _object(kind: str, name: str, spec: _Object) -> _Object:
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _slice(name: str, pool: str, slices: int = 1, **fields: object) -> _Object:
    spec = {"driver": _DRIVER, "pool": {"name": pool, "resourceSliceCount": slices}, **fields}
    return _object("ResourceSlice", name, spec)


def _counters(compute: int, memory: int, start: int) -> _Object:
    slices = {f"memory-slice-{index}": {"value": "1"} for index in range(start, start + memory)}
    return {"multiprocessors": {"value": str(14 * compute)}, "memory": {"value": f"{5 * memory}Gi"}, **slices}


def _whole(node: str, **fields: object) -> Iterator[_Object]:
    yield _slice(node, node, nodeName=node, devices=[{"name": f"gpu-{index}", **fields} for index in range(GPUS)])


def _shared(node: str) -> Iterator[_Object]:
    return _whole(node, allowMultipleAllocations=True, capacity={"memory": {"value": "40Gi"}})


def _partitioned(node: str) -> Iterator[_Object]:
    sets = [{"name": f"gpu-{index}", "counters": _counters(7, 8, 0)} for index in range(GPUS)]
    yield _slice(node, node, GPUS + 1, nodeName=node, sharedCounters=sets)
    for gpu in (each["name"] for each in sets):
        devices = [
            {
                "name": f"{gpu}-{profile}-{start}",
                "attributes": {"profile": {"string": profile}},
                "consumesCounters": [{"counterSet": gpu, "counters": _counters(compute, memory, start)}],
            }
            for profile, (compute, memory, starts) in _MIG.items()
            for start in starts
        ]
        yield _slice(f"{node}-{gpu}", node, GPUS + 1, nodeName=node, devices=devices)


def _on_the_network(node: str) -> Iterator[_Object]:
    if node == "node-0":
        yield _slice("fabric", "fabric", allNodes=True, devices=[{"name": f"link-{index}"} for index in range(128)])


def _decision_ms(slices: Callable[[str], Iterator[_Object]], wants: Sequence[_Object], nodes: int, pods: int) -> float:
    objects = [_object("DeviceClass", "gpu", {})]
    for name in (f"node-{index}" for index in range(nodes)):
        status = {"allocatable": {"cpu": 64, "memory": "512Gi", "pods": 110}}
        objects += [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}, *slices(name)]
    for index in range(pods):
        name, request = (
            f"pod-{index}",
            {"name": "gpu", "exactly": {"deviceClassName": "gpu", **wants[index % len(wants)]}},
        )
        containers = [{"name": "main", "resources": {"requests": {"cpu": 1}}}]
        spec = {"containers": containers, "resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}
        objects.append(_object("ResourceClaim", name, {"devices": {"requests": [request]}}))
        objects.append({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    cluster = kube.load_cluster(objects)
    return 1000 * cpu_timed(lambda: expect_placed(cluster.schedule(), pods)) / pods


def rows(options: Options) -> Iterator[Row]:
    nodes = options.sized(NODES)
    pods = PODS_PER_NODE * nodes
    whole = _decision_ms(_whole, [{}], nodes, pods)
    yield Row("A whole GPU", f"{whole:.2f} ms")
    profiles = [
        {"selectors": [{"cel": {"expression": f'device.attributes["{_DRIVER}"].profile == "{it}"'}}]} for it in _MIG
    ]
    amounts = [{"capacity": {"requests": {"memory": f"{size}Gi"}}} for size in (2, 5, 10, 20, 40)]
    for name, cost, note in (
        ("A MIG partition, of five profiles", _decision_ms(_partitioned, profiles, nodes, pods), ""),
        ("A share of a GPU's memory, of five sizes", _decision_ms(_shared, amounts, nodes, pods), ""),
        ("A device of a pool that all nodes reach", _decision_ms(_on_the_network, [{}], nodes, 50), _NOTE),
    ):
        yield Row(name, f"{cost / whole:,.1f}x ({cost:.2f} ms)", note=note)
