"""Two teams' jobs come and go on a real API server, while `moorage kube` and that server are made to fail."""

import json
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benches.peers.bind_rate import NODES, Json, running
from benches.peers.control_plane import HOST, ApiError, ControlPlane, find_binary, free_ports

GPU = "nvidia.com/gpu"
TEAMS = ("vision", "nlp")
MACHINES, GPUS = 30, 8
DEMAND = 1.3
"""The GPUs that are asked for, as a multiple of the cluster's."""
TURN_SECONDS = 20
"""The teams take turns to ask for most of the cluster, so that each reclaims from the other."""

_MANIFEST = Path(__file__).parents[2] / "deploy" / "moorage.yaml"
_FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"
_QUEUE = {"resources": {"guaranteed": {GPU: MACHINES * GPUS // 2}}, "properties": {"preemption.delay": "1s"}}
_CONFIG = {
    "dialect": "kubernetes",
    "preemption": "reclaim",
    "reservations": "hold",
    "hold_after": 5,
    "queues": [{"name": team, **_QUEUE} for team in TEAMS],
}


def read_page(port: int, path: str) -> bytes:
    with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}{path}", timeout=60) as response:
        return bytes(response.read())


class Replica:
    """`moorage kube` under the chart's service account."""

    def __init__(self, plane: ControlPlane, kubeconfig: Path, config: Path) -> None:
        [self.port] = free_ports(1)
        self.log = plane.directory / f"replica-{time.time_ns()}.log"
        options = f"--kubeconfig={kubeconfig}", f"--config={config}", f"--listen={self.port}", "--lease-seconds=5"
        self._running = ExitStack()
        self.process = self._running.enter_context(
            running([sys.executable, "-m", "moorage", "kube", *options], self.log)
        )

    def leads(self) -> bool:
        with suppress(OSError):
            return b"\nmoorage_leader 1" in read_page(self.port, "/metrics")
        return False

    def has_started(self) -> bool:
        """Before this, a server that cannot be reached is taken for a mistake, and ends the process."""
        return any(f'"message": "{each}"' in self.log.read_text() for each in ("scheduling", "standing by"))

    def resident_mib(self) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:")) / 1024

    def kill(self) -> None:
        self._running.close()


@dataclass
class _Job:
    team: str
    members: int
    gpus: int
    seconds: float
    ends: float | None = None


class Churn:
    """Plays the users and the kubelets, and checks each snapshot of the pods for an overcommitted node."""

    def __init__(self, plane: ControlPlane) -> None:
        self.counts: Counter[str] = Counter()
        self.replicas: list[Replica] = []
        self._plane, self._client, self._random = plane, plane.client(), random.Random(0)
        self._jobs: dict[str, _Job] = {}
        access = f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.directory / 'cache'}"
        subprocess.run([find_binary("kubectl"), *access, "create", "-f", _MANIFEST], check=True, capture_output=True)
        request = {"spec": {"expirationSeconds": 7 * 86400}}
        answer = self._client.request("POST", "/api/v1/namespaces/kube-system/serviceaccounts/moorage/token", request)
        self._kubeconfig = plane.write_kubeconfig(plane.directory / "moorage.kubeconfig", answer["status"]["token"])
        self._config = plane.directory / "config.json"
        self._config.write_text(json.dumps(_CONFIG))
        for team in TEAMS:
            self._client.request("POST", "/api/v1/namespaces", {"metadata": {"name": team}})
        room = {"cpu": 64, "memory": "512Gi", "pods": 110, GPU: GPUS}
        for number in range(MACHINES):
            metadata = {"name": f"gpu-{number}", "labels": {"rack": f"r{number // 6}"}}
            self._client.request("POST", NODES, {"metadata": metadata, "status": {"allocatable": room}})
        no_seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
        level = {"metadata": {"name": "no-seats"}, "spec": {"type": "Limited", "limited": no_seats}}
        self._client.request("POST", f"{_FLOW_CONTROL}/prioritylevelconfigurations", level)

    # The faults

    def start_replica(self) -> None:
        self.replicas.append(Replica(self._plane, self._kubeconfig, self._config))

    def kill(self, replica: Replica) -> None:
        self.counts["429s"] += self.throttled_requests(replica)
        replica.kill()
        self.replicas.remove(replica)

    def restart_apiserver(self) -> None:
        self._client.close()
        self._plane.restart_apiserver()

    def throttle(self, *, is_on: bool) -> None:
        """Have the API server's own flow control answer the service account with 429."""
        if not is_on:
            self._client.request("DELETE", f"{_FLOW_CONTROL}/flowschemas/throttle")
            return
        subject = {"kind": "ServiceAccount", "serviceAccount": {"name": "moorage", "namespace": "kube-system"}}
        everything = {name: ["*"] for name in ("verbs", "apiGroups", "resources", "namespaces")}
        rule = {"subjects": [subject], "resourceRules": [everything | {"clusterScope": True}]}
        spec = {"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "no-seats"}, "rules": [rule]}
        self._client.request("POST", f"{_FLOW_CONTROL}/flowschemas", {"metadata": {"name": "throttle"}, "spec": spec})

    @staticmethod
    def throttled_requests(replica: Replica) -> int:
        lines = read_page(replica.port, "/metrics").decode().splitlines()
        counts = (line for line in lines if line.startswith("moorage_api_requests_total") and 'code="429"' in line)
        return round(sum(float(line.rpartition(" ")[2]) for line in counts))

    # The work

    def step(self, *, submits: bool = True, ends: bool = True) -> int:
        """End the jobs that are done or evicted, and submit new ones. Returns how many jobs there are."""
        for replica in self.replicas:
            if replica.process.poll() is not None:
                raise RuntimeError(f"a replica has exited. Its log ends:\n{replica.log.read_text()[-2000:]}")
        pods_of, used, now = defaultdict(list), Counter[str](), time.monotonic()
        for pod in self._pods():
            pods_of[name := pod["metadata"]["labels"]["job"]].append(pod)
            used[pod["spec"].get("nodeName", "")] += self._jobs[name].gpus
        self.counts["snapshots"] += 1
        self.counts["overcommitted"] += any(node and gpus > GPUS for node, gpus in used.items())
        for name, job in list(self._jobs.items()):
            pods = pods_of[name]
            if job.ends is None and all("nodeName" in pod["spec"] for pod in pods):
                job.ends = now + job.seconds
            is_evicted = len(pods) < job.members or any("deletionTimestamp" in pod["metadata"] for pod in pods)
            if is_evicted or (ends and job.ends is not None and job.ends <= now):
                self.counts["evicted" if is_evicted else "finished"] += 1
                for pod in pods:
                    self._delete(job.team, pod["metadata"]["name"])
                del self._jobs[name]
        for turn, team in enumerate(TEAMS if submits else (), int(now // TURN_SECONDS)):
            wanted = DEMAND * MACHINES * GPUS * (0.75 if turn % 2 else 0.25)
            while sum(job.members * job.gpus for job in self._jobs.values() if job.team == team) < wanted:
                self._submit(team)
        return len(self._jobs)

    def ledger_differences(self, replica: Replica) -> int:
        """How many nodes have other pods or another number of free GPUs in the ledger than in the cluster."""
        nodes, on_node = json.loads(read_page(replica.port, "/ledger"))["nodes"], defaultdict[str, dict[str, int]](dict)
        for pod in self._pods():
            key = "{namespace}/{name}".format(**pod["metadata"])
            on_node[pod["spec"].get("nodeName", "")][key] = self._jobs[pod["metadata"]["labels"]["job"]].gpus
        return (MACHINES - len(nodes)) + sum(
            {key for key, pod in node["pods"].items() if pod["state"] != "pipelined"} != on_node[name].keys()
            or node["free"].get(GPU, 0) != GPUS - sum(on_node[name].values())
            for name, node in nodes.items()
        )

    def _pods(self) -> list[Json]:
        return list(self._client.request("GET", "/api/v1/pods")["items"])

    def _delete(self, namespace: str, name: str) -> None:
        try:
            self._client.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0")
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def _submit(self, team: str) -> None:
        draw, name = self._random, f"job-{self.counts['submitted']}"
        self.counts["submitted"] += 1
        members = draw.choice((1, 1, 1, 1, 1, 4))
        job = self._jobs[name] = _Job(team, members, draw.choice((1, 1, 1, 2, 4, 8)), draw.uniform(2, 12))
        annotations = {"moorage/duration": f"{job.seconds + 2:.0f}", "yunikorn.apache.org/queue": f"root.{team}"}
        if members > 1:
            groups = json.dumps([{"name": "worker", "minMember": members}])
            gang = {"app-id": name, "task-group-name": "worker", "task-groups": groups}
            annotations |= {f"yunikorn.apache.org/{key}": value for key, value in gang.items()}
        container = {"name": "main", "image": "pause:3", "resources": {"limits": {"cpu": 1, GPU: job.gpus}}}
        for member in range(members):
            metadata = {"name": f"{name}-{member}", "labels": {"job": name}, "annotations": annotations}
            pod = {"metadata": metadata, "spec": {"schedulerName": "moorage", "containers": [container]}}
            self._client.request("POST", f"/api/v1/namespaces/{team}/pods", pod)
