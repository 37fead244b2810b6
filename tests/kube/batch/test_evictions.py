"""What pods, PodGroups, budgets and DaemonSets say about evictions."""

import pytest

from moorage import kube
from tests.kube.batch.batch import YUNIKORN, conf, group, member, node, pod, queue, thing
from tests.kube.build import decide

OPT_OUTS = [{"volcano.sh/preemptable": "false"}, {YUNIKORN + "allow-preemption": "false"}]


def priority_class(name, value, **metadata):
    return thing("scheduling.k8s.io/v1", "PriorityClass", name, metadata=metadata, value=value)


def victims(cluster):
    return sorted(name for name, placed in decide(cluster).items() if placed is None)


def teams(**properties):
    settings = {"resources": {"guaranteed": {"cpu": 2}}, "properties": {"preemption.delay": "0s", **properties}}
    return {"queues": [{"name": name, **settings} for name in ("borrower", "owner")]}


def borrowed(**fields):
    hogs = (pod(f"hog-{index}", 2, on="n1", labels={"queue": "root.borrower"}, **fields) for index in range(2))
    return [node("n1"), *hogs, pod("owed", 2, labels={"queue": "root.owner"})]


@pytest.mark.parametrize("annotations", OPT_OUTS)
def test_a_pod_cannot_keep_borrowed_room_by_opting_out_unless_its_queue_allows_it(annotations):
    objects = borrowed(annotations=annotations)
    assert victims(kube.load_cluster(objects, teams())) == ["hog-1"]
    assert victims(kube.load_cluster(objects, teams(**{"preemption.optout": "enabled"}))) == []


def test_a_priority_class_that_opts_out_is_the_operators_word():
    objects = [priority_class("safe", 0, annotations=OPT_OUTS[1]), *borrowed(priorityClassName="safe")]
    assert victims(kube.load_cluster(objects, teams())) == []


def test_a_driver_outlives_its_executors():
    objects = [node("n1", 2), node("n2", 2), queue("batch"), queue("other"), priority_class("normal", 100)]
    objects += [group("job", minMember=1, queue="batch", priorityClassName="normal"), group("new", queue="other")]
    objects += [member(f"executor-{index}", "job", on="n2", priority=10) for index in range(2)]
    objects += [member("driver", "job", cpu=2, on="n1", priority=1000), member("new", "new", cpu=2)]
    assert victims(kube.load_cluster(objects, conf("allocate, reclaim"))) == ["executor-0", "executor-1"]


@pytest.mark.parametrize(("plugins", "evicted"), [(["priority"], ["db"]), (["priority", "pdb"], [])])
def test_volcanos_pdb_plugin_forbids_an_eviction(plugins, evicted):
    spec = {"selector": {"matchLabels": {"app": "db"}}}
    objects = [node("n1"), thing("policy/v1", "PodDisruptionBudget", "db", spec, status={"disruptionsAllowed": 0})]
    objects += [priority_class("high", 100), group("db"), group("urgent", priorityClassName="high")]
    objects += [member("db", "db", cpu=4, on="n1", labels={"app": "db"}), member("urgent", "urgent", cpu=4)]
    config = {"actions": "allocate, preempt", "tiers": [{"plugins": [{"name": name} for name in plugins]}]}
    assert victims(kube.load_cluster(objects, config)) == evicted


@pytest.mark.parametrize(("grace", "waited"), [(30, 600), (3600, 4200)])
def test_a_preemptor_evicts_elsewhere_once_its_victim_is_overdue(grace, waited):
    def low(**metadata):
        return pod("low", 4, on="n1", priority=1, terminationGracePeriodSeconds=grace, metadata=metadata)

    objects = [node("n1"), node("n2"), low(), pod("mid", 4, on="n2", priority=5), pod("high", 4, priority=9)]
    cluster = kube.load_cluster(objects)
    assert victims(cluster) == ["low"]
    cluster.apply(low(deletionTimestamp="2026-01-01T00:00:00Z"))
    cluster.scheduler.advance(waited - 1)
    assert victims(cluster) == []
    cluster.scheduler.advance(1)
    assert victims(cluster) == ["mid"]


def daemon(name, node_name, **fields):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": name, "controller": True}
    return pod(name, affinity=affinity, metadata={"ownerReferences": [owner]}, **fields)


def test_under_yunikorn_a_daemonsets_pod_requires_its_node_and_is_no_victim():
    objects = [node("n1", 8, room={"pods": 2}), node("spare"), pod("app", on="n1"), daemon("running", "n1", on="n1")]
    config = {
        "partitions": [
            {"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [{"name": "default"}]}]}
        ]
    }
    assert victims(kube.load_cluster([*objects, daemon("agent", "n1", priority=9)], config)) == ["app"]


def test_a_queue_that_is_not_reclaimable_still_preempts_within_itself():
    objects = [node("n1", 2), queue("a", reclaimable=False), priority_class("high", 100), group("low", queue="a")]
    objects += [*(member(f"low-{index}", "low", on="n1") for index in range(2)), member("urgent", "urgent")]
    objects.append(group("urgent", queue="a", priorityClassName="high"))
    assert victims(kube.load_cluster(objects, conf("allocate, preempt, reclaim", drf={}))) == ["low-1"]
