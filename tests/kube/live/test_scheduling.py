"""What is decided, and what is written for it."""

import json
from pathlib import Path
from threading import Event

import pytest

from tests.kube.live.harness import CARD_MIB, GPU_INDEX, GPU_MEMORY, NODES, PODS, TIMEOUT, moorage, settled, until

pytestmark = pytest.mark.xdist_group("live")

GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"

FRAGILE = """
from moorage import Plugin

class Fragile(Plugin):
    def filter(self, ask, node):
        if "poison" in ask.tags:
            raise ValueError("cannot bear it")
"""


def add_gang(admin, name, members):
    """The first call installs Coscheduling's CRD."""
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    if not admin.exists(GROUPS):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        admin.send("POST", definitions, {"metadata": {"name": "podgroups.scheduling.x-k8s.io"}, "spec": spec})
        until(lambda: admin.exists(GROUPS))
    kind = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    admin.send("POST", GROUPS, kind | {"metadata": {"name": name}, "spec": {"minMember": members}})
    return {"labels": {"scheduling.x-k8s.io/pod-group": name}}


def test_nothing_is_decided_before_the_lists_are_complete(admin, proxy, start):
    admin.node("n1", cpu=2)
    admin.pod("a-ours", cpu=2)
    admin.pod("b-not-ours", schedulerName="default-scheduler")
    proxy.rule = lambda seen: {"limit": "2"} if seen.path == "/api/v1/pods" and not seen.is_watch else None
    admin.pod("z-on-the-second-page", schedulerName="default-scheduler", nodeName="n1")
    replica = start()
    until(lambda: admin.condition("a-ours").get("reason") == "Unschedulable")
    assert admin.condition("a-ours")["message"] == "0/1 nodes are available: 1 Insufficient cpu."
    assert until(lambda: admin.events("a-ours")) == ["0/1 nodes are available: 1 Insufficient cpu."]
    assert any("continue" in seen.query for seen in proxy.seen)

    admin.send("PATCH", f"{PODS}/z-on-the-second-page/status", {"status": {"phase": "Succeeded"}})
    until(lambda: admin.events("a-ours", "Scheduled"))
    assert admin.condition("a-ours")["status"] == "True"
    assert {seen.binds for seen in proxy.seen} == {None, "a-ours"}
    assert not admin.condition("b-not-ours")
    assert 'moorage_binds_total{result="bound"} 1.0' in replica.page("/metrics")[1]


def test_pods_may_come_before_their_node_and_outlive_it(admin, start):
    replica = start()
    admin.pod("one", nodeName="n1")
    admin.pod("two", nodeName="n1", schedulerName="other")
    admin.pod("three")
    until(lambda: admin.condition("three").get("reason") == "Unschedulable")
    admin.node("n1", cpu=2)
    until(lambda: settled(admin, replica, waiting=["three"]))
    admin.send("DELETE", f"{NODES}/n1")
    until(lambda: replica.ledger() == {})
    admin.delete("one")
    admin.delete("two")
    admin.node("n1", cpu=2)
    until(lambda: settled(admin, replica))


def test_preemption_holds_the_room_before_the_nomination_is_echoed(admin, proxy, start, urgent):
    admin.node("n1", cpu=4)
    admin.pod("victim", cpu=3, nodeName="n1")
    admin.pod("large", cpu=4, **urgent)
    echo = Event()
    proxy.rule = lambda seen: echo.wait(TIMEOUT) and None if seen.path.endswith("/large/status") else None
    replica = start()
    until(lambda: admin.get("victim")["metadata"].get("deletionTimestamp"))
    assert admin.condition("victim", "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    admin.pod("small", **urgent)
    admin.pod("marker", cpu=0)
    until(lambda: admin.node_of("marker"))
    echo.set()
    assert until(lambda: admin.get("large")["status"].get("nominatedNodeName")) == "n1"
    assert until(lambda: admin.events("victim", "Preempted")) == ["preempted for default/large"]
    until(lambda: admin.condition("small"))
    assert admin.condition("large")["reason"] == "Waiting"
    assert (admin.node_of("large"), admin.node_of("small")) == (None, None)

    admin.delete("victim")
    until(lambda: settled(admin, replica, waiting=["small"]))


def test_a_nominated_pod_that_is_deleted_frees_its_room(admin, start, urgent):
    admin.node("n1", cpu=4)
    admin.pod("victim", cpu=3, nodeName="n1")
    admin.pod("large", cpu=4, **urgent)
    start()
    until(lambda: admin.get("large")["status"].get("nominatedNodeName"))
    admin.pod("small")
    until(lambda: admin.condition("small"))
    assert admin.node_of("small") is None
    admin.delete("large")
    until(lambda: admin.node_of("small"))


def test_a_quota_is_not_unschedulable_and_reloads(admin, start, tmp_path):
    config = tmp_path / "queues.yaml"
    config.write_text("queues: [{name: default, resources: {max: {cpu: 1}}}]")
    admin.node("n1", cpu=2)
    for name in "abc":
        admin.pod(name)
    replica = start("--config", config)
    condition = until(lambda: admin.condition("c"))
    assert condition["reason"] == "Waiting"
    assert "queue root.default would pass its max" in condition["message"]

    config.write_text("queues: [{name: default, resources: {max: {cpu: plenty}}}]")
    replica.wait_for("the new configuration is refused, and the old one stays")
    assert "plenty" in replica.logged("the new configuration is refused, and the old one stays")[0]["error"]
    assert settled(admin, replica, waiting="bc")

    config.write_text("queues: [{name: default, resources: {max: {cpu: 3}}}]")
    until(lambda: settled(admin, replica, waiting="c"))
    until(lambda: admin.condition("c")["reason"] == "Unschedulable")


def test_a_gang_starts_whole_and_its_crd_may_come_late(admin, start):
    replica = start(discovery_seconds=0.5)
    admin.node("n1", cpu=2)
    member = add_gang(admin, "whole", 3)
    admin.pod("w0", **member)
    admin.pod("w1", **member)
    until(lambda: "1 more member" in admin.condition("w1").get("message", ""))
    assert admin.condition("w1")["reason"] == "Waiting"
    admin.pod("w2", **member)
    assert until(lambda: admin.condition("w2"))["reason"] == "Unschedulable"
    assert settled(admin, replica, waiting=["w0", "w1", "w2"])
    admin.node("n2", cpu=1)
    until(lambda: settled(admin, replica))


def test_a_gang_whose_bind_fails_half_way(admin, proxy, start):
    admin.node("n1", cpu=2)
    lucky, unlucky = add_gang(admin, "lucky", 2), add_gang(admin, "unlucky", 2)
    refusals = [403, 403]
    proxy.rule = lambda seen: 403 if seen.binds == "u1" else refusals.pop() if seen.binds == "l1" and refusals else None
    replica = start("--gang-seconds", 2)
    for name in ("l0", "l1"):
        admin.pod(name, **lucky)
    until(lambda: settled(admin, replica))
    assert not refusals

    admin.node("n2", cpu=2)
    for name in ("u0", "u1"):
        admin.pod(name, **unlucky)
    until(lambda: admin.get("u0")["metadata"].get("deletionTimestamp"))
    assert admin.condition("u0", "DisruptionTarget")["reason"] == "GangIncomplete"
    assert [name for name, pod in admin.pods().items() if "deletionTimestamp" in pod["metadata"]] == ["u0"]
    assert admin.node_of("u1") is None


def test_one_bad_pod_stops_no_other(admin, start, tmp_path):
    (plugin := tmp_path / "fragile.py").write_text(FRAGILE)
    admin.node("n1")
    admin.pod("a-huge", limits={"memory": "100E"})
    admin.pod("b-poison", labels={"poison": "yes"})
    admin.pod("c-fine")
    replica = start("--plugin", plugin)
    until(lambda: settled(admin, replica, waiting=["a-huge", "b-poison"]))
    assert "cannot read this Pod: spec.containers[0].resources" in until(lambda: admin.events("a-huge"))[0]
    assert "Fragile.filter failed" in until(lambda: admin.events("b-poison"))[0]
    for name in ("a-huge", "b-poison"):
        assert until(lambda name=name: admin.condition(name))["reason"] == "SchedulerError"
    admin.send("PATCH", f"{PODS}/b-poison", {"metadata": {"labels": {"poison": None}}})
    until(lambda: settled(admin, replica, waiting=["a-huge"]))


def test_one_gpu_plugin_file_is_checked_simulated_and_run(admin, start, tmp_path):
    plugin = Path(__file__).with_name("last_card.py")
    checked = moorage("check", plugin, "--cases", 10, "--save", tmp_path / "failure.yaml")
    assert checked.returncode == 0, checked.stdout + checked.stderr

    (tmp_path / "nodes.csv").write_text("name,cpu,gpu\nsmall,4,2\nlarge,4,4\n")
    (tmp_path / "jobs.csv").write_text("name,arrival,duration,cpu,gpu\nhalf,0,10,1,0.5\n")
    files = "--nodes", tmp_path / "nodes.csv", "--workload", tmp_path / "jobs.csv", "--decisions", tmp_path / "out"
    simulated = moorage("simulate", "--plugin", plugin, *files)
    assert simulated.returncode == 0, simulated.stderr
    decision = json.loads((tmp_path / "out").read_text().splitlines()[0])
    assert (decision["node"], decision["devices"]) == ("large", [3])

    admin.node("small", cards=2)
    admin.node("large", cards=4)
    admin.pod("half", limits={GPU_MEMORY: CARD_MIB // 2})
    start("--plugin", plugin)
    assert until(lambda: admin.node_of("half")) == "large"
    assert admin.get("half")["metadata"]["annotations"][GPU_INDEX] == "3"
