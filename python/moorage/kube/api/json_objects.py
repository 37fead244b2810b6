"""Decodes JSON straight into objects. Fields that are not read, most of a real object, are skipped unparsed."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from moorage.kube.api.objects import KubeObject, convert_mapping

_Object = TypeVar("_Object", bound=KubeObject)

JsonText = bytes | memoryview | Raw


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


@cache
def _decoder(model: type[Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(model, dec_hook=convert_mapping)


def decode_json(text: JsonText, model: type[_Object]) -> _Object | None:
    """The object, or None if it has a null or a fault. `convert` then reads its parsed form, or names the fault."""
    try:
        found: _Object = _decoder(model).decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return found


def split_page(text: JsonText) -> Page:
    """Split the API server's answer to a list request. Raises `msgspec.DecodeError` if it is none."""
    page: _Page = _decoder(_Page).decode(text)
    return Page(page.items or (), page.metadata.resource_version, page.metadata.continue_token)


def split_event(line: JsonText) -> WatchEvent:
    """Split one line of a watch. Raises `msgspec.DecodeError` if it is no event."""
    event: _Event = _decoder(_Event).decode(line)
    return WatchEvent(event.type, event.object, _decoder(_Versioned).decode(event.object).metadata.resource_version)
