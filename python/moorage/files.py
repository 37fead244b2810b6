"""Reading and writing users' files."""

from __future__ import annotations

import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from moorage.errors import InputError

StrPath = str | PathLike[str]

RECORDING_MARK = b'{"recording":"moorage kube"'

_GZIP_MAGIC = b"\x1f\x8b"


def read_text(path: StrPath, *, max_mib: int) -> str:
    """The text of a UTF-8 or UTF-16 file, gzipped or not, that is neither empty nor larger than `max_mib`.

    The path `-` is standard input.
    """
    limit = max_mib << 20
    try:
        if path == "-":
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(limit + 1)
        if data.startswith(_GZIP_MAGIC) and len(data) <= limit:
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(limit + 1)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"the gzip file is damaged or cut short: {error}", file=path) from None
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=path) from None
    except ValueError:
        raise InputError(f"{path!r} is not a possible file name") from None
    if len(data) > limit:
        raise InputError(f"the file is larger than the limit of {max_mib} MiB", file=path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("not UTF-8 or UTF-16 text; save the file as UTF-8", file=path, line=line) from None
    if not text.strip():
        raise InputError("the file is empty", file=path)
    return text


def is_live_recording(path: Path) -> bool:
    """Whether `moorage kube --record` wrote the file. A pipe is not looked at, as that would use it up."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(RECORDING_MARK)) == RECORDING_MARK
    return False


@contextmanager
def whole_file(path: StrPath) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` only if the block ends well."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", file=path) from None


def protect_inputs(output: StrPath | None, inputs: Iterable[object]) -> None:
    """Refuse an `output` that is one of the paths among `inputs`."""
    for each in inputs:
        if output is not None and isinstance(each, str | PathLike) and Path(each).resolve() == Path(output).resolve():
            raise InputError("the output would overwrite this input", file=output)
