"""`moorage replay`."""

import json
from pathlib import Path

import pytest

from moorage.cli.main import main

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "scenario.yaml"
TWO_NODES = """\
steps:
  - add_node: {id: n1, capacity: {cpu: 4}}
  - add_node: {id: n2, capacity: {cpu: 4}}
  - add_app: {id: a}
  - ask: {key: "[red]k", app: a, resources: {cpu: 1}}
  - schedule
"""
CHATTY = """\
from moorage import Plugin

class Chatty(Plugin):
    def score(self, ask, node):
        print("looking at", node.id)
        return 100 * (node.id == "n2")
"""


@pytest.fixture
def replay(capsys, tmp_path, monkeypatch):
    """Run the command in a scratch folder. Returns its status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def replay(*arguments, **files):
        for name, text in files.items():
            Path(name.replace("_", ".")).write_text(text)
        with pytest.raises(SystemExit) as stopped:
            main(["replay", *map(str, arguments)])
        return stopped.value.code, *capsys.readouterr()

    return replay


@pytest.mark.parametrize("flags", [[], ["--full-scan"]])
def test_json_is_the_trace(replay, flags):
    status, out, err = replay(EXAMPLE, "--json", *flags)
    assert (status, err) == (0, "")
    assert json.loads(out) == [
        {"applicationID": "sweep", "allocationKey": "trial-1", "nodeID": "n1"},
        {"applicationID": "sweep", "allocationKey": "trial-2", "nodeID": "n1"},
        {"applicationID": "sweep", "allocationKey": "trial-2", "terminationType": "PREEMPTED_BY_SCHEDULER"},
        {"applicationID": "shop", "allocationKey": "web", "nodeID": "n1"},
    ]


def test_readable_output_tells_what_happened_and_what_waits(replay):
    _, out, _ = replay(EXAMPLE)
    assert "step 10 (schedule) at 31 s\n  release   sweep/trial-2 on n1 (PREEMPTED_BY_SCHEDULER): preempted" in out
    assert "13 steps: 3 allocations, 1 release, 0 rejections\n1 ask still pending\n  sweep/trial-3: queue root" in out


def test_readable_output_points_at_a_forgotten_step(replay):
    _, out, _ = replay("a.yaml", a_yaml=TWO_NODES.replace("  - schedule\n", ""))
    assert "a/[red]k: it fits, but no schedule step follows" in out
    _, out, _ = replay("a.yaml", a_yaml=EXAMPLE.read_text().replace("  - confirm: {}\n", ""))
    assert "1 release not confirmed" in out


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_labels_change_nothing(replay, flags):
    labelled = f"name: x\ncovers: [y]\nexpect: [wrong]\n{TWO_NODES}"
    assert replay("a.yaml", *flags, a_yaml=labelled) == replay("a.yaml", *flags, a_yaml=TWO_NODES)


@pytest.mark.parametrize("flags", [["--plugin", "chatty.py"], ["--config", "own.yaml"]])
def test_what_a_plugin_prints_stays_out_of_the_json(replay, flags):
    files = {"a_yaml": TWO_NODES, "chatty_py": CHATTY, "own_yaml": "plugins: [chatty.py]"}
    _, out, err = replay("a.yaml", "--json", *flags, **files)
    assert [entry["nodeID"] for entry in json.loads(out)] == ["n2"]
    assert "looking at n1" in err


def test_a_bad_step_exits_2_and_prints_no_partial_trace(replay):
    status, out, err = replay("a.yaml", "--json", a_yaml=f"{TWO_NODES}  - remove_node: {{id: n3}}\n")
    assert (status, out, err) == (2, "", "moorage: a.yaml, line 7: step 6 (remove_node): unknown node 'n3'\n")


@pytest.mark.parametrize("arguments", [["gone.yaml"], [EXAMPLE, "--config", "gone.yaml"]])
def test_a_missing_file_is_named(replay, arguments):
    status, _, err = replay(*arguments)
    assert status == 2
    assert err.startswith("moorage: gone.yaml: cannot read the file")
