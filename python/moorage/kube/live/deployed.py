"""Finds the configuration that the Helm chart has put in a cluster, for commands that are given none."""

import asyncio
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage._util.documents import parse_documents
from moorage.config import Config, parse_config
from moorage.errors import ConfigError, InputError
from moorage.kube.cluster.schedulers import EVERY_SCHEDULER
from moorage.kube.live.api import FORBIDDEN, REQUEST_SECONDS, ApiError, Json, connect, parse, path_of
from moorage.kube.live.informer import with_retries

LABEL = "moorage/configuration"
SCHEDULER = "moorage/scheduler-name"
ENTRY = "config.yaml"
_ADVICE = "If the scheduler has queues of its own, give its configuration with --config."


class Deployed(NamedTuple):
    config: Config | None
    scheduler_name: str | None
    notes: list[str]


def read_deployed(kubeconfig: Path, context: str | None, scheduler_name: str | None) -> Deployed:
    """Code that the configuration names is never loaded, since whoever can write a ConfigMap chooses it."""
    try:
        listed = asyncio.run(_list(kubeconfig, context))
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise
        return Deployed(None, scheduler_name, [f"There is no permission to list ConfigMaps. {_ADVICE}"])
    found = {
        f"ConfigMap {each['metadata']['namespace']}/{each['metadata']['name']}": (name, each["data"][ENTRY])
        for each in listed
        if ENTRY in each.get("data", ()) and (name := each["metadata"].get("annotations", {}).get(SCHEDULER))
        if scheduler_name in (None, EVERY_SCHEDULER, name)
    }
    if not found:
        return Deployed(None, scheduler_name, [f"No ConfigMap of the chart was found. {_ADVICE}"])
    if len(found) > 1:
        choices = ", ".join(f"{place} for {name!r}" for place, (name, _) in found.items())
        raise InputError(f"there are several configurations ({choices}); choose with --scheduler-name or --config")
    [(place, (name, text))] = found.items()
    name = scheduler_name or name
    try:
        return Deployed(parse_config(text, allow_code=False, file=place), name, [f"The configuration is {place}."])
    except ConfigError:
        document, *others = parse_documents(text, place) or [None]
        if others or not isinstance(document, dict) or "kind" in document:
            raise
    plain = {key: value for key, value in document.items() if key not in ("plugins", "profiles")}
    note = f"The configuration is {place}, without its plugins. To run them, give a copy with --config."
    return Deployed(parse_config(plain, allow_code=False, file=place), name, [note])


async def _list(kubeconfig: Path, context: str | None) -> list[Json]:
    async with connect(kubeconfig, context) as api:
        request = partial(api.get_text, path_of("v1", "configmaps"), {"labelSelector": LABEL}, REQUEST_SECONDS)
        return list(parse(await with_retries(request, retry_forever=False)).get("items") or ())
