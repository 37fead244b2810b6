"""Scenarios built, run and saved from Python."""

from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from moorage import Gpu, InputError, Plugin, PluginError, Resources
from moorage.scenario import Scenario, trace

EXAMPLE = Path(__file__).parents[2] / "examples" / "scenario.yaml"
REGISTER = [
    {"add_node": {"id": "n1", "capacity": {"cpu": 4}}},
    {"add_node": {"id": "n2", "capacity": {"cpu": 4}}},
    {"add_app": {"id": "a", "queue": "root.team"}},
    {"ask": {"key": "k", "app": "a", "resources": {"cpu": 1}}},
    "schedule",
]
TEAM = {"queues": [{"name": "team"}]}


class NotTheFirst(Plugin):
    def filter(self, ask, node):
        return "first" if node.id == "n1" else None


def test_restart_keeps_the_clock_the_plugins_and_the_current_configuration():
    steps = [{"reconfigure": {"config": TEAM}}, *REGISTER, {"advance": {"seconds": 5}}, "restart", *REGISTER]
    decisions = Scenario({"steps": steps}).run(plugins=iter([NotTheFirst()]))
    assert [(each.key, each.node, each.time) for each in decisions] == [("k", "n2", 0), ("k", "n2", 5)]


def test_a_given_configuration_replaces_even_an_invalid_one():
    [decision] = Scenario({"config": {"queues": "none"}, "steps": REGISTER}).run(TEAM)
    assert decision.kind == "allocation"


def test_the_configuration_may_be_yaml_text():
    [decision] = Scenario({"config": "queues:\n  - name: team\n", "steps": REGISTER}).run()
    assert decision.kind == "allocation"


def test_a_decision_belongs_to_the_step_that_made_it():
    steps = [*REGISTER, {"ask": {"key": "stray", "app": "b"}}, {"add_app": {"id": "a"}}, {"remove_node": {"id": "n1"}}]
    turns = Scenario({"config": TEAM, "steps": steps}).play()
    assert {turn.step.number: trace(turn.decisions) for turn in turns if turn.decisions} == {
        5: [{"applicationID": "a", "allocationKey": "k", "nodeID": "n1"}],
        6: [{"applicationID": "b", "allocationKey": "stray", "rejected": True}],
        7: [{"applicationID": "a", "rejected": True}],
        8: [{"applicationID": "a", "allocationKey": "k", "terminationType": "STOPPED_BY_RM"}],
    }


@pytest.mark.parametrize(("policy", "evicted"), [(None, ["trial-2"]), ("yunikorn", ["trial-2"]), ("none", [])])
def test_the_preemption_key_outlasts_a_reconfigure(policy, evicted):
    original = Scenario.load(EXAMPLE)
    steps = [{"reconfigure": {"config": original.config}}, *({step.name: step.fields} for step in original.steps)]
    decisions = Scenario({"preemption": policy, "steps": steps}).run()
    assert [each.key for each in decisions if each.kind == "release"] == evicted


def test_a_plugins_fault_names_the_step():
    class Broken(Plugin):
        def score(self, ask, node):
            raise KeyError("zone")

    with pytest.raises(PluginError, match=r"scenario.yaml, line \d+: step 6 \(schedule\): Broken.score") as caught:
        Scenario.load(EXAMPLE).run(plugins=[Broken()])
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize("name", ["copy.yaml", "copy.json"])
def test_a_saved_scenario_decides_the_same(tmp_path, name):
    original = Scenario.load(EXAMPLE)
    original.labels["expect"] = trace(original.run())
    original.save(tmp_path / name)
    copy = Scenario.load(tmp_path / name)
    assert copy.run() == original.run()
    assert copy.labels == original.labels
    assert "version" in (tmp_path / name).read_text()


@pytest.mark.parametrize("gpu", [Gpu(share=0.25, memory="1Gi", models=["T4"]), Gpu(2, memory_share=0.5)])
def test_resources_and_gpus_are_saved_as_plain_data(gpu, tmp_path):
    resources = Resources({"cpu": "250m", "memory": "1Gi"})
    asks = [{"key": "k", "app": "a", "resources": resources, "gpu": gpu}, {"key": "none", "app": "a", "gpu": Gpu(0)}]
    Scenario({"steps": [{"add_app": {"id": "a"}}, *({"ask": ask} for ask in asks)]}).save(tmp_path / "case.yaml")
    *_, last = Scenario.load(tmp_path / "case.yaml").play()
    assert [(each.resources, each.gpu) for each in last.scheduler.pending()] == [(resources, gpu), ({}, Gpu(0))]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(min_size=1))
@example("1.5e3")
@example("null")
@example("two\nlines")
@example("<<")
def test_any_name_survives_saving(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.yaml"
    original = Scenario({"steps": [{"ask": {"key": name, "app": "a", "priority": 3, "tags": {name: name}}}]})
    original.save(path)
    assert Scenario.load(path).steps == original.steps


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    path = tmp_path / "case.yaml"
    path.write_text("old")
    with pytest.raises(InputError, match="object is not plain data"):
        Scenario({"steps": [{"ask": {"key": "k", "app": "a", "data": object()}}]}).save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="cannot write the file"):
        Scenario({"steps": []}).save(tmp_path / "missing" / "case.yaml")
