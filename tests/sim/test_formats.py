import pytest

from moorage import DuplicateError, Gpu, InputError, QuantityError, Resources
from moorage.sim import Job, Machine, read_nodes, read_workload

PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
share,6500,1024,1,460,T4|P100|T4,LS,Running,10,100,30
plain,2000,0,0,0,,BE,Pending,20,50,
"""
POD_JOBS = [
    Job(
        "share",
        Resources({"cpu": 6.5, "memory": "1Gi"}),
        Gpu(1, 0.46, models=["P100", "T4"]),
        10,
        70,
        tags={"qos": "LS"},
    ),
    Job("plain", Resources({"cpu": 2, "memory": 0}), arrival=20, duration=30, tags={"qos": "BE"}),
]


def test_alibaba_nodes(write):
    assert read_nodes(write("sn,cpu_milli,memory_mib,gpu,model\na,64000,2048,2,P100\nb,500,1,0,\n")) == [
        Machine("a", Resources({"cpu": 64, "memory": "2Gi"}), 2, "P100"),
        Machine("b", Resources({"cpu": 0.5, "memory": "1Mi"})),
    ]


def test_alibaba_pods_without_times_arrive_at_once_and_stay(write):
    (job,) = read_workload(write("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1000,1,8,1000\n"))
    assert (job.arrival, job.duration, job.gpu) == (0, None, Gpu(8, 1.0))


def _reversed_columns(text):
    return "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines())


def _quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


SAVED = {
    "clean": PODS,
    "bom and crlf": "\ufeff" + PODS.replace("\n", "\r\n"),
    "carriage returns": PODS.replace("\n", "\r"),
    "utf-16 with tabs": PODS.replace(",", "\t").encode("utf-16"),
    "semicolons": PODS.replace(",", ";"),
    "separator hint": "sep=;\n" + PODS.replace(",", ";"),
    "title": "Pod list,,\n\n" + PODS,
    "spaces": PODS.replace(",", " , "),
    "empty rows and columns": PODS.replace("\n", ",,\n,,,,\n\n"),
    "header case": PODS.replace("name,cpu_milli", "Name,CPU Milli"),
    "number formats": PODS.replace("6500", "6.5E+03").replace("1024", "1024.0"),
    "column order": _reversed_columns(PODS),
    "quotes": _quoted(PODS),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_a_spreadsheet_saves_it_reads_as_the_clean_one(write, content):
    assert read_workload(write(content)) == POD_JOBS


def test_csv_and_json_lines_say_the_same(write):
    csv = (
        "name,cpu,memory,resources,gpu,gpu_model,queue,user,groups,priority,gang,arrival,duration,allow_preempt_self,tags\n"
        "a,500m,1Gi,rdma=1 disk=2Gi,0.25,T4|A10,root.x,ada,ml|ops,-3,g,1.5,60,TRUE,team=ml\n"
        "b,2,,,,,,,,,,,,,\n"
    )
    json_lines = (
        '{"name": "a", "resources": {"cpu": 0.5, "memory": "1Gi", "rdma": 1, "disk": "2Gi"}, "gpu": 0.25, '
        '"gpu_model": ["T4", "A10"], "queue": "root.x", "user": "ada", "groups": ["ml", "ops"], "priority": -3, '
        '"gang": "g", "arrival": 1.5, "duration": 60, "allow_preempt_self": true, "tags": {"team": "ml"}}\n\n'
        '{"cpu": 2, "name": "b", "duration": null}\n'
    )
    resources = Resources({"cpu": 0.5, "memory": "1Gi", "rdma": 1, "disk": "2Gi"})
    owner = {"queue": "root.x", "user": "ada", "groups": ("ml", "ops"), "gang": "g", "tags": {"team": "ml"}}
    expected = [
        Job("a", resources, Gpu(1, 0.25, models=["T4", "A10"]), 1.5, 60, priority=-3, allow_preempt_self=True, **owner),
        Job("b", Resources({"cpu": 2})),
    ]
    assert read_workload(write(csv)) == read_workload(write(json_lines)) == expected


@pytest.mark.parametrize(
    ("content", "kind", "line", "words"),
    [
        (PODS.replace("6500", "lots"), QuantityError, 2, "column 'cpu_milli', value 'lots'"),
        (PODS.replace("2000", "-1"), QuantityError, 3, "value '-1'"),
        (PODS.replace("2000", "nan"), QuantityError, 3, "value 'nan'"),
        (PODS.replace("6500", '"6,500"'), QuantityError, 2, "thousands separator"),
        (PODS.replace("2000", "2.000"), QuantityError, 3, "thousands separator"),
        (PODS.replace("6500", "6,500"), InputError, 2, "this row has 12"),
        (PODS.replace("460", "1460"), QuantityError, 2, "from 0 to 1000"),
        (PODS.replace("460", "0"), QuantityError, 2, "num_gpu is 1 and gpu_milli is 0"),
        (PODS.replace("6500", ""), InputError, 2, "'cpu_milli' is empty"),
        (PODS.replace("plain", "share"), DuplicateError, 3, "duplicate job 'share'"),
        (PODS[:-12], InputError, 3, "this row has 8"),
        ("name,cpu_milli,memory_mib,num_gpu\na,1,1,1\n", InputError, 1, "'gpu_milli' is missing"),
        ("name,cpu,cpu\na,1,2\n", InputError, 1, "'cpu' appears twice"),
        ("name,cpu,duraton\na,1,2\n", InputError, 1, "did you mean 'duration'"),
        ("name,cpu\n", InputError, None, "no jobs"),
        ("name,cpu\na,4cores\n", QuantityError, 2, "4cores"),
        ("name,gpu\na,1.5\n", QuantityError, 2, "whole devices"),
        ("name,gpu\na,0.0001\n", QuantityError, 2, "steps of 0.001"),
        ("name,cpu,resources\na,1,vcore=2\n", InputError, 2, "cpu is given both"),
        ("name,resources\na,rdma\n", InputError, 2, "name=value"),
        ("name,allow_preempt_self\na,maybe\n", InputError, 2, "true or false"),
        ("name,gang,queue\na,g,x\nb,g,y\n", InputError, 3, "gang 'g' has queue 'y' here but 'x'"),
        ('{"name": "a"}\n{"name": \n', InputError, 2, "one JSON object a line"),
        ('{"name": "a"}\n{}\n', InputError, 2, "'name' is missing"),
        ("hello\n", InputError, 1, "or a CSV header"),
        ("name,cpu\na,1\nb,2\nTotal,3\n", InputError, 4, "row of totals"),
    ],
)
def test_bad_input_names_the_value_and_its_place(write, content, kind, line, words):
    path = write(content)
    with pytest.raises(kind, match=words) as caught:
        read_workload(path)
    assert (caught.value.file, caught.value.line) == (path, line)


def test_a_column_that_is_not_used_is_named(write):
    with pytest.warns(UserWarning, match="'remarks' is not used") as caught:
        jobs = read_workload(write('{"name": "a", "remarks": 1}\n{"remarks": 2, "name": "b"}\n'))
    assert len(caught) == 1
    assert [job.name for job in jobs] == ["a", "b"]


def test_a_duplicate_node_is_refused(write):
    with pytest.raises(DuplicateError, match="line 3: duplicate node 'a'"):
        read_nodes(write("name,cpu\na,1\na,2\n"))
