"""The figures are those of kube-scheduler's tests of BalancedAllocation."""

import pytest

from moorage import Scheduler
from moorage.plugins import BalancedAllocation
from tests.scheduler.engine.builders import APP, cluster, place

GPU = "nvidia.com/gpu"
WITH_GPU = ("cpu", "memory", GPU)


def size(cpu, memory, gpus=None):
    return {"cpu": cpu, "memory": memory} | ({} if gpus is None else {GPU: gpus})


# The resources to balance, the ask, and for each node its capacity, what is in use and the score.
CASES = {
    "empty nodes of two sizes": (
        WITH_GPU[:2],
        size(3, 5000),
        [(size(4, 10000), {}, 68), (size(6, 10000), {}, 75)],
    ),
    "used nodes of one size": (
        WITH_GPU[:2],
        size(3, 5000),
        [(size(10, 20000), {"cpu": 3}, 73), (size(10, 20000), size(3, 5000), 74)],
    ),
    "used nodes of two sizes": (
        WITH_GPU[:2],
        size(3, 5000),
        [(size(10, 20000), {"cpu": 3}, 73), (size(10, 50000), size(3, 5000), 70)],
    ),
    "the highest and the lowest score": (
        WITH_GPU[:2],
        {"memory": 5000},
        [(size(3, 5000), {"cpu": 3}, 100), (size(3, 5000), {}, 50)],
    ),
    "an ask that takes the last core": (
        WITH_GPU[:2],
        {"cpu": 3},
        [(size(6, 10000), {"cpu": 3}, 62), (size(6, 10000), size(3, 5000), 62)],
    ),
    "an extended resource that is asked for counts": (
        WITH_GPU,
        size(0, 0, 1),
        [(size(3.5, 40000, 8), size(3, 5000, 3), 75), (size(3.5, 40000, 8), size(3, 5000), 76)],
    ),
    "an extended resource that is not asked for does not": (
        WITH_GPU,
        size(3, 5000),
        [(size(3.5, 40000, 8), {}, 56), (size(3.5, 40000), {}, 56)],
    ),
}


def with_pending_pod(policy, request, nodes):
    scheduler = Scheduler(plugins=[policy])
    scheduler.add_app(APP)
    for number, (capacity, used, _) in enumerate(nodes):
        scheduler.add_node(f"n{number}", capacity)
        scheduler.ask(f"running{number}", APP, used, node=f"n{number}")
    scheduler.ask("pod", APP, request)
    return scheduler


@pytest.mark.parametrize(("resources", "asked", "nodes"), CASES.values(), ids=CASES)
def test_scores_in_a_scheduler_and_on_snapshots(resources, asked, nodes):
    policy = BalancedAllocation(resources)
    scheduler = with_pending_pod(policy, asked, nodes)
    expected = {f"n{number}": score for number, (_, _, score) in enumerate(nodes)}
    assert scheduler.scores("pod") == {node: {policy.name: score} for node, score in expected.items()}
    assert {node.id: policy.score(scheduler.find("pod"), node) for node in scheduler.nodes()} == expected


def test_a_resource_that_the_node_lacks_is_left_out():
    policy = BalancedAllocation(WITH_GPU)
    scheduler = with_pending_pod(policy, {GPU: 1}, [(size(3.5, 40000), size(3, 5000), None)])
    assert policy.score(scheduler.find("pod"), scheduler.node("n0")) == 75
    assert scheduler.scores("pod") == {}


def test_without_improvement_it_scores_the_balance_after_and_truncates_floats():
    scheduler = with_pending_pod(BalancedAllocation(improvement=False), {"memory": 68}, [(size(1, 100), {}, None)])
    assert scheduler.scores("pod") == {"n0": {"BalancedAllocation": 65}}


def test_asks_for_nothing_are_skipped_and_so_do_not_pile_on_the_best_balanced_node():
    scheduler = cluster(BalancedAllocation(improvement=False), capacity=size(4, 4000))
    scheduler.ask("even", APP, size(2, 2000), node="n1")
    scheduler.ask("lopsided", APP, {"cpu": 1}, node="n2")
    scheduler.ask("pod", APP)
    assert scheduler.scores("pod") == {"n2": {}, "n1": {}}
    assert place(scheduler, "another", {}) == "n2"


def test_asks_sign_alike_exactly_if_they_request_the_same():
    requests = {
        "plain": size("1000m", "2000"),
        "plain, written another way": size(1, "2k"),
        "nothing": {},
        "larger": size(2, 4000),
        "extended": size(1, 2000, 1),
    }
    scheduler = cluster()
    for priority, (key, resources) in enumerate(requests.items()):
        scheduler.ask(key, APP, resources, priority=priority, tags={"name": key})
    signatures = [BalancedAllocation().sign(scheduler.find(key)) for key in requests]
    assert None not in signatures
    assert [signatures.index(each) for each in signatures] == [0, 0, 2, 3, 4]
