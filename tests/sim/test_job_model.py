"""Estimates, resuming, speeds, elastic jobs, dependencies and node events. Each time is worked out in a comment."""

import math

import numpy as np
import pytest

from moorage import InputError, NotFoundError, Plugin, Resources, sim

TWO_MODELS = "name,gpu,gpu_model,attributes\nfast,2,V100,rack=a\nslow,2,K80,rack=a\nfar,2,V100,rack=b\n"


def spans(result):
    return {job.name: (job.start, job.end) for job in result.jobs}


class Script(Plugin):
    """At each of the given times, call a function with the cycle and the only job."""

    exclusive = True

    def __init__(self, actions):
        self.actions = dict(actions)

    def plan(self, cycle):
        if (action := self.actions.pop(cycle.now, None)) is not None:
            [job] = cycle.running() + cycle.pending()
            action(cycle, job)
        cycle.wake_at(min(self.actions, default=float("inf")))


def must(done):
    assert done is True, done


def resize(members):
    return lambda cycle, job: must(cycle.resize(job, members))


def start(*nodes):
    return lambda cycle, job: must(cycle.start(job, nodes or None))


def move(*nodes):
    return lambda cycle, job: must(cycle.move(job, nodes))


# Estimates


@pytest.mark.parametrize(("estimate", "span"), [("", (2, 12)), (98, (2, 12)), (99, (110, 120))])
def test_backfill_goes_by_the_estimate_and_the_job_runs_for_its_duration(run, estimate, span):
    # The head can start at 100, so the job of 2 s may overtake it only if it claims to end by then.
    rows = f"name,cpu,arrival,duration,estimate\nrunning,6,0,100,\nhead,8,1,10,\nshort,2,2,10,{estimate}\n"
    assert spans(run(rows, policy="easy")[0]) == {"running": (0, 100), "head": (100, 110), "short": span}


def test_a_job_that_outlives_its_estimate_is_not_stopped(run):
    assert spans(run("name,cpu,duration,estimate\na,8,100,10\nb,8,5,\n", policy="easy")[0])["b"] == (100, 105)


# Eviction

INTERRUPTED = "name,gpu,arrival,duration\nlong,2,0,7200\nshort,2,1800,100\n"


@pytest.mark.parametrize(
    ("on_evict", "cost", "end", "hours_lost"),
    [
        ("restart", 0, 1900 + 7200, 1),
        ("resume", 0, 1900 + 5400, 0),
        ("resume", 900, 1900 + 900 + 5400, 0.5),
        ("restart", 900, 1900 + 900 + 7200, 1.5),
    ],
)
def test_an_evicted_job_restarts_or_resumes_at_a_cost(run, on_evict, cost, end, hours_lost):
    result, _ = run(INTERRUPTED, policy="srtf", on_evict=on_evict, restart_seconds=cost)
    assert spans(result) == {"long": (0, end), "short": (1800, 1900)}
    assert [(job.evictions, job.attained) for job in result.jobs] == [(1, end - 100), (0, 100)]
    assert result.gpu_hours_lost_to_evictions == hours_lost


def test_a_restart_that_is_cut_short_does_no_work(run):
    # "long" has 90 s left at 10. It restarts from 15 until evicted at 20, and from 25 to 45.
    rows = "name,gpu,arrival,duration\nlong,2,0,100\na,2,10,5\nb,2,20,5\n"
    assert spans(run(rows, policy="srtf", on_evict="resume", restart_seconds=20)[0])["long"] == (0, 135)


def test_a_resumed_job_tells_the_scheduler_what_is_left_of_its_estimate(run):
    seen = []

    def look(cycle, job):
        seen.append((job.duration, job.remaining, job.attained, job.created))
        must(cycle.start(job))

    script = Script({5: start(), 35: lambda cycle, job: must(cycle.evict(job)), 50: look})
    result, _ = run("name,cpu,arrival,duration,estimate\na,1,5,100,200\n", plugins=[script], on_evict="resume")
    assert (seen, spans(result)) == ([(200, 170, 30, 5)], {"a": (5, 120)})


def test_a_job_that_makes_progress_is_never_abandoned(run):
    rows = "name,gpu,arrival,duration\nlong,2,0,1000\n" + "".join(f"j{at},2,{2 * at + 1},1\n" for at in range(120))
    assert spans(run(rows, policy="srtf", on_evict="resume")[0])["long"] == (0, 1120)
    assert run(rows, policy="srtf")[0].jobs[0].outcome == "abandoned"


# Speed


@pytest.mark.parametrize(
    ("nodes", "spread_speed", "end"),
    [
        (("fast", "fast"), "0.5", 120 / 2),
        (("slow", "slow"), "0.5", 120 / 0.5),
        (("fast", "slow"), "", 120 / 0.5),
        (("fast", "far"), "0.5", 120 / (2 * 0.5)),
        (("fast", "slow"), "node=0.8 rack=0.25", 120 / (0.5 * 0.8)),
        (("fast", "far"), "node=0.8 rack=0.25", 120 / (2 * 0.25)),
        (("fast", "far"), "node=0.8 v100:node=0.6", 120 / (2 * 0.6)),
    ],
)
def test_a_gang_runs_at_the_speed_of_its_slowest_member_and_widest_spread(run, nodes, spread_speed, end):
    rows = f"name,gpu,members,duration,speed,spread_speed\na,1,2,120,v100=2 k80=0.5,{spread_speed}\n"
    place = Script({0: lambda cycle, job: must(cycle.start(job, dict(zip(("a/0", "a/1"), nodes, strict=True))))})
    assert spans(run(rows, TWO_MODELS, plugins=[place])[0]) == {"a": (0, end)}


def test_a_speed_of_zero_keeps_a_job_off_a_model_and_plugins_see_speeds_as_tags(run):
    seen = {}

    class Look(Plugin):
        def filter(self, ask, node):
            seen.update(ask.tags)

    rows = "name,gpu,duration,speed\na,2,10,V100=0\nb,2,10,V100=0\n"
    assert spans(run(rows, TWO_MODELS, plugins=[Look])[0]) == {"a": (0, 10), "b": (10, 20)}
    assert seen == {"speed/K80": "1.0", "speed/V100": "0.0"}


def test_a_function_gives_the_speed(run, write):
    source = "def speed(job, nodes):\n    return 4 / len({node.name for node in nodes}) if job.name == 'a' else 1\n"
    rows = "name,gpu,members,duration\na,2,2,100\nb,1,1,100\n"
    result, _ = run(rows, TWO_MODELS, speed=f"{write(source, 'model.py')}:speed")
    assert spans(result) == {"a": (0, 50), "b": (0, 100)}


@pytest.mark.parametrize(
    ("speed", "words"),
    [
        (lambda job, nodes: 0, "gave 0 for job 'a'"),
        (lambda job, nodes: None, "gave None for job 'a'"),
        (lambda job, nodes: nodes[5], "failed for job 'a': IndexError"),
        ("model.py", "FILE.py:function"),
    ],
)
def test_a_bad_speed_function_is_named(run, speed, words):
    with pytest.raises(InputError, match=words):
        run("name,cpu,duration\na,1,10\n", speed=speed)


@pytest.mark.parametrize(
    ("on_evict", "cost", "end"), [("resume", 0, 100 + 150 / 2), ("resume", 7, 107 + 150 / 2), ("restart", 0, 200)]
)
def test_a_moved_job_goes_on_at_the_speed_of_its_new_nodes(run, on_evict, cost, end):
    # By 100 it has done 50 of its 200 on the K80.
    rows = "name,gpu,members,duration,speed\na,1,2,200,V100=2 K80=0.5\n"
    script = Script({0: start("slow"), 100: move("fast")})
    result, starts = run(rows, TWO_MODELS, plugins=[script], on_evict=on_evict, restart_seconds=cost)
    assert (spans(result), starts["a/0"], result.jobs[0].evictions) == ({"a": (0, end)}, [0, 100], 1)


# Elastic jobs

ELASTIC = "name,gpu,members,min_members,duration\na,1,4,1,100\n"
FOUR_GPUS = "name,gpu\nn1,2\nn2,2\n"


@pytest.mark.parametrize("on_evict", ["restart", "resume"])
@pytest.mark.parametrize(
    ("sizes", "cost", "end", "gpu_seconds"),
    [
        ({0: 1}, 0, 400, 400),
        ({0: 2, 40: 4}, 0, 40 + 80, 400),
        ({0: 4, 40: 1}, 0, 40 + 60 * 4, 400),
        ({0: 4, 40: 1, 80: 2}, 0, 80 + 50 * 2, 400),
        # 40 are done by 40, and 7.5 from 50 to 80. The other 52.5 take 105 s from 90.
        ({0: 4, 40: 1, 80: 2}, 10, 195, 160 + 40 + 230),
    ],
)
def test_a_resized_job_keeps_its_work_and_runs_in_proportion(run, sizes, cost, end, gpu_seconds, on_evict):
    script = Script({time: resize(members) for time, members in sizes.items()})
    result, _ = run(ELASTIC, FOUR_GPUS, plugins=[script], on_evict=on_evict, restart_seconds=cost)
    assert (spans(result), result.by_job.evictions, result.by_job.unplaced) == ({"a": (0, end)}, 0, 0)
    assert result.queues["root.default"].gpu_hours == pytest.approx(gpu_seconds / 3600, abs=1e-4)


def test_members_that_join_do_not_set_the_estimate_back(run):
    seen = []
    script = Script({0: resize(2), 40: resize(4), 50: lambda cycle, job: seen.append((job.duration, job.remaining))})
    run(ELASTIC, FOUR_GPUS, plugins=[script])
    assert seen == [(100, 70)]  # 20 were done by 40, and 10 since


def test_a_moved_elastic_job_keeps_its_size(run):
    script = Script({0: lambda cycle, job: must(cycle.resize(job, 2, "n1")), 40: move("n2")})
    result, _ = run(ELASTIC, FOUR_GPUS, plugins=[script], on_evict="resume", restart_seconds=5)
    assert spans(result) == {"a": (0, 45 + 80 * 2)}
    assert sorted(node.gpu_percent[0] for node in result.node_map) == pytest.approx([4000 / 205, 16500 / 205], abs=0.1)


@pytest.mark.parametrize("members", [2, 3, 4])
def test_a_move_is_an_eviction_however_many_members_are_spare(run, members):
    script = Script({0: lambda cycle, job: must(cycle.resize(job, 2, "n1")), 40: move("n2")})
    result, _ = run(f"name,gpu,members,min_members,duration\na,1,{members},1,100\n", FOUR_GPUS, plugins=[script])
    assert (spans(result), result.jobs[0].evictions) == ({"a": (0, 40 + 100 * members / 2)}, 1)


def test_without_a_plan_an_elastic_job_takes_room_as_it_comes(run):
    rows = "name,gpu,members,min_members,duration\nfirst,2,1,,40\na,1,4,2,100\n"
    assert spans(run(rows, FOUR_GPUS)[0]) == {"first": (0, 40), "a": (0, 40 + 80)}


def test_a_first_start_in_two_cycles_costs_no_restart(run):
    rows = "name,gpu,members,min_members,duration\ninstant,2,1,,0\na,1,4,2,100\n"
    assert spans(run(rows, FOUR_GPUS, restart_seconds=30)[0])["a"] == (0, 100)


# Dependencies


def test_a_job_is_submitted_when_the_last_of_its_dependencies_has_completed(run):
    rows = (
        "name,cpu,gang,arrival,duration,after,think_time\n"
        "last,1,,0,5,g|b,7\nb,1,,0,10,,\ng0,1,g,0,20,,\ng1,1,g,0,30,,\nlate,1,,100,5,g0,\n"
    )
    result, _ = run(rows)
    assert spans(result) == {"last": (37, 42), "b": (0, 10), "g": (0, 30), "late": (100, 105)}
    assert (result.jobs[0].arrival, result.by_job.wait_seconds.max, result.wait_seconds.max) == (37, 0, 0)


def test_dependants_are_submitted_in_order_among_many_arrivals(run):
    rows = "".join(f"a{at},8,{10 * at},2,\nb{at},8,0,3,a{at}\n" for at in range(150))
    found = spans(run("name,cpu,arrival,duration,after\n" + rows)[0])
    assert [found[f"b{at}"] for at in range(150)] == [(10 * at + 2, 10 * at + 5) for at in range(150)]


def test_a_job_after_one_that_never_completes_is_blocked(run):
    result, _ = run("name,cpu,duration,after\nhuge,9,10,\nnext,1,10,huge\n")
    assert [job.outcome for job in result.jobs] == ["waiting", "blocked"]
    assert (result.unplaced, result.still_waiting["next"]) == (2, ["it comes after huge, which never completed"])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("name,cpu,after\na,1,b\nb,1,a\n", "form a cycle"),
        ("name,cpu,after\na,1,a\n", "form a cycle"),
        ("name,cpu,after\nprepare,1,\nb,1,prepar\n", "did you mean 'prepare'"),
        ("name,cpu,members,min_members\na,1,2,3\n", "from 1 to its members"),
        ("name,cpu,gang,min_members\na,1,g,1\n", "an elastic job is one row"),
        ("name,cpu,spread_speed\na,1,0\n", "not above 0"),
    ],
)
def test_contradictions_are_refused(run, rows, words):
    with pytest.raises(InputError, match=words):
        run(rows)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"arrival": math.nan}, "arrives at nan"),
        ({"arrival": 1.7e12}, "at most 1e"),
        ({"duration": math.nan, "estimate": 5}, "a duration or a think_time"),
        ({"duration": -1, "estimate": 5}, "a duration or a think_time"),
        ({"speed": 2}, "expected speeds such as"),
    ],
)
def test_a_callers_rows_are_checked_too(fields, words):
    with pytest.raises(InputError, match=words):
        sim.simulate("1 x cpu=1", [sim.Job("a", Resources({"cpu": 1}), **fields)])


def test_rows_may_hold_numpys_numbers():
    fields = {"arrival": np.int64(10**9), "duration": np.float32(2.5), "nodes": np.int64(2), "min_members": np.int64(2)}
    result = sim.simulate("1 x cpu=2", [sim.Job("a", Resources({"cpu": 1}), **fields)])
    assert result.jobs[0].completion_time == 2.5


# Nodes


def test_a_node_that_joins_counts_from_then_on(run, write):
    events = write("time,node,event\n50,n2,join\n", "events.csv")
    result, _ = run("name,gpu,duration\na,2,100\nb,2,25\n", FOUR_GPUS, node_events=events)
    assert spans(result) == {"a": (0, 100), "b": (50, 75)}
    assert result.gpu_allocation_percent == pytest.approx(100 * (200 + 50) / (200 + 100), abs=1e-3)


def test_a_drained_node_keeps_its_work_and_takes_more_once_it_joins_again(run):
    events = [sim.NodeEvent(5, "n1", "drain"), sim.NodeEvent(60, "n1", "join")]
    result, _ = run("name,cpu,arrival,duration\na,1,0,20\nb,1,10,40\n", node_events=events)
    assert spans(result) == {"a": (0, 20), "b": (60, 100)}
    assert result.utilisation_percent == {"cpu": 100 * 60 / 800}


@pytest.mark.parametrize("policy", ["best-fit", "easy"])
@pytest.mark.parametrize(("on_evict", "end"), [("restart", 70 + 100), ("resume", 70 + 70)])
def test_a_failure_stops_the_whole_gang(run, policy, on_evict, end):
    events = [sim.NodeEvent(30, "n2", "fail"), sim.NodeEvent(70, "n2", "join")]
    rows = "name,gpu,members,duration\na,2,2,100\n"
    result, _ = run(rows, FOUR_GPUS, node_events=events, on_evict=on_evict, policy=policy)
    assert (spans(result), result.evictions, result.by_job.evictions) == ({"a": (0, end)}, 2, 1)
    assert "preemptions" not in result.mechanisms


def test_an_elastic_job_outlives_a_failure(run):
    # 30 are done by 30, and 20 more by 70.
    events = [sim.NodeEvent(30, "n2", "fail"), sim.NodeEvent(70, "n2", "join")]
    assert spans(run(ELASTIC, FOUR_GPUS, node_events=events)[0]) == {"a": (0, 120)}


def test_a_job_that_ends_as_its_node_fails_has_completed(run):
    assert spans(run("name,cpu,duration\na,1,30\n", node_events=[sim.NodeEvent(30, "n1", "fail")])[0]) == {"a": (0, 30)}


def test_an_event_names_a_node_of_the_list(run, write):
    with pytest.raises(NotFoundError, match=r"line 3.*unknown node 'other'"):
        run("name,cpu\na,1\n", node_events=write("time,node,event\n1,n1,drain\n2,other,join\n", "events.csv"))
