"""Pods as the jobs of a plan."""

from datetime import UTC, datetime

import pytest

from moorage import Plugin, PluginError, kube
from moorage.plugins import Srtf
from tests.kube.batch.batch import gang, node, pod, thing
from tests.kube.build import cluster_of, decide

DURATION = "moorage/duration"


class Watched(Srtf):
    """Keeps what the last plan saw, by the name of each job's first pod."""

    def plan(self, cycle):
        jobs = cycle.running() + cycle.pending()
        self.saw = {
            job.asks[0].data.name: (job.key.removeprefix("default/"), job.created, job.attained) for job in jobs
        }
        self.durations = {job.asks[0].data.name: job.duration for job in jobs}
        super().plan(cycle)


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def made(given, at=0, owner=None, uid="1", duration=None, **metadata):
    """The object as created at this time, by this Job."""
    controller = {"apiVersion": "batch/v1", "kind": "Job", "name": owner, "uid": uid, "controller": True}
    annotations = given["metadata"].get("annotations", {}) | ({DURATION: duration} if duration else {})
    more = {
        "creationTimestamp": timestamp(at),
        "ownerReferences": [controller] * bool(owner),
        "annotations": annotations,
    }
    return given | {"metadata": given["metadata"] | more | metadata}


def running(given, since=0, phase="Running", **metadata):
    changes = {"spec": given["spec"] | {"nodeName": "n1"}, "status": {"phase": phase, "startTime": timestamp(since)}}
    return given | changes | {"metadata": given["metadata"] | metadata}


def after_100_seconds(*objects):
    cluster = cluster_of(node("n1"), *objects, plugins=[plan := Watched()])
    decide(cluster)
    cluster.scheduler.advance(100)
    return cluster, plan


@pytest.mark.parametrize("is_replaced_first", [False, True])
def test_a_victims_replacement_is_the_same_job(is_replaced_first):
    long = running(made(pod("long-a", 4), owner="long", duration="1h"))
    cluster, plan = after_100_seconds(long)
    cluster.apply(made(pod("short", 4), at=100, duration="60"))
    assert decide(cluster) == {"long-a": None}
    steps = [(cluster.delete, long), (cluster.apply, made(pod("long-b", 4), at=100, owner="long", duration="1h"))]
    for step, each in reversed(steps) if is_replaced_first else steps:
        step(each)
    assert decide(cluster) == {"short": "n1"}
    assert plan.saw["long-b"] == ("long-a", 0, 100)


@pytest.mark.parametrize(
    ("end", "replacement", "is_same_job"),
    [
        ({"deletionTimestamp": timestamp(100)}, {}, True),
        ({"phase": "Failed"}, {}, True),
        (None, {}, True),
        ({"phase": "Succeeded"}, {}, False),
        (None, {"owner": "another"}, False),
        (None, {"uid": "the Job was deleted and applied again"}, False),
    ],
)
@pytest.mark.parametrize("name", ["first", "second"])
def test_a_controllers_new_pod_continues_a_job_that_has_not_succeeded(end, replacement, is_same_job, name):
    first = made(pod("first"), owner="train")
    cluster, plan = after_100_seconds(running(first))
    if end:
        cluster.apply(running(first, **end))
    if not end or name == "first":
        cluster.delete(running(first, **end or {}))
    cluster.apply(made(pod(name), at=100, **{"owner": "train", **replacement}))
    assert decide(cluster) == {name: "n1"}
    assert plan.saw == {name: ("first", 0, 100) if is_same_job else (name, 100, 0)}


def test_a_victim_stays_the_same_job_if_a_plugin_fails_in_the_cycle_that_evicts_it():
    class FailsOnce(Plugin):
        is_armed = False

        def plan(self, cycle):
            if self.is_armed:
                self.is_armed = False
                raise RuntimeError("once")

    long = running(made(pod("long", 4), duration="1h"))
    cluster = cluster_of(node("n1"), long, plugins=[plan := Watched(), failing := FailsOnce()])
    decide(cluster)
    cluster.scheduler.advance(100)
    cluster.apply(made(pod("short", 4), at=100, duration="60"))
    failing.is_armed = True
    with pytest.raises(PluginError) as raised:
        cluster.schedule()
    assert [each.key for each in raised.value.decisions] == ["default/long"]
    cluster.delete(long)
    cluster.apply(made(pod("long", 4), at=100, duration="1h"))
    assert decide(cluster) == {"short": "n1"}
    assert plan.saw["long"] == ("long", 0, 100)


def test_a_deleted_pod_without_a_controller_is_not_continued():
    cluster, plan = after_100_seconds(first := running(made(pod("lone"))))
    cluster.delete(first)
    cluster.apply(made(pod("lone"), at=100))
    decide(cluster)
    assert plan.saw == {"lone": ("lone", 100, 0)}


def test_replicas_are_separate_jobs_and_an_index_keeps_its_own():
    def indexed(name, index, at):
        return made(pod(name, annotations={"batch.kubernetes.io/job-completion-index": index}), at, owner="sweep")

    old = [running(indexed("a", "0", 0)), running(indexed("b", "1", 0))]
    cluster, plan = after_100_seconds(*old)
    for each in old:
        cluster.delete(each)
    for name, index in (("c", "1"), ("d", "2"), ("e", "0")):
        cluster.apply(indexed(name, index, 100))
    decide(cluster)
    assert plan.saw == {"c": ("b", 0, 100), "d": ("d", 100, 0), "e": ("a", 0, 100)}


def test_an_evicted_gang_comes_back_as_the_same_job():
    group, *members = gang("coscheduling", "train", 2, 4)
    old = [running(made(each, duration="1h")) for each in members[:2]]
    cluster, plan = after_100_seconds(group, *old)
    cluster.apply(made(pod("short", 4), at=100, duration="60"))
    assert decide(cluster) == {"train-0": None, "train-1": None}
    for gone, new in zip(old, members[2:], strict=True):
        cluster.delete(gone)
        cluster.apply(made(new, at=100, duration="1h"))
    assert decide(cluster) == {"short": "n1"}
    assert plan.saw["train-2"] == ("train (Coscheduling)", 0, 100)


def test_a_change_to_a_pod_keeps_its_place_and_counts_no_time_twice():
    first, second, third = running(made(pod("first", 4))), made(pod("second", 4)), made(pod("third", 4))
    cluster, plan = after_100_seconds(first, second, third)
    for each in (first, second):
        cluster.apply(each | {"metadata": each["metadata"] | {"labels": {"edited": "yes"}}})
    decide(cluster)
    assert list(plan.saw.items()) == [
        ("first", ("first", 0, 100)),
        ("second", ("second", 0, 0)),
        ("third", ("third", 0, 0)),
    ]


@pytest.mark.parametrize(("guard", "evicted"), [(None, {"long": None}), ("annotation", {}), ("budget", {})])
def test_a_plan_spares_a_protected_pod(guard, evicted):
    annotations = {"volcano.sh/preemptable": "false"} if guard == "annotation" else {}
    long = running(made(pod("long", 4, labels={"app": "db"}, annotations=annotations), duration="1h"))
    selector, status = {"matchLabels": {"app": "db"}}, {"disruptionsAllowed": int(guard != "budget")}
    budget = thing("policy/v1", "PodDisruptionBudget", "db", {"selector": selector}, status=status)
    cluster, _ = after_100_seconds(long, budget)
    cluster.apply(made(pod("short", 4), at=100, duration="60"))
    assert decide(cluster) == evicted


def test_a_moved_pods_replacement_gets_the_room_that_was_kept():
    class MovesOnce(Plugin):
        def plan(self, cycle):
            for job in cycle.running():
                if job.nodes == ("n1",) and job.key == "default/old":
                    cycle.move(job, "n2")

    old = running(made(pod("old", 4), owner="train"))
    cluster = cluster_of(node("n1"), node("n2"), old, plugins=[MovesOnce])
    assert decide(cluster) == {"old": None}
    cluster.apply(made(pod("stranger", 4)))
    assert decide(cluster) == {}
    cluster.apply(made(pod("new", 4), owner="train"))
    assert decide(cluster) == {"new": "n2"}


@pytest.mark.parametrize("is_running", [False, True])
def test_the_duration_comes_from_the_annotation_or_else_the_deadline(is_running):
    pods = [
        made(pod("seconds", 0), duration="90"),
        made(pod("units", 0), duration=" 1h30m "),
        made(pod("none", 0)),
        made(pod("deadline", 0, activeDeadlineSeconds=600)),
        made(pod("both", 0, activeDeadlineSeconds=600), duration="1.5"),
    ]
    pods = list(map(running, pods)) if is_running else pods
    expected = {"seconds": 90, "units": 5400, "none": None, "deadline": 600, "both": 1.5}
    scheduler = cluster_of(node("n1"), *pods).scheduler
    assert {name: scheduler.find(f"default/{name}").duration for name in expected} == expected
    assert after_100_seconds(*pods)[1].durations == expected | {"none": float("inf")}


@pytest.mark.parametrize("text", ["2 hours", "-5", "1d", "", "1e400", "9" * 30, "\N{ARABIC-INDIC DIGIT FIVE}"])
def test_a_duration_that_cannot_be_read_is_the_reason_for_waiting(text):
    annotations = {DURATION: text}
    cluster = cluster_of(node("n1"), pod("new", annotations=annotations), pod("old", on="n1", annotations=annotations))
    assert decide(cluster) == {}
    assert f"its annotation moorage/duration is {text!r}: expected" in kube.explain(cluster, "new").message
    assert cluster.scheduler.node("n1").free["cpu"] == 3


@pytest.mark.parametrize("options", [{"plugins": ["easy"]}, {"config": {"hold_after": 0, "hold_share": 1}}])
def test_a_pod_that_ends_in_time_is_backfilled(options):
    cluster = cluster_of(node("n1"), running(made(pod("first", 3), duration="10m")), made(pod("head", 4)), **options)
    assert decide(cluster) == {}
    cluster.apply(made(pod("long"), duration="11m"))
    cluster.apply(made(pod("short", activeDeadlineSeconds=540)))
    assert decide(cluster) == {"short": "n1"}


def test_the_blockers_tell_whether_a_plan_is_short_of_room():
    class AfterAnHour(Plugin):
        exclusive = True

        def plan(self, cycle):
            for job in cycle.pending() if cycle.now >= 3600 else ():
                cycle.start(job)
            cycle.wake_at(3600 if cycle.now < 3600 else float("inf"))

    cluster = cluster_of(node("n1"), pod("small"), pod("large", 8), plugins=[AfterAnHour])

    def kinds(name):
        return [blocker.kind for blocker in cluster.scheduler.why_pending(f"default/{name}")]

    assert "A plan decides when pods start" in "".join(kube.explain(cluster, "small").notes)
    assert (decide(cluster), kinds("small"), kinds("large")) == ({}, ["plan"], ["nodes", "plan"])
    cluster.scheduler.advance(cluster.scheduler.next_deadline)
    assert (decide(cluster), kinds("large")) == ({"small": "n1"}, ["nodes"])
