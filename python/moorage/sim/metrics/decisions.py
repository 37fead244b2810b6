"""The decisions file: one JSON object a line."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from moorage._core import Decision
from moorage._util.files import StrPath, whole_file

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
    """A function that appends decisions to `path`, which is created only if the block does not raise."""
    if path is None:
        yield lambda _decisions: None
        return
    encode = msgspec.json.Encoder().encode_lines
    with whole_file(path) as file:
        yield lambda decisions: file.write(encode(map(_line, decisions)))
