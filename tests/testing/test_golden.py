import json
import subprocess
import sys

import pytest

from moorage import Scheduler
from moorage.testing.golden import Golden

TEST = """
import pytest
from moorage import Scheduler

@pytest.mark.parametrize("label", ["a/b", "a:b"])
def test_trace(golden_trace, label):
    scheduler = Scheduler()
    scheduler.add_node("n1", {"cpu": 1})
    scheduler.add_app("app")
    scheduler.ask(label, "app", {"cpu": 1})
    golden_trace.record("start", scheduler.schedule())
"""


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", *arguments, "-p", "pytest_moorage"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def recorded(path, queue="root.default", cpu=1):
    golden, scheduler = Golden(path), Scheduler()
    scheduler.add_node("n1", {"cpu": 2})
    scheduler.add_app("first")
    scheduler.ask("a", "first", {"cpu": 1})
    golden.record("start", scheduler.schedule())
    scheduler.add_app("second", queue)
    scheduler.ask("b", "second", {"cpu": cpu})
    golden.record("second app", scheduler.schedule())
    return golden


def test_a_missing_file_fails_and_the_run_that_writes_it_is_never_green(tmp_path):
    (tmp_path / "test_it.py").write_text(TEST)
    missing = run_pytest(tmp_path)
    assert (missing.returncode, "did not exist" in missing.stdout) == (1, True)
    assert not (tmp_path / "golden").exists()
    assert "2 failed" in run_pytest(tmp_path, "--moorage-update-golden").stdout
    assert len(list(tmp_path.glob("golden/test_it/*.json"))) == 2
    assert run_pytest(tmp_path).returncode == 0


def test_a_test_that_fails_writes_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(TEST + "    assert scheduler.pending()\n")
    assert run_pytest(tmp_path, "--moorage-update-golden").returncode == 1
    assert not (tmp_path / "golden").exists()


def test_the_plugin_imports_nothing_for_a_project_that_does_not_use_it(tmp_path):
    (tmp_path / "test_it.py").write_text("import sys\ndef test_it():\n    assert 'moorage' not in sys.modules\n")
    assert run_pytest(tmp_path).returncode == 0


def test_without_the_extra_only_property_tests_are_refused(tmp_path):
    (tmp_path / "test_it.py").write_text(
        """
import pytest
from moorage.testing import check_plugin

def test_it(make_ask, make_node, make_context):
    assert make_context([make_node()]).nodes()[0].free["cpu"] > make_ask().resources["cpu"]
    assert check_plugin("best-fit", cases=1).passed
    with pytest.raises(ImportError, match=r"pip install 'moorage\\[testing\\]'"):
        from moorage.testing import SchedulerMachine
    with pytest.raises(ImportError, match=r"pip install 'moorage\\[testing\\]'"):
        import moorage.testing.strategies
"""
    )
    (tmp_path / "absent.py").write_text("import sys\nsys.modules.update(hypothesis=None, sortedcontainers=None)")
    result = run_pytest(tmp_path, "-p", "no:hypothesispytest", "-p", "absent")
    assert result.returncode == 0, result.stdout


def test_a_difference_shows_the_first_decision_with_its_phase_and_reason(tmp_path):
    path = tmp_path / "trace.json"
    recorded(path).verdict(update=True)
    assert recorded(path).verdict() is None
    lines = recorded(path, queue="root.absent").verdict().splitlines()
    assert lines[0] == f"decision 2 differs from {path}, in phase 'second app'"
    assert lines[2] == "  expected: [second app] allocation of second/b on n1 at 0.0 s"
    assert lines[3].startswith("  found:    [second app] rejection of second at 0.0 s: ")
    assert "root.absent" in lines[3]
    assert recorded(path, cpu=2).verdict().endswith("found:    no further decision")


def test_rewriting_fails_even_if_nothing_changed(tmp_path):
    recorded(path := tmp_path / "trace.json").verdict(update=True)
    assert "nothing changed" in recorded(path).verdict(update=True)


def test_a_test_that_records_nothing_fails_and_keeps_the_file(tmp_path):
    recorded(path := tmp_path / "trace.json").verdict(update=True)
    assert "no decision was recorded" in Golden(path).verdict(update=True)
    assert recorded(path).verdict() is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_reads_the_same(tmp_path, encoding):
    recorded(path := tmp_path / "trace.json").verdict(update=True)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), encoding, newline="\r\n")
    assert recorded(path).verdict() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("{\n<<<<<<<", "line 2: not JSON"), ('{"version": 2, "decisions": []}', "of version 1")],
)
def test_a_broken_file_is_named_and_can_be_rewritten(tmp_path, text, message):
    (path := tmp_path / "trace.json").write_text(text)
    assert message in recorded(path).verdict()
    recorded(path).verdict(update=True)
    assert recorded(path).verdict() is None
