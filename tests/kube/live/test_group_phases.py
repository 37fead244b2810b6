"""The rules for a PodGroup's status that no API server of the tests can show."""

import pytest

from moorage.kube.api.batch_kinds import CoschedulingGroup
from moorage.kube.live.group_phases import Progress, coscheduling_status, kubernetes_status, volcano_status
from tests.kube.build import cluster_of, node, pod

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def progress(*phases, shortage=None, metadata=()):
    """Of a group whose minimum is 2, with a bound pod in each of these phases."""
    common = {"on": "n1", "labels": {"scheduling.x-k8s.io/pod-group": "g"}, "metadata": metadata}
    pods = [pod(f"p{index}", status={"phase": phase}, **common) for index, phase in enumerate(phases)]
    return Progress(2, cluster_of(node("n1"), *pods).groups.pods_of((CoschedulingGroup, "default", "g")), shortage)


@pytest.mark.parametrize(
    ("version", "kind"), [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")]
)
def test_kubernetes_condition_stays_true(version, kind):
    version, other = f"scheduling.k8s.io/{version}", {"type": "DisruptionTarget", "status": "True"}
    waiting = kubernetes_status({"conditions": [other]}, progress(shortage="no room"), version)
    assert waiting["conditions"][0] == other
    assert {"type": kind, "status": "False", "message": "no room"}.items() < waiting["conditions"][1].items()
    assert not kubernetes_status(waiting, progress(shortage="no room"), version)
    scheduled = kubernetes_status(waiting, progress("Pending", "Pending"), version)
    assert [each["status"] for each in scheduled["conditions"]] == ["True", "True"]
    assert not kubernetes_status(scheduled, progress(shortage="no room"), version)


def test_volcanos_newer_condition_is_later_even_within_a_second():
    status = {}
    for shortage, kind in ((None, "Scheduled"), ("no room", "Unschedulable"), (None, "Scheduled")):
        now = progress("Running", shortage=shortage) if shortage else progress("Running", "Running")
        status = volcano_status(status, now, is_admitted=True)
        assert max(status["conditions"], key=lambda each: each["lastTransitionTime"])["type"] == kind
        assert volcano_status(status, now, is_admitted=True) == status


def test_victims_do_not_fail_a_coscheduling_group():
    assert coscheduling_status({}, progress("Failed", "Running"))["phase"] == "Failed"
    assert coscheduling_status({}, progress("Failed", "Running", metadata=LEAVING))["phase"] == "Scheduling"
