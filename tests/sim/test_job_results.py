"""The rows and figures that count a gang once."""

import csv
import json
import pickle

import pytest

from moorage import report, sim

NODES = "3 x cpu=1"
# "wide" waits from 1010 to 1100 and "tiny", behind it, from 1020 to 1150.
ROWS = "name,cpu,members,arrival,duration\nfirst,1,1,1000,100\nwide,1,3,1010,50\ntiny,1,1,1020,2\n"


@pytest.fixture
def workload(write):
    return write(ROWS)


@pytest.fixture
def result(workload):
    return sim.simulate(NODES, workload, policy="fcfs")


def test_a_row_for_each_job(result):
    rows = [(it.name, it.members, it.arrival, it.start, it.end, it.wait, it.completion_time) for it in result.jobs]
    assert rows == [
        ("first", 1, 1000, 1000, 1100, 0, 100),
        ("wide", 3, 1010, 1100, 1150, 90, 140),
        ("tiny", 1, 1020, 1150, 1152, 130, 132),
    ]
    assert [job.bounded_slowdown for job in result.jobs] == [1, 140 / 50, 132 / 10]
    assert pickle.loads(pickle.dumps(result)).jobs == result.jobs


def test_the_figures_of_jobs_stand_beside_those_of_members(result):
    jobs = result.by_job
    assert (jobs.submitted, jobs.wait_seconds.mean) == (3, 73.333)
    assert (result.submitted, result.wait_seconds.mean) == (5, (3 * 90 + 130) / 5)
    assert (jobs.completion_seconds.mean, jobs.completion_seconds.p50, jobs.makespan_seconds) == (124, 132, 152)
    assert (jobs.bounded_slowdown.mean, jobs.bounded_slowdown.max) == (5.667, 13.2)


def test_a_data_frame(result):
    frame = result.to_frame()
    assert (list(frame.name), frame.completion_time.sum()) == (["first", "wide", "tiny"], 372)


def test_jobs_that_do_not_complete_have_an_outcome_and_no_end(run):
    result, _ = run("name,cpu,queue,duration\ndone,1,,5\nfor-ever,1,,\nhuge,9,,5\nlost,1,nowhere,5\n")
    assert [(job.outcome, job.start, job.end) for job in result.jobs] == [
        ("completed", 0, 5),
        ("running", 0, None),
        ("waiting", None, None),
        ("rejected", None, None),
    ]
    jobs = result.by_job
    assert (jobs.completed, jobs.placed, jobs.never_fit, jobs.rejected, jobs.completion_seconds.mean) == (1, 2, 1, 1, 5)


def test_the_terminal_counts_jobs_and_json_keeps_counting_members(command, workload):
    options = ["--nodes", NODES, "--workload", workload, "--policy", "fcfs"]
    shown = " ".join(command(*options).stdout.split())
    for words in ("3 jobs on 3 nodes", "Waiting time mean 73.3 s", "Bounded slowdown mean 5.67", "Makespan 2.5 min"):
        assert words in shown
    assert "Completion time mean 2.1 min" in shown
    printed = json.loads(command(*options, "--json").stdout)
    assert (printed["placed"], printed["by_job"]["placed"], "jobs" in printed) == (5, 3, False)


def test_the_report_counts_jobs(result):
    page = report.render(result)
    for words in ("3 jobs on 3 nodes", "73.3 s", "Mean completion time", "2.1 min", "5.67", "Makespan", "2.5 min"):
        assert words in page


def test_the_jobs_file_is_on_the_workloads_clock_and_keeps_names_as_text(command, write, tmp_path):
    workload = write(ROWS.replace("tiny", "=1+1") + "huge,2,1,1030,1\n")
    done = command("--nodes", NODES, "--workload", workload, "--policy", "fcfs", "--jobs", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = [[row[it] for it in ("name", "arrival", "start", "end", "evictions")] for row in csv.DictReader(file)]
    assert done.returncode == 0
    assert rows[2:] == [["'=1+1", "1020.0", "1150.0", "1152.0", "0"], ["huge", "1030.0", "", "", "0"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--jobs", "{workload}"], "would overwrite"),
        (["--jobs", "{workload}.out", "--fill", "100"], "none for --jobs"),
        (["--on-evict", "pause"], "expected restart or resume"),
        (["--restart-seconds", "nan"], "expected seconds from 0"),
        (["--on-evict", "resume", "--fill", "100"], "fill ignores times"),
        (["--policy", "tiresias", "--arg", "gpu_hour=1"], "did you mean 'gpu_hours'"),
        (["--policy", "tiresias", "--arg", "gpu_hours=1,2"], "compare sweeps them"),
        (["--policy", "tiresias", "--arg", "gpu_hours"], "expected NAME=VALUE"),
    ],
)
def test_bad_options_exit_with_2(command, workload, options, words):
    done = command("--nodes", NODES, "--workload", workload, *(each.format(workload=workload) for each in options))
    assert (done.returncode, workload.read_text()) == (2, ROWS)
    assert words in done.stderr


def test_arguments_reach_the_plugins_that_take_them(command, workload, write):
    source = (
        "from moorage import Plugin\n"
        "class Takes(Plugin):\n"
        "    def __init__(self, rate=0, levels=(), mode='', on_time=False):\n"
        "        print(repr((rate, levels, mode, on_time)))\n"
        "    def filter(self, ask, node): ...\n"
    )
    arguments = [part for it in ("rate=1e3", "levels=[1,2.5]", "mode=no", "on-time=true") for part in ("--arg", it)]
    done = command(
        "--nodes", NODES, "--workload", workload, "--policy", "fcfs", "--plugin", write(source, "p.py"), *arguments
    )
    assert done.stdout.startswith("(1000.0, [1, 2.5], 'no', True)\n")
