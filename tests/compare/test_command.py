import json
import os
import signal
import subprocess
import sys

import pytest

from tests.cli.in_process import moorage

NOISY = """
    from moorage import Plugin
    print("loading")

    class Noisy(Plugin):
        def setup(self, context):
            print("setting up")
            if context.seed == 43:
                raise ValueError("[bold]not this seed")
"""
STUCK = """
    import os, time
    from pathlib import Path
    from moorage import Plugin

    class Stuck(Plugin):
        def setup(self, context):
            if context.seed:
                Path(f"stuck-{os.getpid()}").touch()
                time.sleep(600)
"""


@pytest.fixture
def inputs(examples):
    return ["--nodes", str(examples / "nodes.csv"), "--workload", str(examples / "workload.csv")]


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The command in this process: its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        done = moorage("compare", "--workers", "1", *arguments)
        return done.returncode, done.stdout, done.stderr

    return run


def test_a_failed_run_is_reported_and_the_output_is_only_json(command, inputs, write, tmp_path):
    plugin = write("noisy.py", NOISY)
    done = command(
        *inputs, "--policy", "fgd", "--plugin", plugin, "--fill", "130", "--seeds", "42-44", "--json", "--runs", "r.csv"
    )
    assert done.returncode == 1
    runs = json.loads(done.stdout)["runs"]
    assert [(run["variant"], run["seed"]) for run in runs if run["error"]] == [("noisy.py", 43)]
    assert "1 of 6 runs failed" in done.stderr
    assert "noisy.py, filled to 130%, seed 43: Noisy.setup failed: ValueError: [bold]not this seed" in done.stderr
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 7


def test_two_queue_files(run, examples, write):
    today = examples / "workload-queues.yaml"
    tomorrow = write("[red]tomorrow.yaml", today.read_text().replace("gpu: 17", "gpu: 12"))
    jobs = write("jobs.csv", (examples / "workload.csv").read_text().replace("sweep-4", "[/b]\x1b4"))
    status, out, _ = run("--nodes", examples / "nodes.csv", "--workload", jobs, "--config", today, "--config", tomorrow)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert "Jobs placed 11 10 -1" in lines  # the gang of two rows is one job
    assert "Who gains and who loses under [red]tomorrow.yaml, by queue" in lines
    assert any(line.startswith("ben ") and line.endswith("loses") for line in lines)
    assert r"workload-queues.yaml places [/b]\x1b4 on a100-2 (GPU 4, 5, 6, 7) at 120 s" in lines


def test_many_policies_at_several_loads(run, inputs, tmp_path):
    options = ["--policy", "random, fgd", "--policy", "best-fit", "--baseline", "fgd", "--fill", "80,130%"]
    status, out, _ = run(*inputs, *options, "--seeds", "3", "--csv", "figures.csv", "--report", "page.html")
    assert status == 0
    assert out.index("Filled to 80%") < out.index("\nfgd") < out.index("\nrandom") < out.index("Filled to 130%")
    assert "best-fit,130.0,all,,gpu_allocation_percent," in (tmp_path / "figures.csv").read_text()
    assert "best-fit" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        ([], [0]),
        (["--fill", "50"], list(range(10))),
        (["--seeds", "3"], [0, 1, 2]),
        (["--seeds", "7-8, 2"], [7, 8, 2]),
        (["--seed", "42"], [42]),
    ],
)
def test_seeds(run, inputs, options, seeds):
    assert json.loads(run(*inputs, *options, "--json")[1])["seeds"] == seeds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--policy fgd,bestfit", "did you mean 'best-fit'?"),
        ("--policy fgd,fgd", "'fgd' is compared twice"),
        ("--baseline fdg", "the baseline 'fdg' is none of best-fit, fgd"),
        ("--plugin absent.py", "absent.py: no such plugin file"),
        ("--plugin typo.py", "did you mean 'score'?"),
        ("--config absent.yaml", "absent.yaml: cannot read the file"),
        ("--seeds 0", "needs at least one"),
        ("--seeds 9-3", "--seeds has '9-3'"),
        ("--seeds 1,0-2", "the seed 1 is given twice"),
        ("--seeds 1-99999999999999", "limit of 10,000 runs"),
        ("--seeds 2 --seed 1", "not both"),
        ("--fill 100,much", "--fill has 'much'"),
        ("--fill 100,nan", "fill is nan"),
        ("--fill 100 --compress 2", "leave one of the two out"),
        ("--compress 0", "compress is 0"),
        ("--workers 0", "workers is 0"),
        ("--workers 2 --dask unused", "give only one"),
        ("--nodes 1xcpu=1", "give both --nodes and --workload"),
        ("--nodes nodes.csv --workload bad.csv", "bad.csv, line 3"),
        ("--nodes nodes.csv --workload jobs.csv --fill 100", "no node has one"),
        ("--nodes nodes.csv --workload jobs.csv --csv jobs.csv", "would overwrite this input"),
        ("--plugin typo.py:Typo --runs typo.py", "would overwrite this input"),
        ("--csv a.csv --runs ./a.csv", "two outputs"),
        ("--report absent/page.html", "its folder is missing"),
        ("--resume jobs.csv", "cannot keep runs in this folder"),
    ],
)
def test_bad_input(run, write, options, message):
    write("nodes.csv", "name,cpu\nn,4\n")
    write("jobs.csv", "name,cpu\na,1\n")
    write("bad.csv", "name,cpu\na,1\nb,lots\n")
    write("typo.py", "from moorage import Plugin\nclass Typo(Plugin):\n    def scoer(self, ask, node): return 1\n")
    status, out, errors = run(*options.split())
    assert (status, out) == (2, "")
    assert message in errors


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ctrl_c_ends_the_workers_and_keeps_the_finished_runs(inputs, write, tmp_path, eventually):
    options = ["--plugin", str(write("stuck.py", STUCK)), "--seeds", "5", "--workers", "2", "--resume", "kept"]
    line = [sys.executable, "-m", "moorage", "compare", *inputs, *options]
    with subprocess.Popen(
        line,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as sweep:
        try:
            eventually(lambda: len(list(tmp_path.glob("stuck-*"))) == 2 and any(tmp_path.glob("kept/*.json")))
            os.killpg(sweep.pid, signal.SIGINT)
            # The workers share this pipe, so it closes only once they are gone too.
            errors = sweep.communicate(timeout=120)[1]
        finally:
            sweep.kill()
    assert (sweep.returncode, errors) == (130, "moorage: interrupted; the same command goes on from here\n")
    assert len(list(tmp_path.glob("kept/*"))) == 1
