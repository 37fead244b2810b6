"""Pods into applications and gangs, from every convention."""

import json
import os
import random

import pytest

from moorage import kube
from moorage.kube.api.objects import decode
from tests.kube.batch.batch import (
    CONVENTIONS,
    YUNIKORN,
    conf,
    gang,
    group,
    loners,
    member,
    node,
    pod,
    queue,
    thing,
    why,
)
from tests.kube.build import cluster_of, decide

OWN_QUEUES = {
    "queues": [{"name": "default"}, {"name": "ml", "limits": [{"users": ["ada"], "maxresources": {"cpu": 2}}]}]
}
every_convention = pytest.mark.parametrize("convention", CONVENTIONS)


@every_convention
@pytest.mark.parametrize("config", [None, conf(), OWN_QUEUES, {"version": 1}], ids=["kube", "volcano", "tree", "own"])
def test_a_gang_starts_whole_or_not_at_all(convention, config):
    cluster = cluster_of(node("n1", 2), *gang(convention, "g", 3, pods=5), config=config)
    assert decide(cluster) == {}
    assert "can never fit" in why(cluster, "g-0")
    cluster.apply(node("n2", 2))
    assert len(decide(cluster)) == 4


@every_convention
def test_a_gang_waits_for_its_last_pod(convention):
    *objects, last = gang(convention, "g", 3, pods=3)
    cluster = cluster_of(node("n1"), *objects)
    assert decide(cluster) == {}
    assert "waits for 1 more member" in why(cluster, "g-0")
    cluster.apply(last)
    assert len(decide(cluster)) == 3


@pytest.mark.parametrize("convention", CONVENTIONS[:-1])
def test_a_pod_waits_for_its_own_kind_of_group(convention):
    definition, *pods = gang(convention, "g", 2, pods=2)
    namesakes = [gang(other, "g", 1, pods=0)[0] for other in CONVENTIONS[:-1] if other != convention]
    cluster = cluster_of(node("n1"), *pods, *namesakes)
    assert decide(cluster) == {}
    assert f"its {definition['kind']} default/g" in why(cluster, "g-0")
    assert "is not among the objects" in why(cluster, "g-0")
    cluster.apply(definition)
    assert len(decide(cluster)) == 2


def test_a_changed_minimum_applies_and_leaves_placed_pods_where_they_are():
    cluster = cluster_of(node("n1", 2), *gang("volcano", "g", 3, pods=3))
    assert decide(cluster) == {}
    cluster.apply(group("g", minMember=2))
    placed = decide(cluster)
    assert len(placed) == 2
    cluster.apply(group("g", minMember=3))
    cluster.delete(group("g"))
    assert decide(cluster) == {}
    assert {ask.key for ask in cluster.scheduler.node("n1").allocations} == {f"default/{name}" for name in placed}


@pytest.mark.parametrize(("phase", "placed"), [("Succeeded", {"c": "n1"}), ("Failed", {})])
def test_members_that_succeeded_count_towards_the_minimum(phase, placed):
    ended = [member(name, "g", on="n1", phase=phase) for name in "ab"]
    assert decide(cluster_of(node("n1"), group("g", minMember=3), member("c", "g"), *ended)) == placed


def test_deleted_members_do_not_count_when_a_gang_restarts():
    old = [member(name, "g", on="n1", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}) for name in "ab"]
    cluster = cluster_of(node("n1"), group("g", minMember=2), *old, member("c", "g"))
    for each in old:
        cluster.delete(each)
    assert decide(cluster) == {}


def ended(each, phase="Succeeded", **metadata):
    spec, metadata = each["spec"] | {"nodeName": "n1"}, each["metadata"] | metadata
    return each | {"spec": spec, "metadata": metadata, "status": {"phase": phase}}


def three_of_four_started(convention):
    *objects, first, second, third, fourth = gang(convention, "job", 3, pods=4)
    cluster = cluster_of(node("n1"), *objects, first, second, third)
    assert len(decide(cluster)) == 3
    return cluster, objects, (first, second, third, fourth)


@every_convention
def test_a_member_that_succeeded_still_counts_after_its_pod_is_deleted(convention):
    cluster, _, (done, _, lost, replacement) = three_of_four_started(convention)
    cluster.apply(ended(done))
    cluster.delete(done)
    cluster.apply(ended(lost, "Failed"))
    cluster.apply(replacement)
    assert decide(cluster) == {"job-3": "n1"}


def test_a_success_is_remembered_while_the_group_has_no_pod_at_all():
    cluster, _, (done, second, third, _) = three_of_four_started("volcano")
    cluster.apply(ended(done))
    for each in (done, second, third):
        cluster.delete(each)
    cluster.apply(second)
    assert decide(cluster) == {}
    cluster.apply(third)
    assert decide(cluster) == {"job-1": "n1", "job-2": "n1"}


@pytest.mark.parametrize("cause", ["all succeeded", "same name", "new group", "exit on deletion"])
def test_a_gang_that_runs_again_needs_its_whole_minimum(cause):
    cluster, [definition], (*old, new) = three_of_four_started("volcano")
    stamp = {"deletionTimestamp": "2026-01-01T00:00:00Z"} if cause == "exit on deletion" else {}
    for each in old if cause == "all succeeded" else old[:1]:
        cluster.apply(ended(each, **stamp))
    for each in old:
        cluster.delete(each)
    if cause == "new group":
        cluster.delete(definition)
        cluster.apply(definition)
    cluster.apply(old[0 if cause == "same name" else 1])
    cluster.apply(new)
    assert decide(cluster) == {}
    cluster.apply(old[2])
    assert len(decide(cluster)) == 3


def test_each_task_has_its_minimum_unless_they_exceed_the_groups():
    workers = [member(f"w{index}", "g", "worker") for index in range(3)]
    cluster = cluster_of(node("n1"), group("g", minMember=3, minTaskMember={"ps": 1, "worker": 2}), *workers)
    assert decide(cluster) == {}
    assert "(1 ps)" in why(cluster, "w0")
    cluster.apply(group("g", minMember=2, minTaskMember={"ps": 1, "worker": 2}))
    assert len(decide(cluster)) == 3


def test_a_kubernetes_group_keeps_to_one_domain():
    definition, *pods = gang("kubernetes", "g", 2, pods=2)
    definition["spec"]["schedulingConstraints"] = {"topology": [{"key": "rack"}]}
    nodes = [node(name, 1, labels={"rack": name[0]}) for name in ("a1", "b1", "b2", "c1")]
    assert set(decide(cluster_of(*nodes, definition, *pods)).values()) == {"b1", "b2"}


def test_volcano_reads_the_minimum_of_an_owner():
    owner = {"kind": "StatefulSet", "name": "db", "controller": True}
    minimum = {"annotations": {"scheduling.volcano.sh/group-min-member": "3"}}
    pods = loners("default", 3, metadata={"ownerReferences": [owner]})
    cluster = cluster_of(node("n1", 2), *pods, thing("apps/v1", "StatefulSet", "db", {}, minimum))
    assert decide(cluster) == {}
    cluster.apply(thing("apps/v1", "StatefulSet", "db", {}))
    assert len(decide(cluster)) == 2


def test_a_groups_class_gives_its_pods_their_priority():
    urgent = thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)
    objects = [
        group("a"),
        group("b", priorityClassName="urgent"),
        member("a", "a", priority=0),
        member("b", "b", priority=0),
    ]
    assert decide(cluster_of(node("n1", 1), *objects, urgent, config=conf())) == {"b": "n1"}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([group("g", minMember=-1), member("a", "g")], "has a minimum of -1"),
        ([group("g", networkTopology={"highestTierAllowed": 0}), member("a", "g")], "no HyperNode has tier 0"),
        ([pod("a", annotations={YUNIKORN + "task-groups": "[{"})], "task-groups is malformed"),
        ([pod("a", annotations={YUNIKORN + "task-groups": '[{"name": "x", "minMember": 0}]'})], "minMember"),
        ([pod("a", annotations={YUNIKORN + "user.info": "ada"})], "user.info is malformed"),
        ([pod("a", annotations={YUNIKORN + "task-group-name": "x"})], "defines its task group 'x'"),
    ],
)
def test_a_bad_group_is_named_and_stops_no_other_pod(objects, message):
    cluster = cluster_of(node("n1"), *objects, pod("other"))
    assert decide(cluster) == {"other": "n1"}
    assert message in why(cluster, "a")


def spark(name, role, defines=None):
    annotations = {YUNIKORN + "task-group-name": role, YUNIKORN + "task-groups": defines and json.dumps(defines)}
    return pod(name, labels={"spark-app-selector": "etl", "spark-role": role}, annotations=annotations)


def test_a_spark_driver_starts_alone_and_its_executors_together():
    defines = [{"name": "driver", "minMember": 1}, {"name": "executor", "minMember": 2}]
    cluster = cluster_of(node("n1"), spark("driver", "driver", defines))
    assert decide(cluster) == {"driver": "n1"}
    cluster.apply(spark("e1", "executor"))
    assert decide(cluster) == {}
    cluster.apply(spark("e2", "executor"))
    assert decide(cluster) == {"e1": "n1", "e2": "n1"}


def test_a_pod_that_came_before_its_task_group_was_defined_joins_it():
    defines = [{"name": "executor", "minMember": 2}]
    cluster = cluster_of(node("n1"), spark("e1", "executor"), spark("e2", "executor", defines))
    assert len(decide(cluster)) == 2


def test_yunikorns_words_give_the_application_queue_and_user():
    annotations = {YUNIKORN + "user.info": '{"user": "ada", "groups": ["lab"]}', YUNIKORN + "queue": "root.ml"}
    labels = {YUNIKORN + "app-id": "train", "applicationId": "other", "queue": "root.default"}
    pods = [pod(name, labels=labels, annotations=annotations) for name in "abc"]
    cluster = cluster_of(node("n1"), *pods, config=OWN_QUEUES)
    assert len(decide(cluster)) == 2
    app = cluster.scheduler.app("train")
    assert (app.queue, app.user, app.groups) == ("root.ml", "ada", ["lab"])
    assert "user ada in queue root.ml" in why(cluster, "c")


def test_pods_of_one_namespace_go_to_the_queues_that_they_name():
    cluster = cluster_of(node("n1"), pod("a", labels={"queue": "ml"}), pod("b"), config=OWN_QUEUES)
    assert sorted(app.queue for app in cluster.scheduler.apps()) == ["root.default", "root.ml"]


def test_a_queue_label_means_nothing_without_queues():
    assert decide(cluster_of(node("n1"), pod("a", labels={"queue": "orders"}))) == {"a": "n1"}


def test_a_namespace_names_its_parent_queue():
    rule = {
        "name": "tag",
        "value": "namespace",
        "create": True,
        "parent": {"name": "tag", "value": "namespace.parentqueue"},
    }
    root = {"name": "root", "submitacl": "*", "queues": [{"name": "labs", "parent": True}]}
    config = {"partitions": [{"name": "default", "placementrules": [rule], "queues": [root]}]}
    namespace = thing("v1", "Namespace", "default", metadata={"annotations": {YUNIKORN + "parentqueue": "root.labs"}})
    cluster = cluster_of(node("n1"), pod("a"), namespace, config=config)
    assert [app.queue for app in cluster.scheduler.apps()] == ["root.labs.default"]


def test_a_pod_or_its_class_may_refuse_preemption():
    refusal = {YUNIKORN + "allow-preemption": "false"}
    steady = thing("scheduling.k8s.io/v1", "PriorityClass", "steady", metadata={"annotations": refusal})
    pods = pod("a", annotations=refusal), pod("b", priorityClassName="steady", priority=0), pod("c")
    scheduler = cluster_of(*pods, steady).scheduler
    assert [scheduler.find(f"default/{name}").allow_preempt_self for name in "abc"] == [False, False, True]


def _any_object(draw):
    name, on = draw.choice("abc"), draw.choice([None, None, "n1", "n2"])
    phase = draw.choice([None, None, "Succeeded"]) if on else None
    uid = {"uid": f"{on} {phase}"}  # Only a new pod can lose its node.
    if phase:
        # Any other success is remembered after its pod has gone, which is the one thing that history decides.
        uid["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    choices = [
        queue(name, parent=draw.choice(["", "", *"abc"]), capability={"cpu": draw.randint(1, 6)}),
        queue("default", parent=draw.choice(["", name]), state=draw.choice(["Open", "Closed"])),
        group(name, minMember=draw.randint(1, 3), queue=draw.choice(["", *"abc"])),
        node(draw.choice(["n1", "n2"]), draw.randint(2, 6)),
        draw.choice(gang(draw.choice(CONVENTIONS), name, draw.randint(1, 3), pods=3)),
        *[member(f"m{draw.randrange(8)}", name, on=on, phase=phase, metadata=uid)] * 3,
        pod(f"m{draw.randrange(8)}", on=on, metadata=uid),
    ]
    return draw.choice(choices)


def _standing(cluster):
    cluster.scheduler.audit()
    pods = [each.key for each in cluster.store.all(kube.Pod) if cluster.waits(each)]
    queues = {it.path: (it.allocated, it.pending) for it in cluster.scheduler.queues() if it.allocated or it.pending}
    nodes = {it.id: (it.allocated, it.occupied) for it in cluster.scheduler.nodes()}
    return (
        {key: sorted(kube.explain(cluster, key).blockers) or cluster.gated_reason(key) for key in pods},
        queues,
        nodes,
    )


@pytest.mark.parametrize("config", [None, conf("allocate, reclaim")], ids=["kube", "volcano"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("MOORAGE_SEEDS", "12"))))
def test_any_history_of_objects_gives_the_cluster_that_they_now_describe(seed, config):
    draw, cluster, latest = random.Random(seed), kube.Cluster(config), {}
    deciding = kube.Cluster(config)
    for _ in range(80):
        each = _any_object(draw)
        identity = each["apiVersion"], each["kind"], each["metadata"]["name"]
        each = decode(each)
        latest[identity] = None if draw.random() < 0.2 else each
        for one in (cluster, deciding):
            (one.apply if latest[identity] else one.delete)(each)
        decide(deciding)
    fresh = kube.Cluster(config)
    fresh.apply_all(filter(None, latest.values()))
    assert _standing(cluster) == _standing(fresh)
