"""The realistic cluster on a real API server, with a scheduler in a process of its own (Linux only)."""

import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from benches.peers.bind_rate import running
from benches.peers.control_plane import ApiError, ControlPlane
from benches.peers.etcd import Entry
from benches.workloads.realistic import CREATED, SCHEDULER, Json, RealisticCluster
from benches.workloads.steps import Step

NEEDS_PROGRAMS = "give the folder with etcd, kube-apiserver and kube-scheduler as --kube-bin"
PATIENCE_SECONDS = 300

_ETCD_FOLDERS = {"Node": "minions", "Service": "services/specs"}
_MERGE_KEYS = {
    "containers": ("name",),
    "volumes": ("name",),
    "volumeMounts": ("mountPath",),
    "ownerReferences": ("uid",),
    "ports": ("containerPort", "port", "protocol"),
}
# The API server sets these on a new pod, so they are among its managed fields.
_POD_DEFAULTS = ("dnsPolicy", "enableServiceLinks", "restartPolicy", "securityContext", "terminationGracePeriodSeconds")
_CONTAINER_DEFAULTS = ("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy")


def _plural(kind: str) -> str:
    return kind.lower() + ("es" if kind.endswith("s") else "s")


def _collection(item: Json) -> str:
    root = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
    namespace = item["metadata"].get("namespace")
    return root + (f"/namespaces/{namespace}" if namespace else "") + f"/{_plural(item['kind'])}"


def _path(item: Json) -> str:
    return f"{_collection(item)}/{item['metadata']['name']}"


def _field_set(name: str, value: Any) -> Json:
    """A field's part of `managedFields`."""
    if isinstance(value, dict):
        defaults = _CONTAINER_DEFAULTS if name == "containers" else _POD_DEFAULTS if "containers" in value else ()
        fields = dict.fromkeys(defaults) | value
        return {".": {}} | {f"f:{key}": _field_set(key, each) for key, each in fields.items()}
    if keys := _MERGE_KEYS.get(name):
        items = ((json.dumps({key: each[key] for key in keys if key in each}), each) for each in value)
        return {".": {}} | {f"k:{key}": _field_set(name, each) for key, each in items}
    return {}


def stored_entry(item: Json) -> Entry:
    """An object as the API server finds it in etcd, with the metadata that it would have added.

    Creating it through the API would reset its status: no pod would run, and no budget would allow a disruption.
    """
    kind, metadata = item["kind"], item["metadata"]
    parts = _ETCD_FOLDERS.get(kind, _plural(kind)), metadata.get("namespace"), metadata["name"]
    key = "/".join(["/registry", *filter(None, parts)])
    owned = {name: metadata[name] for name in ("labels", "annotations", "ownerReferences") if name in metadata}
    fields = _field_set("", {"metadata": owned, "spec": item.get("spec", {}), "status": item.get("status", {})})
    del fields["."]
    manager = {"manager": "bench", "operation": "Update", "apiVersion": item["apiVersion"], "time": CREATED}
    metadata = metadata | {
        "uid": str(uuid.uuid5(uuid.NAMESPACE_URL, key)),
        "creationTimestamp": CREATED,
        "managedFields": [manager | {"fieldsType": "FieldsV1", "fieldsV1": fields}],
    }
    return Entry(key.encode(), json.dumps(item | {"metadata": metadata}, separators=(",", ":")).encode())


def is_bound(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName"))


def is_nominated(pod: Json) -> bool:
    return bool(pod["status"].get("nominatedNodeName"))


def is_unschedulable(pod: Json) -> bool:
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))


class LiveCluster:
    """Changes the cluster, and waits for its scheduler to answer."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.log = plane.directory / "scheduler.log"
        self._client = plane.client(PATIENCE_SECONDS)
        self._scheduler: subprocess.Popen[bytes]

    def moorage_command(self, *options: str) -> list[str]:
        target = f"--kubeconfig={self.plane.kubeconfig}", f"--scheduler-name={SCHEDULER}"
        return [sys.executable, "-m", "moorage", "kube", *target, *options]

    @contextmanager
    def scheduled_by(self, command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
        with running(command, self.log) as self._scheduler:
            yield self._scheduler

    def cpu_seconds(self) -> float:
        """The CPU time of all the scheduler's threads. /proc counts in ticks, which are longer than most steps."""
        return time.clock_gettime(~self._scheduler.pid << 3 | 2)  # The id that Linux's clock_getcpuclockid gives.

    def get(self, item: Json) -> Json | None:
        return self._send_unless_gone("GET", _path(item))

    def create(self, item: Json) -> None:
        metadata = {name: value for name, value in item["metadata"].items() if name != "uid"}
        self._client.open("POST", _collection(item), item | {"metadata": metadata}).read()

    def delete(self, item: Json) -> None:
        self._send_unless_gone("DELETE", f"{_path(item)}?gracePeriodSeconds=0")

    def take(self, step: Step, until: Callable[[Json], bool] = is_bound) -> None:
        for old in step.deleted:
            self.delete(old)
        for new in (*step.applied, step.pod):
            self.create(new)
        self.wait_for([step.pod], until)

    def wait_for(self, pods: Sequence[Json], condition: Callable[[Json], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for pod in pods:
            pause = 0.005
            while not condition(self._client.request("GET", _path(pod))):
                self.check_scheduler()
                if time.monotonic() > deadline:
                    raise self._failure(f"{_path(pod)} did not come to satisfy {condition.__name__}")
                time.sleep(pause)
                pause = min(0.05, 1.2 * pause)

    def wait_until_quiet(self) -> None:
        """Wait for the scheduler to finish what follows its decisions: all its events, then up to three seconds."""
        # A scheduler that limits its events to so many a second may be idle with some still queued.
        written = None
        while written != (written := self._count_events()):
            time.sleep(1.2)
        for _ in range(15):
            before = self.cpu_seconds()
            time.sleep(0.2)
            if self.cpu_seconds() - before < 0.002:
                return

    def check_scheduler(self) -> None:
        if self._scheduler.poll() is not None:
            raise self._failure(f"the scheduler exited with status {self._scheduler.returncode}")

    def _count_events(self) -> int:
        page = self._client.request("GET", "/api/v1/events?limit=1")
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}. The scheduler's log ends:\n{self.log.read_text(errors='replace')[-2000:]}")

    def _send_unless_gone(self, method: str, path: str) -> Json | None:
        try:
            return dict(self._client.request(method, path))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None


@contextmanager
def serving(workload: RealisticCluster) -> Iterator[LiveCluster]:
    """A new control plane that holds the workload's objects."""
    last_of_kind: dict[str, Json] = {}

    def entries() -> Iterator[Entry]:
        for item in workload.objects():
            last_of_kind[item["kind"]] = item
            yield stored_entry(item)

    with ControlPlane(stored=entries(), timeout=PATIENCE_SECONDS) as plane:
        cluster = LiveCluster(plane)
        for kind, item in last_of_kind.items():
            if cluster.get(item) is None:
                raise RuntimeError(f"the API server does not find the {kind} objects that were put into etcd")
        yield cluster
