"""Decodes JSON straight into objects. Fields that are not read, most of a real object, are skipped unparsed."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from moorage.kube.api.objects import JsonText, KubeObject, json_decoder

_Object = TypeVar("_Object", bound=KubeObject)


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class _Page(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Versioned(Struct):
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


class Page(NamedTuple):
    """One page of a list. Each of `items` is the text of an object, and keeps the whole page in memory."""

    items: Sequence[Raw]
    resource_version: str
    continue_token: str


class WatchEvent(NamedTuple):
    type: str
    object: Raw
    resource_version: str


def decode_json(text: JsonText, model: type[_Object]) -> _Object | None:
    """The object, or None if it has a null or is malformed. The caller then tries `convert`, which names the cause."""
    try:
        return model.from_json(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def split_page(text: JsonText) -> Page:
    """Split the API server's answer to a list request. Raises `msgspec.DecodeError` for any other text."""
    page: _Page = json_decoder(_Page).decode(text)
    return Page(page.items or (), page.metadata.resource_version, page.metadata.continue_token)


def split_event(line: JsonText) -> WatchEvent:
    """Split one line of a watch. Raises `msgspec.DecodeError` if it is not an event."""
    event: _Event = json_decoder(_Event).decode(line)
    versioned: _Versioned = json_decoder(_Versioned).decode(event.object)
    return WatchEvent(event.type, event.object, versioned.metadata.resource_version)
