"""What `kubectl get` prints, or a folder of manifests, read into objects."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from moorage._util.documents import Lines, is_json, parse_documents
from moorage._util.files import StrPath, as_text, read_chunks
from moorage._util.memory import collector_paused
from moorage.config import ConfigSource
from moorage.errors import InputError
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import FieldError, KubeObject, decode
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.cluster.large_json import Implied, LargeJson, implied_by, is_list
from moorage.loader.specs import PluginSource

MAX_MIB = 4096

ObjectSource = StrPath | Mapping[str, Any] | KubeObject
Objects = ObjectSource | Iterable[ObjectSource]
"""Files, folders, `-` for standard input, parsed objects and lists of objects: one, or several."""

_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
# From this size on JSON is read object by object, and errors in YAML get no line number, which takes a second parse.
_LARGE = 4 << 20
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?(?=\s*\{\s*")')

_Keys = tuple[str | int, ...]


@collector_paused()
def load_cluster(
    objects: Objects, config: ConfigSource | None = None, plugins: Iterable[PluginSource] = (), **options: Any
) -> Cluster:
    """A cluster of these objects, with its clock just after their latest timestamp. See `Cluster` for the options."""
    found = read_objects(objects)
    pods = [each for each in found if isinstance(each, Pod)]
    cluster = Cluster(config, plugins, workload=[pod.demand for pod in pods if not pod.finished], **options)
    times = chain([pod.metadata.creation_timestamp for pod in pods], [pod.status.start_time for pod in pods])
    latest = max(filter(None, times), default=None)
    cluster.scheduler.advance(max(latest.timestamp() if latest else 0, 0) + 1)
    cluster.apply_all(found)
    return cluster


def as_sources(objects: Objects) -> list[ObjectSource]:
    """One source or several, with each folder replaced by its files."""
    sources = [objects] if isinstance(objects, str | os.PathLike | Mapping | KubeObject) else objects
    return [
        each for source in sources for each in (_files(source) if isinstance(source, str | os.PathLike) else [source])
    ]


@collector_paused()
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
        with closing(read_chunks(file, _LARGE, max_mib=MAX_MIB)) as chunks:
            first = next(chunks, b"")
            start = _JSON_OBJECT.match(first) if len(first) == _LARGE else None
            if start and is_json(first[start.end() :], file):
                rest = chain([first[start.end() :]], chunks)
                return LargeJson(rest, lambda data, implied: _decode_all(data, (), implied)).read()
            text = as_text(b"".join([first, *chunks]), file)
        if not (documents := parse_documents(text, file)):
            raise InputError("the file is empty but for comments")
        return list(_decode_all(documents, ()))
    except InputError as error:
        error.file = "standard input" if file == "-" else file
        if isinstance(error, FieldError) and 0 < len(text) <= _LARGE:
            error.line = Lines(text).of(error.keys)
        raise


def _decode_all(data: Any, keys: _Keys, implied: Implied = None) -> Iterator[KubeObject]:
    """Decode nested lists of objects."""
    if isinstance(data, list | Iterator):
        for index, item in enumerate(data):
            if type(item) is not dict or "items" in item:
                yield from _decode_all(item, (*keys, index), implied)
            elif (found := _decode_one(item, (*keys, index), implied)) is not None:
                yield found
    elif not isinstance(data, Mapping):
        advice = "; run kubectl get with -o json or -o yaml" if len(keys) == 1 else ""
        raise FieldError(f"expected a Kubernetes object, but found {data!r:.60}{advice}", keys)
    elif is_list(data.get("kind")) and "items" in data:
        yield from _decode_all(data["items"] or [], (*keys, "items"), implied_by(data))
    elif (found := _decode_one(data, keys, implied)) is not None:
        yield found


def _decode_one(data: Mapping[str, Any], keys: _Keys, implied: Implied) -> KubeObject | None:
    try:
        return decode({**implied, **data} if implied else data)
    except FieldError as error:
        error.keys = (*keys, *error.keys)
        raise
