"""An operator's own files: Slurm's nodes or a dump as the cluster, and an export under a queue file."""

import json

import pytest

from moorage import InputError, Resources, sim
from moorage.compare import compare

SLURM_CONF = """\
ClusterName=site
#NodeName=old CPUs=1
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=4096
NodeName=gpu[08-10],big Gres=gpu:a100:2,gpu:a100:2,shard:a100:16,lscratch:200G \\
    Feature="ib, nvlink" MemSpecLimit=1024  # CPUs=1
nodename=r[1-2]n[1,3] cpus=4 gres=gpu
NodeName=later State=FUTURE
PartitionName=all Nodes=ALL Default=YES State=FUTURE
"""
SCONTROL = """\
NodeName=g1 Arch=x86_64 CoresPerSocket=16
   CPUAlloc=8 CPUEfctv=62 CPUTot=64 CPULoad=0.01
   Gres=gpu:v100:4(S:0,2),gpu:t4:1(S:1)
   OS=Linux 6.1 #1 SMP RealMemory=2048 AllocMem=0
   CfgTRES=cpu=64,mem=2G,gres/gpu=5
   Reason=Low RealMemory=1 [root@2025-01-01T00:00:00]

NodeName=c1 CPUTot=2 Gres=(null) RealMemory=1024 State=DOWN*
"""
EXPORT = (
    "JobID|User|Account|Submit|Elapsed|AllocTRES\n"
    "1|ada|vision|0|10:00|cpu=1,gres/gpu=4\n2|ada|vision|0|10:00|cpu=1,gres/gpu=4\n3|bob|nlp|10|01:00|cpu=1,gres/gpu=4\n"
)
NODES = "1 x cpu=8 gpu=8"
TEAMS = [{"name": name, "resources": {"guaranteed": {"gpu": 4}}} for name in ("vision", "nlp")]


def sizes(path):
    return {each.name: (each.resources, each.gpus, each.gpu_model) for each in sim.read_nodes(path)}


def test_slurm_conf(write):
    large = Resources({"cpu": 32, "memory": "3Gi", "gres/shard": 16}), 4, "a100"
    small = Resources({"cpu": 4, "memory": "4Gi"}), 1, ""
    assert sizes(write(SLURM_CONF, "slurm.conf")) == {
        **dict.fromkeys(("gpu08", "gpu09", "gpu10", "big"), large),
        **dict.fromkeys(("r1n1", "r1n3", "r2n1", "r2n3"), small),
    }


@pytest.mark.parametrize(
    ("fields", "cpus"),
    [
        ("CoreSpecCount=2", 28),
        ("CPUs=16 CoreSpecCount=2", 14),
        ("CpuSpecList=0-1,30", 28),
        ("CPUTot=32 CoreSpecCount=1 CPUSpecList=15,31", 30),
    ],
)
def test_the_cores_that_are_kept_for_the_system_run_no_job(write, fields, cpus):
    [node] = sim.read_nodes(write(f"NodeName=n Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 {fields}\n"))
    assert node.resources["cpu"] == cpus


def test_an_included_file_is_named(write):
    with pytest.warns(UserWarning, match="includes more.conf"):
        assert list(sizes(write("Include more.conf\nNodeName=a\n"))) == ["a"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("NodeName=g[1-2] Name=gpu Type=t4 File=/dev/nvidia[0-3]\n", "this is gres.conf"),
        ("NodeName=g1 AutoDetect=nvml\n", "this is gres.conf"),
        ("NodeName=g1 CoresPerSocket=16\n   CfgTRES=cpu=64,mem=2G\n", "all that scontrol show nodes prints"),
        ("NodeName=g1 Arch=x86_64 CoresPerSocket=16\n   Gres=gpu:4\n", "all that scontrol show nodes prints"),
        ("PARTITION AVAIL NODES STATE NODELIST\nmain* up 2 idle c[1-2]\n", "scontrol show nodes"),
        ("NAME   STATUS   ROLES\nn1     Ready    <none>\n", "kubectl get nodes -o json"),
    ],
)
def test_a_list_without_sizes_is_refused_with_what_to_give(write, text, advice):
    with pytest.raises(InputError, match=advice):
        sim.read_nodes(write(text))


@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {"indent": "\t"}])
def test_nodes_as_the_api_server_lists_them(write, layout):
    items = [{"metadata": {"name": "n1"}, "status": {"allocatable": {"cpu": "4", "nvidia.com/gpu": "2"}}}]
    [node] = sim.read_nodes(write(json.dumps({"kind": "NodeList", "apiVersion": "v1", "items": items}, **layout)))
    assert (node.name, node.resources["cpu"], node.gpus) == ("n1", 4, 2)


def test_what_scontrol_shows(write):
    assert sizes(write(SCONTROL)) == {
        "g1": (Resources({"cpu": 62, "memory": "2Gi"}), 5, "t4+v100"),
        "c1": (Resources({"cpu": 2, "memory": "1Gi"}), 0, ""),
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("NodeName=n[1-4 CPUs=1", "expected names such as"),
        ('NodeName="n CPUs=1"', "expected names such as"),
        ("NodeName=n[4-1]", "is not a number or a range"),
        ("NodeName=n[1-999999999]", "more than the limit"),
        ("NodeName=n RealMemory=4G", "realmemory is '4G'"),
        ("NodeName=n Gres=gpu:a100:four", "expected gpu:COUNT"),
        ("NodeName=n CPUs=4 CpuSpecList=0-999999999", "more than its 4 CPUs"),
        ("NodeName=n,n", "duplicate node 'n'"),
    ],
)
def test_a_bad_line_of_slurm_conf_is_named(write, line, words):
    with pytest.raises(InputError, match=words) as raised:
        sim.read_nodes(write(f"ClusterName=site\n{line}\n"))
    assert raised.value.line == 2


def test_a_dump_gives_its_nodes_but_for_the_control_plane(write, examples):
    taints = "[{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]"
    master = f"---\n{{apiVersion: v1, kind: Node, metadata: {{name: m}}, spec: {{taints: {taints}}}}}\n"
    path = write((examples / "gpu-cluster-busy.yaml").read_text() + master, "dump.yaml")
    for source in (path, path.parent):
        assert [(each.name, each.gpus) for each in sim.read_nodes(f"{source} - gpu-4")] == [
            (f"gpu-{number}", 8) for number in (1, 2, 3)
        ]
    with pytest.raises(InputError, match="no Kubernetes node"):
        sim.read_nodes(write("apiVersion: v1\nkind: List\nitems: []\n"))


@pytest.mark.parametrize("dialect", ["moorage", "gpu-cluster"])
def test_queues_that_no_job_reaches_are_the_finding(write, dialect):
    configs = [{"dialect": dialect, "queues": teams} for teams in (TEAMS, TEAMS[:1])]
    finding = compare(NODES, write(EXPORT), configs=configs).finding
    assert finding.startswith("The jobs name no queue")
    assert "With --queue-by account," in finding


def test_a_placement_rule_that_uses_the_queues_is_no_problem(write):
    root = {"name": "root", "submitacl": "*", "queues": TEAMS}
    config = {"partitions": [{"placementrules": [{"name": "tag", "value": "account"}], "queues": [root]}]}
    assert sim.simulate(NODES, write(EXPORT), config=config).problem is None


def test_accounts_become_queues_at_any_depth_and_take_their_guarantees_back(write):
    config = {"dialect": "gpu-cluster", "queues": [{"name": "research", "queues": TEAMS}]}
    waiting = sim.simulate(NODES, write(EXPORT), config=config, queue_by="Account")
    assert (list(waiting.queues), waiting.jobs[2].start) == (["root.research.nlp", "root.research.vision"], 600)
    assert "With --preempt they may" in waiting.notes[0]
    reclaiming = sim.simulate(NODES, write(EXPORT), config=config, queue_by="account", preempt=True)
    assert (reclaiming.jobs[2].start, reclaiming.evictions, reclaiming.notes) == (40, 1, [])


def test_preempt_leaves_a_job_that_opted_out_safe(write):
    jobs = sim.read_workload(write("name,allow_preempt_self\na,false\nb,\n"), preempt=True)
    assert [(job.allow_preempt_self, job.allow_preempt_other) for job in jobs] == [(False, True), (True, True)]


def test_a_job_without_the_field_keeps_its_queue(write):
    jobs = sim.read_workload(write("name,user,queue\na,ada,own\nb,,own\n"), queue_by="user")
    assert [job.queue for job in jobs] == ["ada", "own"]


def test_queue_by_without_a_queue_file(write):
    assert sim.simulate(NODES, write(EXPORT), queue_by="account").problem.endswith("or leave out --queue-by.")


def test_a_field_that_no_job_has(write, command):
    done = command("--nodes", NODES, "--workload", write(EXPORT), "--queue-by", "team")
    assert "no job has the field 'team'; they have account, user" in done.stderr


def test_two_exclusive_plans_in_one_run_get_a_note(write):
    [note] = sim.simulate(NODES, write(EXPORT), policy="easy", plugins=["sjf"]).notes
    assert "moorage compare" in note
