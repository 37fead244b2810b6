"""The manual's examples run as printed."""

import re
from pathlib import Path

import pytest

from moorage.scenario import Scenario
from moorage.scenario.story import tell

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["embedding", "gangs", "preemption", "replay"])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        exec(block, {})


def test_the_scenario_and_the_output_of_replay(tmp_path):
    (tmp_path / "case.yaml").write_text(blocks("replay", "yaml")[0])
    assert [each.kind for each in Scenario.load(tmp_path / "case.yaml").run()] == ["allocation"]
    printed = blocks("replay", "console")[0].splitlines()[1:-1]
    assert list(tell(Scenario.load(ROOT / "examples" / "scenario.yaml").play()))[: len(printed)] == printed
