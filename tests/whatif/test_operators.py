"""Manifests for Kubeflow's operators, KubeRay and LeaderWorkerSet."""

import json

import pytest
import yaml

from moorage import InputError
from moorage.whatif import whatif
from tests.kube.build import node
from tests.kube.build_workloads import manifest, replica, template, workload

NODES = [node("n1", 4), node("n2", 4)]
POD = template("x", 2)


def torch(workers, **spec):
    specs = {"Master": {"template": POD}, "Worker": {"replicas": workers, "template": POD}}
    return manifest("kubeflow.org/v1", "PyTorchJob", "llm", pytorchReplicaSpecs=specs, **spec)


def ray(**group):
    return {"headGroupSpec": {"template": POD}, "workerGroupSpecs": [{"groupName": "g", "template": POD, **group}]}


def names(answer):
    return [key.removeprefix("default/") for key in answer.applied]


@pytest.mark.parametrize(
    ("given", "pods"),
    [
        (torch(2), "llm-master-0 llm-worker-0 llm-worker-1"),
        (
            manifest(
                "kubeflow.org/v2beta1",
                "MPIJob",
                "pi",
                mpiReplicaSpecs={it: {"template": POD} for it in ("Launcher", "Worker")},
            ),
            "pi-launcher-0",
        ),
        (manifest("ray.io/v1", "RayCluster", "r", **ray(replicas=5, maxReplicas=1)), "r-head-0 r-g-worker-0"),
        (
            manifest("ray.io/v1", "RayJob", "r", rayClusterSpec=ray(minReplicas=1, numOfHosts=2)),
            "r-head-0 r-g-worker-0 r-g-worker-1",
        ),
        (manifest("ray.io/v1", "RayService", "r", rayClusterConfig=ray(replicas=1, suspend=True)), "r-head-0"),
        (
            manifest(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                "l",
                replicas=2,
                leaderWorkerTemplate={"size": 2, "workerTemplate": POD},
            ),
            "l-0-0 l-0-1 l-1-0 l-1-1",
        ),
    ],
)
def test_the_pods_of_each_kind(given, pods):
    answer = whatif(NODES, apply=given)
    assert (answer.yes, names(answer), answer.notes) == (True, pods.split(), [])


@pytest.mark.parametrize(
    ("given", "placed"),
    [
        (torch(4), 4),
        (torch(4, runPolicy={"schedulingPolicy": {}}), 0),
        (torch(4, runPolicy={"schedulingPolicy": {"minAvailable": 3}}), 4),
        (
            manifest(
                "ray.io/v1",
                "RayCluster",
                "r",
                metadata={"labels": {"ray.io/gang-scheduling-enabled": "true"}},
                **ray(replicas=4),
            ),
            0,
        ),
    ],
)
def test_a_job_that_asks_for_a_gang_starts_whole(given, placed):
    answer = whatif(NODES, apply=given, scheduler_name="*")
    assert (answer.yes, answer.placed) == (False, placed)


@pytest.mark.parametrize(("kind", "leader"), [("Paddle", "Master"), ("MPI", "Launcher"), ("TF", "Chief")])
def test_the_workers_of_an_elastic_job_leave_room_for_its_leader(kind, leader):
    specs = {f"{kind.lower()}ReplicaSpecs": {"Worker": {"replicas": 4, "template": POD}, leader: {"template": POD}}}
    job = manifest("kubeflow.org/v1", f"{kind}Job", "j", runPolicy={"schedulingPolicy": {"minAvailable": 2}}, **specs)
    assert [key for key, on in whatif(NODES, apply=job).applied.items() if not on] == ["default/j-worker-3"]


def test_how_many_copies_fit():
    assert whatif(NODES, apply=torch(1), most=True).most == 2


def test_a_suspended_job_makes_no_pods():
    answer = whatif(NODES, apply=torch(1, runPolicy={"suspend": True}))
    assert (answer.applied, answer.notes) == ({}, ["PyTorchJob default/llm is suspended, so it makes no pods."])


def test_pods_that_exist_are_not_made_twice():
    running = replica("llm-master-0", "n1", kind="PyTorchJob")
    running["metadata"]["ownerReferences"][0]["name"] = "llm"
    assert whatif([*NODES, running, torch(1)]).submitted == 0
    answer = whatif([*NODES, running], apply=torch(1))
    assert (answer.yes, answer.notes) == (
        False,
        ["These would create pods, which are left out: PyTorchJob default/llm."],
    )


@pytest.mark.parametrize(
    ("workers", "words"), [("two", "PyTorchJob: spec.pytorchReplicaSpecs"), (10**9, "past the limit")]
)
def test_a_bad_count(workers, words):
    with pytest.raises(InputError, match=words):
        whatif(NODES, apply=torch(workers))


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_folder_of_manifests_gives_every_kind_that_makes_pods(tmp_path, dump):
    cron = manifest("batch/v1", "CronJob", "nightly", jobTemplate={"spec": {"template": POD}})
    for number, each in enumerate([workload("Deployment", "web", 1), torch(0), cron]):
        (tmp_path / f"{number}.yaml").write_text(dump(each))
    answer = whatif(NODES, apply=tmp_path)
    assert (names(answer), answer.yes) == (["web-0", "llm-master-0"], False)
    assert "CronJob default/nightly" in answer.notes[0]
