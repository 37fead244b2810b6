"""Subclasses of the default Kubernetes plugins, as written against the release."""

import pytest

from moorage import kube
from moorage.kube import plugins
from tests.kube.build import HOSTNAME, ZONE, anti_affinity, cluster_of, decide, node, pod

WATCHES = {
    "ImageLocality": ["Node"],
    "InterPodAffinity": ["Namespace"],
    "NodeAffinity": ["Pod"],
    "NodeUnschedulable": ["Node"],
    "PodTopologySpread": ["Service", "ReplicaSet", "StatefulSet", "ReplicationController"],
    "DynamicResources": [],
    "NodeName": [],
    "NodePorts": [],
    "NodeVolumeLimits": [],
    "TaintToleration": [],
    "VolumeBinding": [],
    "VolumeRestrictions": [],
    "VolumeZone": [],
}
HOOKS = ("sign", "sign_node", "pre_filter", "filter", "score", "domain", "filter_domain", "score_domains")
SERVICE = {"kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}}
NAMESPACE = {"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "a"}}}


def scores(objects, *subclasses):
    found = kube.explain(objects, "default/new", plugins=subclasses)
    return {name: sum(each.values()) for name, each in found.scores.items()}


def mixed_cluster():
    """Taints, a cordon, ports, both kinds of affinity and the default spreading all bear on the pod `new`."""
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}}
    term["namespaceSelector"] = {"matchLabels": {"team": "a"}}
    in_b = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}
    affinity = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 5, "preference": in_b}]},
    }
    with_port = [{"name": "main", "image": "app:1", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    return [
        NAMESPACE,
        SERVICE,
        *(node(f"n{index}", labels={ZONE: zone}) for index, zone in enumerate("aabbb")),
        node("cordoned", unschedulable=True),
        node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        pod("db", on="n0", labels={"app": "db"}),
        pod("web", on="n2", labels={"app": "web"}),
        pod("proxy", on="n4", containers=with_port),
        pod("new", labels={"app": "web"}, affinity=affinity, containers=with_port),
    ]


@pytest.mark.parametrize("name", WATCHES)
def test_object_changed_is_called_for_the_watched_kinds(name):
    base, seen = getattr(plugins, name), []

    class Watching(base):
        def object_changed(self, old, new):
            super().object_changed(old, new)
            seen.append(((new or old).KIND, old is not None, new is not None))

    assert [kind.KIND for kind in base.watches] == WATCHES[name]
    objects = [NAMESPACE, SERVICE, node("n1"), pod("a")]
    cluster = cluster_of(*objects, plugins=[Watching])
    for each in objects:
        cluster.delete(each)
    kinds = [each["kind"] for each in objects if each["kind"] in WATCHES[name]]
    assert seen == [(kind, False, True) for kind in kinds] + [(kind, True, False) for kind in kinds]


@pytest.mark.parametrize("name", WATCHES)
def test_hooks_that_only_call_super_change_nothing(name):
    base, expected = getattr(plugins, name), scores(mixed_cluster())
    assert sorted(expected) == ["n1", "n2", "n3"]

    def passing_on(hook):
        return lambda self, *arguments: getattr(base, hook)(self, *arguments)

    hooks = {hook: passing_on(hook) for hook in HOOKS if getattr(base, hook, None)}
    for overridden in (hooks, *({hook: method} for hook, method in hooks.items())):
        assert scores(mixed_cluster(), type("Passing", (base,), overridden)) == expected, list(overridden)


@pytest.mark.parametrize("name", ["InterPodAffinity", "PodTopologySpread"])
@pytest.mark.parametrize("body", [{"watches": ()}, {"object_changed": lambda self, old, new: None}])
def test_namespaces_and_services_count_without_the_inherited_watcher(name, body):
    """The release read them from the store as well, though its spreading then scored from stale groups of nodes."""
    assert scores(mixed_cluster(), type("Deaf", (getattr(plugins, name),), body)) == scores(mixed_cluster())


@pytest.mark.parametrize("name", ["InterPodAffinity", "PodTopologySpread"])
def test_a_domain_may_be_extended(name):
    class Finer(getattr(plugins, name)):
        def domain(self, ask, node):
            return *super().domain(ask, node), len(node.allocations)

    objects = [*mixed_cluster(), pod("shy", on="n3", affinity=anti_affinity("web"))]
    assert scores(objects, Finer) == scores(objects)


def test_the_inherited_signature_does_not_skip_a_pod_that_tolerates_cordons():
    class Strict(plugins.NodeUnschedulable):
        def sign(self, ask):
            return super().sign(ask)

        def filter(self, ask, node):
            return "cordoned" if node.data.spec.unschedulable else None

    objects = node("n1", unschedulable=True), pod("a", tolerations=[{"operator": "Exists"}])
    assert decide(cluster_of(*objects)) == {"a": "n1"}
    assert decide(cluster_of(*objects, plugins=[Strict])) == {}


def test_volume_limits_hold_without_the_inherited_setup():
    class OwnSetup(plugins.NodeVolumeLimits):
        def setup(self, context):
            self.context = context

    driver = {"name": "ebs.csi.aws.com", "nodeID": "n1", "allocatable": {"count": 1}}
    migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
    limit = {"kind": "CSINode", "metadata": {"name": "n1", "annotations": migrated}, "spec": {"drivers": [driver]}}
    pods = [pod(name, volumes=[{"name": "data", "awsElasticBlockStore": {"volumeID": name}}]) for name in "ab"]
    assert decide(cluster_of(node("n1"), limit, *pods, plugins=[OwnSetup])) == {"a": "n1"}
