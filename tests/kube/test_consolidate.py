"""`consolidate` on Kubernetes objects, and what `explain` says of scattered GPUs."""

import json

import msgspec
import pytest

from moorage import kube, sim
from moorage.cli.main import main
from tests.kube.build import anti_affinity, cluster_of, decide, node, pod
from tests.kube.build_workloads import budget, owned_by


def small(name, on, gpus, kind="ReplicaSet", annotations=(), **fields):
    metadata = {"annotations": dict(annotations), **(owned_by(kind, name) if kind else {})}
    return pod(name, on=on, gpus=gpus, labels={"app": name}, metadata=metadata, **fields)


def scattered(**one):
    nodes = [node(f"n{number}", 32, gpus=8) for number in range(3)]
    pods = [small("one", "n0", 1, **one), small("two", "n1", 2), small("six", "n2", 6)]
    return [*nodes, *pods, pod("large", gpus=8)]


def test_a_moved_pods_replacement_gets_the_room_that_was_kept():
    cluster = cluster_of(*scattered(), plugins=["consolidate"])
    assert decide(cluster) == {"one": None}
    cluster.delete(old := small("one", "n0", 1))
    assert decide(cluster) == {"large": "n0"}
    cluster.apply(pod("one-again", gpus=1, metadata={"ownerReferences": old["metadata"]["ownerReferences"]}))
    assert decide(cluster) == {"one-again": "n2"}


@pytest.mark.parametrize(
    ("one", "others"),
    [
        ({"kind": None}, []),
        ({"kind": "Workflow"}, []),
        ({"kind": "DaemonSet"}, []),
        ({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, []),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, []),
        ({"nodeSelector": {"kubernetes.io/hostname": "n0"}}, []),
        ({"schedulerName": "another"}, []),
        ({}, [budget("one", allowed=0)]),
    ],
)
def test_a_pod_that_would_not_come_back_or_may_not_go_stays(one, others):
    objects = scattered(**one)
    for each in objects[3:]:
        each["spec"].setdefault("schedulerName", "moorage")
    assert decide(cluster_of(*objects, *others, plugins=["consolidate"], scheduler_name="moorage")) == {"two": None}


def test_a_dump_is_simulated_with_its_moves():
    assert sim.simulate(objects=scattered()).unplaced == 1
    result = sim.simulate(objects=scattered(), policy="consolidate")
    assert (result.unplaced, result.evicted, result.placements["default/large"]) == (0, ["default/one"], "n0")


@pytest.mark.parametrize("plugins", [[], ["consolidate"], ["fcfs"]])
def test_explain_names_the_moves_and_changes_nothing(plugins):
    cluster, untouched = (cluster_of(*scattered(), plugins=plugins) for _ in range(2))
    found = kube.explain(cluster, "large").fragmentation
    move = {"pod": "default/one", "source": "n0", "target": "n2", "is_replaced": True}
    counts = {"gpus": 8, "free_gpus": 15, "nodes": 3, "most_on_a_node": 7}
    assert msgspec.to_builtins(found) == {"pod": "default/large", **counts, "moves": [move]}
    assert kube.explain_pending(cluster).fragmentation == [found]
    cluster.scheduler.audit()
    assert decide(cluster) == decide(untouched)


def test_explain_keeps_to_the_filters_of_what_it_would_move():
    [move] = kube.explain(scattered(affinity=anti_affinity("six")), "large").fragmentation.moves
    assert (move.pod, move.target) == ("default/one", "n1")


@pytest.mark.parametrize(
    "waiting",
    [pod("w", gpus=7), pod("w", gpus=9), pod("w", 64, gpus=1), pod("w", gpus=8, nodeSelector={"no": "such"}), pod("w")],
)
def test_explain_blames_fragmentation_for_nothing_else(waiting):
    assert kube.explain([*scattered(), waiting], "w").fragmentation is None


@pytest.mark.parametrize(
    ("pods", "said"),
    [
        ([small("a", "n0", 1), small("b", "n1", 5)], "consolidate makes them:\n  default/a from n0 to n1\n"),
        ([small("a", "n0", 1, None), small("b", "n1", 5, None)], "default/a from n0 to n1; no controller is known"),
        ([small("a", "n0", 1, "DaemonSet"), small("b", "n1", 5, "DaemonSet")], "No move was found"),
    ],
)
@pytest.mark.parametrize("words", [[], ["--pod", "large"]])
def test_the_command_says_so(pods, said, words, tmp_path, capsys):
    items = [node("n0", gpus=8), node("n1", gpus=8), *pods, pod("large", gpus=8)]
    (path := tmp_path / "objects.json").write_text(json.dumps({"kind": "List", "items": items}))
    with pytest.raises(SystemExit):
        main(["explain", "-f", str(path), *words])
    out = capsys.readouterr().out
    assert "fragmented for default/large\nIt needs 8, and 10 are free on 2 nodes, at most 7 on each." in out
    assert said in out
