"""Lists a live cluster once, without watching it, for `moorage explain`."""

import asyncio
import warnings
from functools import partial
from pathlib import Path

from moorage.errors import ConfigWarning
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.live.api import FORBIDDEN, NOT_FOUND, Api, ApiError, connect
from moorage.kube.live.informer import ApiResource, Change, discover, pages, read_change, with_retries
from moorage.kube.storage.dra.kinds import ClaimTemplate


def read_cluster(
    kubeconfig: Path | None, context: str | None = None, *, with_controllers: bool = False
) -> list[KubeObject]:
    """Every object that bears on scheduling. Forbidden kinds and invalid objects are left out, with a warning.

    `with_controllers` adds Deployments, Jobs and their like, if they may be listed. Their pods say most of it anyway.
    """
    return asyncio.run(_read_cluster(kubeconfig, context, with_controllers))


async def _read_cluster(kubeconfig: Path | None, context: str | None, with_controllers: bool) -> list[KubeObject]:
    objects = []
    async with connect(kubeconfig, context) as api:
        for source in await with_retries(partial(discover, api, unwatched_too=with_controllers), retry_forever=False):
            for listed in await with_retries(partial(_list, api, source), retry_forever=False):
                if listed.problem:
                    name = f"{listed.namespace}/{listed.name}".lstrip("/")
                    warnings.warn(f"{name}: {listed.problem}", ConfigWarning, stacklevel=1)
                if listed.decoded is not None:
                    objects.append(listed.decoded)
    return objects


async def _list(api: Api, source: ApiResource) -> list[Change]:
    try:
        # Without its text, an object does not keep its page in memory.
        return [read_change(source, it)._replace(text=None) async for page in pages(api, source) for it in page.items]
    except ApiError as error:
        if error.status == FORBIDDEN and (not source.model.WATCHED or source.model is ClaimTemplate):
            return []
        if error.status == FORBIDDEN and source.model not in (Pod, KubeNode):
            warnings.warn(f"no permission to list {source.plural}, so they are left out", ConfigWarning, stacklevel=1)
        elif error.status != NOT_FOUND:
            raise
        return []
