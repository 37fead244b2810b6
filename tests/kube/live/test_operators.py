"""Operators' objects on a real API server. The tests play the operators."""

from moorage.whatif import whatif
from tests.kube.batch.operators import training_job
from tests.kube.live.groups import COSCHEDULING, Kind
from tests.kube.live.harness import until
from tests.whatif.test_trainer import runtime, train

RUNTIMES = Kind("trainer.kubeflow.org", "v1alpha1", "ClusterTrainingRuntime", is_namespaced=False)


def test_whatif_reads_a_train_jobs_runtime_from_the_cluster(admin, plane):
    admin.node("n1", cpu=64)
    with RUNTIMES.installed(admin):
        RUNTIMES.create("torch", **runtime()["spec"])
        answer = whatif(kubeconfig=plane.kubeconfig, apply=train(3))
    assert list(answer.applied.values()) == ["n1"] * 3


def test_a_paddle_job_without_a_master_starts_although_nothing_more_happens(admin, start):
    admin.node("n1")
    objects = training_job("coscheduling", 3, 3, "PaddleJob")
    with COSCHEDULING.installed(admin):
        replica = start()
        admin.send("POST", COSCHEDULING.path, objects["group"])
        for name in ("worker-0", "worker-1", "worker-2"):
            admin.pod(name, labels=objects[name]["metadata"]["labels"])
        until(lambda: "leader pod" in admin.condition("worker-2").get("message", ""))
        until(lambda: all(admin.placements().values()))
        replica.stop()
