"""The API server's JSON as objects."""

from __future__ import annotations

import asyncio
import warnings
from pathlib import Path

from moorage.errors import ConfigWarning
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import FieldError, KubeObject, convert
from moorage.kube.live.api import FORBIDDEN, ApiError, Json, connect
from moorage.kube.live.informer import Source, Watcher, discover, name_of, patiently

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def read_object(source: Source, document: Json) -> tuple[KubeObject | None, str | None]:
    """The object, and what is wrong with it. Of a running pod that cannot be read, the room it takes still counts."""
    # This copy of the whole manifest is large, and may hold secrets.
    document["metadata"].get("annotations", {}).pop(_LAST_APPLIED, None)
    try:
        return convert(document, source.model), None
    except FieldError as error:
        problem = f"moorage cannot read this {source.model.KIND}: {error}"
    try:
        return convert(_footprint(document), Pod) if source.model is Pod and document["spec"].get(
            "nodeName"
        ) else None, problem
    except FieldError:
        return None, problem


def _footprint(pod: Json) -> Json:
    kept = ("containers", "initContainers", "resources", "overhead", "nodeName", "priority", "schedulerName")
    spec = {name: pod["spec"].get(name) for name in kept}
    return {"metadata": pod["metadata"], "spec": spec, "status": {"phase": pod.get("status", {}).get("phase")}}


def read_cluster(kubeconfig: Path | None) -> list[KubeObject]:
    """Every object that bears on scheduling. What may not or cannot be read is left out, with a warning."""
    return asyncio.run(_read_cluster(kubeconfig))


async def _read_cluster(kubeconfig: Path | None) -> list[KubeObject]:
    found = _Collector()
    async with connect(kubeconfig) as api:
        for source in await patiently(lambda: discover(api), forever=False):
            try:
                await patiently(Watcher(api, source, found, lambda: None).relist, forever=False)
            except ApiError as error:
                if error.status != FORBIDDEN or source.model in (Pod, KubeNode):
                    raise
                warnings.warn(
                    f"no permission to list {source.plural}, so they are left out", ConfigWarning, stacklevel=1
                )
    return list(found.objects.values())


class _Collector:
    def __init__(self) -> None:
        self.objects: dict[tuple[Source, str, str], KubeObject] = {}

    def put(self, source: Source, document: Json) -> None:
        thing, problem = read_object(source, document)
        if problem:
            warnings.warn(f"{'/'.join(name_of(document)).lstrip('/')}: {problem}", ConfigWarning, stacklevel=1)
        if thing is not None:
            self.objects[source, *name_of(document)] = thing

    def remove(self, source: Source, namespace: str, name: str) -> None:
        self.objects.pop((source, namespace, name), None)
