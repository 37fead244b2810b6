"""Manifests for Kubeflow Trainer."""

from collections import Counter

import pytest
import yaml

from moorage import InputError
from moorage.whatif import whatif
from tests.kube.build import node
from tests.kube.build_workloads import manifest, replica

VERSION = "trainer.kubeflow.org/v1alpha1"
NODES = [node("n1", 4, gpus=2), node("n2", 4, gpus=2)]


def step(name, ancestor=None):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": ancestor} if ancestor else {}
    pod = {"spec": {"containers": [{"name": "node", "resources": {"requests": {"cpu": 2}}}]}}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pod}}}


def runtime(*steps, kind="ClusterTrainingRuntime", policy=(), **spec):
    template = {"spec": {"replicatedJobs": list(steps) or [step("node", "trainer")]}}
    return manifest(VERSION, kind, "torch", mlPolicy=dict(policy), template=template, **spec)


def mpi(**policy):
    return runtime(step("node"), step("launcher", "trainer"), policy={"mpi": policy})


def train(nodes=None, resources=None, kind=None, name="llm", **spec):
    trainer = {"numNodes": nodes, "resourcesPerNode": resources}
    return manifest(VERSION, "TrainJob", name, runtimeRef={"name": "torch", "kind": kind}, trainer=trainer, **spec)


@pytest.mark.parametrize(
    ("given", "nodes", "pods"),
    [
        (runtime(), None, {"node": 1}),
        (runtime(policy={"numNodes": 2}), None, {"node": 2}),
        (runtime(policy={"numNodes": 2}), 3, {"node": 3}),
        (runtime(step("data", "dataset-initializer"), step("node", "trainer")), 2, {"data": 1, "node": 2}),
        (mpi(), 3, {"node": 3, "launcher": 1}),
        (mpi(runLauncherAsNode=True), 3, {"node": 2, "launcher": 1}),
    ],
)
def test_the_pods_of_each_step(given, nodes, pods):
    for answer in (whatif([*NODES, given], apply=train(nodes)), whatif(NODES, apply=[train(nodes), given])):
        assert (answer.yes, Counter(key.split("-")[1] for key in answer.applied), answer.notes) == (True, pods, [])


def test_resources_per_node_are_merged_into_the_runtimes():
    objects = [*NODES, runtime()]
    assert whatif(objects, apply=train(9, {"limits": {"nvidia.com/gpu": 2}})).placed == 2
    assert whatif([node("n1", 4, gpus=8), runtime()], apply=train(9, {"limits": {"nvidia.com/gpu": 1}})).placed == 2
    assert whatif(objects, apply=train(9, {"requests": {"cpu": 1}})).placed == 8


ON_N2 = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "n2"}}}
JOBS_ON_N2 = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": ON_N2}}}]}


@pytest.mark.parametrize(
    "patch",
    [
        {"runtimePatches": [{"manager": "me", "trainingRuntimeSpec": {"template": {"spec": JOBS_ON_N2}}}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **ON_N2}]},
    ],
)
def test_a_job_patches_its_runtime(patch):
    assert list(whatif([*NODES, runtime()], apply=train(3, **patch)).applied.values()) == ["n2", "n2", None]


@pytest.mark.parametrize(("policy", "placed"), [({}, 4), ({"volcano": {}}, 0), ({"coscheduling": {}}, 0)])
def test_with_a_pod_group_policy_it_starts_whole(policy, placed):
    objects = [*NODES, runtime(podGroupPolicy=policy)]
    assert [whatif(objects, apply=train(nodes)).placed for nodes in (4, 5)] == [4, placed]


@pytest.mark.parametrize("kind", ["ClusterTrainingRuntime", "TrainingRuntime"])
def test_how_many_copies_of_a_job_named_like_its_runtime_fit(kind, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(train(2, kind=kind, name="torch")))
    given = runtime(kind=kind, podGroupPolicy={"coscheduling": {}})
    assert whatif([*NODES, given], apply=tmp_path, most=True).most == 2
    assert whatif(NODES, apply=[tmp_path, given], most=True).most == 2


@pytest.mark.parametrize(
    ("kind", "missing"),
    [(None, "ClusterTrainingRuntime 'torch'"), ("TrainingRuntime", "TrainingRuntime 'default/torch'")],
)
def test_a_missing_runtime_is_named_and_the_answer_is_no(kind, missing):
    answer = whatif([*NODES, runtime(kind="TrainingRuntime", namespace="other")], apply=train(kind=kind))
    assert (answer.yes, answer.applied) == (False, {})
    assert f"TrainJob default/llm are unknown: its {missing} is in neither the manifests nor" in answer.notes[0]


def test_pods_that_run_are_not_made_twice_and_a_suspended_job_makes_none():
    running = replica("llm-node-0-x", "n1", kind="Job")
    assert whatif([*NODES, runtime(), running], apply=train()).applied == {"default/llm-node-0-x": "n1"}
    assert whatif([*NODES, runtime()], apply=train(suspend=True)).applied == {}


def test_a_bad_amount():
    with pytest.raises(InputError, match=r"TrainJob default/llm: .*resources.limits"):
        whatif([*NODES, runtime()], apply=train(1, {"limits": {"cpu": "many"}}))
