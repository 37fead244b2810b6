import gzip
import pickle

import pytest

from moorage import Gpu, InputError, sim
from moorage.kube.api.objects import decode
from moorage.kube.live.recorder import Recorder
from moorage.kube.recording.session import ClusterOptions
from tests.kube.build import node, pod


def ours(name, **fields):
    return pod(name, schedulerName="moorage", **fields)


@pytest.fixture
def record(tmp_path):
    """Add one run to a recording, with the live driver's own writer."""
    path = tmp_path / "monday.jsonl"

    def record(*steps):
        recorder = Recorder(path)
        recorder.begin(ClusterOptions(None, (), "moorage"), None)
        for step, value in steps:
            recorder.write(step, decode(value) if isinstance(value, dict) else value)
        recorder.close()
        return path

    return record


def times(path):
    return [(job.name, job.arrival, job.duration) for job in sim.read_workload(path) if not job.unusable]


def test_pods_run_for_as_long_as_they_were_seen_to(record, write):
    path = record(
        ("listed", ours("waits", cpu=3, gpus=1, priority=5)),
        ("listed", ours("runs", cpu=3, on="n1")),
        ("listed", pod("foreign", on="n1")),
        ("listed", node("n1", gpus=2)),
        ("start", 1000.0),
        ("delete", ours("runs", cpu=3, on="n1")),
        ("apply", ours("waits", cpu=3, gpus=1, priority=5, on="n1")),
        ("schedule", 1030.0),
        ("apply", ours("waits", cpu=3, gpus=1, priority=5, on="n1", status={"phase": "Succeeded"})),
        ("apply", ours("runs")),
        ("schedule", 1100.0),
    )
    assert times(path) == [("default/runs", 1000, 30), ("default/waits", 1000, 70), ("default/runs#2", 1100, None)]
    jobs = sim.read_workload(path)
    assert (jobs[2].gpu, jobs[2].priority, jobs[2].tags["namespace"]) == (Gpu(1, 1.0), 5, "default")
    assert pickle.loads(pickle.dumps(jobs)) == jobs == sim.read_workload(write(gzip.compress(path.read_bytes())))
    result = sim.simulate(workload=path)
    assert (result.gpus, result.placed, result.evicted) == (2, 3, ["default/runs"])
    assert sim.simulate(workload=path, as_recorded=True).wait_seconds.max == 30
    assert result.unusable_reasons == {"another scheduler's work": 1}
    assert sim.simulate(f"{path} + 1 x n1", path).evicted == []


def test_a_restart_keeps_the_pods_that_are_still_there(record):
    path = record(("listed", ours("stays", on="n1")), ("listed", ours("goes", on="n1")), ("start", 10.0))
    path.write_bytes(path.read_bytes() + b'{"apply":{"kin')
    record(("listed", ours("stays", on="n1")), ("start", 50.0))
    assert times(path) == [("default/stays", 10, None), ("default/goes", 10, 40)]


def test_a_replacement_does_not_delay_its_gang(record):
    spec = {"minMember": 2}
    metadata = {"name": "train", "namespace": "default"}
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": metadata, "spec": spec}
    labels = {"scheduling.x-k8s.io/pod-group": "train"}
    path = record(
        *(("listed", each) for each in (ours("a", labels=labels), ours("b", labels=labels), group)),
        ("start", 0.0),
        ("apply", ours("a", labels=labels, on="n1")),
        ("apply", ours("c", labels=labels)),
        ("schedule", 500.0),
    )
    first, second, late = sim.read_workload(path)
    assert first.gang == second.gang != late.gang


def test_a_bad_line_is_named(record):
    path = record(("start", 0.0))
    path.write_bytes(path.read_bytes() + b'{"schedule":"noon"}\n')
    with pytest.raises(InputError, match="line 3: not a line of a recording"):
        sim.read_workload(path)
