"""A log of jobs, reported as it happened."""

import pytest

from moorage import InputError, sim

NODES = "2 x cpu=8 gpu=4"
HEADER = "JobID|User|Account|Submit|Eligible|Start|Elapsed|AllocTRES\n"
EXPORT = HEADER + (
    "1|ada|vision|0|0|600|01:00:00|cpu=8,gres/gpu=4,node=2\n"
    "1.batch||vision|600|600|600|01:00:00|cpu=4\n"
    "2|bob|nlp|0|1800|3600|01:00:00|cpu=2,gres/gpu=2\n"
    "3|bob|nlp|100|100|Unknown|00:00:00|\n"
)
NO_START = "a recorded start that is missing or before the arrival"


def times(result):
    return [(job.name, job.arrival, job.start, job.end) for job in result.jobs]


def swf(number, submit, wait, run, processors, status=1):
    return f"{number} {submit} {wait} {run} {processors} -1 -1 -1 -1 -1 {status} 7 -1 -1 -1 -1 -1 -1\n"


def test_an_export_gives_the_real_waits_and_use(write):
    result = sim.simulate(NODES, write(EXPORT), as_recorded=True)
    assert times(result) == [("1", 0, 600, 4200), ("2", 1800, 3600, 7200)]
    assert (result.by_job.wait_seconds.mean, result.by_job.makespan_seconds) == (1200, 7200)
    assert (result.submitted, result.placed, result.wait_seconds.mean) == (3, 3, 1000)
    assert {user: each.gpu_hours for user, each in result.users.items()} == {"ada": 4, "bob": 2}
    assert (result.gpu_allocation_percent, result.peak_gpu_allocation_percent) == (37.5, 75)
    assert result.utilisation_percent == {"cpu": 31.25}
    assert result.unusable_reasons == {"a step of a job": 1, "a job that never started": 1}
    assert (result.policy, result.notes, result.node_map, result.fragmentation_percent) == (None, [], [], 0)


def test_an_export_that_a_spreadsheet_saved(write):
    path = write(EXPORT.replace("|", ";"))
    assert times(sim.simulate(NODES, path, as_recorded=True, only="user=bob")) == [("2", 1800, 3600, 7200)]


def test_an_empty_start_makes_only_its_row_unusable(write):
    result = sim.simulate(NODES, write("JobID,Submit,Start,ElapsedRaw,NCPUS\n1,0,5,60,4\n2,0,,0,4\n"), as_recorded=True)
    assert (times(result), result.unusable_reasons) == ([("1", 0, 5, 65)], {NO_START: 1})


def test_a_row_in_doubt_is_only_unusable(write):
    path = write(
        "JobID|JobName|User|Comment|Submit|Start|Elapsed|NCPUS\n1|a|ada||0|5|01:00|1\n2|a|b|ada||0|5|01:00|1\n"
    )
    result = sim.simulate(NODES, path, as_recorded=True)
    assert (times(result), result.unusable) == ([("1", 0, 5, 65)], 1)


def test_a_configuration_only_names_the_queues(write):
    def hours(**options):
        result = sim.simulate(NODES, write(EXPORT), as_recorded=True, queue_by="account", **options)
        return {path: queue.gpu_hours for path, queue in result.queues.items()}

    assert hours() == {"nlp": 2, "vision": 4}
    config = {"queues": [{"name": "vision", "resources": {"max": {"gpu": 1}}}]}
    assert hours(config=config) == {"nlp": 2, "root.vision": 4}


def test_runs_of_a_requeued_job_and_parts_of_a_heterogeneous_one(write):
    rows = (
        "7|ada|a|0|0|10|00:20|cpu=1\n7|ada|a|30|30|50|00:05|cpu=1\n"
        "8+0|ada|a|0|0|60|00:10|cpu=1\n8+1|ada|a|0|0|60|00:30|cpu=1\n"
    )
    result = sim.simulate(NODES, write(HEADER + rows), as_recorded=True)
    assert times(result) == [("7", 0, 10, 30), ("7#2", 30, 50, 55), ("8", 0, 60, 90)]


def test_a_job_without_an_end_runs_until_the_last_event(write):
    path = write("JobID|Submit|Start|End|AllocTRES\n1|0|1800|Unknown|cpu=1,gres/gpu=2\n2|0|5400|5400|cpu=1\n")
    result = sim.simulate(NODES, path, as_recorded=True)
    assert [(job.outcome, job.attained) for job in result.jobs] == [("running", 3600), ("completed", 0)]
    assert result.queues["root.default"].gpu_hours == 2


def test_swf_has_the_wait(write):
    parts = swf(3, 20, 5, 10, 1, status=2) + swf(3, -1, 40, 15, 1, status=3)
    result = sim.simulate(NODES, write(swf(1, 0, 30, 100, 12) + swf(2, 10, -1, 100, 1) + parts), as_recorded=True)
    assert times(result) == [("job-1", 0, 30, 130), ("job-3", 20, 25, 50)]
    assert result.unusable_reasons == {NO_START: 1}


def test_any_table_with_a_start(write):
    path = write("queued,began,ended\n0,2,5\n3,1,9\n")
    result = sim.simulate(NODES, path, as_recorded=True, columns="arrival=queued:min start=began:min end=ended:min")
    assert (times(result), result.unusable_reasons) == ([("job-1", 0, 120, 300)], {NO_START: 1})


def test_too_few_nodes_delay_nothing_and_get_a_note(write):
    result = sim.simulate("1 x cpu=16 gpu=4", write(EXPORT), as_recorded=True)
    assert [job.start for job in result.jobs] == [600, 3600]
    assert result.notes == ["At the peak, jobs held 150% of the nodes' GPU, so --nodes may lack some."]


def test_it_can_be_stepped(write):
    simulation = sim.Simulation(NODES, write(EXPORT), as_recorded=True)
    simulation.run(until=2400)
    assert list(simulation.active) == ["1", "2"]
    result = simulation.result()
    assert ([job.outcome for job in result.jobs], result.users["ada"].gpu_hours) == (["running", "waiting"], 2)


def test_the_command_shows_no_fragmentation(write, command, tmp_path):
    page = tmp_path / "page.html"
    done = command("--nodes", NODES, "--workload", write(EXPORT), "--as-recorded", "--report", page)
    assert "2 jobs on 2 nodes with 8 GPUs, placed by the scheduler that was recorded" in done.stdout
    assert "Fragmentation" not in done.stdout + page.read_text()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("JobID|Submit|Elapsed|NCPUS\n1|0|00:10|1\n", {}, "'start' is missing; .*; export it again"),
        ("name,cpu,duration\na,1,5\n", {}, "needs a recording, sacct's export with Start"),
        ("a,b\n1,2\n", {"columns": "arrival=a duration=b"}, "map arrival, start and end"),
        (EXPORT, {"policy": "easy"}, "simulates nothing"),
        (EXPORT, {"fill": 100}, "simulates nothing"),
        (EXPORT, {"preempt": True}, "simulates nothing"),
    ],
)
def test_what_has_no_starts_or_would_be_ignored_is_refused(write, text, options, message):
    with pytest.raises(InputError, match=message):
        sim.simulate(NODES, write(text), as_recorded=True, **options)
