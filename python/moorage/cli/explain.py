"""`moorage explain`."""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Option

from moorage import InputError, kube
from moorage._util.memory import collector_paused
from moorage.cli.cluster_input import Objects, read_live
from moorage.cli.options import (
    Arguments,
    ChargeOtherSchedulers,
    Context,
    Kubeconfig,
    KubeVersion,
    Plugins,
    SchedulerName,
    SkipUnknownPlugins,
    config_path,
    with_arguments,
)
from moorage.kube.cluster.dumps import ObjectSource


def explain(
    objects: Objects = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    pod: Annotated[
        str | None, Option(metavar="NAMESPACE/NAME", help="One pending pod. Without it, all are summed up by cause.")
    ] = None,
    namespace: Annotated[
        str | None, Option("-n", "--namespace", metavar="NAME", help="The namespace of --pod, if that gives none.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A KubeSchedulerConfiguration, or a file in another dialect.")
    ] = None,
    skip_unknown_plugins: SkipUnknownPlugins = False,
    plugin: Plugins = None,
    arg: Arguments = None,
    scheduler_name: SchedulerName = None,
    charge_other_schedulers: ChargeOtherSchedulers = False,
    kube_version: KubeVersion = None,
    as_json: Annotated[bool, Option("--json", help="Print the answer as JSON.")] = False,
) -> None:
    """Say why a Kubernetes pod waits, or where it would go."""
    if namespace and pod is None:
        raise InputError("-n is the namespace of --pod; moorage status -n shows all that waits in a namespace")
    if namespace and pod and "/" not in (name := pod.removeprefix("pod/")):
        pod = f"{namespace}/{name}"
    plugins = with_arguments(plugin, arg)
    live, source, scheduler_name, notes = read_live(
        kubeconfig, context, config_path(config, skip_unknown_plugins), scheduler_name, has_files=bool(objects)
    )
    sources: list[ObjectSource] = [*live, *(objects or ())]
    result: kube.Explanation | kube.Summary
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout), collector_paused(then_freeze=True):
        given: dict[str, Any] = {
            "config": source,
            "plugins": plugins,
            "kube_version": kube_version,
            "scheduler_name": scheduler_name,
            "charge_other_schedulers": charge_other_schedulers,
            "now": None if kubeconfig is None else time.time(),
        }
        result = kube.explain_pending(sources, **given) if pod is None else kube.explain(sources, pod, **given)
    result.notes.extend(notes if source else ())
    if as_json:
        print(json.dumps(msgspec.to_builtins(result), indent=2))
    else:
        from moorage.cli.render.explain import show

        show(result)
