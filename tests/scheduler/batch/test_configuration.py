import subprocess
import sys

import pytest

from moorage import ConfigError, ConfigWarning
from moorage.config import load_config
from moorage.scenario import Scenario
from tests.scheduler.batch.helpers import queue

OWN = """\
shares: weighted
half_life: 1h
hold_after: 90
hold_share: 0.25
queues:
  - name: team
    weight: 2.5
    resources: {deserved: {cpu: 8}}
    properties:
      application.sort.policy: drf
      preemption.within: enabled
      preemption.minruntime: 10m
      preemption.delay: 0s
    queues: [{name: leaf}]
"""


def yunikorn(child):
    return {"partitions": [{"name": "default", "queues": [{"name": "root", "queues": [child]}]}]}


def test_every_setting_is_read_and_properties_are_inherited():
    config = load_config(OWN)
    team, leaf = (config.partitions[0].queues[path].settings for path in ("root.team", "root.team.leaf"))
    assert (config.shares, config.half_life, config.hold_after, config.hold_share) == ("weighted", 3600, 90, 0.25)
    assert (team.weight, team.deserved["cpu"], leaf.weight) == (2.5, 8, 1)
    assert (leaf.sort, leaf.preempt_within, leaf.min_runtime, leaf.preemption_delay) == ("drf", True, 600, 0)


def test_validate_shows_them(tmp_path):
    (path := tmp_path / "own.yaml").write_text(OWN)
    shown = subprocess.check_output([sys.executable, "-m", "moorage", "validate", path], encoding="utf-8")
    for fact in ("weight: 2.5", "deserved: cpu 8", "order: drf", "within itself", "minimum runtime: 600 s"):
        assert fact in shown
    assert "shares weighted, half_life 3600 s, hold_after 90 s, hold_share 0.25" in shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hold_share": 50}, "hold_share: expected a fraction from 0 to 1"),
        ({"hold_after": -1}, "hold_after: expected a number that is not negative"),
        ({"half_life": 0}, "half_life: must be more than 0"),
        ({"shares": "weigthed"}, "did you mean"),
        ({"queues": [queue("a", weight=0)]}, "root.a: weight: must be positive"),
        ({"queues": [queue("a", weight="nan")]}, "root.a: weight: expected a number"),
        ({"queues": [queue("root", weight=2)]}, "root may not have a weight"),
        ({"queues": [queue("a", maximum=2, deserved=3)]}, r"deserved: exceeds the max .*cpu 3 > 2"),
        ({"queues": [queue("a", maximum=2, queues=[queue("b", deserved=3)])]}, "root.a.b.*exceeds the max"),
        ({"queues": [queue("a", guaranteed=4, deserved=3)]}, "deserved: is below the queue's guarantee"),
        ({"queues": [queue("a", deserved=3, queues=[queue(it, deserved=2) for it in "xy"])]}, "children's deserved"),
        ({"queues": [queue("a", properties={"preemption.minruntime": 5})]}, "'5' is not a duration"),
    ],
)
def test_a_bad_or_contradictory_setting_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        load_config({"shares": "weighted", **settings})


def test_a_weight_that_would_do_nothing_gets_a_warning():
    with pytest.warns(ConfigWarning, match="root.a: weight and deserved have no effect without `shares: weighted`"):
        load_config({"queues": [queue("a", weight=2)]})


@pytest.mark.parametrize("child", [queue("a", weight=2), queue("a", deserved=2)])
def test_yunikorns_file_has_no_such_keys(child):
    with pytest.raises(ConfigError, match="only moorage's own file"):
        load_config(yunikorn(child))


@pytest.mark.parametrize(
    "properties",
    [
        {"application.sort.policy": "drf"},
        {"preemption.delay": "0s"},
        {"preemption.within": "enabled"},
        {"preemption.minruntime": "1m"},
    ],
)
def test_in_yunikorns_file_the_properties_have_no_effect(properties):
    with pytest.warns(ConfigWarning):
        config = load_config(yunikorn(queue("a", properties=properties)))
    assert config == load_config(yunikorn(queue("a")))


def test_a_scenario_has_gangs_roles_budgets_and_terminations():
    member = {"app": "g", "resources": {"cpu": 1}}
    steps = [
        {"add_node": {"id": "n1", "capacity": {"cpu": 2}}},
        {"set_budget": {"name": "pdb", "allowed": 1}},
        {"add_app": {"id": "old"}},
        {"ask": {"key": "old", "app": "old", "resources": {"cpu": 2}, "node": "n1", "budgets": ["pdb"]}},
        {"add_app": {"id": "g", "gang": {"min_members": 2, "roles": {"chief": 1}}}},
        *({"ask": {"key": key, "role": key, **member}} for key in ("worker", "chief")),
        {"terminate": {"key": "old"}},
        "schedule",
        {"set_budget": {"name": "pdb"}},
        {"release": {"app": "old", "key": "old"}},
        "schedule",
    ]
    assert [each.key for each in Scenario({"steps": steps}).run()] == ["old", "worker", "chief"]
