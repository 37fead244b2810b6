"""The Helm chart, rendered or installed."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from benches.peers.control_plane import ControlPlaneError, find_binary

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "chart"


class HelmError(Exception):
    pass


def helm(*arguments, values=(), kubeconfig=os.devnull):
    try:
        program = find_binary("helm")
    except ControlPlaneError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    # No test may reach a cluster that it did not start.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("KUBE", "HELM"))}
    line = [program, *arguments, *(["--values=-"] if values else []), f"--kubeconfig={kubeconfig}"]
    done = subprocess.run(line, input=json.dumps(dict(values)), capture_output=True, text=True, env=environment)
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def by_kind(text):
    """The chart makes one object of each kind."""
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def render(*options, **values):
    return by_kind(helm("template", "moorage", CHART, "--namespace=kube-system", *options, values=values))


def pod_spec(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def arguments(objects):
    return pod_spec(objects)["containers"][0]["args"]
