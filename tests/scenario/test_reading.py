"""What a scenario file may look like, and what is said of one that is wrong."""

import pytest

from moorage import ConfigError, DuplicateError, InputError, NotFoundError, QuantityError
from moorage.scenario import Scenario

START = """\
steps:
  - add_node: {id: n1, capacity: {cpu: 4}}
  - add_app: {id: a}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        path = tmp_path / "case.yaml"
        path.write_bytes(text.encode(encoding))
        return Scenario.load(path)

    return load


def test_names_that_look_like_numbers_arrive_as_typed(load):
    *_, last = load("""
        config: {queues: [{name: 2024}]}
        steps:
          - add_node: {id: 1.1, capacity: {cpu: 1}}
          - add_node: {id: 1.10, capacity: {cpu: 1}, attributes: {cuda: 12.40, spot: true, rack: 007}}
          - add_app: {id: 7, queue: 2024, user: 1000, groups: [100], tags: {shard: 3}}
          - ask: {key: 0, app: "7", resources: {cpu: 1}, required_node: 1.10}
          - schedule
    """).play()
    assert [(each.app, each.key, each.node) for each in last.decisions] == [("7", "0", "1.10")]
    assert last.scheduler.node("1.10").attributes == {"cuda": "12.40", "spot": "true", "rack": "007"}
    app = last.scheduler.app("7")
    assert (app.queue, app.user, app.groups, app.tags) == ("root.2024", "1000", ["100"], {"shard": "3"})


def test_numbers_and_flags_that_look_like_text_are_converted(load):
    *_, last = load(f"""{START}\
  - advance: {{seconds: 1e3}}
  - ask: {{key: j, app: a, priority: 2.0}}
  - ask: {{key: k, app: a, priority: "5", originator: yes, allow_preempt_self: no, task_group: null}}
""").play()
    ask = last.scheduler.find("k")
    assert (ask.created, ask.priority, ask.originator, ask.allow_preempt_self) == (1000, 5, True, False)
    assert last.scheduler.find("j").priority == 2


@pytest.mark.parametrize("schedule", ["schedule", "schedule:", "schedule: {}"])
def test_a_step_without_fields(load, schedule):
    [decision] = load(f"{START}  - ask: {{key: k, app: a}}\n  - {schedule}\n").run()
    assert decision.node == "n1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    assert load(START.replace("\n", "\r\n"), encoding).steps == load(START).steps


def test_fields_are_the_schedulers_own_parameters(load):
    [decision] = load("""
        steps:
          - add_node: {id: n1, capacity: {cpu: 4}, devices: [T4, A100]}
          - add_app: {id: a}
          - ask: {key: k, app: a, gpu: {share: 0.5, models: [A100]}, duration: 60}
          - schedule
    """).run()
    assert decision.devices == (1,)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ("add_nod: {id: n2}", InputError, "step 3: unknown step 'add_nod'; did you mean 'add_node'?"),
        ("audit", InputError, "step 3: unknown step 'audit'"),
        ("ask: {key: k, app: a, prority: 1}", InputError, "(ask): unknown field 'prority'; did you mean 'priority'?"),
        ("drain_node: {name: n1}", InputError, "step 3 (drain_node): unknown field 'name'; expected one of id"),
        ("ask: {resources: {cpu: 1}}", InputError, "step 3 (ask): it needs key and app"),
        ("advance: 30", InputError, "step 3 (advance): expected fields, as in {seconds: ...}, but found 30"),
        ("drain_node:\n    id: n1", InputError, "indented below it"),
        ("", InputError, "but found nothing"),
        ("advance: {seconds: soon}", InputError, "step 3 (advance): seconds must be a number of seconds"),
        ("advance: {seconds: -1}", InputError, "step 3 (advance): seconds must be 0 or more"),
        ("ask: {key: [k], app: a}", InputError, "step 3 (ask): "),
        ("ask: {key: k, app: a, resources: {memory: 4GB}}", QuantityError, "'4GB'"),
        ("add_node: {id: n1, capacity: {}}", DuplicateError, "step 3 (add_node): "),
        ("drain_node: {id: n2}", NotFoundError, "step 3 (drain_node): unknown node 'n2'"),
        ("reconfigure: {config: {queues: [{name: a.b}]}}", ConfigError, "step 3 (reconfigure): "),
        ("reconfigure: {config: queues.yaml}", InputError, "a file needs --config"),
    ],
)
def test_a_bad_step_is_named_with_its_file_and_line(load, step, error, message):
    with pytest.raises(error) as caught:
        load(f"{START}  - {step}\n").run()
    assert "case.yaml, line 4: step 3" in str(caught.value)
    assert message in str(caught.value)


def test_an_unknown_field_is_reported_on_its_own_line(load):
    with pytest.raises(InputError, match=r"line 7: step 3 \(ask\): unknown field 'resource'"):
        load(f"{START}  - ask:\n      key: k\n      app: a\n      resource: {{cpu: 1}}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# nothing\n", "the file holds 0"),
        ('{"steps": []}\n{"steps": []}\n', "expected one scenario, but the file holds 2"),
        ("- schedule\n", "expected a scenario"),
        ("name: x\n", "steps: expected a list, but found nothing"),
        ("name: x\nstep: []\n", "line 2: unknown key 'step'; did you mean 'steps'"),
        ("version: 2\nactions: []\n", "line 1: this moorage reads version 1, not 2"),
        ("steps: []\npreemption: yunicorn\n", "line 2: unknown preemption policy 'yunicorn'; did you mean 'yunikorn'"),
        ("steps: []\nconfig: {queues: [{name: a, max: 1}]}\n", "line 2: config: .*unknown key 'max'"),
    ],
)
def test_a_bad_outline(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text).run()


@pytest.mark.parametrize("where", ["config: CONFIG\nsteps: []", "steps: [reconfigure: {config: CONFIG}]"])
@pytest.mark.parametrize("config", ["{plugins: [policy.py]}", '"version: 1\\nplugins: [policy.py]"'])
def test_a_scenario_cannot_name_code(load, tmp_path, where, config):
    (tmp_path / "policy.py").write_text("open(__file__ + '.ran', 'w').close()")
    with pytest.raises(ConfigError, match="only built-in plugins"):
        load(where.replace("CONFIG", config)).run()
    assert not (tmp_path / "policy.py.ran").exists()
