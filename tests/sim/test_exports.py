"""sacct's, SWF and spreadsheets' files with the oddities that real ones have."""

import pytest

from moorage import Gpu, InputError, Resources, sim

HEADER = "JobID|User|Submit|Eligible|Start|Elapsed|AllocTRES\n"


def row(job, submit=0, eligible=None, start=None, elapsed="01:00:00", size="cpu=8", user="ada"):
    eligible = submit if eligible is None else eligible
    return f"{job}|{user}|{submit}|{eligible}|{eligible if start is None else start}|{elapsed}|{size}\n"


def times(result):
    return [(job.name, job.start, job.end) for job in result.jobs]


NAMED = "JobID|JobName|Constraints|User|Submit|Elapsed|AllocTRES|SubmitLine"


@pytest.mark.parametrize("end", ["", "|"], ids=["parsable2", "parsable"])
@pytest.mark.parametrize(
    ("name", "constraints", "line"),
    [
        ("a|b", "", "sbatch"),
        ("a", "red|blue|green", "sbatch"),
        ("jobid", "red|blue", "sbatch --wrap 'ls | wc'"),
        ("a", "", "sbatch --wrap 'cd data\n\nls | wc\n'"),
        ("two\nlines", "red", "sbatch"),
    ],
)
def test_text_may_hold_bars_and_line_breaks(write, name, constraints, line, end):
    def export(name, constraints, line):
        rows = [NAMED, *(f"{job}|{name}|{constraints}|ada|5|10:00|cpu=2|{line}" for job in (1, 2))]
        return sim.read_workload(write("".join(f"{each}{end}\n" for each in rows)))

    assert export(name, constraints, line) == export("plain", "", "sbatch")


def test_a_text_with_both_may_come_before_a_field_that_is_used(write):
    [job] = sim.read_workload(write("JobID|Submit|NCPUS|SubmitLine|Elapsed\n1|5|1|ls | wc\nsleep 1|10:00\n"))
    assert job.duration == 600


def test_a_row_whose_bar_could_be_in_two_places_is_counted_and_not_guessed(write):
    text = "JobID|JobName|User|Comment|Submit|Elapsed|NCPUS\n1|a|b|c|d|5|10:00|1\n2|a|b|c|5|10:00|1\n"
    result = sim.simulate("1 x cpu=1", write(text))
    assert (result.placed, result.unusable_reasons) == (1, {"a bar in a text leaves the row's fields in doubt": 1})


def test_a_row_that_is_cut_short_is_not_taken_for_text(write):
    with pytest.raises(InputError, match=r"line 3.*this row has 4"):
        sim.read_workload(write(f"{NAMED}\n1|a||ada|5|10:00|cpu=2|sbatch\n2|a||ad"))


@pytest.mark.parametrize("separator", "|\t")
def test_a_requeued_job_runs_again_after_its_first_run(write, separator):
    text = HEADER + row(1) + row(7, 3700, elapsed="10:00", size="cpu=1") + row(7, 10, size="cpu=1")
    result = sim.simulate("1 x cpu=8", write(text.replace("|", separator)))
    assert sorted(times(result)) == [("1", 0, 3600), ("7", 3600, 7200), ("7#2", 7200, 7800)]


@pytest.mark.parametrize("order", [1, -1])
def test_of_joined_exports_the_one_that_saw_more_of_a_job_counts(write, order):
    early = HEADER + row(1, elapsed="10:00") + row(2, 5, start="Unknown", elapsed="00:00", size="")
    late = "$ sacct -P\nUser|JobID|Submit|Start|Elapsed|NCPUS\nada|1|0|0|01:00:00|8\nada|2|5|3600|01:00|8\n"
    text = early + late.partition("\n")[2] if order == 1 else late + early
    result = sim.simulate("1 x cpu=8", write(text))
    assert times(result) == [("1", 0, 3600), ("2", 3600, 3660)]
    assert result.unusable_reasons == {"a repeat of another row": 2}


def test_two_clusters_may_use_one_id(write):
    text = "Cluster|JobID|Submit|Elapsed|NCPUS\neast|1|0|01:00|1\nwest|1|0|01:00|1\n"
    assert [(job.name, job.after) for job in sim.read_workload(write(text))] == [("east:1", ()), ("west:1", ())]


def test_a_job_arrives_when_it_is_eligible(write):
    text = HEADER + row(1) + row(2, 0, 3600) + row(3, 7200, "Unknown", 7200)
    result = sim.simulate("1 x cpu=8", write(text))
    assert ([job.arrival for job in result.jobs], result.wait_seconds.max) == ([0, 3600, 7200], 0)


def test_the_components_of_a_heterogeneous_job_start_together(write):
    text = HEADER + row(1, size="cpu=4") + row("2+0", 5, size="cpu=1") + row("2+1", 5, size="cpu=6,node=2")
    result = sim.simulate("1 x cpu=8", write(text))
    assert [(job.name, job.members, job.start) for job in result.jobs] == [("1", 1, 0), ("2", 3, 3600)]


@pytest.mark.parametrize(
    ("nodes", "starts", "guessed"),
    [("gpu=1 gres/shard=8", [0, 0, 0, 3600], False), ("gpu=1", [0, 3600, 3600, 7200], True)],
)
def test_shards_are_shares_of_a_gpu(write, nodes, starts, guessed):
    sizes = ("gres/shard=4", "gres/shard:a100=2", "gres/shard=2,gres/shard:a100=2", "gres/gpu=1")
    text = HEADER + "".join(row(job, job and 1, size=f"cpu=1,{size}") for job, size in enumerate(sizes))
    result = sim.simulate(f"1 x cpu=8 {nodes}", write(text), policy="fcfs")
    assert [job.start // 3600 * 3600 for job in result.jobs] == starts
    assert any("a GPU is taken to have 4" in note for note in result.notes) == guessed


@pytest.mark.parametrize(("field", "gres"), [("AllocGRES", "gpu:v100:4"), ("ReqGRES", "gpu:4")])
def test_an_old_export_has_its_gpus_in_gres(write, field, gres):
    [job] = sim.read_workload(write(f"JobID|Submit|Elapsed|NCPUS|NNodes|{field}\n1|0|01:00|2|2|{gres}\n"))
    assert job.gpu == Gpu(2, 1.0)


def test_an_export_without_its_header_is_named(write):
    with pytest.raises(InputError, match="--noheader"):
        sim.read_workload(write("1|ada|2025-01-01T00:00:00|01:00|cpu=1\n"))


def swf(job, submit=0, run=100, processors=4, status=1):
    return f"{job} {submit} 0 {run} {processors} -1 -1 4 300 -1 {status} 1 1 1 1 1 -1 -1"


@pytest.mark.parametrize("headings", ["", "id\tsubmit\twait\truntime\tcpus\n", "# Converted\n"])
@pytest.mark.parametrize("extra", [" {4,5} short", " 7 8", " a|b", " ; the first"])
def test_swf_may_have_headings_and_further_fields(write, headings, extra):
    assert sim.read_workload(write(f"{headings}{swf(1)}{extra}\n")) == sim.read_workload(write(swf(1)))


def test_the_parts_of_an_swf_job_are_added_up_unless_a_line_has_the_whole(write):
    lines = [swf(1, 5, status=2), swf(2, status=3), swf(1, -1, 50, 6, status=3), swf(2, run=70), swf(3, run=-1359)]
    first, part, second, untimed = sim.read_workload(write("\n".join(lines)))
    assert (first.name, first.arrival, first.duration, first.resources) == ("job-1", 5, 150, Resources({"cpu": 6}))
    assert (second.duration, part.unusable) == (70, "a partial run of a job")
    assert untimed.unusable == "no submit time or no run time"


POINTS = 'name,cpu,memory,gpu,duration,speed,user\n"1,5",0.5,1.5Gi,0.25,1234.5,T4=0.5 K80=2,"2,5"\nb,1,,,1.5,,\n'
COMMAS = [
    ["name", "cpu", "memory", "gpu", "duration", "speed", "user"],
    ["1,5", "0,5", "1,5Gi", "0,25", "1.234,5", "T4=0,5 K80=2", "2,5"],
    ["b", "1,00", "", "", "1,500", "", ""],
]


@pytest.mark.parametrize(("separator", "quote"), [(";", ""), ("\t", ""), (",", '"')])
def test_decimal_commas_are_read_in_numbers_and_left_in_text(write, separator, quote):
    text = "\n".join(separator.join(quote + cell + quote for cell in cells) for cells in COMMAS)
    assert sim.read_workload(write(text)) == sim.read_workload(write(POINTS))


def test_decimal_commas_in_a_mapped_table_and_a_node_list(write):
    [job] = sim.read_workload(write("sent;ran\n0,5;1,25\n"), columns="arrival=sent:h duration=ran:min")
    assert (job.name, job.arrival, job.duration) == ("job-1", 1800, 75)
    assert sim.read_nodes(write("name;cpu;gpu\nn;7,5;2,0\n")) == [sim.Machine("n", Resources({"cpu": "7500m"}), 2)]


@pytest.mark.parametrize(
    ("rows", "line", "words"),
    [("a;1;60\nb;1;1,500\n", 3, "'1,500': the comma may be a thousands"), ("a;1;14.400\nb;0,5;1\n", 2, "'14.400' has")],
)
def test_a_separator_that_could_mean_two_things_is_not_guessed(write, rows, line, words):
    with pytest.raises(InputError, match=words) as caught:
        sim.read_workload(write("name;cpu;duration\n" + rows))
    assert caught.value.line == line


@pytest.mark.parametrize("separator", ";\t")
def test_a_point_in_thousands_is_noticed_in_the_first_column_too(write, separator):
    with pytest.raises(InputError, match=r"line 3: '3\.600' has a point"):
        sim.read_workload(write("arrival;name\n10,5;a\n3.600;b\n".replace(";", separator)))


@pytest.mark.parametrize("columns", ["AllocCPUS|AllocNodes", "NCPUS|NNodes"])
def test_what_was_allocated_counts_before_what_was_requested(write, columns):
    [job] = sim.read_workload(
        write(f"JobID|Submit|Elapsed|ReqTRES|{columns}\n1|0|10:00|cpu=2,mem=8G,gres/gpu=2|64|2\n")
    )
    assert (job.nodes, job.resources, job.gpu.count) == (2, Resources({"cpu": 32, "memory": "4Gi"}), 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("     User JobID    Elapsed \n--------- ----- ---------- \n      ada 1       00:10:00 \n", "table for people"),
        ("$ sacct\nJobID    Elapsed \n----- ---------- \n1       00:10:00 \n", "table for people"),
        ("JobID,Submit,Elapsed,AllocTRES\n1,0,00:00,\n2,0,10:00,cpu=4,node=1\n", "without --delimiter"),
        ("JobID|Start|End|NCPUS\n1|0|60|1\n", "'submit' is missing; .*; export it again"),
    ],
)
def test_an_export_that_cannot_be_read_is_told_why(write, text, cause):
    with pytest.raises(InputError, match=cause):
        sim.read_workload(write(text))


def test_commas_may_part_the_fields_if_tres_is_quoted(write):
    [job] = sim.read_workload(write('JobID,Submit,Elapsed,AllocTRES\n2,0,10:00,"cpu=4,node=2"\n'))
    assert (job.nodes, job.resources) == (2, Resources({"cpu": 2}))
