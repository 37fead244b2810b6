"""A simulation of a recording, `whatif` and a shadow, each beside what really happens under the real controllers."""

import json
import re
import time
from collections import Counter
from datetime import datetime

import pytest

from benches.peers.control_plane import ApiError
from moorage import sim
from moorage.whatif import whatif
from tests.cli.in_process import moorage
from tests.kube.build import HOSTNAME, anti_affinity
from tests.kube.build_workloads import budget, workload
from tests.kube.live.harness import NODES, PODS, until
from tests.kube.live.neighbours import RUN_SECONDS

pytestmark = pytest.mark.xdist_group("live")

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
TAINT = {"key": "reserved", "effect": "NoSchedule"}
TWO_TEAMS = """
dialect: kubernetes
preemption: reclaim
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 1s}
        queues:
          - {name: shop, resources: {guaranteed: {cpu: 8}}, properties: {preemption.delay: 1s}}
          - {name: lab, resources: {guaranteed: {cpu: 8}}, properties: {preemption.delay: 1s}}
"""
GANG = {
    "yunikorn.apache.org/task-group-name": "all",
    "yunikorn.apache.org/task-groups": '[{"name": "all", "minMember": 2}]',
}


@pytest.fixture
def reader(plane, admin, tmp_path):
    """The kubeconfig of an account that can only read."""
    name = {"metadata": {"name": "reader"}}
    accounts = "/api/v1/namespaces/kube-system/serviceaccounts"
    if not admin.exists(f"{accounts}/reader"):
        rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
        subject = {"kind": "ServiceAccount", "name": "reader", "namespace": "kube-system"}
        admin.send("POST", accounts, name)
        admin.send("POST", f"{RBAC}/clusterroles", name | {"rules": [rule]})
        binding = {"subjects": [subject], "roleRef": {"kind": "ClusterRole", "name": "reader"}}
        admin.send("POST", f"{RBAC}/clusterrolebindings", name | binding)
    token = admin.send("POST", f"{accounts}/reader/token", {"spec": {}})["status"]["token"]
    return plane.write_kubeconfig(tmp_path / "reader", token)


@pytest.fixture
def teams(tmp_path):
    (path := tmp_path / "teams.yaml").write_text(TWO_TEAMS)
    return path


def deployment(name, replicas, queue, **pods):
    made = workload("Deployment", name, replicas, schedulerName="moorage", **pods)
    made["spec"]["template"]["metadata"]["labels"]["queue"] = f"root.{queue}"
    return made


def running(admin, app):
    """How many of a workload's pods each node has."""
    pods = (it for it in admin.pods().values() if it["metadata"].get("labels", {}).get("app") == app)
    active = (it for it in pods if it["status"]["phase"] == "Running" and "deletionTimestamp" not in it["metadata"])
    return Counter(pod["spec"]["nodeName"] for pod in active)


def test_simulating_a_recording_repeats_it(admin, start, controllers, kubelet, teams, tmp_path):
    for name in ("n1", "n2", "n3", "n4"):
        admin.node(name)
    admin.send("PATCH", f"{NODES}/n4", {"spec": {"taints": [TAINT]}})
    admin.pod("theirs", schedulerName="default-scheduler", nodeName="n1")
    kubelet.grace_seconds = 0.3
    replica = start("--config", teams, "--record", f"{tmp_path}/week/", "--rotate-minutes", 0.03)
    admin.send("POST", DEPLOYMENTS, deployment("web", 3, "shop", affinity=anti_affinity("web")))
    until(lambda: running(admin, "web").total() == 3)
    admin.send("POST", DEPLOYMENTS, deployment("borrower", 6, "shop", cpu=2, tolerations=[TAINT]))
    until(lambda: running(admin, "borrower").total() == 5)
    lab = {"labels": {"queue": "root.lab"}, "cpu": 2}
    admin.job("train", pods=2, annotations=GANG | {RUN_SECONDS: "1"}, **lab)
    until(lambda: "Complete" in admin.job_conditions("train"))
    admin.job(
        "sweep", pods=2, completions=4, annotations={RUN_SECONDS: "0.5"}, pod_spec={"tolerations": [TAINT]}, **lab
    )
    until(lambda: "Complete" in admin.job_conditions("sweep"))
    admin.send("PATCH", f"{DEPLOYMENTS}/borrower", {"spec": {"replicas": 1}})
    until(lambda: len([name for name in admin.pods() if name.startswith("borrower")]) == 1)
    assert replica.stop() == 0

    decisions = []
    sim.Simulation(workload=tmp_path / "week", on_decisions=decisions.extend).run()
    starts = {each.key: each for each in decisions if each.kind == "allocation"}
    bound, evicted = replica.logged("bound"), [each["pod"] for each in replica.logged("evicted")]
    assert {key: each.node for key, each in starts.items()} == {each["pod"]: each["node"] for each in bound}
    assert max(abs(starts[each["pod"]].time - seconds(each["time"])) for each in bound) < 2
    assert sorted(sim.simulate(workload=tmp_path / "week").evicted) == sorted(evicted) != []
    assert len(list((tmp_path / "week").iterdir())) > 1


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_whatif_says_beforehand_what_a_manifest_and_a_drain_do(admin, start, controllers, kubelet, teams, reader):
    for name, cpu in (("n1", 4), ("n2", 6), ("n3", 8)):
        admin.node(name, cpu)
    replica = start("--config", teams)
    admin.send("POST", DEPLOYMENTS, deployment("web", 2, "shop", affinity=anti_affinity("web")))
    until(lambda: running(admin, "web").total() == 2)
    for count in range(1, 5):
        time.sleep(1.05 - time.time() % 1)  # Victims are ranked by their start, which an object has to the second.
        admin.send("POST", DEPLOYMENTS, deployment(f"borrower-{count}", 1, "shop", cpu=3))
        until(lambda count=count: running(admin, f"borrower-{count}"))

    manifest = deployment("train", 2, "lab", cpu=3)
    said = whatif(kubeconfig=reader, apply=manifest, config=teams)
    assert (said.yes, len(said.evicted)) == (True, 2)
    admin.send("POST", DEPLOYMENTS, manifest)
    until(lambda: running(admin, "train").total() == 2)
    assert running(admin, "train") == Counter(said.applied.values())
    assert sorted(each["pod"] for each in replica.logged("evicted")) == sorted(said.evicted)

    for count in range(1, 5):
        admin.send("DELETE", f"{DEPLOYMENTS}/borrower-{count}")
    until(lambda: not any(name.startswith("borrower") for name in admin.pods()))
    said = whatif(kubeconfig=reader, drain=f"{HOSTNAME}=n3", config=teams)
    stay = Counter(node for node in admin.placements().values() if node != "n3")
    assert said.displaced
    admin.send("PATCH", f"{NODES}/n3", {"spec": {"unschedulable": True}})
    for name in (key.partition("/")[2] for key in said.displaced):
        admin.send("POST", f"{PODS}/{name}/eviction", eviction(name))
    expected = stay + Counter(said.placements.values()) + Counter({None: len(said.stranded)})
    until(lambda: Counter(admin.placements().values()) == expected)


def eviction(name):
    return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}


def test_a_budget_that_whatif_names_refuses_the_eviction(admin, kubelet, reader):
    admin.node("n1")
    admin.pod("db", labels={"app": "db"}, nodeName="n1")
    until(lambda: kubelet.running() == ["db"])
    admin.send("POST", BUDGETS, budget("db", minAvailable=1))
    admin.send("PATCH", f"{BUDGETS}/db/status", {"status": {"observedGeneration": 1, "disruptionsAllowed": 0}})
    try:
        done = moorage("whatif", "--kubeconfig", reader, "--drain", "n1", "--check", "--json")
        assert (done.returncode, [each["blocks"] for each in json.loads(done.stdout)["budgets"]]) == (1, [True])
        with pytest.raises(ApiError, match="disruption budget"):
            admin.send("POST", f"{PODS}/db/eviction", eviction("db"))
    finally:
        admin.send("DELETE", BUDGETS)


def test_a_shadow_of_kube_scheduler_only_reads(admin, start, kube_scheduler, reader, tmp_path):
    admin.node("large", 8)
    admin.node("small", 4)
    (packing := tmp_path / "packing.yaml").write_text(
        "dialect: kubernetes\nplugins: [{use: most-allocated, weight: 9}]"
    )
    shadow = start("--kubeconfig", reader, "--shadow", "--config", packing, "--record", f"{tmp_path}/week/")
    admin.pod("a", schedulerName="default-scheduler")
    [found] = shadow.wait_for("would have decided differently").logged("would have decided differently")
    assert (found["verdict"], found["pod"], found["node"], found["ours"]) == (
        "other_node",
        "default/a",
        "large",
        "small",
    )
    metrics = shadow.page("/metrics")[1]
    assert 'moorage_shadow_decisions_total{verdict="other_node"} 1.0' in metrics
    assert set(re.findall(r'moorage_api_requests_total\{.*method="(\w+)"', metrics)) == {"GET"}
    (plain := tmp_path / "plain.yaml").write_text("dialect: kubernetes")
    until(lambda: moorage("replay", tmp_path / "week", "--config", plain).stdout == "Same: 1.\n")
    assert sim.simulate(workload=tmp_path / "week").placements == {"default/a": "small"}
