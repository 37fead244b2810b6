"""A shadow's recording of a generated day on the realistic cluster.

Half of the new pods replace a Deployment's pod, as in a rollout. The rest are Jobs of 1 to 8 pods that run for 1 to 60
minutes, and a fifth of those are gangs. Each pod is recorded as pending, bound, running, ending and deleted.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path

from benches.workloads.realistic import CREATED, Json, RealisticCluster, Size
from moorage.kube.api.objects import KubeObject, decode
from moorage.kube.live.recorder import Recorder
from moorage.kube.recording.session import ClusterOptions

DAY = 86_400.0
START = datetime.fromisoformat(CREATED).timestamp() + 60

_Event = tuple[float, str, KubeObject]


def write_day(folder: Path, nodes: int, pods: int, seconds: float = DAY) -> int:
    """Record this many new pods in a new folder. Returns the number of changes."""
    folder.mkdir()
    cluster, recorder = RealisticCluster(nodes), Recorder(folder, "shadow")
    recorder.begin(ClusterOptions(None, (), "*"), None)
    replicas: list[tuple[int, Json]] = []
    for each in cluster.objects():
        recorder.write("listed", decode(each))
        if (app := each["metadata"].get("labels", {}).get("pod-template-hash")) and each["kind"] == "Pod":
            replicas.append((int(app[1:].partition("x")[0]), each))
    recorder.write("start", START)
    events = sorted(_events(cluster, replicas, pods, seconds), key=itemgetter(0))
    for time, step, changed in events:
        recorder.write(step, changed)
        recorder.write("schedule", START + time)
    recorder.close()
    return len(events)


def _events(cluster: RealisticCluster, replicas: list[tuple[int, Json]], pods: int, seconds: float) -> Iterator[_Event]:
    draw, made = cluster.random, 0
    while made < pods:
        now, members = seconds * made / pods, draw.choice((1, 1, 1, 2, 4, 8))
        for _ in range(members):
            number, old = replicas[index := draw.randrange(len(replicas))]
            *events, running = _start(cluster, cluster.replica(number), now)
            replicas[index] = number, running
            leaving = _with(old, metadata={"deletionTimestamp": _stamp(now + 32)})
            yield from (*events, _event(now + 2, "apply", leaving), _event(now + 12, "delete", leaving))
        run, name, is_gang = 60 * 60 ** draw.random(), f"job{made}", members > 1 and draw.random() < 0.2
        for member in range(members):
            size, labels = Size("2", "4Gi"), {"job-name": name}
            pod = cluster.pod(
                f"{name}-{member}", cluster.namespace(made), labels, owner=("Job", name), image="j", size=size
            )
            pod["metadata"]["ownerReferences"][0]["apiVersion"] = "batch/v1"
            pod["metadata"]["annotations"] = _gang(name, members) if is_gang else {}
            *events, running = _start(cluster, pod, now)
            done = _with(running, status={"phase": "Succeeded"})
            yield from (*events, _event(now + run, "apply", done), _event(now + run + 300, "delete", done))
        made += 2 * members


def _start(cluster: RealisticCluster, pod: Json, now: float) -> tuple[_Event, _Event, _Event, Json]:
    """The changes until a pod runs, and then the pod."""
    pending = _with(pod, metadata={"creationTimestamp": _stamp(now)})
    bound = _with(pending, spec={"nodeName": f"n{cluster.random.randrange(cluster.nodes)}"})
    running = _with(bound, status={"phase": "Running", "startTime": _stamp(now + 1)})
    return _event(now, "apply", pending), _event(now + 0.1, "apply", bound), _event(now + 1, "apply", running), running


def _gang(name: str, members: int) -> dict[str, str]:
    marks = {
        "app-id": name,
        "task-group-name": "all",
        "task-groups": json.dumps([{"name": "all", "minMember": members}]),
    }
    return {f"yunikorn.apache.org/{key}": value for key, value in marks.items()}


def _with(pod: Json, **parts: Json) -> Json:
    return pod | {part: pod[part] | fields for part, fields in parts.items()}


def _event(time: float, step: str, pod: Json) -> _Event:
    decoded = decode(pod)
    assert decoded is not None
    return time, step, decoded


def _stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(START + time, UTC):%Y-%m-%dT%H:%M:%SZ}"
