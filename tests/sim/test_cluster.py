import pytest

from moorage import InputError, Resources, sim


@pytest.mark.parametrize(
    "text",
    [
        "2 x cpu=96 memory=768Gi gpu=8 gpu_model=A100 rdma=100 + 1 x cpu=4",
        "2X CPU = 96, memory=768Gi, gpu=8, gpu_model=A100, rdma=100+1\N{MULTIPLICATION SIGN}cpu=4",
    ],
)
def test_a_description_gives_numbered_nodes(text):
    size = Resources({"cpu": 96, "memory": "768Gi", "rdma": 100})
    assert sim.read_nodes(text) == [
        sim.Machine("a100-1", size, 8, "A100"),
        sim.Machine("a100-2", size, 8, "A100"),
        sim.Machine("node-1", Resources({"cpu": 4})),
    ]


def test_a_count_in_a_node_list_and_more_nodes_like_its_own(write):
    path = write("name,count,cpu,gpu,gpu_model\nnode,2,8,4,T4\nhead,,2,0,\n", "2 x + 3 x.csv")
    assert [each.name for each in sim.read_nodes(path)] == ["node-1", "node-2", "head"]
    path = path.rename(path.with_name("nodes.csv"))
    added = sim.read_nodes(f"{path} + 1 x T4 + 1 x head + 1 x cpu=1")[3:]
    sizes = [(each.name, each.resources["cpu"], each.gpus) for each in added]
    assert sizes == [("added-t4-1", 8, 4), ("added-head-1", 2, 0), ("node-3", 1, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 x cpu=4 gpus=8", "unknown field 'gpus'; did you mean 'gpu'"),
        ("2 x cpu=4 mem=8Gi", "did you mean 'memory'"),
        ("2 x cpu=four", "column 'cpu', value 'four'"),
        ("2 x cpu=4 8 GPUs", "name=value"),
        ("2 x A100", "no node or GPU model before it is named 'A100'"),
        ("99999999 x cpu=1", "from 0 to 100000"),
        ("2xlarge.csv", "cannot read the file"),
    ],
)
def test_a_bad_description_is_named(text, message):
    with pytest.raises(InputError, match=message) as caught:
        sim.read_nodes(text)
    assert text in str(caught.value)


def test_the_command_answers_what_more_nodes_would_do(command, write):
    nodes, jobs = write("name,cpu\nn,1\n", "nodes.csv"), write("name,cpu\na,1\nb,1\n")
    assert "1 of 2" in command("--nodes", nodes, "--workload", jobs).stdout
    assert "2 of 2" in command("--nodes", f"{nodes} + 1 x n", "--workload", jobs).stdout
    refused = command("--nodes", f"{nodes} + 1 x n", "--workload", jobs, "--decisions", nodes)
    assert (refused.returncode, nodes.read_text()) == (2, "name,cpu\nn,1\n")
