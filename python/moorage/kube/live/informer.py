"""Listing and watching every kind that moorage reads."""

from __future__ import annotations

import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import NamedTuple, Protocol, TypeVar
from urllib.parse import quote

from moorage.kube.api.objects import KubeObject, registered_kinds
from moorage.kube.live.api import GONE, NOT_FOUND, TOO_MANY_REQUESTS, Api, ApiError, Backoff, Json, path_of
from moorage.kube.live.logs import log
from moorage.kube.storage.dra.kinds import ClaimTemplate

PAGE = 500
LIST_SECONDS = 60.0
WATCH_SECONDS = (60, 120)
PATIENCE_SECONDS = 3.0

_T = TypeVar("_T")


class Source(NamedTuple):
    """A kind, as this API server serves it."""

    model: type[KubeObject]
    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        return path_of(self.api_version, self.plural, namespace, name, subresource)


class Sink(Protocol):
    def put(self, source: Source, document: Json) -> None: ...

    def remove(self, source: Source, namespace: str, name: str) -> None: ...


async def patiently(attempt: Callable[[], Awaitable[_T]], *, forever: bool) -> _T:
    """Try until it works. Unless `forever`, give up where the cause looks like a mistake in the set-up."""
    backoff, start = Backoff(), time.monotonic()
    while True:
        try:
            return await attempt()
        except ApiError as error:
            waited = time.monotonic() - start
            is_busy = error.status in (GONE, TOO_MANY_REQUESTS) or error.status >= 500
            patience = LIST_SECONDS if is_busy else PATIENCE_SECONDS if error.status == 0 else 0
            if not forever and waited >= patience:
                raise
            if forever or is_busy:
                log("warning", "a request failed and will be tried again", error=error)
            await backoff.pause(error)


async def discover(api: Api, known: Iterable[type[KubeObject]] = ()) -> list[Source]:
    """The kinds that the server has, but for those `known`, each in the most preferred version that serves it."""
    # With templates in the store, a pod would be placed before the controller has made its claims.
    wanted = {name: model for name, model in registered_kinds().items() if model not in (*known, ClaimTemplate)}
    groups = (await api.request("GET", "/apis")).get("groups")
    if not isinstance(groups, list):
        raise ApiError(f"{api.server} is not a Kubernetes API server", NOT_FOUND)
    sources = []
    for api_version in ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]:
        group = api_version.rpartition("/")[0]
        if any(group == each for each, _ in wanted):
            served = await api.request("GET", f"/{'apis' if group else 'api'}/{quote(api_version)}")
            for resource in served["resources"]:
                if "/" not in resource["name"] and (model := wanted.pop((group, resource["kind"]), None)):
                    sources.append(Source(model, api_version, resource["name"]))
    return sources


async def pages(api: Api, source: Source) -> AsyncIterator[Json]:
    """A consistent list: all its pages are of one resource version, which is the newest."""
    query: dict[str, str | int] = {"limit": PAGE}
    while True:
        page = await api.request("GET", source.path(), query=query, seconds=LIST_SECONDS)
        yield page
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def name_of(document: Json) -> tuple[str, str]:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


class Watcher:
    """Keeps a sink in step with one kind. `current` is false while it may be missing changes."""

    def __init__(self, api: Api, source: Source, sink: Sink, changed: Callable[[], None]) -> None:
        self.source = source
        self.current = False
        self._api = api
        self._sink = sink
        self._changed = changed
        self._names: set[tuple[str, str]] = set()
        self._version = ""

    async def relist(self) -> None:
        """Pass on every object, and remove those that have gone unseen."""
        self.current = False
        seen, version = set(), ""
        try:
            async for page in pages(self._api, self.source):
                version = page["metadata"]["resourceVersion"]
                for document in page["items"] or ():
                    seen.add(name := name_of(document))
                    self._names.add(name)
                    self._sink.put(self.source, document)
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        for name in sorted(self._names - seen):
            self._sink.remove(self.source, *name)
        self._names, self._version, self.current = seen, version, True
        self._changed()

    async def follow(self) -> None:
        """Watch from the last list on. Returns if the server no longer has the kind, as when a CRD is deleted."""
        backoff, must_list = Backoff(), False
        while self._version:
            start, failure = time.monotonic(), None
            try:
                if must_list:
                    await self.relist()
                    must_list = False
                    continue
                must_list = not await self._watch()
            except ApiError as error:
                must_list, failure = must_list or error.status in (GONE, NOT_FOUND), error
                log("warning", "a watch broke", kind=self.source.model.KIND, error=error)
            self.current = not (must_list or failure)
            if time.monotonic() - start > 1:
                backoff = Backoff()
            await backoff.pause(failure)

    async def _watch(self) -> bool:
        """Returns whether the next watch can go on from where this one ended."""
        stream = self._api.watch(self.source.path(), {"resourceVersion": self._version}, random.randint(*WATCH_SECONDS))
        async with aclosing(stream):
            async for events in stream:
                for event in events:
                    if event["type"] == "ERROR":
                        log("info", "listing again", kind=self.source.model.KIND, cause=event["object"].get("message"))
                        return False
                    self._take(event["type"], event["object"])
                self.current = True
                self._changed()
        return True

    def _take(self, change: str, document: Json) -> None:
        if change == "DELETED":
            self._names.discard(name := name_of(document))
            self._sink.remove(self.source, *name)
        elif change != "BOOKMARK":
            self._names.add(name_of(document))
            self._sink.put(self.source, document)
        self._version = document["metadata"]["resourceVersion"]
