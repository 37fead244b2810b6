import subprocess

import pytest

from moorage import kube
from tests.kube.live.harness import ENVIRONMENT


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_what_kubectl_dumps_is_read(kubectl, plane, admin, form, tmp_path):
    admin.node("n1")
    admin.pod("new", schedulerName="default-scheduler")
    access = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={tmp_path / 'cache'}"]
    with (path := tmp_path / "dump.txt").open("w") as file:
        command = [kubectl, *access, "cluster-info", "dump", "-A", "-o", form]
        subprocess.run(command, stdout=file, check=True, env=ENVIRONMENT)
    found = kube.explain(path, "default/new")
    # A further note is about the chart's Deployment, whose pods no controller has made.
    assert (found.node, found.notes[0]) == ("n1", f"Passed over 1 container log in {path}.")
