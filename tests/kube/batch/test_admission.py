"""Which of Volcano's PodGroups are admitted, from their minResources alone."""

from random import Random

import pytest

from moorage.kube.api.batch_kinds import VolcanoGroup
from tests.kube.build import cluster_of, decide, node, pod

VERSION = "scheduling.volcano.sh/v1beta1"


def conf(*plugins, actions="enqueue, allocate"):
    return {"actions": actions, "tiers": [{"plugins": [{"name": name} for name in ("gang", *plugins)]}]}


def queue(name, **spec):
    return {"apiVersion": VERSION, "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def group(name, cpu, phase="", **spec):
    least = {"cpu": cpu, "requests.cpu": cpu, "count/pods": 1} if cpu else {}
    spec = {"minMember": 1, "minResources": least, **spec}
    return {
        "apiVersion": VERSION,
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": spec,
        "status": {"phase": phase},
    }


def member(name, of, cpu):
    return pod(name, cpu, on="n1", metadata={"annotations": {"scheduling.k8s.io/group-name": of}})


def admitted(cluster):
    return sorted(each.name for each in cluster.admission.run() if cluster.admission.is_admitted(each))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (conf("overcommit"), ["a", "c", "free"]),
        (conf(), ["a", "b", "c", "free"]),
        (conf("overcommit", actions="allocate"), ["a", "b", "c", "free"]),
        (None, ["a", "b", "c", "free"]),
    ],
)
def test_overcommit_admits_a_fifth_more_than_the_cluster_less_what_is_in_use(config, expected):
    groups = group("a", 6), group("b", 5), group("c", 4), group("free", 0)
    assert admitted(cluster_of(node("n1", 10), pod("other", 2, on="n1"), *groups, config=config)) == expected


def test_a_new_node_or_a_finished_group_admits_the_next():
    cluster = cluster_of(node("n1", 5), group("a", 5), group("b", 5), group("c", 5), config=conf("overcommit"))
    assert (admitted(cluster), admitted(cluster)) == (["a"], [])
    cluster.apply(node("n2", 5))
    assert admitted(cluster) == ["b"]
    cluster.apply(group("a", 5, "Completed"))
    assert admitted(cluster) == ["c"]


def test_each_ancestors_capability_counts_but_spare_members_do_not():
    queues = queue("org", capability={"cpu": 6}), queue("x", parent="org"), queue("y", parent="org")
    running = group("elastic", 2, "Running", queue="x"), member("e0", "elastic", 2), member("e1", "elastic", 4)
    waiting = group("a", 4, queue="y"), group("b", 1, queue="y")
    cluster = cluster_of(node("n1", 20), *queues, *running, *waiting, config=conf("capacity"))
    first, second = cluster.admission.run()
    assert cluster.admission.is_admitted(first)
    assert "root.org is short of cpu" in cluster.admission.refusal(second)


def test_priority_goes_first_and_a_backlog_does_not_shut_out_another_queue():
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
    backlog = [group(f"a{index}", 3, queue="a") for index in range(5)]
    groups = *backlog, group("a9", 3, queue="a", priorityClassName="urgent"), group("z", 3, queue="z")
    cluster = cluster_of(
        node("n1", 5), urgent, queue("a"), queue("z"), *groups, config=conf("overcommit", "proportion")
    )
    assert admitted(cluster) == ["a9", "z"]


@pytest.mark.parametrize("ends", ["deleted", "succeeded"])
def test_the_pods_of_a_refused_group_wait_until_an_admitted_one_has_ended(ends):
    def job(name, **fields):
        return pod(name, 1, metadata={"annotations": {"scheduling.k8s.io/group-name": name}}, **fields)

    objects = node("n1", 10), group("a", 7), group("b", 7), job("a"), job("b")
    cluster = cluster_of(*objects, config=conf("overcommit"))
    assert decide(cluster) == {"a": "n1"}
    assert "is not admitted: the cluster is short of cpu" in cluster.gated_reason("default/b")
    if ends == "deleted":
        cluster.delete(group("a", 7))
    else:
        cluster.apply(job("a", on="n1", status={"phase": "Succeeded"}))
    assert decide(cluster) == {"b": "n1"}


def test_passes_after_each_change_refuse_only_what_does_not_fit():
    random, cluster, sizes = Random(1), cluster_of(node("n1", 10), config=conf("overcommit")), {}
    for _ in range(400):
        name = f"g{random.randrange(12)}"
        if name in sizes:
            cluster.delete(group(name, sizes.pop(name)))
        else:
            sizes[name] = random.choice((1, 2, 5))
            cluster.apply(group(name, sizes[name]))
        if random.random() < 0.6:
            cluster.admission.run()
            groups = list(cluster.store.all(VolcanoGroup))
            left = 12 - sum(sizes[each.name] for each in groups if cluster.admission.is_admitted(each))
            assert left >= 0
            waiting = [each for each in groups if not cluster.admission.is_admitted(each)]
            assert all(sizes[each.name] > left and cluster.admission.refusal(each) for each in waiting)
