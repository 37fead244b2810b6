"""What `kubectl get` prints, or a folder of manifests, read into objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from moorage.config import ConfigSource
from moorage.documents import Lines, parse_documents
from moorage.errors import InputError
from moorage.files import StrPath, read_text
from moorage.kube.cluster import Cluster
from moorage.kube.kinds import Pod
from moorage.kube.objects import FieldError, KubeObject, decode
from moorage.plugins.loading import PluginSource

MAX_MIB = 1024

ObjectSource = StrPath | Mapping[str, Any] | KubeObject
Objects = ObjectSource | Iterable[ObjectSource]
"""Files, folders, `-` for standard input, parsed objects and lists of objects: one, or several."""

_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
# Finding a line parses the text again, far more slowly.
_MAX_CHARACTERS_FOR_LINES = 4 << 20

_Keys = tuple[str | int, ...]


def load_cluster(
    objects: Objects, config: ConfigSource | None = None, plugins: Iterable[PluginSource] = (), **options: Any
) -> Cluster:
    """A cluster of these objects, just after the latest moment that they mention. The rest is as for `Cluster`."""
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
    """The objects of known kinds, in their order."""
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
        if path.suffix.lower() in _SUFFIXES and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"the folder holds no file that ends in {', '.join(_SUFFIXES)}", file=source)
    return files


def _read_file(file: StrPath) -> list[KubeObject]:
    text = ""
    try:
        text = read_text(file, max_mib=MAX_MIB)
        if not (documents := parse_documents(text, file)):
            raise InputError("the file is empty but for comments")
        return list(_decode_all(documents, ()))
    except InputError as error:
        error.file = "standard input" if file == "-" else file
        if isinstance(error, FieldError) and len(text) <= _MAX_CHARACTERS_FOR_LINES:
            error.line = Lines(text).of(error.keys)
        raise


def _decode_all(data: Any, keys: _Keys, implied: Mapping[str, Any] | None = None) -> Iterator[KubeObject]:
    """`implied` is what the items of a typed list, such as a PodList, leave out."""
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _decode_all(item, (*keys, index), implied)
    elif not isinstance(data, Mapping):
        advice = "; run kubectl get with -o json or -o yaml" if len(keys) == 1 else ""
        raise FieldError(f"expected a Kubernetes object, but found {data!r:.60}{advice}", keys)
    elif isinstance(kind := data.get("kind"), str) and kind.endswith("List") and "items" in data:
        implied = None if kind == "List" else {"kind": kind.removesuffix("List"), "apiVersion": data.get("apiVersion")}
        yield from _decode_all(data["items"] or [], (*keys, "items"), implied)
    else:
        try:
            found = decode({**implied, **data} if implied else data)
        except FieldError as error:
            error.keys = (*keys, *error.keys)
            raise
        if found is not None:
            yield found
