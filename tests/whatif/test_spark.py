"""Manifests for the Spark operator."""

import pytest
import yaml

from moorage import InputError
from moorage.kube.cluster.dumps import read_objects
from moorage.kube.controllers.reconcile import Controllers
from moorage.whatif import whatif
from tests.kube.build import node
from tests.kube.build_workloads import manifest, replica

NODES = [node("n1", 4), node("n2", 4)]


def spark(driver=(), executor=(), **spec):
    parts = {"driver": dict(driver), "executor": dict(executor)}
    return manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", **parts, **spec)


def pods_of(app):
    return Controllers([], read_objects(app)).pods()


def test_a_folder_with_an_application_gives_its_driver_and_executors(tmp_path):
    (tmp_path / "etl.yaml").write_text(yaml.safe_dump(spark(executor={"instances": 2})))
    answer = whatif(NODES, apply=tmp_path, most=True)
    assert list(answer.applied) == ["default/etl-driver-0", "default/etl-executor-0", "default/etl-executor-1"]
    assert (answer.yes, answer.most, answer.notes) == (True, 2, [])


@pytest.mark.parametrize(
    ("app", "executors"),
    [
        (spark(), 1),
        (spark(sparkConf={"spark.executor.instances": "3"}), 3),
        (spark(executor={"instances": 2}, sparkConf={"spark.executor.instances": "3"}), 2),
        (spark(dynamicAllocation={"enabled": True, "maxExecutors": 9}), 0),
        (spark(executor={"instances": 2}, dynamicAllocation={"enabled": True, "initialExecutors": 4}), 4),
        (spark(dynamicAllocation={"minExecutors": 4}), 1),
        (spark(sparkConf={"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.minExecutors": "5"}), 5),
    ],
)
def test_the_first_executors(app, executors):
    assert len(pods_of(app)) == 1 + executors


OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": str(100 << 20)}


@pytest.mark.parametrize(
    ("app", "driver", "executor"),
    [
        (spark(), 1408, 1408),
        (spark({"memory": "512m"}, {"memory": "8G"}), 896, 9011),
        (spark({"memory": "2048", "memoryOverhead": "1gb"}, type="Python"), 3072, 1433),
        (spark(memoryOverheadFactor="0.5", sparkConf={"spark.executor.memoryOverheadFactor": "1"}), 1536, 2048),
        (spark(type="Python", sparkConf={"spark.executor.pyspark.memory": "1g"}), 1433, 2457),
        (spark(sparkConf={"spark.executor.pyspark.memory": "1g", **OFF_HEAP}), 1408, 1508),
    ],
)
def test_memory_has_sparks_units_and_overhead(app, driver, executor):
    assert [pod.demand.resources["memory"] / 2**20 for pod in pods_of(app)] == [driver, executor]


def test_cores_gpus_and_sidecars():
    sidecar = {"name": "logs", "resources": {"requests": {"cpu": 1}}}
    executor = {"cores": 4, "gpu": {"name": "nvidia.com/gpu", "quantity": 2}, "sidecars": [sidecar]}
    amounts = [pod.demand.resources for pod in pods_of(spark({"cores": 2, "coreRequest": "500m"}, executor))]
    assert [(each["cpu"], each["nvidia.com/gpu"]) for each in amounts] == [(0.5, 0), (5, 2)]


def test_the_template_and_the_fields_both_constrain_a_pod():
    taints = [{"key": key, "effect": "NoSchedule"} for key in "ab"]
    nodes = [*NODES, node("n3", labels={"pool": "etl", "disk": "ssd"}, taints=taints)]
    template = {"spec": {"nodeSelector": {"disk": "ssd"}, "tolerations": taints[:1]}}
    executor = {"template": template, "nodeSelector": {"pool": "etl"}, "tolerations": taints[1:]}
    answer = whatif(nodes, apply=spark({"nodeSelector": {"kubernetes.io/hostname": "n2"}}, executor))
    assert list(answer.applied.values()) == ["n2", "n3"]


@pytest.mark.parametrize(("scheduler", "placed"), [(None, 8), ("volcano", 0), ("yunikorn", 0)])
def test_with_a_batch_scheduler_it_starts_whole(scheduler, placed):
    answer = whatif(NODES, apply=spark(executor={"instances": 8}, batchScheduler=scheduler))
    assert (answer.yes, answer.placed) == (False, placed)


def test_an_application_that_has_run_or_runs_gets_no_more_pods():
    done = spark(metadata={"uid": "1"}, status={"applicationState": {"state": "COMPLETED"}})
    assert (whatif([*NODES, done]).submitted, whatif([*NODES, done]).notes) == (0, [])
    assert whatif([*NODES, replica("etl-driver", "n1", kind="SparkApplication"), spark()]).submitted == 0


@pytest.mark.parametrize(
    ("app", "words"),
    [
        (spark({"memory": "4Gi"}), "spark.driver.memory is '4Gi', which is not a size such as 512m or 4g"),
        (spark(memoryOverheadFactor="nan"), "not a factor"),
        (spark(sparkConf={"spark.executor.instances": "-1"}), "not a whole number"),
        (spark({"memoryLimit": "lots"}), "limits"),
        (spark({"cores": "two"}), "spec.driver.cores"),
        (spark({"template": {"spec": {"containers": 1}}}), "spec.containers"),
        (spark(executor={"instances": 10**9}), "past the limit"),
    ],
)
def test_a_bad_field(app, words):
    with pytest.raises(InputError, match=f"SparkApplication default/etl.*{words}"):
        whatif(NODES, apply=app)
