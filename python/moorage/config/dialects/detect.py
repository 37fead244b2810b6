"""Tell which dialect a configuration is in, and hand it to that dialect's reader."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from moorage._util.files import StrPath, read_text
from moorage.config.dialects import helm, kube, native, volcano, yunikorn
from moorage.config.model import Config
from moorage.config.source import Source, Value
from moorage.errors import ConfigError, InputError

MAX_MIB = 8

# A reader looks through all the documents, and returns None if they are not in its dialect.
_READERS: tuple[Callable[[list[Value]], Config | None], ...] = (
    helm.read,
    kube.read,
    yunikorn.read,
    volcano.read,
    native.read,
)


def read_file(path: StrPath, *, skip_unknown: bool = False) -> Config:
    try:
        text = read_text(path, max_mib=MAX_MIB)
    except InputError as error:
        raise ConfigError(error.message, file=error.file, line=error.line) from None
    source = Source(path, allow_code=True, skip_unknown=skip_unknown)
    return _read(source, source.parse(text))


def read_embedded(
    content: str | Mapping[str, Any], *, allow_code: bool, file: StrPath | None, skip_unknown: bool = False
) -> Config:
    source = Source(file, allow_code, lines_before=0 if file is None else None, skip_unknown=skip_unknown)
    if not isinstance(content, str):
        return _read(source, [Value(content, source)])
    if len(content) > MAX_MIB << 20:
        raise ConfigError(f"the configuration is larger than the limit of {MAX_MIB} MiB", file=file)
    return _read(source, source.parse(content))


def _read(source: Source, documents: list[Value]) -> Config:
    objects = list(_unpack_lists(documents))
    if not objects:
        raise source.error("the configuration is empty", None)
    for reader in _READERS:
        if (config := reader(objects)) is not None:
            for warning in source.warnings:
                warnings.warn(warning, stacklevel=4)
            return config
    kinds = ", ".join(sorted({each["kind"].text() or "a document without a kind" for each in objects}))
    raise source.error(
        f"expected one configuration (moorage's own, YuniKorn's queues.yaml, a KubeSchedulerConfiguration, "
        f"volcano-scheduler.conf, or a ConfigMap or Helm values with one of them), "
        f"but found {len(objects)} document(s): {kinds}",
        None,
    )


def _unpack_lists(documents: list[Value]) -> Iterator[Value]:
    for document in documents:
        yield from document["items"].items() if document["kind"].text().endswith("List") else [document]
