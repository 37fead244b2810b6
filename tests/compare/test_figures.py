import csv
import json
from statistics import fmean, stdev

import pytest

from moorage import InputError, Plugin, sim
from moorage.compare import Variant, compare
from moorage.compare.estimates import critical_t
from moorage.compare.result import Estimate, Figure

NODES = "1 x cpu=4"
JOBS = """\
name,cpu,queue,user,priority,arrival,duration
a,4,root.red,ada,0,0,100
b,4,root.red,ada,0,1,100
c,4,root.blue,ben,0,2,100
"""


def queues(first):
    """A configuration in which the queue `first` goes ahead of the other."""
    leaves = [{"name": name, "properties": {"priority.offset": str(10 * (name == first))}} for name in ("red", "blue")]
    return {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": leaves}]}]}


@pytest.fixture
def swapped(write):
    variants = [Variant("today", config=queues("red")), Variant("tomorrow", config=queues("blue"))]
    return compare(NODES, write("jobs.csv", JOBS), variants=variants)


def figure(comparison, variant, metric, load=None):
    (found,) = (it for it in comparison.summary if (it.variant, it.metric, it.load) == (variant, metric, load))
    return found


@pytest.mark.parametrize(
    ("freedom", "tabled"), [(1, 12.706), (2, 4.303), (3, 3.182), (9, 2.262), (30, 2.042), (1000, 1.962)]
)
def test_students_t_agrees_with_the_tables(freedom, tabled):
    assert critical_t(freedom) == pytest.approx(tabled, abs=5e-4)


def test_runs_are_those_of_simulate_and_are_paired_by_seed(small):
    seeds = [7, 3, 5, 11]
    comparison = compare(*small, policies=["random", "fgd"], fill=[90, 130], seeds=seeds)
    for load in (90.0, 130.0):
        alone = {
            it: [sim.simulate(*small, fill=load, policy=it, seed=seed) for seed in seeds] for it in ("random", "fgd")
        }
        assert [run.result for run in comparison.runs if run.load == load] == alone["random"] + alone["fgd"]
        gaps = [b.gpu_allocation_percent - a.gpu_allocation_percent for a, b in zip(*alone.values(), strict=True)]
        margin = 3.18245 * stdev(gaps) / 2
        found = figure(comparison, "fgd", "gpu_allocation_percent", load).difference
        assert (found.low, found.high) == pytest.approx((fmean(gaps) - margin, fmean(gaps) + margin), abs=1e-3)
        assert figure(comparison, "random", "gpu_allocation_percent", load).difference is None


def test_a_seed_that_failed_in_the_baseline_is_in_the_mean_but_not_in_the_difference(small):
    class Flaky(Plugin):
        def setup(self, context):
            assert context.seed != 1, "unlucky"

    comparison = compare(*small, plugins=[Flaky], policies=["fgd"], baseline="Flaky", fill=130, seeds=3)
    (failure,) = comparison.failures
    assert (failure.variant, failure.seed) == ("Flaky", 1)
    assert "unlucky" in failure.error
    placed = figure(comparison, "fgd", "placed", 130)
    results = {(run.variant, run.seed): run.result for run in comparison.runs}
    assert (placed.value.runs, placed.difference.runs) == (3, 2)
    assert placed.difference.mean == fmean(results["fgd", it].placed - results["Flaky", it].placed for it in (0, 2))


@pytest.mark.parametrize(
    ("metric", "difference", "verdict"),
    [
        ("placed", (2, 1, 3), "better"),
        ("evictions", (2, 1, 3), "worse"),
        ("evictions", (-2, None, None), "better"),
        ("placed", (2, -1, 5), "unclear"),
        ("placed", (0, 0, 0), "same"),
    ],
)
def test_a_verdict_needs_an_interval_clear_of_zero(metric, difference, verdict):
    change = Estimate(*difference, runs=3)
    assert Figure(variant="v", load=None, metric=metric, value=change, difference=change).verdict == verdict


def test_who_gains_and_who_loses(swapped):
    shifts = {
        (it.scope, it.name): (it.difference.mean, it.verdict)
        for it in swapped.shifts
        if it.variant == "tomorrow" and it.metric == "mean_wait_seconds"
    }
    assert shifts == {
        ("queue", "root.red"): (50, "worse"),
        ("queue", "root.blue"): (-100, "better"),
        ("user", "ada"): (50, "worse"),
        ("user", "ben"): (-100, "better"),
    }


def test_the_first_decision_that_differs(swapped):
    (divergence,) = swapped.divergences
    ours, theirs = divergence.variant_decision, divergence.baseline_decision
    assert (divergence.number, theirs["key"], ours["key"], ours["time"]) == (3, "b", "c", 100)


def test_equal_configurations_differ_nowhere(write):
    same = compare(NODES, write("jobs.csv", JOBS), configs=[queues("red"), queues("red")], seeds=2)
    assert same.variants == ["configuration 1", "configuration 2"]
    assert (same.shifts, same.divergences[0].number) == ([], None)
    assert any("Every seed gave the same" in note for note in same.notes)


def test_the_finding_says_when_a_shorter_wait_comes_from_turning_jobs_away(write):
    strict = queues("red")
    del strict["partitions"][0]["queues"][0]["queues"][1]
    variants = [Variant("open", config=queues("red")), Variant("strict", config=strict)]
    comparison = compare(NODES, write("jobs.csv", JOBS), variants=variants)
    assert "49.5 s under strict against 99 s under open" in comparison.finding
    assert "strict places 1 fewer" in comparison.finding


def test_a_baseline_that_places_nothing_is_explained(write):
    comparison = compare(
        NODES, write("jobs.csv", JOBS), variants=[Variant("bare", "fgd"), Variant("queues", config=queues("red"))]
    )
    assert comparison.finding.startswith("Jobs placed is 3 under queues against 0 under bare")
    (note,) = (note for note in comparison.notes if "rejected" in note)
    assert note.startswith("Under bare, jobs are rejected")


@pytest.mark.parametrize(
    "options",
    [{"seeds": 2.5}, {"seeds": "3"}, {"fill": "130"}, {"variants": ["fgd"]}, {"workers": "2"}, {"dask": "nonsense://"}],
    ids=str,
)
def test_bad_arguments(small, options):
    with pytest.raises(InputError):
        compare(*small, **options)


def test_compressing_arrivals_is_a_load(write):
    jobs = write("jobs.csv", "name,cpu,arrival,duration\na,4,0,100\nb,4,100,100\n")
    comparison = compare(NODES, jobs, policies="fgd", compress=[1, 4])
    assert [figure(comparison, "fgd", "mean_wait_seconds", load).value.mean for load in (1, 4)] == [0, 37.5]


def test_a_generated_workload_is_the_same_under_every_configuration():
    renamed = queues("red")
    renamed["partitions"][0]["queues"][0]["queues"][1]["name"] = "green"
    before, after = (run.result for run in compare(configs=[queues("red"), renamed], fill=20, seeds=1).runs)
    assert after.rejected == before.queues["root.blue"].submitted > 0


def test_unusable_rows_are_counted(write):
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
    comparison = compare(NODES, write("pods.csv", header + "a,1,0,0,0,0,5,0\nb,1,0,0,0,9,5,9\n"))
    assert any(note.startswith("Not submitted: 1 row") for note in comparison.notes)


def test_csv_has_a_row_for_each_figure(swapped, tmp_path):
    swapped.to_csv(tmp_path / "figures.csv")
    with (tmp_path / "figures.csv").open(newline="") as file:
        rows = {(row["variant"], row["name"], row["metric"]): row for row in csv.DictReader(file)}
    row = rows["tomorrow", "ben", "mean_wait_seconds"]
    assert (row["mean"], row["difference"], row["verdict"], row["version"]) == ("98.0", "-100.0", "better", "1")


def test_a_name_from_a_trace_is_no_formula_in_csv(write, tmp_path):
    """One configuration rejects the job, under the name of the queue that it asked for; the other takes it."""
    lenient = queues("red")
    lenient["partitions"][0]["placementrules"] = [{"name": "fixed", "value": "root.red"}]
    jobs = write("jobs.csv", JOBS.replace("root.blue", "=1+1"))
    compare(NODES, jobs, configs=[queues("red"), lenient]).to_csv(tmp_path / "figures.csv")
    with (tmp_path / "figures.csv").open(newline="") as file:
        assert {row["name"] for row in csv.DictReader(file) if "1+1" in row["name"]} == {"'=1+1"}


def test_data_frames(swapped):
    figures = swapped.to_frame().set_index(["variant", "name", "metric"])
    assert figures.loc["tomorrow", "ben", "mean_wait_seconds"]["difference"] == -100
    runs = json.loads(swapped.to_frame("runs")[["variant", "seed", "placed"]].to_json(orient="values"))
    assert runs == [["today", 0, 3], ["tomorrow", 0, 3]]
    with pytest.raises(InputError, match="unknown table 'run'"):
        swapped.to_frame("run")


def test_names_tell_variants_apart(write, examples):
    old, new = (write(f"{folder}/queues.yaml", json.dumps(queues("red"))) for folder in ("old", "new"))
    jobs = write("jobs.csv", JOBS)
    crossed = compare(NODES, jobs, policies=["fgd"], plugins=[examples / "prefer_ssd.py"], configs=[old, new])
    assert crossed.variants == [f"{file} + {it}" for file in (old, new) for it in ("fgd", "prefer_ssd.py")]
    assert compare(NODES, jobs, policies=["fgd", "best-fit"], configs=[old]).variants == ["fgd", "best-fit"]
