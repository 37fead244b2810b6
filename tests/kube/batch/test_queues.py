"""Queue objects, and what Volcano's actions and plugins do with them."""

from collections import Counter

import pytest

from moorage import kube
from moorage.sim import simulate
from tests.kube.batch.batch import conf, group, loners, member, node, pod, queue, thing, why
from tests.kube.build import cluster_of, decide

RECLAIM, PREEMPT = "enqueue, allocate, gangreclaim", "enqueue, allocate, gangpreempt"
with_or_without_config = pytest.mark.parametrize("config", [None, conf()], ids=["kube", "volcano"])


def by_queue(placed):
    return Counter(name.rpartition("-")[0] for name in placed)


@with_or_without_config
def test_weights_divide_a_contended_cluster(config):
    objects = node("n1", 8), queue("a", weight=3), queue("b"), *loners("a", 8), *loners("b", 8)
    assert by_queue(decide(cluster_of(*objects, config=config))) == {"a": 6, "b": 2}


@with_or_without_config
def test_a_queue_borrows_up_to_its_capability(config):
    objects = node("n1", 8), queue("a", capability={"cpu": 6}), queue("b", guarantee={"resource": {"cpu": 1}})
    cluster = cluster_of(*loners("a", 8), *objects, config=config)
    assert len(decide(cluster)) == 6
    assert "queue root.a would pass its max of 6" in why(cluster, "a-7")
    cluster.apply(queue("a", capability={"cpu": 7}))
    assert len(decide(cluster)) == 1


def test_a_capability_of_no_gpus_binds_and_one_of_no_cpu_does_not():
    capped = queue("a", capability={"cpu": 0, "nvidia.com/gpu": 0})
    pods = *loners("a", 1), *loners("a", 1, "gpu", limits={"nvidia.com/gpu": 1})
    assert decide(cluster_of(node("n1", room={"nvidia.com/gpu": 1}), capped, *pods, config=conf())) == {"a-0": "n1"}


def test_a_parents_capability_binds_its_children_together():
    teams = (queue(name, parent="org", deserved={"cpu": 1}) for name in "ab")
    tree = *teams, queue("org", parent="root", capability={"cpu": 4})
    objects = node("n1", 8), *loners("a", 4), *loners("b", 4), *tree, queue("root")
    assert by_queue(decide(cluster_of(*objects, config=conf(sharing="capacity")))) == {"a": 2, "b": 2}


def test_a_queues_priority_comes_before_its_share_and_its_pods():
    objects = node("n1", 2), queue("a"), queue("b", priority=1), *loners("a", 2, priority=9), *loners("b", 2)
    assert by_queue(decide(cluster_of(*objects, config=conf(sharing="capacity")))) == {"b": 2}


def test_drf_takes_turns_between_groups():
    pods = [member(f"{name}-{index}", name) for name in "ab" for index in range(4)]
    assert by_queue(decide(cluster_of(node("n1"), group("a"), group("b"), *pods, config=conf()))) == {"a": 2, "b": 2}


def borrowed(**fields):
    return node("n1"), *loners("a", 4, on="n1", **fields), *loners("b", 4)


def evictions(*objects, config):
    return len(simulate(objects=list(objects), config=config).evicted)


def test_nothing_is_evicted_unless_an_action_says_so():
    objects = *borrowed(), queue("a"), queue("b", weight=3), *loners("a", 1, "urgent", priority=9)
    # The urgent pod starts only once its queue is back within its share of one core.
    assert [evictions(*objects, config=conf(actions)) for actions in ("allocate", PREEMPT, RECLAIM)] == [0, 4, 3]


def test_capacity_reclaims_what_a_queue_deserves():
    queues = queue("a", deserved={"cpu": 3}), queue("b", deserved={"cpu": 1}, weight=9)
    assert evictions(*borrowed(), *queues, config=conf(RECLAIM, "capacity")) == 1


@pytest.mark.parametrize(
    "objects",
    [
        (*borrowed(), queue("a", reclaimable=False)),
        (*borrowed(labels={"volcano.sh/preemptable": "false"}), queue("a")),
        (*borrowed(metadata={"namespace": "kube-system"}), queue("a")),
        (node("n1"), pod("foreign", 4, on="n1"), *loners("b", 4)),
    ],
    ids=["queue", "pod", "conformance", "another scheduler's"],
)
def test_what_may_not_be_reclaimed(objects):
    assert evictions(*objects, queue("b"), config=conf(RECLAIM)) == 0


def test_a_gang_evicts_nothing_unless_it_then_fits():
    def objects(size):
        members = (member(f"m{index}", "g") for index in range(size))
        return (
            node("n1"),
            *loners("a", 4, on="n1"),
            queue("a"),
            queue("b"),
            group("g", minMember=size, queue="b"),
            *members,
        )

    assert [evictions(*objects(size), config=conf(RECLAIM)) for size in (2, 3)] == [2, 0]
    assert "it may not reclaim: queue root.b would pass its share" in why(
        kube.load_cluster(objects(3), conf(RECLAIM)), "m0"
    )


def test_a_victim_keeps_its_room_when_its_group_changes():
    running = [member(f"r{index}", "old", on="n1") for index in range(2)]
    objects = node("n1", 2), queue("b"), group("old", minMember=2), *running, *loners("b", 1)
    cluster = cluster_of(*objects, config=conf(RECLAIM))
    assert decide(cluster) == {"r0": None, "r1": None}
    cluster.apply(group("old", minMember=1))
    assert decide(cluster) == {}
    cluster.delete(running[0])
    assert decide(cluster) == {"b-0": "n1"}


@with_or_without_config
@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ([queue("bad", parent="x"), queue("x", parent="bad")], "cycle: bad -> x -> bad"),
        ([queue("bad", parent="bad")], "cycle: bad -> bad"),
        ([queue("bad", parent="gone")], "the parent 'gone'"),
        ([queue("bad", weight=-1)], "weight must be positive"),
        ([queue("bad", capability={"cpu": 1}, guarantee={"resource": {"cpu": 2}})], "guarantee exceeds its capability"),
        ([queue("bad", capability={"cpu": 1}, deserved={"cpu": 2})], "deserved exceeds its capability (cpu 2 > 1)"),
        ([queue("bad", parent="x"), queue("x", weight=-1)], "the Queue 'x' above it cannot be used"),
    ],
)
def test_a_bad_queue_is_named_and_stops_only_its_own_pods(queues, message, config):
    pods = *loners("bad", 1), *loners("bad", 1, "running", on="n1"), *loners("good", 2)
    cluster = cluster_of(node("n1", 2), *pods, queue("good"), *queues, config=config)
    assert decide(cluster) == {"good-0": "n1"}
    assert message in why(cluster, "bad-0")
    assert any(message in note for note in kube.explain(cluster, "good-1").notes)


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ([queue("reserch")], "is not among the objects; did you mean 'reserch'"),
        ([queue("research", "Closed")], "is Closed"),
        ([queue("research"), queue("child", parent="research")], "is a parent"),
        ([queue("research", capability={"cpu": 2})], "minResources exceeds the capability"),
    ],
)
def test_a_pod_waits_until_its_queue_takes_it(queues, message):
    objects = node("n1"), group("g", queue="research", minResources={"cpu": 3}), member("a", "g")
    cluster = cluster_of(*objects, *queues, config=conf())
    assert decide(cluster) == {}
    assert message in why(cluster, "a")
    for each in queues:
        cluster.delete(each)
    cluster.apply(queue("research"))
    assert decide(cluster) == {"a": "n1"}


def test_without_any_queue_object_the_default_configuration_has_one_queue():
    assert decide(cluster_of(node("n1"), *loners("research", 1))) == {"research-0": "n1"}


def test_queues_of_the_configuration_serve_until_an_object_replaces_them():
    config = thing("v1", "List", "all", items=[conf(), queue("a", capability={"cpu": 1})])
    cluster = cluster_of(node("n1"), *loners("a", 3), config=config)
    assert len(decide(cluster)) == 1
    cluster.apply(queue("a", capability={"cpu": 2}))
    assert len(decide(cluster)) == 1


def test_a_configurations_own_tree_wins_over_queue_objects():
    config = {"queues": [{"name": "a", "resources": {"max": {"cpu": 2}}}]}
    cluster = cluster_of(node("n1"), queue("a", capability={"cpu": 1}), *loners("a", 3), config=config)
    assert len(decide(cluster)) == 2
    assert any("Queue objects are not used" in note for note in kube.explain_pending(cluster).notes)


def test_nodeorder_spreads_and_a_heavy_binpack_packs():
    objects = node("empty"), node("used"), pod("old", 2, on="used"), pod("a")
    packing = conf(binpack={"binpack.weight": 10})
    assert decide(cluster_of(*objects, config=conf())) == {"a": "empty"}
    found = kube.explain(objects, "a", config=packing)
    assert (found.node, found.scores["used"]["Binpack"], found.scores["empty"]["Binpack"]) == ("used", 750, 250)
