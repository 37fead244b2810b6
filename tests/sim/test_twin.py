"""Simulating a recording."""

from random import Random

import pytest

from moorage import InputError, sim
from tests.kube.build import ZONE, anti_affinity, node
from tests.kube.build_claims import claiming, device_claim, device_class, devices
from tests.kube.build_workloads import TEAMS, manifest
from tests.sim.recorded_cluster import GRACE, START, RecordedCluster

GROUP = "scheduling.x-k8s.io/pod-group"
TAINT = {"key": "reserved", "effect": "NoSchedule"}
NO_PREEMPTION = {"dialect": "kubernetes", "preemption": "none"}


@pytest.fixture
def cluster(tmp_path):
    return lambda *objects, **options: RecordedCluster(tmp_path / "monday.jsonl", objects, **options)


def decisions_of(path, **options):
    made = []
    sim.Simulation(workload=path, on_decisions=made.extend, **options).run()
    return [(round(each.time - START, 3), each.kind, each.key, each.node) for each in made]


def times(result):
    """The start and the end of each job, to the nearest second."""
    return {
        row.name.partition("/")[2]: tuple(time and round(time - START) for time in (row.start, row.end))
        for row in result.jobs
    }


def busy_day(path, seed, **recording):
    """Jobs, gangs and services of two teams that reclaim from each other, on nodes that come, go and are drained."""
    draw = Random(seed)
    nodes = [node(f"n{n}", 16, {ZONE: "ab"[n % 2]}, 8, taints=[TAINT] * (n == 0)) for n in range(6)]
    live = RecordedCluster(path, nodes[:5], TEAMS, seed, **recording)
    for number in range(60):
        name, team, at = f"w{number}", draw.choice(["nlp", "nlp", "vision"]), draw.uniform(0, 600)
        fields = {"gpus": draw.choice([1, 2, 4, 8]), "metadata": {"namespace": team}, "labels": {"app": name}}
        fields |= draw.choice([{}, {"tolerations": [TAINT]}, {"nodeSelector": {ZONE: "a"}}, {"priority": 5}])
        seconds, kind = draw.uniform(20, 300), draw.choice(["job", "job", "gang", "service", "bare", "foreign"])
        if kind == "job":
            second = lambda n=name, s=seconds, f=fields: live.create(f"{n}-1", s, ("Job", n), **f)  # noqa: E731
            live.at(at, live.create, f"{name}-0", seconds, ("Job", name), second, **fields)
        elif kind == "gang":
            live.at(at, live.apply, manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, team, minMember=2))
            for member in range(2):
                live.at(
                    at + member,
                    live.create,
                    f"{name}-{member}",
                    seconds,
                    ("Job", name),
                    **fields | {"labels": {GROUP: name}},
                )
        elif kind == "foreign":
            live.at(at, live.create, name, seconds, cpu=2, on=f"n{number % 3}", schedulerName="default-scheduler")
        else:
            owner = ("ReplicaSet", name) if kind == "service" else None
            live.at(at, live.create, name, None, owner, affinity=anti_affinity("w1"), **fields)
            live.at(at + seconds, live.remove, name)
    live.at(200, live.apply, nodes[5])
    live.at(300, live.drain, nodes[3])
    live.at(310, live.delete, nodes[3])
    live.run(900)
    return live


@pytest.mark.parametrize("seed", range(2, 8))
def test_under_its_own_configuration_every_decision_is_repeated(tmp_path, seed):
    live = busy_day(tmp_path / "day.jsonl", seed)
    assert {kind for _, kind, _, _ in live.decisions} == {"allocation", "release"}
    repeated = decisions_of(live.path)
    assert [each[1:] for each in repeated] == [each[1:] for each in live.decisions]
    assert [each[0] for each in repeated] == pytest.approx([each[0] for each in live.decisions], abs=0.01)
    twin, recorded = sim.simulate(workload=live.path), sim.simulate(workload=live.path, as_recorded=True)
    assert (times(twin), twin.placements) == (times(recorded), recorded.placements)
    assert sorted(twin.evicted) == sorted(recorded.evicted)
    assert twin.gpu_hours_by_namespace == pytest.approx(recorded.gpu_hours_by_namespace, abs=0.001)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("change", ["config", "nodes", "compress"])
def test_under_any_other_the_ledger_holds_and_jobs_keep_their_run_times(tmp_path, seed, change):
    path = busy_day(tmp_path / "day.jsonl", seed).path
    options = {"config": NO_PREEMPTION, "nodes": f"{path} - n1 + 1 x n0", "compress": 3}
    simulation = sim.Simulation(workload=path, **{change: options[change]})
    while simulation.step():
        assert all(each.free["nvidia.com/gpu"] >= 0 for each in simulation.scheduler.nodes())
    simulation.scheduler.audit()
    result = simulation.result()
    assert result.submitted == result.placed + result.unplaced
    whole = [row for row in result.jobs if row.duration and row.end and row.members == 1 and not row.evictions]
    assert len(whole) > 10
    assert [row.end - row.start for row in whole] == pytest.approx([row.duration for row in whole], abs=2)


def test_an_evicted_pods_duration_is_its_replacements(cluster):
    live = cluster(node("n1"))
    live.at(0, live.create, "low", 100, ("Job", "low"), cpu=4)
    live.at(30, live.create, "urgent", 10, cpu=4, priority=9)
    path = live.run(300)
    assert times(sim.simulate(workload=path)) == {"low": (0, 143), "urgent": (30 + GRACE, 43)}
    assert times(sim.simulate(workload=path, config=NO_PREEMPTION)) == {"low": (0, 100), "urgent": (100, 110)}
    assert [round(job.duration) for job in sim.read_workload(path)] == [100, 10]


@pytest.mark.parametrize(("on_evict", "end"), [("restart", 140), ("resume", 110)])
def test_a_pod_that_only_the_simulation_evicts_is_made_again(cluster, on_evict, end):
    live = cluster(node("n1"), node("n2"), config=NO_PREEMPTION)
    for name, owner in (("job", ("Job", "job")), ("bare", None)):
        live.at(0, live.create, name, 100, owner, cpu=4)
        live.at(30, live.create, f"over-{name}", 10, cpu=4, priority=9)
    result = sim.simulate(workload=live.run(300), config={"dialect": "kubernetes"}, on_evict=on_evict)
    assert (times(result)["job"], result.evictions) == ((0, end), 2)
    assert [row.outcome for row in result.jobs] == ["completed", "evicted", "completed", "completed"]


def test_a_cancelled_pod_is_cancelled_at_that_time_and_a_jobs_next_pod_follows_its_last(cluster):
    live = cluster(node("n1"))
    live.at(0, live.create, "first", 50, cpu=4)
    live.at(1, live.create, "cancelled", cpu=4)
    live.at(40, live.remove, "cancelled")
    live.at(2, live.create, "j-0", 10, ("Job", "j"), lambda: live.create("j-1", 10, ("Job", "j")))
    path = live.run(100)
    assert [row.outcome for row in sim.simulate(workload=path).jobs][1] == "cancelled"
    larger = sim.simulate(f"{path} + 2 x n1", path)
    assert times(larger) == {"first": (0, 50), "cancelled": (1, None), "j-0": (2, 12), "j-1": (12, 22)}
    assert larger.jobs[1].attained == 39


def test_other_schedulers_pods_keep_their_room_and_nodes_come_when_they_did(cluster):
    live = cluster(node("n1"))
    live.at(0, live.create, "theirs", 60, cpu=4, on="n1", schedulerName="default-scheduler")
    for name in "ab":
        live.at(1, live.create, name, 100, cpu=4)
    live.at(20, live.apply, node("n2"))
    path = live.run(200)
    assert times(sim.simulate(workload=path, config=NO_PREEMPTION)) == {"a": (20, 120), "b": (60, 160)}
    assert times(sim.simulate(f"{path} - n1", path, config=NO_PREEMPTION)) == {"a": (80, 180), "b": (180, 280)}


def test_a_pod_that_is_on_a_lost_node_only_in_the_simulation_starts_again(cluster):
    live = cluster(node("n1"), node("n2", 2), node("n3", 1))
    live.at(0, live.create, "job", 100, ("Job", "job"))
    live.at(30, live.delete, node("n2", 2))
    path = live.run(200)
    result = sim.simulate(f"{path} - n1", path)
    assert (times(result), result.placements) == ({"job": (0, 130)}, {"default/job": "n3"})
    failing = sim.simulate(workload=path, node_events=[sim.NodeEvent(START + 50, "n1", "fail")])
    assert times(failing) == {"job": (0, 150)}


def test_a_late_pod_still_has_its_group_and_its_claim(cluster):
    group, claim = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=1), device_claim("c")
    live = cluster(node("n1"), node("n2"), device_class(), devices("n1", 1), group, claim)
    live.at(
        0,
        live.create,
        "first",
        50,
        cpu=4,
        affinity={
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {
                        "weight": 9,
                        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]},
                    }
                ]
            }
        },
    )
    live.at(1, live.create, "late", 10, labels={GROUP: "g"}, resourceClaims=claiming("c"))
    for each in (group, claim):
        live.at(20, live.delete, each)
    path = live.run(100)
    assert times(sim.simulate(workload=path))["late"] == (1, 11)
    assert times(sim.simulate(f"{path} - n2", path))["late"] == (50, 60)


def test_the_configuration_changes_when_it_did(cluster):
    live = cluster(node("n1"), config=NO_PREEMPTION)
    live.at(0, live.create, "low", cpu=4)
    live.at(1, live.create, "urgent", 10, cpu=4, priority=9)
    live.at(20, live.restart, {"dialect": "kubernetes"})
    assert decisions_of(live.run(60)) == live.decisions
    assert live.decisions[1][:3] == (20, "release", "default/low")


def test_real_gpu_hours_come_from_the_recording_alone(cluster, command, tmp_path):
    live = cluster(node("n1", gpus=8), config=TEAMS)
    live.at(0, live.create, "train", 3600, gpus=4, metadata={"namespace": "nlp"})
    live.at(0, live.create, "theirs", 1800, gpus=2, on="n1", schedulerName="default-scheduler")
    live.at(3600, live.create, "open", gpus=1, metadata={"namespace": "vision"})
    result = sim.simulate(workload=live.run(10800), as_recorded=True)
    assert result.gpu_hours_by_namespace == pytest.approx({"default": 1, "nlp": 4, "vision": 2}, abs=0.001)
    assert {path: round(each.gpu_hours) for path, each in result.queues.items()} == {"root.nlp": 4, "root.vision": 2}
    assert [(row.name, round(row.gpu_hours)) for row in result.jobs] == [("nlp/train", 4), ("vision/open", 2)]
    assert result.gpu_allocation_percent == pytest.approx(100 * 7 / 24, abs=0.01)
    done = command("--workload", live.path, "--as-recorded", "--report", tmp_path / "page.html")
    assert "GPU hours by namespace" in done.stdout


def test_options_that_would_be_ignored_are_refused_or_noted(cluster):
    live = cluster(node("n1", gpus=1))
    live.at(0, live.create, "a", gpus=1)
    path = live.run(1)
    assert "plain jobs" in sim.simulate(workload=path, fill=100).notes[0]
    with pytest.raises(InputError, match="--as-recorded simulates nothing"):
        sim.simulate(workload=path, as_recorded=True, policy="fgd")
    with pytest.raises(InputError, match="--as-recorded needs"):
        sim.simulate(as_recorded=True)


def test_another_schedulers_nominated_pod_keeps_its_room_for_as_long_as_it_did(cluster):
    live = cluster(node("n1"))
    live.at(0, live.create, "theirs", cpu=4, schedulerName="default-scheduler")
    live.at(1, live.change, "theirs", "status", nominatedNodeName="n1")
    live.at(2, live.create, "ours", 10)
    live.at(30, live.remove, "theirs")
    assert decisions_of(live.run(60)) == live.decisions == [(30, "allocation", "default/ours", "n1")]
    assert "one of 'default-scheduler', 'moorage'" in sim.simulate(workload=live.path, scheduler_name="x").notes[0]


@pytest.mark.parametrize("seed", range(2))
def test_a_long_cycle_pauses_where_it_did_and_sees_the_same_changes(cluster, seed):
    live, draw = (
        cluster(*(node(f"n{n}", 32) for n in range(8)), config=NO_PREEMPTION, steps=10, seed=seed),
        Random(seed),
    )
    for number in range(120):
        time = 10 * (number // 60) + draw.choice([0, 0, 0, 0.1, 0.2])
        live.at(time, live.create, f"p{number}", 9.8 + draw.random() / 2, cpu=draw.randint(1, 3))
    assert decisions_of(live.run(30)) == decisions_of(live.path, config=NO_PREEMPTION) == live.decisions
    assert [each[2:] for each in decisions_of(live.path, full_scan=True)] != [each[2:] for each in live.decisions]
