import json
import signal
import subprocess
import sys
from functools import partial

import pytest

from moorage import sim
from moorage.sim.readers import loading


def in_new_process(*arguments):
    line = [sys.executable, "-m", "moorage", "simulate", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, encoding="utf-8", check=False, timeout=120)


@pytest.fixture
def files(examples):
    return ["--nodes", examples / "nodes.csv", "--workload", examples / "workload.csv"]


@pytest.fixture
def small(write):
    return ["--nodes", write("name,cpu\nn1,4\n", "nodes.csv"), "--workload", write("name,cpu\na,1\n", "jobs.csv")]


def test_without_files_the_workload_is_generated_and_says_so(command, monkeypatch):
    monkeypatch.setattr(loading, "generate_workload", partial(sim.generate_workload, jobs=1200))  # to the first peak
    done = command()
    assert (done.returncode, done.stderr) == (0, "")
    for words in ("generated", "the policy is fgd", "GPU allocation", "Waiting time", "Jobs waiting"):
        assert words in done.stdout


def test_a_seed_gives_the_same_output_in_every_process(command, tmp_path):
    def outputs(seed, run=command):
        done = run("--json", "--fill", 130, "--seed", seed, "--decisions", tmp_path / "out")
        return json.loads(done.stdout), (tmp_path / "out").read_bytes()

    result, decisions = outputs(1)
    assert outputs(1, in_new_process) == (result, decisions)
    assert outputs(2)[1] != decisions
    assert result["submitted"] > result["placed"] == len(decisions.splitlines())
    assert 80 < result["gpu_allocation_percent"] <= 100


def test_the_example_workload_runs_through_its_queues(command, files, examples):
    result = json.loads(command(*files, "--config", examples / "workload-queues.yaml", "--json").stdout)
    assert result["policy"] is None
    assert result["placed"] == result["submitted"] == 12
    assert {path: queue["evictions"] for path, queue in result["queues"].items()} == {
        "root.production": 0,
        "root.research": 1,
    }


def test_what_a_plugin_prints_stays_out_of_the_json(command, small, write):
    source = "import moorage\nclass Loud(moorage.Plugin):\n    def filter(self, ask, node):\n        print('hello')\n"
    done = command(*small, "--plugin", write(source, "loud.py"), "--json")
    assert json.loads(done.stdout)["policy"] is None
    assert "hello" in done.stderr


def test_names_stay_text(small, write, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    write("name,cpu,queue\n[/bold]:smile:,9,\nb,1,[/red]\n\x1b[2Jzoë,9,\n", "jobs.csv")
    done = in_new_process(*small)
    assert "[/bold]:smile:" in done.stdout
    assert "[/red]" in done.stdout
    assert r"\x1b[2Jzo\xeb" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--policy", "bestfit"], "did you mean 'best-fit'"),
        (["--nodes", "only.csv"], "both --nodes and --workload"),
        (["--nodes", "absent.csv", "--workload", "absent.csv"], "absent.csv: cannot read"),
        (["--decisions", "absent/folder/out.jsonl"], "cannot write"),
    ],
)
def test_bad_usage_exits_with_2(command, arguments, words):
    done = command(*arguments, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("output", ["--report", "--decisions"])
def test_an_output_does_not_replace_a_plugin(command, small, write, output):
    plugin = write(source := "from moorage.plugins import BestFit\n", "mine.py")
    assert "would overwrite" in command(*small, "--plugin", f"{plugin}:BestFit", output, plugin).stderr
    assert plugin.read_text() == source


def test_jobs_for_queues_that_nobody_configured_point_to_the_option(command, files):
    assert command(*files).stdout.startswith("The workload names queues that are not configured")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_without_a_traceback_or_a_partial_file(write, tmp_path):
    source = "import moorage, time\nclass Slow(moorage.Plugin):\n    def filter(self, ask, node):\n"
    plugin = write(source + "        print('running', flush=True)\n        time.sleep(0.05)\n", "slow.py")
    line = [sys.executable, "-B", "-m", "moorage", "simulate", "--plugin", plugin, "--decisions", tmp_path / "out"]

    def default_interrupts():  # a shell's background job starts with them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, text=True, preexec_fn=default_interrupts, **pipes) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (130, "")
    assert list(tmp_path.iterdir()) == [plugin]
