"""Reading users' files."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path

from moorage.errors import InputError

StrPath = str | PathLike[str]


def read_text(path: StrPath, *, max_mib: int) -> str:
    """The text of a UTF-8 or UTF-16 file that is neither empty nor larger than `max_mib`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read((max_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=path) from None
    if len(data) > max_mib << 20:
        raise InputError(f"the file is larger than the limit of {max_mib} MiB", file=path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("not UTF-8 or UTF-16 text; save the file as UTF-8", file=path, line=line) from None
    if not text.strip():
        raise InputError("the file is empty", file=path)
    return text
