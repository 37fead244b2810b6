"""`dialect: gpu-cluster`, and the example that uses it."""

import pytest
import yaml

from moorage import ConfigError, kube, sim
from tests.kube.build import ZONE, cluster_of, decide, node
from tests.kube.test_status import GPU, T0, gang, machines, work
from tests.manual.pages import PAGES, ROOT

EXAMPLE = ROOT / "examples" / "gpu-cluster.yaml"
DEPARTMENTS = {"dialect": "gpu-cluster", "queues": [{"name": "research", "queues": [{"name": "vision"}]}]}


def running(*objects, config=EXAMPLE):
    cluster = cluster_of(config=config)
    cluster.scheduler.advance(T0)
    for each in objects:
        cluster.apply(each)
    return cluster


def test_the_manual_shows_the_example():
    assert EXAMPLE.read_text().partition("\n")[2] in PAGES["gpu-cluster"]


@pytest.mark.parametrize("resource", [GPU, "amd.com/gpu"])
def test_notebooks_share_a_node_whatever_would_spread_them(resource):
    nodes = [node(f"n{number}", 64, {ZONE: f"z{number}"}) for number in range(3)]
    for each in nodes:
        each["status"]["allocatable"][resource] = 8
    nodes[2]["status"]["images"] = [{"names": ["app:1"], "sizeBytes": 20 << 30}]
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"selector": {"app": "notebook"}}}
    notebooks = [work(f"nlp/notebook-{number}", None, "n0" if number == 0 else None) for number in range(9)]
    for each in notebooks:
        each["metadata"]["labels"] = {"app": "notebook"}
        each["spec"]["containers"][0]["resources"]["limits"] = {resource: 1}
    placed = decide(running(*nodes, service | {"metadata": {"name": "nb", "namespace": "nlp"}}, *notebooks))
    assert sorted(placed.values()) == ["n0"] * 7 + ["n2"]


def test_pods_without_gpus_leave_nodes_whole_too():
    assert len(set(decide(running(*machines(3), *(work(f"nlp/p{it}", None) for it in range(6)))).values())) == 1


def test_what_a_pod_prefers_outweighs_the_packing():
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]}
    affinity = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    }
    cluster = running(*machines(2), work("nlp/a", 7, "n0"), work("nlp/b", 1, affinity=affinity))
    assert decide(cluster) == {"nlp/b": "n1"}


def test_a_gang_takes_its_guarantee_back_from_a_namespace_without_one():
    borrowers = [work(f"guest/p{number}", on=f"n{number}", priority=1000) for number in range(4)]
    cluster = running(*machines(4), *borrowers, *gang("vision/train", 2))
    assert decide(cluster) == {}
    cluster.scheduler.advance(30)
    victims = decide(cluster)
    assert list(victims.values()) == [None, None]
    for key in victims:
        cluster.delete(cluster.scheduler.find(key).data)
    assert sorted(decide(cluster)) == ["vision/train-0", "vision/train-1"]


def test_priority_evicts_only_within_a_team():
    cluster = running(*machines(2), work("guest/low", on="n0", priority=1), work("nlp/lowest", on="n1"))
    for name in ("urgent", "urgent-too"):
        cluster.apply(work(f"guest/{name}", priority=1000))
    cluster.scheduler.advance(30)
    assert decide(cluster) == {"guest/low": None}


@pytest.mark.parametrize(
    ("config", "namespace", "queue"),
    [
        (DEPARTMENTS, "vision", "root.research.vision"),
        (DEPARTMENTS, "guest", "root.guest"),
        (DEPARTMENTS, "research", "root.@others.research"),
        ({"dialect": "gpu-cluster"}, "guest", "root.guest"),
    ],
)
def test_a_pod_goes_to_its_namespaces_queue_whichever_it_names(config, namespace, queue):
    pod = work(f"{namespace}/p")
    pod["metadata"]["labels"] = {"queue": "root.research.vision"}
    assert [app.queue for app in running(pod, config=config).scheduler.apps()] == [queue]


def test_rules_that_are_given_are_kept():
    partition = {"placementrules": [{"name": "fixed", "value": "all"}], "queues": [{"name": "all", "submitacl": "*"}]}
    cluster = running(work("a/p"), config={"dialect": "gpu-cluster", "partitions": [partition]})
    assert [app.queue for app in cluster.scheduler.apps()] == ["root.all"]


def test_two_leaves_cannot_have_one_namespace():
    config = DEPARTMENTS | {"queues": [*DEPARTMENTS["queues"], {"name": "Vision"}]}
    with pytest.raises(ConfigError, match=r"root\.research\.vision and root\.vision would both be"):
        kube.Cluster(yaml.safe_dump(config))


def test_jobs_without_a_namespace_can_be_simulated():
    result = sim.simulate(ROOT / "examples" / "nodes.csv", ROOT / "examples" / "workload.csv", config=EXAMPLE)
    assert (result.rejected, "root.research" in result.queues) == (0, True)
