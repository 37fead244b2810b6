"""What tenants and operators see of a running scheduler's queues."""

import re
import subprocess

import pytest

from tests.kube.live.harness import ENVIRONMENT, EVENTS, moorage, until

pytestmark = pytest.mark.xdist_group("live")

HOUR = {"moorage/duration": "1h"}
QUEUES = """
dialect: kubernetes
reservations: hold
hold_after: 0
queues: [{name: default, resources: {guaranteed: {cpu: 2}, max: {cpu: 16}}}]
"""


def test_kubectl_describe_shows_what_status_and_the_page_do(admin, plane, kubectl, start, tmp_path):
    (config := tmp_path / "config.yaml").write_text(QUEUES)
    admin.node("n1", cpu=4)
    admin.pod("running", cpu=3, annotations=HOUR)
    replica = start("--config", config)
    until(lambda: admin.node_of("running"))
    admin.pod("a-large", cpu=4, annotations=HOUR)
    admin.pod("b-later", cpu=4)
    until(lambda: "Place 2 of 2" in "".join(admin.events("b-later", "Queued")))
    until(lambda: "Place 1 of 2" in "".join(admin.events("a-large", "Queued")))

    line = [kubectl, f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={tmp_path}", "describe", "pod", "a-large"]
    described = subprocess.run(line, capture_output=True, text=True, check=True, env=ENVIRONMENT).stdout
    [starts] = re.findall(
        r"Normal +Queued .* Place 1 of 2 in the line of queue root\.default\. The queue uses 3 CPU \(guaranteed 2, "
        r"maximum 16\)\. Room is held for it on n1\. Expected to start at (.*? UTC)\. Why it waits: .*Insufficient cpu",
        described,
    )
    assert f"at {starts}." in replica.page("/")[1]
    printed = moorage("status", "--kubeconfig", plane.kubeconfig, "--config", config).stdout
    assert re.search(r"1  default/a-large: 4 CPU.*Room is held for it on n1\.\n +Expected to start in", printed, re.S)

    admin.delete("a-large")
    until(lambda: [it[:12] for it in admin.events("b-later", "Queued")] == ["Place 1 of 1"])
    admin.send("DELETE", EVENTS)  # As when they expire.
    admin.pod("c-last", cpu=4)
    until(lambda: [it[:12] for it in admin.events("b-later", "Queued")] == ["Place 1 of 2"])


def test_the_page_lists_an_eviction(admin, start):
    admin.send("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "page-high"}, "value": 9})
    admin.node("n1", cpu=1)
    admin.pod("victim")
    replica = start()
    until(lambda: admin.node_of("victim"))
    admin.pod("urgent", priorityClassName="page-high")
    replica.wait_for("evicted")
    assert re.search(r"Recent evictions.*default/victim.*n1.*default/urgent", replica.page("/")[1])
