"""The cluster that `explain` and `status` look at: the objects of `-f`, those of `--kubeconfig`, or both."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from moorage.config import ConfigSource
from moorage.errors import InputError
from moorage.kube.api.objects import KubeObject
from moorage.kube.live import require_extra

Objects = Annotated[
    list[str] | None,
    Option(
        "-f",
        "--filename",
        metavar="OBJECTS",
        help="What kubectl get prints as JSON or YAML: a file, a folder, or - for standard input. May be repeated.",
    ),
]


class LiveInput(NamedTuple):
    objects: list[KubeObject]
    config: ConfigSource | None
    scheduler_name: str | None
    notes: list[str]


def read_live(
    kubeconfig: Path | None,
    context: str | None,
    config: ConfigSource | None,
    scheduler_name: str | None,
    *,
    has_files: bool,
) -> LiveInput:
    """The objects of `--kubeconfig`, if it is given, and the chart's configuration unless `config` is."""
    notes: list[str] = []
    if kubeconfig is None:
        if context:
            raise InputError("--context needs --kubeconfig")
        if not has_files:
            raise InputError("give the objects with -f, or a live cluster with --kubeconfig")
        return LiveInput([], config, scheduler_name, notes)
    require_extra()
    from moorage.kube.live.deployed import read_deployed
    from moorage.kube.live.reading import read_cluster

    if config is None:
        config, scheduler_name, notes = read_deployed(kubeconfig, context, scheduler_name)
    return LiveInput(read_cluster(kubeconfig, context), config, scheduler_name, notes)
