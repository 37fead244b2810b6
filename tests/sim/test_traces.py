import gzip

import pytest

from moorage import Gpu, InputError, Resources, sim
from moorage._util.files import read_text

SWF = """\
; Version: 2.2
; MaxProcs: 16
;
 1   0  5 100   4 -1 -1   4 600 1024  1  7  3 -1  2 -1 -1 -1
 2  10  0  50  -1 -1 -1  10 600   -1  1 -1 -1 -1 -1 -1 -1 -1
 2  10  0  20  10 -1 -1  10 600   -1  2 -1 -1 -1 -1 -1 -1 -1
 3  20 -1  -1   2 -1 -1   2 600   -1  5  7  3 -1  2 -1 -1 -1
 4  30  0  10  -1 -1 -1  -1 600   -1  0  7  3 -1  2 -1 -1 -1
 5  40  0  10  64 -1 -1  64 600   -1  1  7  3 -1  2 -1 -1 -1
"""

SACCT = """\
JobID|JobName|User|Group|Account|Partition|Submit|Start|Elapsed|State|AllocTRES|ExitCode
10|"big run|ada|ml|vision|gpu|2025-01-01T00:00:00|2025-01-01T00:05:00|1-02:00:30|COMPLETED|\
billing=8,cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=80G,mem=62.50G,node=2|0:0
10.batch|batch|||vision||2025-01-01T00:05:00|2025-01-01T00:05:00|1-02:00:30|COMPLETED|cpu=4,mem=1G,node=1|0:0
11_3|sweep|bob|ops|speech|cpu|2025-01-01T00:10:00|2025-01-01T00:10:00|05:00|FAILED|cpu=1,mem=500M,node=1|1:0
12|late|bob|ops|speech|cpu|2025-01-01T00:20:00|None|00:00:00|CANCELLED by 7||0:0
13_[1-9]|next|bob|ops|speech|cpu|2025-01-01T00:30:00|Unknown|00:00:00|PENDING||0:0
"""

DLRM = """\
instance_sn,role,app_name,cpu_request,cpu_limit,gpu_request,gpu_limit,rdma_request,rdma_limit,memory_request,\
memory_limit,disk_request,disk_limit,max_instance_per_node,creation_time,scheduled_time,deletion_time
old,HN,shop,4,4,1,1,25,25,1.5,1.5,10.0,20.0,8,,,500.0
new,CN,shop,2,2,0,0,0,0,2.0,2.0,0.0,0.0,-1,100.0,130.0,
"""

SCENARIO = """\
steps:
  - add_node: {id: n1, capacity: {cpu: 4}, devices: {count: 2, model: T4}, attributes: {zone: a}}
  - add_app: {id: web, user: ada}
  - occupy: {key: agent, node: n1, resources: {cpu: 1}}
  - ask: {key: first, app: web, resources: {cpu: 3}, gpu: 0.5, priority: 7}
  - schedule
  - advance: {seconds: 10}
  - ask: {key: second, app: web, resources: {cpu: 3}}
  - schedule
  - advance: {seconds: 20}
  - release: {app: web, key: first}
  - schedule
  - advance: {seconds: 5}
  - release: {app: web, key: second}
  - ask: {key: first, app: web, resources: {cpu: 1}}
"""


def test_swf_jobs_keep_their_size_times_and_owner(write):
    first, second, *_ = sim.read_workload(write(SWF, "log.swf"))
    assert (first.name, first.resources) == ("job-1", Resources({"cpu": 4, "memory": "4Mi"}))
    assert (first.arrival, first.duration, first.user, first.groups) == (0, 100, "user-7", ("group-3",))
    assert first.tags == {"queue": "queue-2"}
    assert (second.resources, second.user) == (Resources({"cpu": 10}), "nobody")


def test_an_swf_job_spans_nodes_and_unusable_rows_are_counted(run):
    result, starts = run(SWF, nodes="name,cpu,memory,count\nn,4,1Gi,4\n")
    assert [starts[f"job-2/{member}"] for member in range(3)] == [[10]] * 3
    assert (result.submitted, result.placed, result.never_fit, result.unusable) == (5, 4, 1, 3)
    assert sorted(result.unusable_reasons) == [
        "a partial run of a job",
        "no count of processors",
        "no submit time or no run time",
    ]
    assert result.utilisation_percent["cpu"] == pytest.approx(100 * (4 * 100 + 10 * 50) / (16 * 100))
    assert (result.by_job.submitted, result.submitted) == (3, 5)


def test_sacct_jobs_are_sized_for_each_node(write):
    wide, step, task, cancelled, pending = sim.read_workload(write(SACCT))
    assert (wide.resources, wide.gpu, wide.nodes) == (Resources({"cpu": 4, "memory": "32000Mi"}), Gpu(2, 1.0), 2)
    assert (wide.arrival, wide.duration, wide.user, wide.groups) == (1735689600, 93630, "ada", ("ml",))
    assert wide.tags == {"partition": "gpu", "account": "vision"}
    assert (task.name, task.arrival - wide.arrival, task.duration) == ("11_3", 600, 300)
    assert step.unusable == "a step of a job"
    assert cancelled.unusable == pending.unusable == "a job that never started"


@pytest.mark.parametrize(("memory", "each"), [("2Gc", "8Gi"), ("2Gn", "2Gi"), ("2G", "1Gi"), ("2048", "1Gi")])
def test_sacct_without_tres_or_elapsed(write, memory, each):
    header = "JobIDRaw|Submit|Start|End|NCPUS|NNodes|ReqMem|\n"
    text = f"{header}1|100|160|400|8|2|{memory}|\n{header}2|100|160|Unknown|1|1|0?|\n"
    ended, running = sim.read_workload(write(text))
    assert (ended.resources, ended.duration) == (Resources({"cpu": 4, "memory": each}), 240)
    assert (running.resources, running.duration) == (Resources({"cpu": 1}), None)


def test_an_elapsed_time_that_sacct_calls_invalid_costs_only_its_row(run):
    result, _ = run("JobID|Submit|Elapsed|NCPUS\n1|100|INVALID|1\n2|100|00:10|1\n")
    assert (result.placed, result.unusable_reasons) == (1, {"times that are missing or run backwards": 1})


def test_dlrm_instances_may_be_older_than_the_trace_or_outlive_it(write, run):
    old, new = sim.read_workload(write(DLRM))
    assert old.resources == Resources({"cpu": 4, "memory": "1536Mi", "disk": "10Gi", "rdma": 25})
    assert (old.gpu, old.arrival, old.duration) == (Gpu(1, 1.0), 0, 500)
    assert old.tags == {"app": "shop", "role": "HN", "max_instance_per_node": "8"}
    assert (bool(new.gpu), new.arrival, new.duration) == (False, 100, None)
    result, _ = run(DLRM, nodes="name,cpu,memory,gpu\nn,8,8Gi,1\n")
    assert result.never_fit == 1
    assert any("No node has any disk or rdma" in note for note in result.notes)


def test_a_scenario_gives_nodes_and_the_time_each_ask_ran(write):
    path = write(SCENARIO, "cluster.yaml")
    assert sim.read_nodes(path) == [sim.Machine("n1", Resources({"cpu": 4}), 2, "T4", {"zone": "a"})]
    foreign, *jobs = sim.read_workload(path)
    assert foreign.unusable == "another scheduler's work"
    times = [(job.name, job.arrival, job.duration) for job in jobs]
    assert times == [("first", 0, 30), ("second", 10, 5), ("first#2", 35, None)]
    assert (jobs[0].gpu, jobs[0].priority, jobs[0].user) == (Gpu(1, 0.5), 7, "ada")
    result = sim.simulate(workload=path)
    assert (result.nodes, result.placed, result.unusable, result.wait_seconds.max) == (1, 3, 1, 20)


@pytest.mark.parametrize("text", [SWF, SACCT, DLRM, SCENARIO], ids=["swf", "sacct", "dlrm", "scenario"])
def test_gzip_and_windows_line_ends_change_nothing(write, text):
    clean = sim.read_workload(write(text))
    assert sim.read_workload(write(gzip.compress(text.encode()), "trace.gz")) == clean
    assert sim.read_workload(write("\ufeff" + text.replace("\n", "\r\n"))) == clean


def test_swf_may_end_its_lines_as_old_macs_do(write):
    assert sim.read_workload(write(SWF.replace("\n", "\r"), "old.swf")) == sim.read_workload(write(SWF))


def test_a_job_with_a_list_of_steps_is_no_scenario(write):
    with pytest.warns(UserWarning, match="'steps' is not used"):
        assert sim.read_workload(write('{"name": "a", "steps": [1]}'))[0].name == "a"


def test_gzip_that_is_cut_short_or_unpacks_past_the_limit_is_refused(write):
    with pytest.raises(InputError, match="damaged or cut short"):
        sim.read_workload(write(gzip.compress(SWF.encode())[:-20]))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_text(write(gzip.compress(b"a" * (2 << 20))), max_mib=1)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (SWF.replace(" 100 ", " 1e "), 4, "column 'run_time', value '1e'"),
        (SWF.replace("1024", ""), 4, "has 18 fields, and this has 17"),
        (SWF + "6 50 0", 10, "has 18 fields, and this has 3"),
        (SACCT.replace("|05:00|", "|5 min|"), 4, "column 'elapsed', value '5 min'"),
        (SACCT.replace("mem=500M", "mem=lots"), 4, "column 'alloctres'"),
        (SACCT.replace("2025-01-01T00:20:00", "01/02/2025"), 5, "column 'submit', value '01/02/2025'"),
        ("JobID|JobName|AllocCPUS|State\n1|a|2|COMPLETED\n", 1, "'submit' is missing"),
        ("JobID|Submit|NCPUS\n1|100|2\n", 2, "needs Elapsed, or Start and End"),
        ("JobID|Submit|Start|Elapsed\n1|100|100|01:00\n", 2, "needs AllocTRES or NCPUS"),
        ("JobID           JobName\n------------ ----------\n", 1, "--parsable2"),
        (DLRM.replace("1.5,1.5", "much,1.5"), 2, "column 'memory_request', value 'much'"),
        (SCENARIO.replace("{cpu: 3}, gpu", "{cpu: many}, gpu"), 5, "many"),
    ],
    ids=lambda each: each if isinstance(each, str) and "\n" not in each else "",
)
def test_a_bad_row_is_named(write, text, line, message):
    path = write(text)
    with pytest.raises(InputError, match=message) as caught:
        sim.read_workload(path)
    assert (caught.value.file, caught.value.line) == (path, line)


def test_a_workload_of_only_unusable_rows_says_what_they_are(run):
    with pytest.raises(InputError, match="a step of a job: 1"):
        run("JobID|Submit|Elapsed|NCPUS\n1.0|100|01:00|2\n")


def test_compression_scales_the_gaps_and_not_the_durations(run):
    workload = "name,cpu,arrival,duration\na,8,100,30\nb,8,140,30\nc,8,500,30\n"
    assert run(workload)[1] == {"a": [100], "b": [140], "c": [500]}
    assert run(workload, compress=4)[1] == {"a": [100], "b": [130], "c": [200]}


@pytest.mark.parametrize("options", [{"compress": 0}, {"compress": float("nan")}, {"compress": 2, "fill": 100}])
def test_a_compression_that_means_nothing_is_refused(options):
    with pytest.raises(InputError, match="compress"):
        sim.simulate(**options)
