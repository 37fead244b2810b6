"""`explain` says what the live driver's session would do with the same objects."""

import json

import pytest
import yaml

from moorage import kube
from tests.cli.in_process import moorage
from tests.kube.build import cluster_of, decide, node, pod
from tests.kube.build_workloads import TEAMS, manifest

OLD = {"creationTimestamp": "2026-01-01T00:00:00Z"}
LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def borrowed(by, ours="moorage"):
    """All GPUs are in use in the namespace nlp, and vision is owed some."""
    nodes = [node(f"n{n}", gpus=8) for n in range(4)]
    running = [pod(f"p{n}", on=f"n{n}", gpus=8, metadata={"namespace": "nlp"}, schedulerName=by) for n in range(4)]
    return [*nodes, *running, pod("owed", gpus=8, metadata={"namespace": "vision", **OLD}, schedulerName=ours)]


@pytest.mark.parametrize("ours", ["moorage", "gpu-scheduler"])
@pytest.mark.parametrize("is_foreign", [True, False])
def test_only_the_schedulers_own_pods_are_reclaimed(ours, is_foreign):
    objects = borrowed("default-scheduler" if is_foreign else ours, ours)
    live = cluster_of(*objects, config=TEAMS, scheduler_name=ours)
    live.scheduler.advance(2e9)
    for name in (None, ours):
        plan = kube.explain(objects, "vision/owed", config=TEAMS, scheduler_name=name).preemption
        assert (plan is None) == is_foreign
    assert list(decide(live)) == (plan.victims if plan else [])


def test_the_option_names_the_scheduler(tmp_path):
    (dump := tmp_path / "dump.yaml").write_text(yaml.safe_dump_all(borrowed("default-scheduler")))
    (config := tmp_path / "queues.yaml").write_text(json.dumps(TEAMS))
    words = ["explain", "-f", dump, "--config", config, "--pod", "vision/owed"]
    guessed = moorage(*words).stdout
    assert "Preemption would not place it." in guessed
    assert "moorage is taken to run as the scheduler 'moorage'" in guessed
    assert "Preemption would make room" in moorage(*words, "--scheduler-name", "*").stdout


def test_another_schedulers_pod_is_judged_as_kube_scheduler_would():
    theirs = pod("theirs", gpus=8, metadata={"namespace": "vision", **OLD})
    summary = kube.explain_pending([*borrowed("moorage"), theirs], config=TEAMS)
    assert {cause.pods[0]: cause.preemption_helps for cause in summary.causes} == {
        "vision/owed": True,
        "vision/theirs": False,
    }


@pytest.mark.parametrize(
    ("others", "cpu", "goes_to"),
    [
        ([], 3, None),
        ([], 1, "n1"),
        ([pod("victim", 2, on="n1", metadata=LEAVING)], 2, None),
        ([pod("victim", 2, on="n1", metadata=LEAVING)], 1, "n1"),
        ([pod("intruder", 2, on="n1", priority=99)], 2, "n1"),
    ],
)
def test_room_is_kept_for_a_nominated_pod(others, cpu, goes_to):
    nominated = pod("nominated", 3, priority=10, status={"nominatedNodeName": "n1"})
    objects = [node("n1"), *others, nominated, pod("next", cpu)]
    cluster = cluster_of(*objects)
    assert kube.explain(cluster, "next").node == goes_to
    assert any(
        "default/next" in each.pods and "placed now" in each.message for each in kube.explain_pending(cluster).causes
    ) == bool(goes_to)
    assert decide(cluster).get("next") == goes_to


def test_no_eviction_is_promised_for_room_that_a_nominated_pod_gets():
    nominated = pod("nominated", 3, priority=10, status={"nominatedNodeName": "n1"})
    running = [pod("victim", 3, on="n1", metadata=LEAVING), pod("low", 1, on="n1")]
    objects = [node("n1"), *running, nominated, pod("next", 2, priority=5)]
    assert kube.explain(objects, "next").preemption is None
    assert decide(cluster_of(*objects)) == {}


@pytest.mark.parametrize(
    "objects",
    [
        [pod("low", 4, on="n1"), pod("asks", 4, priority=5, preemptionPolicy="Never")],
        [pod("victim", 3, on="n1", metadata=LEAVING), pod("low", 1, on="n1"), pod("asks", 3, priority=5)],
        [
            pod("low", 4, on="n1"),
            manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=2),
            *(pod(name, 4, priority=5, labels={"scheduling.x-k8s.io/pod-group": "g"}) for name in ("asks", "mate")),
        ],
    ],
    ids=["never preempts", "room is being vacated", "its gang would not fit"],
)
def test_no_eviction_is_promised_that_a_cycle_would_not_make(objects):
    plan = kube.explain([node("n1"), *objects], "asks").preemption
    assert decide(cluster_of(node("n1"), *objects)) == {}
    assert plan is None or plan.victims == []


def test_no_eviction_is_promised_under_an_exclusive_plan():
    objects = [node("n1"), pod("low", 4, on="n1"), pod("asks", 4, priority=5)]
    assert decide(cluster_of(*objects, plugins=["fcfs"])) == {}
    assert kube.explain(objects, "asks", plugins=["fcfs"]).preemption is None
