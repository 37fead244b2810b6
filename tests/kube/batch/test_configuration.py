"""volcano-scheduler.conf, and the commands that read it."""

import json
import warnings
from pathlib import Path

import pytest
import yaml

from moorage import ConfigError, ConfigWarning, Scheduler
from moorage.cli.main import main
from moorage.config import load_config
from moorage.sim import simulate
from tests.kube.batch.batch import conf, group, queue, thing

EXAMPLE = str(Path(__file__).parents[3] / "examples" / "volcano.yaml")


def together(*documents):
    return yaml.safe_dump_all(documents)


def with_plugin(**plugin):
    return {"actions": "allocate", "tiers": [{"plugins": [{"name": "proportion"}, plugin]}]}


def test_the_conf_reads_alike_alone_and_in_its_config_map():
    wrapped = thing("v1", "ConfigMap", "any", data={"volcano-scheduler.conf": yaml.safe_dump(conf())})
    assert load_config(wrapped) == load_config(conf())
    assert load_config(wrapped).dialect == "volcano"


def test_a_conf_beside_queues_is_not_lost_to_a_misspelt_kind():
    wrapped = thing(
        "v1", "Configmap", "any", data={"volcano-scheduler.conf": yaml.safe_dump(conf("allocate, reclaim"))}
    )
    assert load_config(together(wrapped, queue("a"))).preemption == "reclaim"


def test_queues_alone_get_volcanos_default_which_evicts_nothing():
    config = load_config(together(queue("a", weight=2), queue("b.c", parent="a")))
    assert config.preemption == "none"
    assert list(config.partitions[0].queues) == ["root", "root.a", "root.a.b_dot_c", "root.default"]
    assert [each.weight for each in config.profiles[0].plugins] == [3, 2, 1, 2, 2, 1, 1]


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([conf("enqueue, alocate")], "unknown action 'alocate'; did you mean 'allocate'"),
        ([{"tiers": []}], "actions is missing"),
        ([{"actions": "allocate", "tier": []}], "unknown key 'tier'"),
        ([conf(), conf()], "a second configuration"),
        ([with_plugin(name="drf", enableHierarchy=True)], "conflicts with the plugin proportion"),
        ([conf(binpack={"binpack.weight": "heavy"})], "binpack.weight"),
        ([conf(deviceshare={"deviceshare.SchedulePolicy": "pack"})], "not one of binpack, spread"),
        ([queue("a", parent="b"), queue("b", parent="a")], "Queue a: the parents form a cycle: a -> b -> a"),
        ([queue("a", capabilty={"cpu": 1})], "did you mean 'capability'"),
        ([queue("a", capability={"cpu": "lots"})], "Queue a: spec.capability.cpu"),
        ([queue("a", capability={"cpu": 1}, guarantee={"resource": {"cpu": 2}})], "guarantee exceeds its capability"),
        ([queue("a", capability={"cpu": 1}), queue("b", parent="a", capability={"cpu": 2})], "exceeds a parent's"),
        ([queue("a"), queue("a")], "two Queues are named 'a'"),
        ([group("g", minMember=-1)], "PodGroup g: spec.minMember"),
    ],
)
def test_a_mistake_is_named_with_its_line(documents, message, tmp_path):
    (file := tmp_path / "volcano.yaml").write_text(together(*documents))
    with pytest.raises(ConfigError, match=message) as caught:
        load_config(file)
    assert caught.value.line


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([conf("allocate, shuffle")], "lacks the action shuffle"),
        ([with_plugin(name="numa-aware")], "plugin numa-aware: moorage lacks this plugin"),
        ([with_plugin(name="binpak")], "did you mean 'binpack'"),
        ([with_plugin(name="predicates", enablePredicate=False)], "enablePredicate: moorage cannot turn this off"),
        ([conf(predicates={"predicate.NodePortsEnable": False})], "filters always apply"),
        ([conf(deviceshare={"deviceshare.AscendHAMiVNPUEnable": True})], "AscendHAMiVNPUEnable: moorage does not act"),
        ([conf(), queue("a", deserved={"cpu": 1})], "no effect without the plugin capacity"),
        ([conf(), group("g", queue="gone")], "PodGroup g: its Queue 'gone' is not among the objects"),
    ],
)
def test_what_moorage_does_not_act_on_is_named(documents, message):
    with pytest.warns(ConfigWarning, match=message):
        Scheduler(together(*documents))


def test_a_workload_runs_under_volcanos_queues(tmp_path):
    (workload := tmp_path / "jobs.csv").write_text("name,cpu,queue,duration\na,2,small,10\nb,2,small,10\n")
    config = together(conf(binpack={}), queue("small", capability={"cpu": 2}))
    assert simulate(nodes="1 x cpu=8 memory=8Gi", workload=workload, config=config).seconds == 20


def run(capsys, *words):
    with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
        main([*words, "--json"])
    assert not stop.value.code
    return json.loads(capsys.readouterr().out)


def test_the_commands_read_the_example(capsys):
    assert run(capsys, "validate", EXAMPLE)["warnings"] == []
    for config in ([], ["--config", EXAMPLE]):
        outcome = run(capsys, "simulate", "-f", EXAMPLE, *config)
        assert list(outcome["placements"]) == list(outcome["annotations"]) == ["ml/train-0", "ml/train-1"]
        assert "a GPU card with insufficient volcano.sh/vgpu-memory" in outcome["causes"][0]["message"]
        assert outcome["gpu_allocation_percent"] == pytest.approx(100 * 16000 / 24576, abs=0.001)
        assert run(capsys, "explain", "-f", EXAMPLE, "--pod", "ml/train-0", *config)["node"] == "gpu-1"
