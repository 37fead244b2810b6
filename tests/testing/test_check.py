import json
import re
import shlex
from pathlib import Path

import pytest

from moorage import Plugin, PluginError
from moorage.cli.main import main
from moorage.config.plugin_names import BUILT_IN
from moorage.testing import Vocabulary, check_plugin
from moorage.testing.check.search import DEFAULT_CASES
from moorage.testing.generate import shrinking
from tests.properties import policies
from tests.testing import faulty, honest

EXAMPLES = Path(__file__).parents[2] / "examples"
SIGN_OMITS_MEMORY = """\
from moorage import Plugin

class Policy(Plugin):
    def sign(self, ask):
        print("noise")
        return ask.resources["cpu"]

    def score(self, ask, node):
        return 80 if ask.resources["memory"] else 20
"""


def plugins_in(module):
    classes = [it for name, it in vars(module).items() if isinstance(it, type) and not name.startswith("_")]
    return [it for it in classes if issubclass(it, Plugin) and it.__module__ == module.__name__]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.mark.parametrize("plugin", plugins_in(faulty))
def test_a_faulty_plugin_is_caught_on_ten_seeds_of_ten(plugin, monkeypatch):
    monkeypatch.setattr(shrinking, "SHRINKING_SECONDS", -1)
    # Only a plugin that is given by name also runs in a second process.
    source = f"{faulty.__file__}:{plugin.__name__}" if plugin.kind == "process" else plugin
    # The second process is consulted only when a round or the check ends, so a short check gets there sooner.
    cases = 3 if plugin.kind == "process" else DEFAULT_CASES
    for seed in range(10):
        problem = check_plugin(source, seed=seed, cases=cases, seconds=600).problem
        assert problem, f"seed {seed}"
        assert problem.kind in plugin.kind.split(), problem.message


@pytest.mark.parametrize(
    "plugin",
    [
        *BUILT_IN,
        *(f"{path}" for path in sorted(EXAMPLES.glob("*.py")) if "(Plugin)" in path.read_text()),
        *plugins_in(honest),
        *(plugin for plugin in plugins_in(policies) if plugin is not policies.Raises),
    ],
    ids=lambda plugin: getattr(plugin, "__name__", None) or Path(plugin).name,
)
def test_an_honest_plugin_passes(plugin):
    report = check_plugin(plugin, cases=20, seconds=600)
    assert report.passed, str(report)


def test_a_failure_is_told_shrunk_and_saved(run):
    Path("policy.py").write_text(SIGN_OMITS_MEMORY)
    status, out, _ = run("check", "policy.py")
    assert status == 1
    assert "policy.py, line 8: Policy.sign leaves out something that score reads" in out
    assert "The asks differ in memory (" in out
    assert "noise" not in out
    assert ". The scheduler decides." in out
    status, out, _ = run(*shlex.split(out.rpartition("To run it: ")[2])[1:])
    assert status == 0
    assert int(re.search(r"(\d+) steps", out)[1]) <= 7


def test_the_saved_case_of_an_exception_raises_it_again():
    problem = check_plugin(faulty.NeedsAnAttribute).problem
    assert "KeyError: 'region'" in problem.message
    assert [step.name for step in problem.scenario.steps] == ["add_node", "add_app", "ask", "schedule"]
    with pytest.raises(PluginError, match="KeyError: 'region'"):
        problem.scenario.run(plugins=[faulty.NeedsAnAttribute])


@pytest.mark.parametrize(("key", "is_bad_key"), [(lambda: None, True), (lambda: len(None), False)])
def test_only_a_bad_sort_key_gets_the_advice_on_sort_keys(key, is_bad_key, monkeypatch):
    monkeypatch.setattr(shrinking, "SHRINKING_SECONDS", -1)
    problem = check_plugin(type("Orders", (Plugin,), {"order_ask": lambda self, ask: key()})).problem
    assert ("An order is given by sort keys" in problem.message) == is_bad_key


def test_json_stands_alone_and_a_case_that_cannot_be_saved_still_fails(run):
    Path("policy.py").write_text(SIGN_OMITS_MEMORY)
    status, out, _ = run("check", "policy.py", "--json", "--save", "missing/case.yaml")
    report = json.loads(out)
    assert (status, report["passed"], report["problem"]["kind"], report["saved"]) == (1, False, "sign", None)
    assert "cannot write" in report["warnings"][0]


def test_the_report_tells_what_was_varied_reused_and_never_reached():
    class Picky(Plugin):
        def sign(self, ask):
            return ask.tags.get("team", "")

        def filter(self, ask, node):
            return f"{node.attributes.get('rack')} has {node.free['example.com/fpga']} to spare"

        def score(self, ask, node):
            return 0

    report = check_plugin(Picky, cases=20)
    assert report.varied == {"attributes": ["rack"], "tags": ["team"], "resources": ["example.com/fpga"]}
    assert report.never_reached == ["Picky.score"]
    [use] = [use for use in report.hooks if use.hook == "filter"]
    assert use.microseconds > 0
    assert 0 < use.reused_percent < 100
    assert "Never reached: Picky.score" in str(report)


def test_inputs_that_are_not_ordinary_are_only_warned_of():
    shrinks = Vocabulary(capacity={"cpu": [8, 1]}, requests={"cpu": [4, None]})
    assert "what is free negative" in "".join(
        check_plugin(honest.Unclamped, vocabulary=shrinks, cases=60, seconds=600).warnings
    )
    assert "attribute disk=" in "".join(check_plugin(honest.ParsesLabels, cases=60, seconds=600).warnings)


def test_a_given_vocabulary_is_ordinary_input():
    vocabulary = Vocabulary(attributes={"disk": ["tape"]})
    assert "KeyError: 'tape'" in check_plugin(honest.ParsesLabels, vocabulary=vocabulary).problem.message


def test_it_runs_under_a_given_configuration(run):
    Path("queues.yaml").write_text("queues: [{name: night}]\n")
    Path("policy.py").write_text(
        "from moorage import Plugin\nclass Policy(Plugin):\n"
        "    def order_app(self, app):\n        return 1 / (app.queue != 'root.night')\n"
    )
    assert run("check", "policy.py", "--cases", "5")[0] == 0
    status, out, _ = run("check", "policy.py", "--config", "queues.yaml")
    assert status == 1
    status, _, err = run(*shlex.split(out.rpartition("To run it: ")[2])[1:])
    assert (status, "ZeroDivisionError" in err) == (2, True)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("import moorage\nimport nothing_of_the_kind\n", [], "policy.py, line 2: the file does not load"),
        ("def score(:\n", [], "policy.py, line 1"),
        (SIGN_OMITS_MEMORY.replace("def score", "def scroe"), [], "line 8: Policy.scroe is not a hook"),
        ("from moorage.kube import KubePlugin\nclass Policy(KubePlugin): ...\n", [], "reads Kubernetes objects"),
        (SIGN_OMITS_MEMORY, ["--config", "absent.yaml"], "absent.yaml: cannot read"),
        (SIGN_OMITS_MEMORY, ["--save", "policy.py"], "policy.py"),
        (SIGN_OMITS_MEMORY, ["--seconds", "0"], "more than 0 seconds"),
    ],
)
def test_bad_input_exits_with_2(run, source, arguments, message):
    Path("policy.py").write_text(source)
    status, out, err = run("check", "policy.py", *arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert Path("policy.py").read_text() == source
