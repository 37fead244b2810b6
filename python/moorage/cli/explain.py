"""`moorage explain`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Option

from moorage import kube
from moorage._util.memory import collector_paused
from moorage.cli.options import (
    Arguments,
    ChargeOtherSchedulers,
    Context,
    KubeVersion,
    Plugins,
    SchedulerName,
    SkipUnknownPlugins,
    config_path,
    with_arguments,
)
from moorage.config import ConfigSource
from moorage.errors import InputError
from moorage.kube.cluster.dumps import ObjectSource
from moorage.kube.live import require_extra


def explain(
    objects: Annotated[
        list[str] | None,
        Option(
            "-f",
            "--filename",
            metavar="OBJECTS",
            help="What kubectl get prints as JSON or YAML: a file, a folder, or - for standard input. May be repeated.",
        ),
    ] = None,
    kubeconfig: Annotated[Path | None, Option(metavar="FILE", help="Read the objects from this live cluster.")] = None,
    context: Context = None,
    pod: Annotated[
        str | None, Option(metavar="NAMESPACE/NAME", help="One pending pod. Without it, all are summed up by cause.")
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
    plugins = with_arguments(plugin, arg)
    sources: list[ObjectSource] = [*(objects or ())]
    source: ConfigSource | None = config_path(config, skip_unknown_plugins)
    notes: list[str] = []
    if kubeconfig is not None:
        require_extra()
        from moorage.kube.live.deployed import read_deployed
        from moorage.kube.live.reading import read_cluster

        if config is None:
            source, scheduler_name, notes = read_deployed(kubeconfig, context, scheduler_name)
        sources[:0] = read_cluster(kubeconfig, context)
    elif context:
        raise InputError("--context needs --kubeconfig")
    elif not sources:
        raise InputError("give the objects with -f, or a live cluster with --kubeconfig")
    result: kube.Explanation | kube.Summary
    # What a plugin prints must not mix with the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout), collector_paused():
        given: dict[str, Any] = {
            "config": source,
            "plugins": plugins,
            "kube_version": kube_version,
            "scheduler_name": scheduler_name,
            "charge_other_schedulers": charge_other_schedulers,
        }
        result = kube.explain_pending(sources, **given) if pod is None else kube.explain(sources, pod, **given)
    result.notes.extend(notes if source else ())
    if as_json:
        print(json.dumps(msgspec.to_builtins(result), indent=2))
    else:
        from moorage.cli.render.explain import show

        show(result)
