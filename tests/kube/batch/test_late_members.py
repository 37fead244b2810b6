"""Pods that a job creates only once others run, and the order of a gang's pods against other pods."""

import json

import pytest

from tests.kube.batch.batch import YUNIKORN, conf, gang, group, member, node, pod, queue, thing, why
from tests.kube.build import cluster_of, decide

every_config = pytest.mark.parametrize("config", [None, conf(), {"version": 1}], ids=["kube", "volcano", "own"])


def task(name, app, role, groups, cpu=1, **labels):
    """A pod with YuniKorn's annotations. `groups` has each task group's number of members, of one core each."""
    defined = [{"name": it, "minMember": count, "minResource": {"cpu": "1000m"}} for it, count in groups.items()]
    annotations = {YUNIKORN + "task-group-name": role, YUNIKORN + "task-groups": json.dumps(defined)}
    return pod(name, cpu, labels={"applicationId": app, **labels}, annotations=annotations)


def spark_job(convention, name):
    """The objects that a job starts with, and the executor that its driver creates."""
    if convention == "volcano":
        least = {"cpu": 2, "pods": 2, "requests.cpu": 2, "count/pods": 2}
        return [group(name, minMember=1, minResources=least), member(name, name)], member(f"{name}-x", name)
    if convention == "coscheduling":
        spec, labels = {"minMember": 1, "minResources": {"cpu": 2}}, {"scheduling.x-k8s.io/pod-group": name}
        definition = thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec)
        return [definition, pod(name, labels=labels)], pod(f"{name}-x", labels=labels)
    role, groups = ("driver", {"driver": 1, "executor": 1}) if convention == "yunikorn" else (None, {"executor": 1})
    return [task(name, name, role, groups, **{"spark-role": "driver"})], task(f"{name}-x", name, "executor", groups)


@every_config
@pytest.mark.parametrize("convention", ["volcano", "coscheduling", "yunikorn", "a driver in no task group"])
def test_spark_drivers_leave_room_for_their_executors(convention, config):
    jobs = {name: spark_job(convention, name) for name in "abcd"}
    cluster = cluster_of(node("n1"), *(each for first, _ in jobs.values() for each in first), config=config)
    assert list(decide(cluster)) == ["a", "b"]
    cluster.apply(pod("other"))
    assert decide(cluster) == {}
    assert "creates later" in why(cluster, "other")
    for name in "ab":
        cluster.apply(jobs[name][1])
    assert list(decide(cluster)) == ["a-x", "b-x"]


def test_spark_drivers_leave_room_under_their_queues_capability():
    objects = [node("n1", 64), queue("spark", capability={"cpu": 4})]
    for name in "abcd":
        objects += group(name, minMember=1, queue="spark", minResources={"cpu": 2}), member(name, name)
    assert list(decide(cluster_of(*objects, config=conf()))) == ["a", "b"]


def ray_job(late_group):
    groups = {"headgroup": 1, "workers": 2, late_group: 1}
    roles = {"head": "headgroup", "w0": "workers", "w1": "workers", "late": late_group}
    return [task(name, "ray", role, groups) for name, role in roles.items()]


@every_config
def test_a_ray_job_starts_without_its_submitter_and_keeps_room_for_it(config):
    head, first, second, submitter = ray_job("submittergroup")
    cluster = cluster_of(node("n1"), pod("busy", on="n1"), head, first, config=config)
    assert decide(cluster) == {}
    cluster.apply(second)
    assert decide(cluster) == {}
    cluster.delete(pod("busy"))
    assert sorted(decide(cluster)) == ["head", "w0", "w1"]
    cluster.apply(pod("other"))
    assert decide(cluster) == {}
    cluster.apply(submitter)
    assert decide(cluster) == {"late": "n1"}


def test_any_task_group_that_has_no_pod_after_a_while_is_taken_to_be_late():
    *early, launcher = ray_job("launcher")
    cluster = cluster_of(node("n1"), *early)
    assert decide(cluster) == {}
    cluster.scheduler.advance(30)
    assert len(decide(cluster)) == 3
    cluster.apply(launcher)
    assert decide(cluster) == {"late": "n1"}


def test_a_complete_gang_keeps_no_more_than_its_pods_ask_for():
    pods = [task(name, "job", "all", {"all": 2}, cpu="500m") for name in "ab"]
    assert len(decide(cluster_of(node("n1", 2), *pods, pod("other")))) == 3


def test_a_malformed_size_of_a_task_group_is_named():
    defined = json.dumps([{"name": "all", "minMember": 1, "minResource": {"cpu": "lots"}}])
    annotations = {YUNIKORN + "task-group-name": "all", YUNIKORN + "task-groups": defined}
    assert "task-groups is malformed" in why(cluster_of(node("n1"), pod("a", annotations=annotations)), "a")


@every_config
def test_a_gangs_minimum_goes_before_an_older_gangs_spare_members(config):
    cluster = cluster_of(node("n1"), *gang("volcano", "a", 2, pods=4), *gang("volcano", "b", 2, pods=2), config=config)
    assert sorted(decide(cluster)) == ["a-0", "a-1", "b-0", "b-1"]


@every_config
def test_a_broken_gang_gets_its_room_back_before_a_younger_pod(config):
    objects = group("train", minMember=2), member("w0", "train", cpu=4, on="n1"), member("w1", "train", cpu=4)
    cluster = cluster_of(node("n1"), *objects, group("filler"), member("filler", "filler", cpu=4), config=config)
    for _ in range(30):
        assert decide(cluster) == {}
        cluster.scheduler.advance(10)
    cluster.apply(node("n2"))
    assert decide(cluster) == {"w1": "n2"}
