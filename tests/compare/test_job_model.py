"""Sweeps over a plugin's arguments, and the figures of jobs."""

import json

import pytest

from moorage import InputError, report
from moorage.compare import compare
from tests.cli.in_process import moorage

NODES = "2 x gpu=1"
ROWS = "name,gpu,members,arrival,duration\nlong,1,2,0,7200\nshort,1,1,1800,600\n"


@pytest.fixture
def workload(write):
    return write("jobs.csv", ROWS)


def means(comparison, metric):
    return {figure.variant: figure.value.mean for figure in comparison.summary if figure.metric == metric}


def test_an_argument_is_swept_for_the_variants_that_take_it(workload):
    options = [
        "--policy",
        "fcfs,tiresias",
        "--arg",
        "gpu_hours=1,3",
        "--on-evict",
        "resume",
        "--workers",
        "1",
        "--json",
    ]
    printed = json.loads(moorage("compare", "--nodes", NODES, "--workload", workload, *options).stdout)
    # "long" has had one GPU hour at 1,800 s and three at 5,400 s. It then gives way to "short" for 600 s.
    assert {it["variant"]: it["value"]["mean"] for it in printed["summary"] if it["metric"] == printed["headline"]} == {
        "fcfs": (7200 + 6000) / 2,
        "tiresias gpu_hours=1": (7800 + 600) / 2,
        "tiresias gpu_hours=3": (7800 + 4200) / 2,
    }
    assert [run["result"]["arguments"] for run in printed["runs"]] == [{}, {"gpu_hours": 1}, {"gpu_hours": 3}]


def test_an_argument_that_nothing_takes_is_refused(workload):
    with pytest.raises(InputError, match="no policy or plugin takes the argument 'gpu_hours'"):
        compare(NODES, workload, policies=["fcfs"], arguments={"gpu_hours": [1]})


def test_people_are_shown_jobs_and_the_old_metrics_still_count_members(workload):
    comparison = compare(NODES, workload, policies=["fcfs", "srtf"])
    assert (means(comparison, "mean_wait_seconds")["fcfs"], means(comparison, "placed")["fcfs"]) == (5400 / 3, 3)
    assert (means(comparison, "mean_job_wait_seconds")["fcfs"], means(comparison, "jobs_placed")["fcfs"]) == (2700, 2)
    assert means(comparison, "makespan_seconds") == {"fcfs": 7800, "srtf": 2400 + 7200}
    assert means(comparison, "mean_bounded_slowdown") == {"fcfs": (1 + 10) / 2, "srtf": 1.167}
    assert any("With --on-evict resume" in note for note in comparison.notes)
    done = moorage("compare", "--nodes", NODES, "--workload", workload, "--policy", "fcfs,srtf", "--workers", 1)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"Jobs placed 2 2 0", "Mean wait 45.0 min 0 s -45.0 min", "Mean bounded slowdown 5.50 1.17 -4.33"} < set(
        lines
    )
    assert all(words in report.render(comparison) for words in ("45.0 min", "Mean bounded slowdown", "Makespan"))


def test_a_kept_run_is_not_reused_under_another_job_model(workload, write, tmp_path):
    def makespan(**options):
        comparison = compare(NODES, workload, policies=["srtf"], resume=tmp_path / "runs", **options)
        return means(comparison, "makespan_seconds")["srtf"]

    def at_speed(speed):
        source = f"def speed(job, nodes):\n    return {speed}\n"
        return makespan(speed=f"{write('model.py', source)}:speed")

    assert [makespan(), makespan(on_evict="resume"), makespan(on_evict="resume", restart_seconds=5)] == [
        9600,
        7800,
        7805,
    ]
    assert [at_speed(2), at_speed(8)] == [2100 + 3600, 1800 + 75]
    assert makespan(node_events=write("events.csv", "time,node,event\n100,node-2,join\n")) == 9600
    assert len(list((tmp_path / "runs").iterdir())) == 6


def test_missing_queues_lead_the_comparison(write):
    comparison = compare(NODES, write("jobs.csv", "name,gpu,queue,duration\na,1,ml,10\n"), policies=["fcfs", "sjf"])
    assert comparison.finding.startswith("The workload names queues that are not configured ('ml')")
    assert "Give --config" in comparison.finding
