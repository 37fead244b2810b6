"""The fields that Kubernetes' own PodGroup has beside its minimum."""

import pytest

from moorage import kube
from tests.kube import build_claims as make
from tests.kube.build import cluster_of, decide, node, pod

OF_GROUP = {"schedulingGroup": {"podGroupName": "job"}}
FROM_TEMPLATE = [{"name": "link", "resourceClaimTemplateName": "link"}]


def pod_group(minimum=1, status=None, **spec):
    spec["schedulingPolicy"] = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    return make.thing("scheduling.k8s.io/v1beta1", "PodGroup", "job", spec=spec, status=status)


def members(count, **fields):
    return [pod(f"w{index}", **OF_GROUP, **fields) for index in range(count)]


@pytest.mark.parametrize(
    ("spec", "evicted"),
    [({}, {}), ({"priority": 9}, {"low": None}), ({"priority": 9, "preemptionPolicy": "Never"}, {})],
)
def test_the_group_has_its_own_priority_and_preemption_policy(spec, evicted):
    assert (
        decide(cluster_of(node("n1"), pod("low", 4, on="n1", priority=5), pod_group(2, **spec), *members(2))) == evicted
    )


@pytest.mark.parametrize("minimum", [0, 2])
@pytest.mark.parametrize(
    ("mode", "victims"), [(None, 1), ({"single": {}}, 1), ("Pod", 1), ({"all": {}}, 4), ("PodGroup", 4)]
)
@pytest.mark.parametrize("full_scan", [False, True])
def test_the_disruption_mode_says_whether_members_are_evicted_alone(minimum, mode, victims, full_scan):
    objects = node("n1"), pod_group(minimum, disruptionMode=mode), *members(4, on="n1"), pod("urgent", priority=9)
    assert list(decide(cluster_of(*objects, full_scan=full_scan)).values()) == [None] * victims


def test_members_share_the_claim_that_was_made_for_their_group():
    owner = {"ownerReferences": [{"apiVersion": "v1", "kind": "PodGroup", "name": "job", "controller": True}]}
    objects = node("n1"), make.device_class(), make.devices("n1", 1), make.device_claim("made", metadata=owner)
    cluster = cluster_of(
        *objects, pod_group(2, resourceClaims=FROM_TEMPLATE), *members(2, resourceClaims=FROM_TEMPLATE)
    )
    assert decide(cluster) == {}
    assert "ResourceClaim not created yet" in kube.explain(cluster, "w0").message
    status = {"resourceClaimStatuses": [{"name": "link", "resourceClaimName": "made"}]}
    cluster.apply(pod_group(2, status, resourceClaims=FROM_TEMPLATE))
    assert decide(cluster) == {"w0": "n1", "w1": "n1"}
    assert [each.key for each in cluster.choices("default/w1").devices] == ["default/made"]


@pytest.mark.parametrize(("of_group", "placed"), [(FROM_TEMPLATE, 2), ([], 0)])
def test_a_template_stands_in_once_for_the_whole_group(of_group, placed):
    template = make.thing(
        "resource.k8s.io/v1", "ResourceClaimTemplate", "link", spec={"spec": make.device_claim("")["spec"]}
    )
    objects = node("n1"), node("n2"), make.device_class(), make.devices("n2", 1), template
    cluster = cluster_of(*objects, pod_group(2, resourceClaims=of_group), *members(2, resourceClaims=FROM_TEMPLATE))
    assert list(decide(cluster).values()) == ["n2"] * placed
