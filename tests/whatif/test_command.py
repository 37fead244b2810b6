import json

import pytest
import yaml

from tests.cli.in_process import moorage
from tests.kube.build import node
from tests.kube.build_workloads import budget, replica, workload


@pytest.fixture
def ask(tmp_path):
    dump, manifest = tmp_path / "dump.json", tmp_path / "web.yaml"
    dump.write_text(json.dumps([node("n1"), node("[red]n2"), replica("db-0", "n1"), budget("db", 0)]))
    manifest.write_text(yaml.safe_dump(workload("Deployment", "web", 2, cpu=3)))

    def ask(*words, command="whatif"):
        return moorage(command, "-f", dump, *(manifest if word == "MANIFEST" else word for word in words))

    return ask


def test_it_answers_in_a_sentence_and_then_a_table(ask):
    lines = [" ".join(line.split()) for line in ask("--apply", "MANIFEST", "--most").stdout.splitlines()]
    assert lines == [
        "The manifest fits: 2 pods would run, with nothing evicted. At most 2 replicas would fit. "
        "The next: 0/2 nodes are available: 2 Insufficient cpu.",
        "",
        "Pod Is Would go to",
        "default/web-0 new [red]n2",
        "default/web-1 new n1",
    ]


def test_the_json_has_the_keys_of_simulate(ask):
    keys = json.loads(ask("--json", command="simulate").stdout).keys()
    plain, most = (json.loads(ask("--apply", "MANIFEST", "--json", *more).stdout) for more in ([], ["--most"]))
    assert keys <= plain.keys()
    assert ("most" in plain, most["most"], most["placed"], most["unplaced"]) == (False, 2, 2, 0)


def test_check_fails_only_when_the_answer_is_no(ask):
    assert [ask("--drain", "n1", *more).returncode for more in ([], ["--check"])] == [0, 1]
    assert "default/db  blocks the drain" in ask("--drain", "n1").stdout
    assert ask("--apply", "MANIFEST", "--check").returncode == 0
    assert ask("--drain", "n9", "--check").returncode == moorage("whatif").returncode == 2
