"""Each plan in examples/ does its job in a simulation. tests/testing/test_check.py runs `moorage check` on them."""

from pathlib import Path

import pytest

from moorage.sim import simulate

EXAMPLES = Path(__file__).parents[2] / "examples"
HOUR = 3600


@pytest.fixture
def jobs_under(tmp_path):
    """Each job's start, end and number of evictions, under an example or a built-in policy."""

    def run(policy, nodes, *rows, **options):
        (workload := tmp_path / "jobs.csv").write_text("\n".join(rows))
        plugin = EXAMPLES / policy if policy.endswith(".py") else policy
        result = simulate(nodes, workload, plugins=[plugin], on_evict="resume", **options)
        return {job.name: (job.start, job.end, job.evictions) for job in result.jobs}

    return run


def test_the_job_that_gains_most_gets_the_fast_gpu_and_the_other_moves_there_later(jobs_under):
    nodes = "1 x gpu=1 gpu_model=V100 + 1 x gpu=1 gpu_model=K80"
    rows = "name,gpu,duration,speed", "small-gain,1,1000,V100=2", "large-gain,1,1000,V100=10"
    assert jobs_under("fastest_gpu.py", nodes, *rows) == {"large-gain": (0, 100, 0), "small-gain": (0, 550, 1)}
    staying = jobs_under("fastest_gpu.py", nodes, *rows, arguments={"move_for": 2})
    assert staying["small-gain"] == (0, 1000, 0)


def test_an_elastic_job_shrinks_for_a_newcomer_and_grows_back(jobs_under):
    rows = "name,cpu,members,min_members,arrival,duration", "first,1,4,1,0,1000", "second,1,4,1,100,100"
    # Both run at half speed from 100 s until the second has ended, and neither ever stops.
    assert jobs_under("elastic.py", "4 x cpu=1", *rows) == {"first": (0, 1100, 0), "second": (100, 300, 0)}
    assert jobs_under("fcfs", "4 x cpu=1", *rows)["second"] == (1000, 1100, 0)


def test_the_solver_packs_what_one_job_at_a_time_cannot(jobs_under):
    rows = "name,cpu,duration", *(f"job{number},{cpu},100" for number, cpu in enumerate((4, 4, 3, 3, 3, 3)))
    assert {start for start, _, _ in jobs_under("joint_placement.py", "2 x cpu=10", *rows).values()} == {0}
    assert {start for start, _, _ in jobs_under("best-fit", "2 x cpu=10", *rows).values()} == {0, 100}


def test_flexible_jobs_wait_for_the_cheap_hours(jobs_under):
    arrivals = {"noon": 12, "night": 29, "morning": 30}
    flexible = (f"{name},1,{hour * HOUR},60,flexible=true" for name, hour in arrivals.items())
    rows = "name,cpu,arrival,duration,tags", f"urgent,1,{12 * HOUR},60,", *flexible
    starts = {name: start / HOUR for name, (start, _, _) in jobs_under("cheap_hours.py", "1 x cpu=4", *rows).items()}
    assert starts == {"urgent": 12, "noon": 22, "night": 29, "morning": 46}
