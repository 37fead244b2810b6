"""Plans schedule real pods."""

import json
import time

import pytest

from tests.kube.live.harness import PODS, moorage, settled, until

pytestmark = pytest.mark.xdist_group("live")

WATCHED_SRTF = """
import json
from pathlib import Path
from moorage.plugins import Srtf

class Watched(Srtf):
    def plan(self, cycle):
        jobs = {job.asks[0].key: (job.key, job.created, job.attained) for job in cycle.running() + cycle.pending()}
        with Path(__file__).with_suffix(".jsonl").open("a") as file:
            print(json.dumps(jobs), file=file)
        super().plan(cycle)
"""
AT_A_TIME = """
from moorage import Plugin

class AtATime(Plugin):
    exclusive = True

    def plan(self, cycle):
        for job in cycle.pending():
            if cycle.now >= float(job.tags["at"]):
                cycle.start(job)
            else:
                cycle.wake_at(float(job.tags["at"]))
"""


def lasting(duration):
    return {"annotations": {"moorage/duration": duration}}


def reason(admin, name):
    return until(lambda: admin.condition(name).get("reason"))


def replayed(recording, plugin):
    done = moorage("replay", recording, "--plugin", plugin, "--json")
    assert done.returncode == 0, done.stderr
    return [
        (each["allocationKey"].removeprefix("default/"), "terminationType" in each) for each in json.loads(done.stdout)
    ]


def test_easy_backfills_and_tells_each_pod_why_it_waits(admin, start):
    admin.node("n1", cpu=4)
    admin.pod("a-first", cpu=2, **lasting("1h"))
    admin.pod("b-head", cpu=4, **lasting("1h"))
    admin.pod("c-long", **lasting("2h"))
    admin.pod("d-short", activeDeadlineSeconds=600)
    replica = start("--plugin", "easy")
    until(lambda: settled(admin, replica, waiting=["b-head", "c-long"]))
    assert (reason(admin, "b-head"), reason(admin, "c-long")) == ("Unschedulable", "Waiting")
    assert admin.condition("c-long")["message"] == "it fits, but the plan of Easy has not started it"
    admin.delete("a-first")
    admin.delete("d-short")
    until(lambda: settled(admin, replica, waiting=["c-long"]))


def test_srtf_evicts_and_the_job_goes_on_in_its_controllers_new_pod(admin, start, tmp_path):
    (plugin := tmp_path / "watched.py").write_text(WATCHED_SRTF)

    def create(name):
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "long", "uid": "1", "controller": True}
        container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": 4}}}
        metadata = {"name": name, "ownerReferences": [owner], **lasting("1h")}
        admin.send(
            "POST", PODS, {"metadata": metadata, "spec": {"schedulerName": "moorage", "containers": [container]}}
        )

    def first_seen(name):
        plans = map(json.loads, plugin.with_suffix(".jsonl").read_text().split("\n")[:-1])
        return next((plan[f"default/{name}"] for plan in plans if f"default/{name}" in plan), None)

    admin.node("n1", cpu=4)
    create("long-a")
    replica = start("--plugin", plugin, "--record", recording := tmp_path / "day.jsonl")
    until(lambda: admin.node_of("long-a"))
    admin.pod("short", cpu=4, **lasting("1m"))
    until(lambda: "deletionTimestamp" in admin.get("long-a")["metadata"])
    assert admin.condition("long-a", "DisruptionTarget")["message"] == "evicted by Watched"
    create("long-b")
    assert until(lambda: admin.get("short")["status"].get("nominatedNodeName")) == "n1"
    assert (reason(admin, "short"), admin.node_of("short")) == ("Waiting", None)
    admin.delete("long-a")
    until(lambda: settled(admin, replica, waiting=["long-b"]))
    key, created, attained = first_seen("long-b")
    assert (key, created, attained > 0) == (*first_seen("long-a")[:2], True)

    # A pod that is deleted on a quiet cluster has run until then, and not only until the last cycle.
    admin.delete("short")
    until(lambda: settled(admin, replica))
    time.sleep(1.5)
    admin.delete("long-b")
    create("long-c")
    until(lambda: settled(admin, replica))
    assert first_seen("long-c")[2] >= attained + 1.5

    assert replica.stop() == 0
    decisions = [("long-a", False), ("long-a", True), ("short", False), ("long-b", False), ("long-c", False)]
    assert replayed(recording, plugin) == decisions


def test_a_plan_is_woken_and_buys_no_node_for_a_pod_that_it_holds_back(admin, start, tmp_path):
    (plugin := tmp_path / "at_a_time.py").write_text(AT_A_TIME)
    admin.node("n1", cpu=4)
    admin.pod("large", cpu=8, labels={"at": f"{time.time() + 3600:.0f}"})
    start("--plugin", plugin)
    assert reason(admin, "large") == "Waiting"
    assert admin.condition("large")["message"].startswith("the plan of AtATime has not asked for more room; 0/1 nodes")
    admin.pod("small", labels={"at": str(due := round(time.time() + 1.5, 3))})
    until(lambda: admin.node_of("small"))
    assert time.time() >= due
