"""What kube-scheduler has gained since 1.34, and how `kube_version` turns it off."""

import pytest

from moorage import ConfigError, kube
from tests.kube import build_claims as make
from tests.kube.build import ZONE, cluster_of, decide, kube_config, node, pod

RESTARTS_ALL = [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}]
SCANS = pytest.mark.parametrize("full_scan", [False, True])


def with_status(found, **fields):
    found["status"] |= fields
    return found


def scores(plugin, objects, version=None, config=None):
    found = kube.explain(objects, "p", kube_version=version, config=config).scores
    return {name: row.get(plugin) for name, row in found.items()}


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"initContainers": [{"restartPolicyRules": RESTARTS_ALL}]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
    ],
)
def test_a_node_must_declare_the_features_that_a_pod_needs(feature, spec):
    objects = [node("n1"), pod("p", **spec), pod("plain", hostUsers=False)]
    assert list(decide(cluster_of(*objects, kube_version="1.35"))) == ["p", "plain"]
    cluster = cluster_of(*objects)
    assert decide(cluster) == {"plain": "n1"}
    assert kube.explain(cluster, "p").reasons == {"n1": ["node(s) didn't match Pod's required features"]}
    cluster.apply(with_status(node("n1"), declaredFeatures=[feature]))
    assert decide(cluster) == {"p": "n1"}


@pytest.mark.parametrize(
    ("wanted", "actuated", "allocated", "reason", "counted"),
    [(1, 3, 1, "", 3), (1, 1, 2, "", 2), (3, 1, 1, "Deferred", 3), (9, 1, 1, "Infeasible", 1), (1, 1, 1, "", 1)],
)
def test_a_pod_that_is_resized_as_a_whole_counts_as_its_largest_size(wanted, actuated, allocated, reason, counted):
    status = {
        "resources": {"requests": {"cpu": actuated}},
        "allocatedResources": {"cpu": allocated},
        "conditions": [{"type": "PodResizePending", "reason": reason}] if reason else [],
    }
    cluster = cluster_of(node("n1"), pod("p", "100m", on="n1", resources={"requests": {"cpu": wanted}}, status=status))
    assert cluster.scheduler.node("n1").allocated["cpu"] == counted


def test_the_end_of_a_shrink_frees_its_room():
    def shrinking(actuated):
        status = {"resources": {"requests": {"cpu": actuated}}, "allocatedResources": {"cpu": 1}}
        return pod("old", 0, on="n1", resources={"requests": {"cpu": 1}}, status=status)

    cluster = cluster_of(node("n1"), shrinking(4), pod("p", 2))
    assert decide(cluster) == {}
    cluster.apply(shrinking(1))
    assert decide(cluster) == {"p": "n1"}


@SCANS
@pytest.mark.parametrize("driver_first", [False, True])
def test_a_driver_may_keep_its_pods_off_nodes_that_lack_it(full_scan, driver_first):
    driver = make.thing("storage.k8s.io/v1", "CSIDriver", make.CSI, spec={"preventPodSchedulingIfMissing": True})
    nodes = node("bare"), node("other"), make.csi_node("other", 5, driver="other.example.com")
    user = *make.bound_pair("data"), pod("p", volumes=make.mounting("data"))
    cluster = cluster_of(*((driver, *nodes) if driver_first else (*nodes, driver)), *user, full_scan=full_scan)
    assert decide(cluster) == {}
    assert kube.explain(cluster, "p").message.endswith(f"2 {make.CSI} CSI driver is not installed on the node.")
    cluster.apply(make.csi_node("other", None))
    assert kube.explain(cluster, "p").feasible == ["other"]
    cluster.delete(driver)
    assert kube.explain(cluster, "p").feasible == ["bare", "other"]


def test_an_incomplete_pool_gives_nothing_from_1_35():
    pool = {"name": "n1", "resourceSliceCount": 2}
    objects = node("n1"), make.device_class(), make.devices("n1", 1, pool=pool), make.device_claim("c")
    objects += (pod("p", resourceClaims=make.claiming("c")),)
    assert decide(cluster_of(*objects, kube_version="1.34")) == {"p": "n1"}
    cluster = cluster_of(*objects, kube_version="1.35")
    assert decide(cluster) == {}
    cluster.apply(make.devices("elsewhere", [{"name": "far"}], pool=pool))
    assert decide(cluster) == {"p": "n1"}


def test_a_node_scores_by_the_alternative_that_it_meets_from_1_35():
    either = {"name": "r", "firstAvailable": [make.subrequest(f"of-{count}", count) for count in (3, 2, 1)]}
    objects = [make.device_class(), make.device_claim("c", either), pod("p", resourceClaims=make.claiming("c"))]
    objects += [each for count in (1, 2, 3) for each in (node(f"n{count}"), make.devices(f"n{count}", count))]
    # The alternatives earn 8, 7 and 6, which are scaled to the highest and weighted by 2.
    assert scores("DynamicResources", objects) == {"n3": 200, "n2": 174, "n1": 150}
    assert set(scores("DynamicResources", objects, "1.34").values()) == {None}
    assert decide(cluster_of(*objects)) == {"p": "n3"}


def test_the_images_of_volumes_count_from_1_36():
    has_model = with_status(node("n1"), images=[{"names": ["model:latest"], "sizeBytes": 2000 << 20}])
    objects = [has_model, node("n2"), pod("p", volumes=[{"name": "weights", "image": {"reference": "model"}}])]
    # Half of the nodes have it, so it counts as 1,000 MiB, on a scale from 23 to 1,000 for each of two images.
    assert scores("ImageLocality", objects) == {"n1": 49, "n2": 0}
    assert scores("ImageLocality", objects, "1.35") == {"n1": 0, "n2": 0}


def test_the_node_with_most_storage_to_spare_is_preferred_from_1_37():
    user = [node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"}), make.volume_claim("data", 10)]
    user.append(pod("p", volumes=make.mounting("data")))
    static = [*user, make.storage_class(), make.volume("small", 20, on="a"), make.volume("large", 100, on="b")]
    made = [*user, make.storage_class(provisioner=make.CSI), make.csi_driver()]
    made += [make.capacity("a", 20), make.capacity("b", 100)]
    assert scores("VolumeBinding", static) == scores("VolumeBinding", made) == {"b": 90, "a": 50}
    assert scores("VolumeBinding", static, "1.36") == {"a": None, "b": None}
    fullest = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
    assert scores("VolumeBinding", static, config=kube_config(VolumeBinding={"shape": fullest})) == {"a": 50, "b": 10}
    with pytest.raises(ConfigError, match="rising utilisations"):
        kube.Cluster(kube_config(VolumeBinding={"shape": fullest[::-1]}))
