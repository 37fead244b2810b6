"""What `kubectl get` prints, or a folder of manifests, read into objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from moorage._util.documents import Lines, parse_documents, parse_json
from moorage._util.files import StrPath, as_text, read_bytes
from moorage.config import ConfigSource
from moorage.errors import InputError
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import FieldError, KubeObject, decode
from moorage.kube.cluster.cluster import Cluster
from moorage.loader.specs import PluginSource

MAX_MIB = 4096

ObjectSource = StrPath | Mapping[str, Any] | KubeObject
Objects = ObjectSource | Iterable[ObjectSource]
"""Files, folders, `-` for standard input, parsed objects and lists of objects: one, or several."""

_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
# Above this size a JSON list is parsed item by item, and errors get no line number, which takes a second parse.
_LARGE = 4 << 20

_Keys = tuple[str | int, ...]


class _JsonList(msgspec.Struct, rename="camel"):
    kind: str
    items: list[msgspec.Raw]
    api_version: Any = None


def load_cluster(
    objects: Objects, config: ConfigSource | None = None, plugins: Iterable[PluginSource] = (), **options: Any
) -> Cluster:
    """A cluster of these objects, with its clock just after their latest timestamp. See `Cluster` for the options."""
    found = read_objects(objects)
    pods = [each for each in found if isinstance(each, Pod)]
    cluster = Cluster(config, plugins, workload=[pod.demand for pod in pods if not pod.finished], **options)
    times = (time for pod in pods for time in (pod.metadata.creation_timestamp, pod.status.start_time) if time)
    cluster.scheduler.advance(max(max((time.timestamp() for time in times), default=0), 0) + 1)
    cluster.apply_all(found)
    return cluster


def as_sources(objects: Objects) -> list[ObjectSource]:
    """One source or several, with each folder replaced by its files."""
    sources = [objects] if isinstance(objects, str | os.PathLike | Mapping | KubeObject) else objects
    return [
        each for source in sources for each in (_files(source) if isinstance(source, str | os.PathLike) else [source])
    ]


def read_objects(objects: Objects) -> list[KubeObject]:
    """The objects of known kinds, in input order."""
    found: list[KubeObject] = []
    for source in as_sources(objects):
        if isinstance(source, KubeObject):
            found.append(source)
        elif isinstance(source, str | os.PathLike):
            found += _read_file(source)
        else:
            found += _decode_all(source, ())
    return found


def _files(source: StrPath) -> list[ObjectSource]:
    if source == "-" or not (folder := Path(source)).is_dir():
        return [source]
    files: list[ObjectSource] = [
        path
        for path in sorted(folder.rglob("*"))
        if path.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"the folder holds no file that ends in {', '.join(_SUFFIXES)}", file=source)
    return files


def _read_file(file: StrPath) -> list[KubeObject]:
    text = ""
    try:
        data = read_bytes(file, max_mib=MAX_MIB)
        if len(data) > _LARGE and (listed := _lazy_list(data, file)):
            return list(_decode_all(listed, (0,)))
        text = as_text(data, file)
        del data
        if not (documents := parse_documents(text, file)):
            raise InputError("the file is empty but for comments")
        return list(_decode_all(documents, ()))
    except InputError as error:
        error.file = "standard input" if file == "-" else file
        if isinstance(error, FieldError) and 0 < len(text) <= _LARGE:
            error.line = Lines(text).of(error.keys)
        raise


def _lazy_list(data: bytes, file: StrPath) -> dict[str, Any] | None:
    """Read a JSON list with its items unparsed, since parsing all at once takes several times the file's size."""

    def parse(item: msgspec.Raw) -> Any:
        try:
            return parse_json(as_text(bytes(item), file))[0]
        except InputError as error:
            error.line = None  # The line number would be relative to the item.
            raise

    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        listed = msgspec.json.decode(data, type=_JsonList)
        if _is_list(listed.kind):
            return {"kind": listed.kind, "apiVersion": listed.api_version, "items": map(parse, listed.items)}
    return None


def _is_list(kind: str) -> bool:
    return kind.endswith("List") or kind.lower() == "list"


def _decode_all(data: Any, keys: _Keys, implied: Mapping[str, Any] | None = None) -> Iterator[KubeObject]:
    """Decode nested lists of objects. `implied` has the kind and version that items of a typed list (PodList) omit."""
    if isinstance(data, list | Iterator):
        for index, item in enumerate(data):
            yield from _decode_all(item, (*keys, index), implied)
    elif not isinstance(data, Mapping):
        advice = "; run kubectl get with -o json or -o yaml" if len(keys) == 1 else ""
        raise FieldError(f"expected a Kubernetes object, but found {data!r:.60}{advice}", keys)
    elif isinstance(kind := data.get("kind"), str) and _is_list(kind) and "items" in data:
        implied = {"kind": each, "apiVersion": data.get("apiVersion")} if (each := kind[: -len("List")]) else None
        yield from _decode_all(data["items"] or [], (*keys, "items"), implied)
    else:
        try:
            found = decode({**implied, **data} if implied else data)
        except FieldError as error:
            error.keys = (*keys, *error.keys)
            raise
        if found is not None:
            yield found
