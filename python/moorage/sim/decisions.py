"""The decisions file: one JSON object a line."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from moorage._core import Decision
from moorage.errors import InputError
from moorage.files import StrPath

VERSION = 1

Recorder = Callable[[Sequence[Decision]], object]


class _Line(msgspec.Struct, omit_defaults=True):
    version: int
    time: float
    kind: str
    key: str | None
    app: str
    node: str | None
    devices: tuple[int, ...]
    termination: str | None = None
    reason: str | None = None


def _line(each: Decision) -> _Line:
    return _Line(
        VERSION, each.time, each.kind, each.key, each.app, each.node, each.devices, each.termination, each.reason
    )


@contextmanager
def recording(path: StrPath | None) -> Iterator[Recorder]:
    """A function that appends decisions to `path`, which appears only if the block ends well."""
    if path is None:
        yield lambda _decisions: None
        return
    encode = msgspec.json.Encoder().encode_lines
    try:
        with _whole_file(Path(path)) as file:
            yield lambda decisions: file.write(encode(map(_line, decisions)))
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", file=path) from None


@contextmanager
def _whole_file(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
