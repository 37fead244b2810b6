import json
import os
import subprocess
from pathlib import Path

import pytest

from benches.peers.control_plane import ControlPlane, ControlPlaneError, find_binary
from tests.kube.live.harness import ENVIRONMENT, Admin, Replica
from tests.kube.live.neighbours import Kubelet, component, controller_manager
from tests.kube.live.proxy import Proxy

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
MANIFEST = Path(__file__).parents[3] / "deploy" / "moorage.yaml"
DRA_GATES = ("DRAPartitionableDevices", "DRAConsumableCapacity", "DRAExtendedResource", "DRADeviceBindingConditions")
FEATURES = (
    f"--feature-gates={','.join(f'{gate}=true' for gate in ('MutatingAdmissionPolicy', *DRA_GATES))}",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


@pytest.fixture(scope="session")
def kubectl():
    """Its path. Tests that need it are skipped unless the control plane's programs are installed too."""
    try:
        kubectl, *_ = map(find_binary, ("kubectl", "etcd", "kube-apiserver"))
    except ControlPlaneError as error:
        message = f"The live Kubernetes tests did not run: {error}"
        if os.environ.get("CI") == "true":
            pytest.fail(message, pytrace=False)
        pytest.skip(message)
    return kubectl


@pytest.fixture(scope="session")
def plane(kubectl):
    """With our manifests applied."""
    with ControlPlane(apiserver_args=FEATURES) as plane:
        access = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.directory / 'cache'}"]
        subprocess.run([kubectl, *access, "create", "-f", MANIFEST], check=True, env=ENVIRONMENT)
        yield plane


@pytest.fixture
def admin(plane):
    admin = Admin(plane)
    admin.clear()
    yield admin
    admin.reconnect()


@pytest.fixture
def controllers(plane, admin):
    """The real kube-controller-manager, for Jobs, Deployments and StatefulSets."""
    # The manifests' own pods would take room on the test's nodes.
    admin.send("PATCH", "/apis/apps/v1/namespaces/kube-system/deployments/moorage", {"spec": {"replicas": 0}})
    with controller_manager(plane) as process:
        yield process
    admin.clear_workloads()


@pytest.fixture
def kube_scheduler(plane, admin):
    """The real one, for the pods that name `default-scheduler`."""
    with component(plane, "kube-scheduler") as process:
        yield process


@pytest.fixture
def kubelet(plane, admin):
    with Kubelet(plane) as kubelet:
        yield kubelet


@pytest.fixture
def urgent(admin):
    """The part of a pod's spec that gives it a high priority."""
    if not admin.exists(f"{CLASSES}/urgent"):
        admin.send("POST", CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    return {"priorityClassName": "urgent"}


@pytest.fixture
def token(admin):
    """That of the manifests' service account."""
    answer = admin.send("POST", "/api/v1/namespaces/kube-system/serviceaccounts/moorage/token", {"spec": {}})
    return answer["status"]["token"]


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
def kubeconfig(plane, proxy, token, tmp_path):
    """The service account, by way of the proxy."""
    path = plane.write_kubeconfig(tmp_path / "kubeconfig", token)
    config = json.loads(path.read_text())
    config["clusters"][0]["cluster"]["server"] = proxy.url
    path.write_text(json.dumps(config))
    return path


@pytest.fixture
def start(plane, proxy, token, tmp_path):
    """Starts `moorage kube` with the service account, by way of the proxy, and waits for a line of its log."""
    replicas = []
    (account := tmp_path / "serviceaccount").mkdir()
    (account / "token").write_text(token)
    (account / "ca.crt").write_text(plane.ca_file.read_text())

    def start(*arguments, awaiting="scheduling", discovery_seconds=None):
        log = tmp_path / f"replica-{len(replicas)}.log"
        replicas.append(Replica(arguments, log, account, proxy.port, discovery_seconds))
        return replicas[-1].wait_for(awaiting)

    yield start
    for replica in replicas:
        replica.kill()
        print(replica.text()[-4000:])
    for replica in replicas:
        assert token not in replica.text()
        assert all(json.loads(line)["level"] for line in replica.text().splitlines())
