"""`moorage validate` warns of guarantees that no preemption defends."""

import json

import pytest

from tests.cli.in_process import moorage

GUARANTEED = {"resources": {"guaranteed": {"cpu": 4}}}
TEAMS = [{"name": "a", **GUARANTEED}, {"name": "b"}]
DEPARTMENT = [{"name": "a", **GUARANTEED, "queues": [{"name": "team"}]}, {"name": "b"}]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"queues": TEAMS}, None),
        ({"queues": TEAMS, "preemption": ["reclaim", "priority"]}, None),
        ({"queues": DEPARTMENT, "shares": "weighted"}, None),
        ({"queues": TEAMS, "dialect": "kubernetes"}, "ignores guarantees"),
        ({"queues": TEAMS, "preemption": "none"}, "preemption is none"),
        ({"partitions": [{"name": "default", "queues": TEAMS, "preemption": {"enabled": False}}]}, "is off in"),
        ({"queues": DEPARTMENT}, "only a leaf reclaims"),
        ({"queues": [{**TEAMS[0], "properties": {"preemption.policy": "fence"}}, TEAMS[1]]}, "fence"),
        ({"queues": [TEAMS[0], {"name": "b", "properties": {"preemption.policy": "disabled"}}]}, "every other leaf"),
    ],
)
def test_an_undefended_guarantee_is_named_with_its_cause(config, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    warnings = json.loads(moorage("validate", "--json", tmp_path / "config.json").stdout)["warnings"]
    assert ["guarantee of root.a:" in each and cause in each for each in warnings] == ([True] if cause else [])
