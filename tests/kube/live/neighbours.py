"""What runs beside moorage: the real kube-controller-manager and kube-scheduler, and a stand-in for the kubelets."""

import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from benches.peers.control_plane import ApiError, find_binary
from moorage import Resources
from tests.kube.live.harness import ENVIRONMENT

CONTROLLERS = ("job", "replicaset", "deployment", "statefulset", "garbagecollector")
RUN_SECONDS = "test/run-seconds"
"""A pod with this annotation ends that long after it starts. The others run until `Kubelet.finish`."""
EXIT_CODE = "test/exit-code"
KILLED = 143


@contextmanager
def component(plane, name, *arguments):
    """Runs a part of the control plane as an administrator. It listens on no port."""
    command = [find_binary(name), f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    with (plane.directory / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            [*command, "--kube-api-qps=200", "--kube-api-burst=200", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=ENVIRONMENT,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def controller_manager(plane, controllers=CONTROLLERS):
    return component(plane, "kube-controller-manager", f"--controllers={','.join(controllers)}")


class Kubelet:
    """Reports for every node's pods what a kubelet would, and runs nothing.

    A bound pod starts, or fails as `OutOfcpu` or the like if its node has no room. A deleted one ends with the status
    of a process that SIGTERM has killed, `grace_seconds` later, and is then removed.
    """

    def __init__(self, plane):
        self.grace_seconds = 0.0
        self.rejected = []
        """The names of the pods that were bound to a full node."""
        self._reader, self._writer = plane.client(timeout=3600), plane.client()
        self._pods = {}
        self._started, self._deleted, self._exit_codes, self._ended = {}, {}, {}, set()
        self._changed, self._is_stopping, self._error = threading.Event(), False, None

    def __enter__(self):
        self._stream = self._reader.open("GET", "/api/v1/pods?watch=true&resourceVersion=0")
        self._threads = [threading.Thread(target=each) for each in (self._watch, self._act)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_error):
        self._is_stopping = True
        with socket.fromfd(self._stream.fileno(), socket.AF_INET, socket.SOCK_STREAM) as watch:
            watch.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._reader.close()
        self._writer.close()
        if self._error:
            raise self._error

    def running(self):
        """The names of the pods that run and are not being deleted."""
        pods = [pod["metadata"] for pod in self._pods.copy().values() if pod["status"]["phase"] == "Running"]
        return sorted(each["name"] for each in pods if "deletionTimestamp" not in each)

    def finish(self, *names, exit_code=0):
        for uid, pod in self._pods.copy().items():
            if pod["metadata"]["name"] in names:
                self._exit_codes[uid] = exit_code
        self._changed.set()

    def _watch(self):
        with suppress(OSError, http.client.HTTPException, ValueError):  # `__exit__` breaks the connection.
            for event in map(json.loads, self._stream):
                pod = event["object"]
                if event["type"] == "DELETED":
                    self._pods.pop(pod["metadata"]["uid"], None)
                elif pod["spec"].get("nodeName"):
                    self._pods[pod["metadata"]["uid"]] = pod
                self._changed.set()

    def _act(self):
        while not self._is_stopping:
            self._changed.wait(0.05)
            self._changed.clear()
            for uid, pod in self._pods.copy().items():
                try:
                    self._sync(uid, pod, time.monotonic())
                except ApiError as error:
                    if error.status not in (404, 409, 422):  # The pod has gone, or another has its name.
                        self._error = error

    def _sync(self, uid, pod, now):
        metadata = pod["metadata"]
        annotations = metadata.get("annotations", {})
        if "deletionTimestamp" in metadata:
            if now >= self._deleted.setdefault(uid, now + self.grace_seconds):
                self._end(pod, KILLED)
                if metadata["deletionGracePeriodSeconds"]:
                    self._writer.request("DELETE", _path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        elif not self._is_active(pod):
            return
        elif uid not in self._started:
            self._start(pod, now)
        elif uid in self._exit_codes:
            self._end(pod, self._exit_codes[uid])
        elif now >= self._started[uid] + float(annotations.get(RUN_SECONDS, "inf")):
            self._end(pod, int(annotations.get(EXIT_CODE, 0)))

    def _is_active(self, pod):
        return pod["metadata"]["uid"] not in self._ended and pod["status"]["phase"] not in ("Succeeded", "Failed")

    def _start(self, pod, now):
        node = pod["spec"]["nodeName"]
        free = Resources(self._writer.request("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"])
        for uid, each in self._pods.copy().items():
            if each is pod or (uid in self._started and each["spec"]["nodeName"] == node and self._is_active(each)):
                for container in each["spec"]["containers"]:
                    free -= Resources(container["resources"].get("requests", {}))
        if short := [name for name, amount in free.items() if amount < 0]:
            self.rejected.append(pod["metadata"]["name"])
            self._ended.add(pod["metadata"]["uid"])
            self._report(pod, None, phase="Failed", reason=f"OutOf{short[0]}")
        else:
            self._started[pod["metadata"]["uid"]] = now
            self._report(pod, {"running": {"startedAt": _now()}}, phase="Running", startTime=_now())

    def _end(self, pod, exit_code):
        if self._is_active(pod):
            self._ended.add(pod["metadata"]["uid"])
            state = {"terminated": {"exitCode": exit_code, "finishedAt": _now()}}
            self._report(pod, state, phase="Failed" if exit_code else "Succeeded")

    def _report(self, pod, state, **status):
        is_ready = status["phase"] == "Running"
        common = {"imageID": "", "ready": is_ready, "restartCount": 0, "state": state}
        if state:
            containers = pod["spec"]["containers"]
            status["containerStatuses"] = [{"name": it["name"], "image": it["image"], **common} for it in containers]
        status["conditions"] = [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": _now()}]
        body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._writer.request("PATCH", f"{_path(pod)}/status", body, "application/strategic-merge-patch+json")


def _path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
