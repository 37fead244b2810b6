"""Discovers, lists and watches the kinds that moorage reads, and decodes their objects."""

import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, TypedDict, TypeVar
from urllib.parse import quote

from msgspec import Raw
from msgspec.json import Decoder

from moorage.kube.api.json_objects import Page, decode_json, split_event, split_page
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import FieldError, KubeObject, convert, registered_kinds
from moorage.kube.live.api import (
    GONE,
    NOT_FOUND,
    TOO_MANY_REQUESTS,
    Api,
    ApiError,
    Backoff,
    Json,
    parse,
    parse_with,
    path_of,
)
from moorage.kube.live.logs import log
from moorage.kube.storage.dra.kinds import ClaimTemplate

PAGE_SIZE = 500
LIST_SECONDS = 60.0
WATCH_SECONDS = (60, 120)
UNREACHABLE_SECONDS = 3.0

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_T = TypeVar("_T")


class _Name(TypedDict, total=False):
    namespace: str
    name: str


class _Named(TypedDict):
    metadata: _Name


_NAMED: Decoder[Any] = Decoder(_Named)


class ApiResource(NamedTuple):
    """A kind, with the version and the plural name under which this API server serves it."""

    model: type[KubeObject]
    api_version: str
    plural: str
    has_status: bool = False
    """Whether its status is a subresource."""

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        return path_of(self.api_version, self.plural, namespace, name, subresource)

    def status_path(self, namespace: str, name: str) -> str:
        return self.path(namespace, name, "status" if self.has_status else "")


class Change(NamedTuple):
    """An object as a list or a watch has reported it."""

    model: type[KubeObject]
    namespace: str
    name: str
    text: Raw | None = None
    """Its JSON, or None if it is gone."""
    decoded: KubeObject | None = None
    problem: str | None = None
    """Why it cannot be read, or only in part."""


async def with_retries(attempt: Callable[[], Awaitable[_T]], *, retry_forever: bool) -> _T:
    """Retry with backoff. Unless `retry_forever`, retry only a busy or unreachable server, and only for a while."""
    backoff, start = Backoff(), time.monotonic()
    while True:
        try:
            return await attempt()
        except ApiError as error:
            waited = time.monotonic() - start
            is_busy = error.status in (GONE, TOO_MANY_REQUESTS) or error.status >= 500
            limit = LIST_SECONDS if is_busy else UNREACHABLE_SECONDS if error.status == 0 else 0
            if not retry_forever and waited >= limit:
                raise
            if retry_forever or is_busy:
                log("warning", "a request failed and will be tried again", error=error)
            await backoff.pause(error)


async def discover(
    api: Api, known: Iterable[type[KubeObject]] = (), *, unwatched_too: bool = False
) -> list[ApiResource]:
    """The served kinds that moorage reads, except those `known`, each in the server's most preferred version."""
    # With templates in the store, a pod would be placed before the controller has made its claims.
    skipped = known if unwatched_too else (*known, ClaimTemplate)
    kinds = registered_kinds(unwatched_too=unwatched_too)
    wanted = {name: model for name, model in kinds.items() if model not in skipped}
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
                    has_status = any(each["name"] == f"{resource['name']}/status" for each in served["resources"])
                    sources.append(ApiResource(model, api_version, resource["name"], has_status))
    return sources


async def pages(api: Api, source: ApiResource) -> AsyncIterator[Page]:
    """List a kind page by page. All the pages are of one resource version, the newest."""
    query: dict[str, str | int] = {"limit": PAGE_SIZE}
    while True:
        page = parse_with(split_page, await api.get_text(source.path(), query, LIST_SECONDS))
        yield page
        if not page.continue_token:
            return
        query["continue"] = page.continue_token


def read_change(source: ApiResource, text: Raw) -> Change:
    """Decode an object straight from its text. Only one that needs `read_object` is parsed whole."""
    found = decode_json(text, source.model)
    if found is not None and _LAST_APPLIED not in found.metadata.annotations:
        return Change(source.model, found.metadata.namespace, found.metadata.name, text, found)
    document = parse(text)
    return Change(source.model, *name_of(document), text, *read_object(source, document))


def name_of(document: Json) -> tuple[str, str]:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


def read_object(source: ApiResource, document: Json) -> tuple[KubeObject | None, str | None]:
    """The decoded object, and the error if it is invalid. An invalid bound pod is cut down to what takes room."""
    # This annotation copies the whole manifest, so it is large and may hold secrets.
    document["metadata"].get("annotations", {}).pop(_LAST_APPLIED, None)
    try:
        return convert(document, source.model), None
    except FieldError as error:
        problem = f"moorage cannot read this {source.model.KIND}: {error}"
    if source.model is Pod and document["spec"].get("nodeName"):
        kept = ("containers", "initContainers", "resources", "overhead", "nodeName", "priority", "schedulerName")
        spec = {name: document["spec"].get(name) for name in kept}
        status = {"phase": document.get("status", {}).get("phase")}
        with suppress(FieldError):
            return convert({"metadata": document["metadata"], "spec": spec, "status": status}, Pod), problem
    return None, problem


class Informer:
    """Lists and watches one kind, and passes each change to a handler. `synced` is false while it may miss some."""

    def __init__(
        self, api: Api, source: ApiResource, handler: Callable[[Change], None], on_synced: Callable[[], None]
    ) -> None:
        self.source = source
        self.synced = False
        self._api = api
        self._handler = handler
        self._on_synced = on_synced
        self._names: set[tuple[str, str]] = set()
        self._version = ""

    async def relist(self) -> None:
        """Give the handler every object, and remove those that were known before and are missing from the list."""
        self.synced = False
        seen: set[tuple[str, str]] = set()
        version = ""
        try:
            async for page in pages(self._api, self.source):
                version = page.resource_version
                seen.update(map(self._put, page.items))
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        for name in sorted(self._names - seen):
            self._handler(Change(self.source.model, *name))
        self._names, self._version, self.synced = seen, version, True
        self._on_synced()

    async def run_watch(self) -> None:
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
            self._set_synced(not (must_list or failure))
            if time.monotonic() - start > 1:
                backoff = Backoff()
            await backoff.pause(failure)

    async def _watch(self) -> bool:
        """Run one watch request. Returns whether the next can resume from its last resource version."""
        stream = self._api.watch(self.source.path(), {"resourceVersion": self._version}, random.randint(*WATCH_SECONDS))
        async with aclosing(stream):
            async for lines in stream:
                for line in lines:
                    event = parse_with(split_event, line)
                    if event.type == "ERROR":
                        cause = parse(event.object).get("message")
                        log("info", "listing again", kind=self.source.model.KIND, cause=cause)
                        return False
                    if event.type == "DELETED":
                        self._names.discard(name := name_of(parse_with(_NAMED.decode, event.object)))
                        self._handler(Change(self.source.model, *name))
                    elif event.type != "BOOKMARK":
                        self._put(event.object)
                    self._version = event.resource_version
                self._set_synced(True)
        return True

    def _put(self, text: Raw) -> tuple[str, str]:
        change = read_change(self.source, text)
        self._names.add(name := (change.namespace, change.name))
        self._handler(change)
        return name

    def _set_synced(self, synced: bool) -> None:
        was_synced, self.synced = self.synced, synced
        if synced and not was_synced:
            self._on_synced()
