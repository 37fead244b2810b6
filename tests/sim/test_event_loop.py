import pytest

from moorage import DuplicateError
from moorage.sim.runners import lifecycle


def yunikorn(*leaves):
    return {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": list(leaves)}]}]}


ONE_QUEUE = yunikorn({"name": "default"})
TWO_TEAMS = yunikorn({"name": "owner", "resources": {"guaranteed": {"vcore": 8}}}, {"name": "guest"})
CONFIGS = pytest.mark.parametrize("config", [None, ONE_QUEUE], ids=["moorage", "yunikorn"])


@CONFIGS
def test_jobs_arrive_wait_and_depart(run, config):
    workload = "name,cpu,gpu,arrival,duration\nlate,2,1,1300,100\nfirst,4,2,1000,100\nsecond,4,1,1040,100\n"
    result, starts = run(workload, config=config)
    assert starts == {"first": [1000], "second": [1100], "late": [1300]}
    assert result.seconds == 400
    assert (result.gpu_allocation_percent, result.peak_gpu_allocation_percent) == (50, 100)
    assert result.utilisation_percent == {"cpu": 31.25}
    waits = result.wait_seconds
    assert (waits.waited, waits.mean, waits.p50, waits.max) == (1, 20, 0, 60)
    assert result.queues["root.default"].gpu_hours == pytest.approx(400 / 3600, abs=1e-4)


def test_the_timeline_adds_up_to_the_means(run):
    result, _ = run("name,gpu,arrival,duration\na,2,7,1000\nb,1,8,9001\n")
    ends = [period.start for period in result.timeline[1:]] + [7 + result.seconds]
    lengths = [(period, end - period.start) for period, end in zip(result.timeline, ends, strict=True)]
    assert sum(each.gpu_allocation_percent * length for each, length in lengths) == pytest.approx(100_000 + 450_050)
    assert sum(each.waiting * length for each, length in lengths) == pytest.approx(999, abs=1)


def test_fragmentation_is_what_the_typical_job_cannot_use(run):
    # While "a" runs, its GPU has 0.3 free, which only "b" could use; while "b" runs, nothing is out of reach.
    result, _ = run("name,cpu,gpu,arrival,duration\na,1,0.7,0,10\nb,1,0.2,10,10\n")
    assert result.fragmentation_percent == 100 * (0.3 / 2) / 2 / 2
    # With the CPU gone, all that is free is stranded.
    result, _ = run("name,cpu,gpu\na,8,0.5\n")
    assert result.fragmentation_percent == 75


def test_higher_priority_goes_first_and_small_jobs_overtake(run):
    workload = "name,cpu,priority,arrival,duration\na,7,0,0,10\nlow,8,0,1,10\nhigh,8,9,2,10\nsmall,1,0,3,0\n"
    assert run(workload)[1] == {"a": [0], "small": [3], "high": [10], "low": [20]}


def test_fractions_of_a_second_do_not_stall_the_clock(run):
    rows = "".join(f"j{number},8,{number * 0.1234567891},{2.0000001 + number / 7}\n" for number in range(40))
    assert run("name,cpu,arrival,duration\n" + rows, config=ONE_QUEUE)[0].placed == 40


def test_a_departure_at_the_instant_of_an_arrival_comes_first(run):
    assert run("name,cpu,arrival,duration\na,8,0.1,0.2\nb,8,0.3,1\n")[0].wait_seconds.waited == 0


@CONFIGS
def test_jobs_that_never_start_are_counted_and_explained(run, config):
    result, _ = run("name,cpu,gpu,gpu_model\nhog,8,,\nblocked,1,,\nhuge,9,,\npicky,1,1,H100\n", config=config)
    assert (result.placed, result.unplaced, result.never_fit) == (1, 3, 2)
    assert set(result.still_waiting) == {"blocked", "huge", "picky"}
    assert "cpu" in result.still_waiting["huge"][0]
    assert any("no times" in note for note in result.notes)


def test_rows_with_unusable_times_are_counted_and_still_serve_a_fill(run):
    pods = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time\n"
        "good,1,0,1,500,1,2\nbackwards,1,0,1,500,5,4\nundated,1,0,1,500,,4\n"
    )
    result, starts = run(pods)
    assert (result.submitted, result.unusable, list(starts)) == (1, 2, ["good"])
    assert set(run(pods, fill=75)[1]) == {"good", "backwards", "undated"}


@pytest.mark.parametrize("resource", ["gpu", "nvidia.com/gpu"])
def test_a_quota_bounds_shares_of_devices(run, resource):
    config = yunikorn({"name": "default", "resources": {"max": {resource: 1}}})
    _, starts = run("name,gpu,duration\na,0.5,10\nb,0.5,20\nc,0.5,10\n", config=config)
    assert starts == {"a": [0], "b": [0], "c": [10]}


def test_each_job_counts_as_an_application(run):
    config = yunikorn({"name": "default", "maxapplications": 1})
    assert run("name,cpu,duration\na,1,10\nb,1,10\n", config=config)[1] == {"a": [0], "b": [10]}


@pytest.mark.parametrize("fill", [None, 100])
def test_rejections_are_counted_by_queue_and_reason(run, fill):
    result, starts = run("name,cpu,gpu,queue\na,1,1,root.owner\nb,1,1,root.nowhere\n", config=TWO_TEAMS, fill=fill)
    assert "b" not in starts
    assert result.queues["root.owner"].placed == 1
    assert result.queues["root.nowhere"].rejected == result.rejected == sum(result.rejections.values()) == 1


def test_a_job_that_names_its_queue_without_root_is_rejected_under_the_full_path(run):
    config = {"queues": [{"name": "root", "queues": [{"name": "team", "submitacl": "ada"}]}], "dialect": "yunikorn"}
    result, _ = run("name,cpu,queue,user\na,1,team,ada\nb,1,team,bob\n", config=config)
    assert {path: (it.placed, it.rejected) for path, it in result.queues.items()} == {"root.team": (1, 1)}


def test_an_ask_for_nothing_is_rejected_under_yunikorn(run):
    result, _ = run("name,cpu\nnothing,0\nsomething,1\n", config=ONE_QUEUE)
    assert (result.rejected, result.placed) == (1, 1)


PREEMPTION = "name,cpu,gpu,queue,gang,arrival,duration,allow_preempt_self,allow_preempt_other\n"


def test_evicted_work_starts_again(run):
    rows = "borrower,8,2,root.guest,,0,1000,true,\nclaim,8,0,root.owner,,150,20,,true\n"
    result, starts = run(PREEMPTION + rows, config=TWO_TEAMS)
    assert starts == {"borrower": [0, 200], "claim": [180]}
    assert (result.placed, result.evictions, result.queues["root.guest"].evictions) == (2, 1, 1)
    assert result.gpu_hours_lost_to_evictions == 0.1
    assert result.seconds == 1200


def test_work_that_keeps_being_evicted_is_given_up(run, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_EVICTIONS", 2)
    claims = "".join(f"claim-{time},8,0,root.owner,,{time},20,,true\n" for time in (100, 200, 300))
    result, starts = run(PREEMPTION + "borrower,8,0,root.guest,,0,1000,true,\n" + claims, config=TWO_TEAMS)
    assert starts["borrower"] == [0, 150]
    assert (result.evictions, result.abandoned) == (2, 1)


@pytest.mark.parametrize("duration", ["", "3000000000"])
def test_a_run_ends_although_an_ask_keeps_trying_to_preempt(run, duration):
    rows = f"first,8,0,root.owner,,0,{duration},true,\nsecond,8,0,root.owner,,1,1,,true\n"
    result, _ = run(PREEMPTION + rows, config=TWO_TEAMS)
    assert (result.placed, result.evictions) == (2 if duration else 1, 0)


def test_a_long_preemption_delay_is_waited_for(run):
    owner = {"name": "owner", "resources": {"guaranteed": {"vcore": 8}}, "properties": {"preemption.delay": "5h"}}
    rows = "borrower,8,0,root.guest,,0,,true,\nclaim,8,0,root.owner,,10,,,true\n"
    assert run(PREEMPTION + rows, config=yunikorn(owner, {"name": "guest"}))[1]["claim"] == [18_010]


@CONFIGS
def test_a_gang_starts_together(run, config):
    workload = "name,cpu,gpu,gang,arrival,duration\nsolo,1,1,,0,370\nw0,1,1,g,5,10\nw1,2,1,g,10,20\n"
    result, starts = run(workload, config=config)
    assert starts["w0"] == starts["w1"] == [370]
    # A placeholder holds one GPU from the arrival; moorage holds it from a minute later.
    assert result.gpu_hours_held_idle == (0.1 if config else 0.0833)
    assert (result.placed, result.seconds, result.wait_seconds.max) == (3, 390, 365)


@CONFIGS
def test_only_placeholders_time_out_and_the_gang_tries_again(run, config):
    result, starts = run("name,cpu,gpu,gang,duration\nsolo,1,1,,2000\nw0,1,1,g,10\nw1,1,1,g,10\n", config=config)
    assert starts["w0"] == starts["w1"] == [2000]
    assert result.gang_timeouts == (2 if config else 0)


@CONFIGS
def test_a_gang_that_cannot_fit_never_starts_in_part(run, config):
    result, _ = run("name,cpu,gang,duration\nw0,5,g,10\nw1,5,g,10\n", config=config)
    assert (result.placed, result.unplaced) == (0, 2)


def test_a_gang_is_evicted_whole(run):
    rows = "w0,4,0,root.guest,g,0,1000,true,\nw1,4,0,root.guest,g,0,1000,true,\nclaim,4,0,root.owner,,70,50,,true\n"
    result, starts = run(PREEMPTION + rows, config=TWO_TEAMS)
    assert starts["w0"] == starts["w1"] == [0, 150]
    assert result.evictions == 2


def test_a_gang_may_not_share_its_name_with_another_job(run):
    with pytest.raises(DuplicateError, match="'g' names both"):
        run("name,cpu,gang\ng,1,\nw0,1,g\n")


@pytest.mark.parametrize(
    ("column", "slip", "meant", "words"),
    [
        ("gpu_model", "a100", "H100|A100", "cannot be placed: 'a100'; the nodes have 'A100'"),
        ("gpu_model", '"A100,H100"', "A100", "cannot be placed: 'A100,H100'"),
        ("memory", "16", "16Gi", "only 16 bytes of memory"),
        ("groups", '"ml,ops"', "ml|ops", "one group: 'ml,ops'"),
    ],
)
def test_a_likely_slip_gets_a_note(run, column, slip, meant, words):
    def notes(cell):
        nodes = "name,memory,gpu,gpu_model\nn1,64Gi,1,A100\n"
        return run(f"name,gpu,duration,{column}\na,1,10,{cell}\n", nodes, policy="best-fit")[0].notes

    [note] = notes(slip)
    assert words in note
    assert notes(meant) == []
