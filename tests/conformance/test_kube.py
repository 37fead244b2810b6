"""Answers recorded from kube-scheduler 1.34.3, on a real API server.

`dra-partitions` and `dra-capacity` had the feature gate of the same subject on.
"""

import json
from pathlib import Path

import msgspec
import pytest

from moorage import kube
from moorage.kube.cluster.dumps import read_objects

FILES = sorted(Path(__file__).with_name("kube").glob("*.jsonl"))
CASES = [json.loads(line) for file in FILES for line in file.read_text().splitlines()]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case["name"])
def case(request):
    """The two tests of a case share its decoded objects, which are immutable, but each builds its own cluster."""
    return request.param | {"objects": read_objects(request.param["objects"])}


def load(case):
    return kube.load_cluster(case["objects"], case["config"], kube_version=case["kube_version"])


def test_every_recorded_case_is_here():
    assert len({case["name"] for case in CASES}) == 369


def test_explains_as_kube_scheduler_decided(case):
    cluster = load(case)
    answer = msgspec.to_builtins(kube.explain(cluster, case["pod"]))
    assert {key: answer[key] for key in case["expect"]} == case["expect"]
    cluster.scheduler.audit()


def test_schedules_as_kube_scheduler_decided(case):
    expect, cluster = case["expect"], load(case)
    decisions = cluster.schedule()
    if not expect["feasible"]:
        plan = expect.get("preemption") or {"node": None, "victims": []}
        leaving = {pod.key for pod in cluster.store.all(kube.Pod) if pod.terminating}
        assert {each.key for each in decisions if each.kind == "release"} == set(plan["victims"]) - leaving
        for pod in [pod for pod in cluster.store.all(kube.Pod) if pod.key in plan["victims"]]:
            cluster.delete(pod)
        placed = [each.node for each in decisions + cluster.schedule() if each.kind == "allocation"]
        assert placed == ([plan["node"]] if plan["node"] else [])
        return
    totals = expect.get("totals") or dict.fromkeys(expect["feasible"], 0)
    (decision,) = decisions
    assert (decision.key, totals.get(decision.node)) == (case["pod"], max(totals.values()))
