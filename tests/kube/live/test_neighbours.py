"""moorage beside the real kube-controller-manager and kube-scheduler."""

from tests.kube.live.harness import until
from tests.kube.live.neighbours import RUN_SECONDS


def test_a_job_runs_to_its_end_beside_another_schedulers_pod(admin, start, controllers, kube_scheduler, kubelet):
    admin.node("a", cpu=3)
    admin.pod("theirs", schedulerName="default-scheduler")
    until(lambda: kubelet.running() == ["theirs"])
    start()
    admin.job("train", pods=4, annotations={RUN_SECONDS: "0.1"})
    until(lambda: "Complete" in admin.job_conditions("train"))
    assert not kubelet.rejected
