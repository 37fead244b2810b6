"""Lists a live cluster once, without watching it, for `moorage explain`."""

import asyncio
import warnings
from functools import partial
from pathlib import Path

from moorage.errors import ConfigWarning
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.objects import KubeObject
from moorage.kube.live.api import FORBIDDEN, NOT_FOUND, Api, ApiError, Json, connect
from moorage.kube.live.informer import ApiResource, discover, name_of, pages, read_object, with_retries


def read_cluster(kubeconfig: Path | None) -> list[KubeObject]:
    """Every object that bears on scheduling. Forbidden kinds and invalid objects are left out, with a warning."""
    return asyncio.run(_read_cluster(kubeconfig))


async def _read_cluster(kubeconfig: Path | None) -> list[KubeObject]:
    objects = []
    async with connect(kubeconfig) as api:
        for source in await with_retries(partial(discover, api), retry_forever=False):
            for document in await with_retries(partial(_list, api, source), retry_forever=False):
                decoded, problem = read_object(source, document)
                if problem:
                    warnings.warn(f"{'/'.join(name_of(document)).lstrip('/')}: {problem}", ConfigWarning, stacklevel=1)
                if decoded is not None:
                    objects.append(decoded)
    return objects


async def _list(api: Api, source: ApiResource) -> list[Json]:
    try:
        return [document async for page in pages(api, source) for document in page["items"] or ()]
    except ApiError as error:
        if error.status == FORBIDDEN and source.model not in (Pod, KubeNode):
            warnings.warn(f"no permission to list {source.plural}, so they are left out", ConfigWarning, stacklevel=1)
        elif error.status != NOT_FOUND:
            raise
        return []
