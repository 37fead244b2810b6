"""A real cluster without kubelets, and `moorage kube` as a process that acts on it."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from threading import Lock
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from benches.peers.control_plane import HOST, ApiError
from moorage import Resources
from tests.kube.live.launch import launch

PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
NODES = "/api/v1/nodes"
EVENTS = "/api/v1/namespaces/default/events"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/moorage"
GPU_MEMORY, GPU_INDEX = "volcano.sh/gpu-memory", "volcano.sh/gpu-index"
CARD_MIB = 1000
TIMEOUT = 60

# No test may reach a cluster that it did not start.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", launch.__module__])


def until(check, seconds=TIMEOUT):
    """The first true result. A failed assertion counts as false, until the time is up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(AssertionError):
            if result := check():
                return result
        time.sleep(0.05)
    result = check()
    assert result
    return result


def moorage(*arguments):
    command = [sys.executable, "-m", "moorage", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=2 * TIMEOUT)


class Admin:
    """Plays the users, the kubelets and the controllers."""

    def __init__(self, plane):
        self._client, self._lock = plane.client(), Lock()

    def send(self, method, path, body=None):
        with self._lock:
            return self._client.request(method, path, body)

    def reconnect(self):
        """The next request connects again."""
        self._client.close()

    def node(self, name, cpu=4, cards=0, **more):
        shared = {"volcano.sh/gpu-number": cards, GPU_MEMORY: cards * CARD_MIB} if cards else {}
        room = {"cpu": cpu, "memory": "64Gi", "pods": 110, **shared, **more}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        self.send("POST", NODES, {"metadata": metadata, "status": {"capacity": room, "allocatable": room}})

    def pod(self, name, cpu=1, limits=(), labels=(), annotations=(), container=(), **spec):
        resources = {"requests": {"cpu": cpu}, "limits": dict(limits)}
        containers = [{"name": "main", "image": "app:1", "resources": resources, **dict(container)}]
        metadata = {"name": name, "labels": dict(labels), "annotations": dict(annotations)}
        spec = {"schedulerName": "moorage", "containers": containers, **spec}
        return self.send("POST", PODS, {"metadata": metadata, "spec": spec})

    def job(self, name, pods=1, cpu=1, labels=(), annotations=(), pod_spec=(), **spec):
        """All its pods run at once. It needs the fixture `controllers`."""
        containers = [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}]
        template = {
            "metadata": {"labels": dict(labels), "annotations": dict(annotations)},
            "spec": {"schedulerName": "moorage", "restartPolicy": "Never", "containers": containers, **dict(pod_spec)},
        }
        spec = {"parallelism": pods, "completions": pods, "template": template, **spec}
        return self.send("POST", JOBS, {"metadata": {"name": name}, "spec": spec})

    def job_conditions(self, name):
        """The types of those that hold."""
        conditions = self.send("GET", f"{JOBS}/{name}")["status"].get("conditions", ())
        return {each["type"] for each in conditions if each["status"] == "True"}

    def get(self, name):
        return self.send("GET", f"{PODS}/{name}")

    def delete(self, name):
        self.send("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.send("GET", PODS)["items"]}

    def placements(self):
        return {name: pod["spec"].get("nodeName") for name, pod in self.pods().items()}

    def node_of(self, name):
        return self.get(name)["spec"].get("nodeName")

    def condition(self, name, kind="PodScheduled"):
        return next((it for it in self.get(name)["status"].get("conditions", ()) if it["type"] == kind), {})

    def events(self, name, reason="FailedScheduling"):
        events = self.send("GET", EVENTS)["items"]
        return [it["message"] for it in events if (it["involvedObject"]["name"], it["reason"]) == (name, reason)]

    def leader(self):
        return self.send("GET", LEASE)["spec"].get("holderIdentity")

    def clear(self):
        for path in (f"{PODS}?gracePeriodSeconds=0", NODES, EVENTS):
            self.send("DELETE", path)
        self.send("PATCH", LEASE, {"spec": {"holderIdentity": None}})

    def clear_workloads(self):
        """Delete the controllers' objects and their pods, once no controller runs."""
        apps = [f"/apis/apps/v1/namespaces/default/{kind}" for kind in ("deployments", "replicasets", "statefulsets")]
        for path in (JOBS, *apps):
            self.send("DELETE", f"{path}?propagationPolicy=Background")
        for name, pod in self.pods().items():
            if pod["metadata"].get("finalizers"):
                self.send("PATCH", f"{PODS}/{name}", {"metadata": {"finalizers": None}})
        self.send("DELETE", f"{PODS}?gracePeriodSeconds=0")

    def exists(self, path):
        try:
            return bool(self.send("GET", path))
        except ApiError:
            return False


class Replica:
    def __init__(self, arguments, log, service_account, port, discovery_seconds):
        self._log = log
        log.touch()
        self.process = _FORKS.Process(
            target=launch, args=(arguments, log, service_account, HOST, port, discovery_seconds)
        )
        self.process.start()

    def text(self):
        return self._log.read_text()

    def logged(self, message):
        """Its log entries with this message."""
        entries = [json.loads(line) for line in self.text().split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if entry["message"] == message]

    def wait_for(self, message, times=1):
        until(lambda: len(self.logged(message)) >= times or not self.process.is_alive())
        assert len(self.logged(message)) >= times, self.text()
        return self

    def page(self, path):
        """The status and the text."""
        url = f"http://{HOST}:{self.logged('listening')[0]['port']}{path}"
        try:
            response = build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT)
        except HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read().decode()

    def ledger(self):
        status, text = self.page("/ledger")
        assert status == 200, text
        return json.loads(text)["nodes"]

    def stop(self):
        self.process.terminate()
        self.process.join(TIMEOUT)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        self.process.join()


def settled(admin, replica, waiting=()):
    """Every pod but those `waiting` is bound, nothing is overcommitted, and the ledger is the cluster's."""
    pods = admin.pods()
    assert sorted(name for name, pod in pods.items() if "nodeName" not in pod["spec"]) == sorted(waiting)
    expected = {}
    for node in admin.send("GET", NODES)["items"]:
        free, cards, running = Resources(node["status"]["allocatable"]), Counter(), {}
        for name, pod in pods.items():
            if pod["spec"].get("nodeName") == node["metadata"]["name"]:
                requests = Resources(pod["spec"]["containers"][0]["resources"]["requests"])
                free -= requests + {"pods": 1}
                devices = [int(pod["metadata"]["annotations"][GPU_INDEX])] if requests[GPU_MEMORY] else []
                cards.update(dict.fromkeys(devices, requests[GPU_MEMORY]))
                running[f"default/{name}"] = {"state": "running", "devices": devices}
        assert min(free.values()) >= 0
        assert max(cards.values(), default=0) <= CARD_MIB
        expected[node["metadata"]["name"]] = free["cpu"], running
    assert {name: (it["free"].get("cpu", 0), it["pods"]) for name, it in replica.ledger().items()} == expected
    return True
