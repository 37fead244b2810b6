import json

import pytest

from moorage import InputError, Plugin, PluginError
from moorage.config.plugin_names import BUILT_IN
from moorage.sim import generate_nodes, generate_workload, simulate

MODES = pytest.mark.parametrize("fill", [None, 130], ids=["clock", "fill"])


@pytest.fixture
def decisions(tmp_path):
    def decisions(**options):
        path = tmp_path / "decisions.jsonl"
        result = simulate(generate_nodes()[::8], generate_workload(1, jobs=120), decisions=path, **options)
        assert result.unplaced or result.wait_seconds.waited, "the workload should be contended"
        return path.read_bytes()

    return decisions


@MODES
@pytest.mark.parametrize("policy", sorted(BUILT_IN))
def test_a_full_scan_writes_the_same_file(decisions, policy, fill):
    assert decisions(policy=policy, fill=fill) == decisions(policy=policy, fill=fill, full_scan=True)


@MODES
def test_fgd_in_plain_python_decides_as_the_built_in(decisions, examples, fill):
    built_in = decisions(policy="fgd", fill=fill)
    assert decisions(plugins=[str(examples / "fgd.py")], fill=fill) == built_in
    assert decisions(policy="best-fit", fill=fill) != built_in


def test_each_line_is_one_decision(run, tmp_path):
    run("name,cpu,gpu,arrival,duration\na,1,2,3,4\n")
    common = {"version": 1, "key": "a", "app": "a", "node": "n1"}
    assert list(map(json.loads, (tmp_path / "decisions.jsonl").read_text().splitlines())) == [
        {**common, "time": 3, "kind": "allocation", "devices": [0, 1]},
        {**common, "time": 7, "kind": "release", "devices": [], "termination": "STOPPED_BY_RM"},
    ]


def test_a_failed_run_leaves_the_earlier_file(decisions, tmp_path):
    class Faulty(Plugin):
        def score(self, ask, node):
            return 1 / (not ask.key.endswith("-20"))

    before = decisions()
    with pytest.raises(PluginError):
        decisions(plugins=[Faulty()])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_an_input_is_not_overwritten(write):
    jobs = write("name,cpu\na,1\n")
    with pytest.raises(InputError, match="overwrite"):
        simulate(generate_nodes(), jobs, decisions=jobs)
    assert jobs.read_text() == "name,cpu\na,1\n"
