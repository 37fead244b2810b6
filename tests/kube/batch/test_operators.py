"""Jobs as their operators create them, step by step."""

from functools import partial

import pytest

from tests.kube.batch.batch import conf, group, member, node, pod
from tests.kube.batch.operators import mpi_operator_job, owned_by, ray, spark, train_job, training_job
from tests.kube.build import cluster_of, decide

with_groups = pytest.mark.parametrize(
    ("scheduler", "config"),
    [("volcano", conf()), ("volcano", None), ("coscheduling", None)],
    ids=["conf", "volcano", "cos"],
)
everywhere = pytest.mark.parametrize(
    ("scheduler", "config"),
    [("volcano", conf()), ("volcano", None), ("coscheduling", None), ("yunikorn", None)],
    ids=["conf", "volcano", "cos", "yunikorn"],
)


def create(cluster, objects, *prefixes):
    """Apply the objects whose names start so, and return the pods that then start."""
    for name, each in objects.items():
        if name.startswith(prefixes):
            cluster.apply(each)
    return sorted(decide(cluster))


def bound(made, node_name, phase=None):
    return made | {"spec": made["spec"] | {"nodeName": node_name}, "status": {"phase": phase}}


@everywhere
def test_a_ray_job_starts_whole_and_then_its_submitter(scheduler, config):
    objects, cluster = ray(scheduler, 2, 2, has_submitter=True), cluster_of(node("n1"), config=config)
    assert create(cluster, objects, "group", "head", "small-0") == []
    assert create(cluster, objects, "small-1") == ["head", "small-0", "small-1"]
    assert create(cluster, {"other": pod("other")}, "other") == []
    assert create(cluster, objects, "submitter") == ["submitter"]


@everywhere
def test_a_ray_cluster_scales_up_from_no_workers_and_gains_a_worker_group(scheduler, config):
    objects, cluster = ray(scheduler, 2, 0), cluster_of(node("n1"), config=config)
    assert create(cluster, objects, "group", "head") == ["head"]
    assert create(cluster, objects, "small") == ["small-0", "small-1"]
    assert create(cluster, ray(scheduler, 1, 0, worker_group="large"), "large") == ["large-0"]


@everywhere
@pytest.mark.parametrize("initial", [0, 2])
def test_a_spark_driver_gets_more_executors_than_it_began_with(scheduler, config, initial):
    objects, cluster = spark(scheduler, 3, initial), cluster_of(node("n1"), config=config)
    assert create(cluster, objects, "group", "driver") == ["driver"]
    assert create(cluster, objects, "exec-0", "exec-1") == ["exec-0", "exec-1"]
    assert create(cluster, objects, "exec-2") == ["exec-2"]


@with_groups
@pytest.mark.parametrize("kind", ["PyTorchJob", "TFJob", "XGBoostJob", "MPIJob", "PaddleJob"])
def test_an_elastic_training_job_waits_for_its_master(scheduler, config, kind):
    objects, cluster = training_job(scheduler, 3, 2, kind), cluster_of(node("n1", 2), config=config)
    assert create(cluster, objects, "group", "worker") == []
    assert create(cluster, objects, "master") == ["master-0", "worker-0"]


@with_groups
@pytest.mark.parametrize("least", [1, 2])
def test_an_elastic_job_of_the_mpi_operator_waits_for_its_launcher(scheduler, config, least):
    objects, cluster = mpi_operator_job(scheduler, 3, least), cluster_of(node("n1", 2), config=config)
    assert create(cluster, objects, "group", "worker-0") == []
    assert create(cluster, objects, "worker") == []
    assert create(cluster, objects, "launcher") == ["launcher-0", "worker-0"]


@with_groups
@pytest.mark.parametrize("job", [mpi_operator_job, partial(training_job, kind="PaddleJob")])
def test_workers_start_together_after_ten_seconds_without_a_leader(scheduler, config, job):
    """A collective PaddleJob has no master, and under `WaitForWorkersReady` the launcher comes once the workers run."""
    objects, cluster = job(scheduler, 4, 3), cluster_of(node("n1", 8), config=config)
    assert create(cluster, objects, "group", "worker-0", "worker-1") == []
    cluster.scheduler.advance(60)
    assert decide(cluster) == {}
    assert create(cluster, objects, "worker-2") == []
    cluster.scheduler.advance(10)
    assert sorted(decide(cluster)) == ["worker-0", "worker-1", "worker-2"]
    for name in ("worker-0", "worker-1", "worker-2"):
        cluster.apply(bound(objects[name], "n1"))
        assert decide(cluster) == {}
    assert create(cluster, objects, "worker-3") == ["worker-3"]


@pytest.mark.parametrize("scheduler", ["volcano", "coscheduling"])
def test_a_paddle_job_without_a_master_keeps_its_own_minimum_once_it_runs(scheduler):
    objects = training_job(scheduler, 3, 2, "PaddleJob")
    cluster = cluster_of(node("n1", 3), *running(objects, "master-0"), pod("urgent", priority=10))
    assert len(decide(cluster)) == 1


@everywhere
def test_ray_workers_leave_room_for_a_head_that_is_replaced_after_them(scheduler, config):
    objects, cluster = ray(scheduler, 3, 1), cluster_of(node("n1", 2), config=config)
    assert create(cluster, objects, "group", "small") == []
    assert create(cluster, objects, "head") == ["head", "small-0"]


@with_groups
@pytest.mark.parametrize("doubt", ["no init container", "no owner", "another name"])
def test_workers_do_not_wait_for_a_master_that_may_never_join_them(scheduler, config, doubt):
    objects = training_job(scheduler, 2, 2)
    if doubt == "no init container":
        for name in ("worker-0", "worker-1"):
            del objects[name]["spec"]["initContainers"]
    elif doubt == "no owner":
        objects["group"]["metadata"]["ownerReferences"] = []
    elif doubt == "another name":
        objects["group"]["metadata"] |= owned_by("kubeflow.org/v1", "PyTorchJob", "other")
    assert create(cluster_of(node("n1"), config=config), objects, "group", "worker") == ["worker-0", "worker-1"]


@with_groups
@pytest.mark.parametrize("is_mpi", [False, True])
def test_a_train_jobs_steps_start_in_turn(scheduler, config, is_mpi):
    steps = {"dataset-initializer": 1, "model-initializer": 1, "node": 2} | ({"launcher": 1} if is_mpi else {})
    objects, cluster = train_job(scheduler, steps, is_mpi=is_mpi), cluster_of(node("n1", 8), config=config)
    initializers = create(cluster, objects, "group", "dataset", "model")
    assert initializers == ["dataset-initializer-0", "model-initializer-0"]
    for name in initializers:
        cluster.apply(bound(objects[name], "n1", "Succeeded"))
    assert create(cluster, objects, "node-0") == []
    assert create(cluster, objects, "node-1") == ["node-0", "node-1"]
    assert create(cluster, objects, "launcher") == ["launcher-0"] * is_mpi


@with_groups
def test_an_mpi_train_job_keeps_room_for_its_launcher(scheduler, config):
    objects = train_job(scheduler, {"node": 2, "launcher": 1}, is_mpi=True)
    cluster = cluster_of(node("n1", 3), config=config)
    assert create(cluster, objects, "group", "node") == ["node-0", "node-1"]
    assert create(cluster, {"other": pod("other")}, "other") == []
    assert create(cluster, objects, "launcher") == ["launcher-0"]


JOBS = {
    "spark": (lambda scheduler: spark(scheduler, 2, 0), "driver"),
    "ray": (lambda scheduler: ray(scheduler, 2, 0), "head"),
    "pytorch": (lambda scheduler: training_job(scheduler, 2, min_available=1), "master-0"),
    "mpi": (lambda scheduler: mpi_operator_job(scheduler, 2, 1), "launcher-0"),
}


@pytest.mark.parametrize(
    ("scheduler", "job"),
    [*((it, job) for it in ("volcano", "coscheduling") for job in JOBS), ("yunikorn", "spark"), ("yunikorn", "ray")],
)
def test_the_pod_that_leads_a_job_is_never_evicted_as_a_spare_member(scheduler, job):
    """Its node is the cheapest to clear, as it is alone there."""
    objects, leader = JOBS[job][0](scheduler), JOBS[job][1]
    running = [it if name == "group" else bound(it, "n1" if name == leader else "n2") for name, it in objects.items()]
    cluster = cluster_of(node("n1", 2), node("n2", 2), *running, pod("urgent", 2, priority=10))
    assert sorted(decide(cluster)) == sorted(objects.keys() - {"group", leader})


def running(objects, *left_out):
    return [it if name == "group" else bound(it, "n1") for name, it in objects.items() if name not in left_out]


@pytest.mark.parametrize("scheduler", ["volcano", "coscheduling", "yunikorn"])
def test_a_ray_worker_that_has_succeeded_does_not_lower_the_minimum(scheduler):
    """KubeRay replaces it under a new name."""
    objects = ray(scheduler, 3, 2)
    cluster = cluster_of(node("n1", 3), *running(objects, "small-2"))
    cluster.apply(ended := bound(objects["small-0"], "n1", "Succeeded"))
    cluster.delete(ended)
    assert create(cluster, objects, "small-2") == ["small-2"]
    cluster.apply(bound(objects["small-2"], "n1"))
    assert create(cluster, {"urgent": pod("urgent", priority=10)}, "urgent") == ["head", "small-1", "small-2"]


def test_a_ray_jobs_submitter_does_not_stand_in_for_a_worker():
    objects = ray("volcano", 2, 2, has_submitter=True)
    objects["group"]["metadata"] |= owned_by("ray.io/v1", "RayJob", "ray")
    cluster = cluster_of(node("n1", 8), objects["group"])
    assert create(cluster, objects, "submitter", "head", "small-0") == []
    assert create(cluster, objects, "small-1") == ["head", "small-0", "small-1", "submitter"]


@pytest.mark.parametrize("scheduler", ["coscheduling", "yunikorn"])
def test_a_ray_cluster_that_has_shrunk_below_its_first_minimum_gets_a_worker(scheduler):
    """KubeRay updates neither Coscheduling's PodGroup nor the head's task groups."""
    objects = ray(scheduler, 3, 3)
    cluster = cluster_of(node("n1"), *running(objects, "small-0", "small-1", "small-2"))
    assert create(cluster, objects, "small-0") == ["small-0"]


@pytest.mark.parametrize("scheduler", ["coscheduling", "yunikorn"])
def test_a_ray_cluster_needs_its_whole_minimum_again_once_its_head_is_evicted(scheduler):
    objects = ray(scheduler, 2, 2)
    cluster = cluster_of(node("n1"), *running(objects, "small-0", "small-1"))
    assert create(cluster, objects, "small-0") == ["small-0"]
    cluster.delete(objects["head"])
    cluster.apply(objects["head"])
    assert decide(cluster) == {}
    assert create(cluster, objects, "small-1") == ["head", "small-1"]


def test_a_gang_waits_until_kueue_has_lifted_every_gate_and_then_keeps_to_its_selectors():
    gates = [{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]
    nodes = [node(name, labels={"kubernetes.io/hostname": name}) for name in ("n1", "n2")]
    cluster = cluster_of(*nodes, group("g", minMember=2), *(member(it, "g", schedulingGates=gates) for it in "ab"))
    selector = {"kubernetes.io/hostname": "n2"}
    for name, left in (("a", gates[1:]), ("b", gates[1:]), ("a", []), ("b", [])):
        assert decide(cluster) == {}
        cluster.apply(member(name, "g", schedulingGates=left, nodeSelector=None if left else selector))
    assert decide(cluster) == {"a": "n2", "b": "n2"}
