import itertools

import pytest

from moorage import InputError, Plugin
from tests.kube.build import HOSTNAME, ZONE, anti_affinity, cluster_of, decide, kube_config, node, pod

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def free(cluster, name="n1"):
    cluster.scheduler.audit()
    return cluster.scheduler.node(name).free["cpu"]


def priority_class(name, value, **fields):
    metadata = {"name": name}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
        **fields,
    }


class ReserveSpy(Plugin):
    def __init__(self):
        self.calls = []

    def reserve(self, ask, node):
        self.calls.append("reserve")

    def unreserve(self, ask, node):
        self.calls.append("unreserve")


@pytest.mark.parametrize("bound", [{"steps": 2}, {"seconds": 0}])
def test_slices_make_the_decisions_of_one_cycle(bound):
    objects = [node("n1"), node("n2"), *(pod(f"p{number}", 1) for number in range(6))]
    whole, sliced = cluster_of(*objects), cluster_of(*objects)
    slices = [sliced.schedule(**bound)]
    while sliced.scheduler.paused_after:
        slices.append(sliced.schedule(**bound))
    assert max(map(len, slices)) <= 2
    assert [(it.key, it.node) for it in itertools.chain(*slices)] == [(it.key, it.node) for it in whole.schedule()]


def test_objects_may_come_in_any_order():
    objects = [node("n1"), node("n2"), pod("old", 3, on="n1"), pod("new", 2)]
    for order in itertools.permutations(objects):
        assert decide(cluster_of(*order)) == {"new": "n2"}


def test_a_node_that_goes_and_comes_back_still_has_its_pods():
    cluster = cluster_of(node("n1"), pod("a", on="n1"), pod("b", on="n1"))
    cluster.delete(node("n1"))
    cluster.delete(pod("a"))
    cluster.apply(node("n1"))
    assert free(cluster) == 3


def test_a_pod_whose_node_goes_before_it_is_bound_is_placed_again():
    cluster = cluster_of(node("n1"), pod("a"))
    assert decide(cluster) == {"a": "n1"}
    cluster.delete(node("n1"))
    cluster.apply(node("n2"))
    assert decide(cluster) == {"a": "n2"}


def test_a_placed_pod_stays_reserved_until_it_finishes():
    spy = ReserveSpy()
    cluster = cluster_of(node("n1"), pod("a"), plugins=[spy])
    assert decide(cluster) == {"a": "n1"}
    for update in (
        pod("a", status={"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}),
        pod("a", on="n1"),
        pod("a", on="n1", status={"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}),
        pod("a", on="n1", metadata=DELETED),
    ):
        cluster.apply(update)
        assert (decide(cluster), free(cluster), spy.calls) == ({}, 3, ["reserve"])
    assert cluster.scheduler.find("default/a").state == "releasing"
    cluster.apply(pod("a", on="n1", metadata=DELETED, status={"phase": "Failed"}))
    assert (free(cluster), spy.calls, cluster.scheduler.apps()) == (4, ["reserve", "unreserve"], [])


def test_the_node_in_the_object_wins_over_the_one_decided():
    cluster = cluster_of(node("n1"), node("n2", 1), pod("a"))
    assert decide(cluster) == {"a": "n1"}
    cluster.apply(pod("a", on="n2"))
    assert (free(cluster, "n1"), free(cluster, "n2")) == (4, 0)


def test_a_new_pod_of_the_same_name_starts_afresh():
    cluster = cluster_of(node("n1"), pod("a", on="n1", metadata={"uid": "1"}), pod("a", metadata={"uid": "2"}))
    assert decide(cluster) == {"a": "n1"}


@pytest.mark.parametrize(
    ("wanted", "granted", "reason", "counted"), [(3, 1, "Deferred", 3), (1, 2, None, 2), (9, 1, "Infeasible", 1)]
)
def test_a_resize_counts_the_larger_size_unless_it_is_infeasible(wanted, granted, reason, counted):
    status = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": granted}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}] if reason else [],
    }
    cluster = cluster_of(node("n1"), pod("a", granted, on="n1"), pod("a", wanted, on="n1", status=status))
    assert free(cluster) == 4 - counted


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"schedulingGates": [{"name": "a"}, {"name": "b"}]}, "waiting for scheduling gates: [a b]"),
        ({"metadata": DELETED}, "it is being deleted"),
        ({"priorityClassName": "gold"}, "the PriorityClass 'gold' is not among the objects"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "its PodGroup default/g (Kubernetes) is not among the objects"),
    ],
)
def test_a_gated_pod_says_why_and_is_placed_once_that_ends(fields, reason):
    cluster = cluster_of(node("n1"), pod("a", **fields))
    assert (decide(cluster), cluster.gated_reason("default/a")) == ({}, reason)
    assert cluster.held("default/a") == reason
    cluster.apply(pod("a"))
    assert (decide(cluster), cluster.gated_reason("default/a")) == ({"a": "n1"}, None)


def test_a_manifest_takes_its_priority_from_its_class():
    cluster = cluster_of(pod("a", priorityClassName="gold"), pod("b"), pod("c", priority=7))
    cluster.apply(priority_class("gold", 100, preemptionPolicy="Never"))
    cluster.apply(priority_class("usual", 5, globalDefault=True))
    asks = [(ask.key, ask.priority, ask.allow_preempt_other) for ask in cluster.scheduler.pending()]
    assert asks == [("default/a", 100, False), ("default/c", 7, True), ("default/b", 5, True)]


def test_pods_go_by_priority_then_age_across_namespaces():
    def aged(name, namespace, day, priority):
        metadata = {"namespace": namespace, "creationTimestamp": f"2026-01-0{day}T00:00:00Z"}
        return pod(name, metadata=metadata, priority=priority)

    cluster = cluster_of(
        node("n1"), aged("a", "x", 3, 0), aged("b", "y", 2, 0), aged("c", "x", 1, 0), aged("d", "y", 4, 1)
    )
    assert list(decide(cluster)) == ["y/d", "x/c", "y/b", "x/a"]


def test_a_change_of_labels_lets_a_waiting_pod_in():
    cluster = cluster_of(node("n1"), pod("a", on="n1", labels={"app": "db"}), pod("b", affinity=anti_affinity("db")))
    cluster.apply(pod("c", nodeSelector={"disk": "ssd"}))
    assert decide(cluster) == {}
    cluster.apply(pod("a", on="n1", labels={"app": "web"}))
    assert decide(cluster) == {"b": "n1"}
    cluster.apply(node("n1", labels={"disk": "ssd"}))
    assert decide(cluster) == {"c": "n1"}


def test_a_pod_that_waits_respects_anti_affinity_that_comes_later():
    cluster = cluster_of(node("n1", labels={ZONE: "a"}), pod("web", 5, labels={"app": "web"}))
    assert decide(cluster) == {}
    cluster.apply(pod("hermit", on="n1", affinity=anti_affinity("web", ZONE)))
    cluster.apply(node("n2", 8, labels={ZONE: "a"}))
    assert decide(cluster) == {}
    cluster.delete(pod("hermit"))
    assert decide(cluster) == {"web": "n2"}


def test_a_preemptor_starts_once_its_victim_is_gone():
    cluster = cluster_of(node("n1"), pod("low", 4, on="n1"), pod("high", 3, priority=10))
    assert decide(cluster) == {"low": None}
    cluster.apply(pod("low", 4, on="n1", metadata=DELETED, labels={"state": "leaving"}))
    cluster.apply(pod("high", 3, priority=10, status={"nominatedNodeName": "n1"}))
    cluster.apply(pod("small", 2, priority=10))
    assert decide(cluster) == {}
    cluster.delete(pod("low"))
    assert decide(cluster) == {"high": "n1"}


def test_a_rejected_application_does_not_swallow_earlier_decisions():
    cluster = cluster_of(node("n1"), pod("a", labels={"queue": "root.ml"}), config={"queues": [{"name": "ml"}]})
    cluster.scheduler.add_app("lost", "root.missing")
    cluster.apply(pod("b", labels={"queue": "root.missing"}))
    earlier, own = cluster.scheduler.take_decisions()
    assert (earlier.app, own.kind) == ("lost", "rejection")
    assert cluster.gated_reason("default/b") == f"its application {own.app!r} is rejected: {own.reason}"
    assert decide(cluster) == {"a": "n1"}


def test_resubmitting_or_deleting_a_pod_causes_no_release():
    cluster = cluster_of(node("n1"), pod("a", on="n1"), pod("b", on="n1"), pod("c", on="n1"))
    cluster.apply(pod("a", 2, on="n1"))
    cluster.delete(pod("b"))
    assert (cluster.scheduler.take_decisions(), free(cluster)) == ([], 1)


def test_a_budget_that_comes_later_steers_preemption():
    victims = [pod("db", 4, on="n1", labels={"app": "db"}), pod("web", 4, on="n2", priority=1)]
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}}
    budget["spec"] = {"selector": {"matchLabels": {"app": "db"}}}
    objects = [node("n1"), node("n2"), *victims, pod("high", 4, priority=10)]
    assert decide(cluster_of(*objects)) == {"db": None}
    assert decide(cluster_of(*objects, budget)) == {"web": None}


def test_with_a_name_of_its_own_other_schedulers_pods_only_occupy():
    theirs = [pod("running", 3, on="n1"), pod("waiting")]
    ours = [pod("big", 2, schedulerName="moorage", priority=9), pod("small", schedulerName="moorage")]
    cluster = cluster_of(node("n1"), *theirs, *ours, scheduler_name="moorage")
    assert decide(cluster) == {"small": "n1"}
    assert cluster.scheduler.node("n1").occupied["cpu"] == 3


def test_a_kube_scheduler_configuration_takes_only_the_pods_of_its_profiles():
    objects = [node("n1"), pod("a"), pod("b", schedulerName="volcano")]
    assert decide(cluster_of(*objects)) == {"a": "n1", "b": "n1"}
    assert decide(cluster_of(*objects, config=kube_config())) == {"a": "n1"}


def test_plugins_see_labels_and_gpus_as_they_do_in_a_trace():
    seen = []

    class Watcher(Plugin):
        def filter(self, ask, node):
            devices = [(each.model, each.free_share) for each in node.devices]
            seen.append((ask.tags["team"], ask.gpu.count, node.attributes["disk"], devices))

    big = node("n1", gpus=3, labels={"nvidia.com/gpu.product": "A100", "disk": "ssd"})
    cluster = cluster_of(big, pod("old", on="n1", gpus=1), pod("a", gpus=2, labels={"team": "ml"}), plugins=[Watcher])
    assert [each.devices for each in cluster.schedule()] == [(1, 2)]
    assert seen[0] == ("ml", 2, "ssd", [("A100", 0), ("A100", 1), ("A100", 1)])


def test_gpus_that_are_reported_late_are_not_handed_out_twice():
    cluster = cluster_of(
        node("n1"), pod("old", on="n1", gpus=1), node("n1", gpus=2), pod("a", gpus=1), pod("b", gpus=1)
    )
    assert [(each.key, each.devices) for each in cluster.schedule()] == [("default/a", (1,))]


def test_unknown_kinds_and_fields_are_ignored():
    knative = {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "s"}, "spec": 5}
    cluster = cluster_of(knative, {"kind": "Secret"}, node("n1", novelty=1), pod("a", novelty={"x": []}))
    assert decide(cluster) == {"a": "n1"}


def test_a_malformed_update_changes_nothing():
    cluster = cluster_of(node("n1"), pod("a", on="n1"))
    with pytest.raises(InputError, match=r"Pod default/a: spec.containers\[0\].resources.requests: cpu: 'lots'"):
        cluster.apply(pod("a", "lots", on="n1"))
    assert free(cluster) == 3


def test_counts_stay_right_while_pods_with_labels_of_their_own_come_and_go():
    cluster = cluster_of(node("n1"), node("n2"), pod("db", on="n1", labels={"app": "db"}))
    for index in range(1100):
        passing = pod("passing", labels={"run": str(index)}, affinity=anti_affinity("db"))
        cluster.apply(passing)
        assert decide(cluster) == {"passing": "n2"}
        cluster.delete(passing)


def test_half_a_surrogate_pair_is_bad_input():
    with pytest.raises(InputError, match=r"Pod default/a: .* is not valid Unicode"):
        cluster_of(pod("a", preemptionPolicy="\ud800"))


def test_hosts_with_the_same_pods_differ_if_only_one_counts_for_spreading():
    rule = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
    rule["labelSelector"] = {"matchLabels": {"app": "web"}}
    nodes = [node("n1"), node("n2", taints=[{"key": "batch", "effect": "NoSchedule"}]), node("empty", cpu=0)]
    running = [pod(f"on-{name}", on=name, labels={"app": "web"}) for name in ("n1", "n2")]
    waiting = pod("a", labels={"app": "web"}, topologySpreadConstraints=[rule])
    config = kube_config({"filter": {"disabled": [{"name": "TaintToleration"}]}})
    assert decide(cluster_of(*nodes, *running, waiting, config=config)) == {"a": "n2"}


def test_the_first_cordon_reaches_a_pod_that_already_waits():
    cluster = cluster_of(node("n1", 1), pod("waiting", 2))
    assert cluster.schedule() == []
    cluster.apply(node("n2", unschedulable=True))
    assert cluster.schedule() == []
    cluster.apply(node("n2"))
    assert [each.node for each in cluster.schedule()] == ["n2"]


def test_pods_that_differ_only_in_their_requests_share_a_pod_info():
    scheduler = cluster_of(node("n1"), pod("small", 1), pod("large", 2), pod("other", 1, labels={"a": "b"})).scheduler
    small, large, other = (scheduler.find(f"default/{name}").data.info for name in ("small", "large", "other"))
    assert small is large is scheduler.find("default/small").data.shape
    assert small is not other


def test_the_echo_of_a_nomination_does_not_give_the_room_to_an_equal_pod():
    cluster = cluster_of(node("n1"), pod("victim", 3, on="n1"), pod("large", 4, priority=9))
    assert decide(cluster) == {"victim": None}
    cluster.apply(pod("small", priority=9))
    cluster.apply(pod("large", 4, priority=9, status={"nominatedNodeName": "n1"}))
    assert decide(cluster) == {}
