"""The writes that the controllers of Volcano and Coscheduling wait for. The tests play those controllers."""

import json
from itertools import groupby

import pytest

from tests.kube.live.groups import COSCHEDULING, QUEUES, VOLCANO
from tests.kube.live.harness import PODS, Admin, until

CONF = """
actions: enqueue, allocate, gangpreempt, backfill
tiers:
- plugins: [{name: priority}, {name: gang}]
- plugins: [{name: overcommit}, {name: predicates}, {name: proportion}]
"""
IDLE = {"cpu": "0", "memory": "0"}


@pytest.fixture(scope="module")
def _definitions(plane):
    admin = Admin(plane)
    with VOLCANO.installed(admin), QUEUES.installed(admin), COSCHEDULING.installed(admin):
        yield


@pytest.fixture
def volcano(_definitions, admin, start, tmp_path):
    """Starts moorage under Volcano's configuration."""
    for kind in (VOLCANO, QUEUES, COSCHEDULING):
        admin.send("DELETE", kind.path)
    (config := tmp_path / "volcano.yaml").write_text(CONF)
    return lambda *arguments: start("--config", config, *arguments)


def submit(name, members, **spec):
    """As the Job controller writes it."""
    least = {"cpu": str(members), "requests.cpu": str(members), "pods": str(members), "count/pods": str(members)}
    VOLCANO.create(name, minMember=members, minResources=least, **{"queue": "default", **spec})


def member(admin, group, index, **spec):
    admin.pod(f"{group}-{index}", annotations={"scheduling.k8s.io/group-name": group}, **spec)


def newest(status):
    return max(status["conditions"], key=lambda each: each["lastTransitionTime"])


def steps(proxy, group):
    """The phases that were written for a group, and its pods' Bindings, without repeats."""
    writes = [it for it in proxy.seen if it.path.endswith(f"/podgroups/{group}") or (it.binds or "").startswith(group)]
    found = ["Binding" if it.binds else json.loads(it.body)["status"].get("phase") for it in writes]
    return [step for step, _ in groupby(filter(None, found))]


def test_the_writes_for_a_job_that_fits(admin, proxy, volcano):
    admin.node("n1")
    volcano()
    until(lambda: QUEUES.all().keys() == {"root", "default"})
    assert {name: it["spec"] for name, it in QUEUES.all().items()} == {
        "root": {"weight": 1, "reclaimable": False},
        "default": {"weight": 1, "reclaimable": True},
    }
    QUEUES.reaches("default", allocated=IDLE)
    submit("job", 2)
    assert VOLCANO.reaches("job", phase="Inqueue") == {"phase": "Inqueue"}
    for index in range(2):
        member(admin, "job", index)
    assert newest(VOLCANO.reaches("job", phase="Running"))["type"] == "Scheduled"
    for queue in ("default", "root"):
        QUEUES.reaches(queue, allocated={"cpu": "2", "memory": "0", "pods": "2"})
    for phase, expected in (("Running", {"running": 2}), ("Succeeded", {"phase": "Completed", "running": None})):
        for name in admin.pods():
            admin.send("PATCH", f"{PODS}/{name}/status", {"status": {"phase": phase}})
        VOLCANO.reaches("job", **expected)
    VOLCANO.reaches("job", succeeded=2)
    QUEUES.reaches("root", allocated=IDLE)
    until(lambda: admin.events("job", "Scheduled"))
    assert steps(proxy, "job") == ["Inqueue", "Binding", "Running", "Completed"]


def test_a_refused_group_is_admitted_when_another_has_gone(admin, volcano):
    admin.node("n1", cpu=5)
    QUEUES.create("lab", capability={"cpu": "3"})
    submit("first", 2, queue="lab")
    volcano()
    VOLCANO.reaches("first", phase="Inqueue")
    submit("second", 2, queue="lab")
    submit("large", 5)
    submit("lost", 1, queue="lob")
    causes = {"second": "queue root.lab is short of cpu", "large": "cluster is short of cpu", "lost": "'lob' is not"}
    for name, cause in causes.items():
        assert VOLCANO.reaches(name, phase="Pending") == {"phase": "Pending"}
        assert cause in until(lambda: admin.events(name, "Unschedulable"))[0]  # noqa: B023
    VOLCANO.delete("first")
    until(lambda: "Inqueue" in (VOLCANO.status(name)["phase"] for name in ("second", "large")))
    assert {VOLCANO.status(name)["phase"] for name in ("second", "large")} == {"Inqueue", "Pending"}


def test_a_gang_that_cannot_replace_a_member_is_unknown_until_it_can(admin, volcano, kubelet):
    admin.node("n1", cpu=2)
    volcano()
    submit("job", 2)
    for index in range(2):
        member(admin, "job", index)
    VOLCANO.reaches("job", phase="Running", running=2)
    admin.delete("job-1")
    admin.pod("squatter", nodeName="n1", schedulerName="other")
    member(admin, "job", 1)
    condition = newest(VOLCANO.reaches("job", phase="Unknown", running=1))
    assert (condition["type"], condition["reason"]) == ("Unschedulable", "NotEnoughResources")
    until(lambda: "Insufficient cpu" in newest(VOLCANO.status("job"))["message"])
    until(lambda: admin.events("job", "Unschedulable"))
    admin.delete("squatter")
    status = VOLCANO.reaches("job", phase="Running", running=2)
    assert (newest(status)["type"], len(status["conditions"])) == ("Scheduled", 2)


def test_a_pod_is_touched_after_its_groups_condition_so_that_the_job_gets_its_event(admin, volcano):
    volcano()
    VOLCANO.create("job", minMember=2)
    VOLCANO.reaches("job", phase="Inqueue")
    for index in range(2):
        member(admin, "job", index)
    until(lambda: any(admin.condition(name).get("lastProbeTime") for name in admin.pods()))
    assert newest(VOLCANO.reaches("job", phase="Inqueue"))["type"] == "Unschedulable"


def test_a_preempted_group_is_admitted_anew(admin, proxy, volcano, kubelet, urgent):
    admin.node("n1", cpu=2)
    volcano()
    submit("low", 2)
    VOLCANO.reaches("low", phase="Inqueue")
    for index in range(2):
        member(admin, "low", index)
    VOLCANO.reaches("low", running=2)
    VOLCANO.create("high", minMember=2, **urgent)
    for index in range(2):
        member(admin, "high", index, **urgent)
    VOLCANO.reaches("high", running=2)
    until(lambda: len(admin.events("low", "Evict")) == 2)
    kubelet.finish("high-0", "high-1")
    VOLCANO.reaches("low", phase="Inqueue", running=None)
    assert [step for step in steps(proxy, "low") if step in ("Pending", "Inqueue")] == ["Inqueue", "Pending", "Inqueue"]


def test_groups_are_left_alone_if_their_pods_are_not_ours_or_if_asked(admin, proxy, volcano):
    admin.node("n1")
    submit("theirs", 1)
    member(admin, "theirs", 0, schedulerName="volcano")
    submit("ours", 1)
    replica = volcano("--no-group-status")
    member(admin, "ours", 0)
    until(lambda: admin.events("ours-0", "Scheduled"))
    replica.stop()
    assert not [it for it in proxy.seen if it.method != "GET" and "volcano" in it.path]
    volcano()
    VOLCANO.reaches("ours", phase="Running")
    QUEUES.reaches("default", allocated={"cpu": "1", "memory": "0", "pods": "1"})
    assert not VOLCANO.status("theirs")


def test_a_coscheduling_group_follows_its_pods(admin, volcano, kubelet):
    volcano()
    COSCHEDULING.create("ring", minMember=2)
    COSCHEDULING.reaches("ring", phase="Pending")
    for name in "ab":
        admin.pod(name, labels={"scheduling.x-k8s.io/pod-group": "ring"})
    COSCHEDULING.reaches("ring", phase="Scheduling")
    admin.node("n1")
    COSCHEDULING.reaches("ring", phase="Running", running=2)
    kubelet.finish("a", "b")
    COSCHEDULING.reaches("ring", phase="Finished", succeeded=2, running=None)
