"""The examples in docs/kubernetes.md."""

import re
from pathlib import Path

import pytest
import yaml

from moorage import kube
from moorage.cli.main import main

ROOT = Path(__file__).parents[2]


def blocks(language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    assert found
    return found


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.splitlines()[-1][:40])
def test_the_python_runs(code):
    exec(code, {"__name__": "example"})


def test_the_commands_print_what_is_shown(capsys):
    for command, shown in re.findall(r"\$ moorage (.*)\n([^$]*)", blocks("console")[0]):
        with pytest.raises(SystemExit):
            main(command.split())
        assert capsys.readouterr().out.split() == shown.split()


def test_the_configuration_packs_and_adds_its_plugin():
    found = kube.explain("examples/cluster.yaml", "shop/web", config=yaml.safe_load(blocks("yaml")[0]))
    assert (found.node, list(found.scores["cpu-1"])[-1]) == ("cpu-1", "PreferSsd")
