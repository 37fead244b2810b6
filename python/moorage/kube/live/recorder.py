"""Writes the file or folder of `moorage kube --record`, in the format of `kube.recording.format`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from moorage._util.files import RECORDING_MARK
from moorage.errors import InputError
from moorage.kube.api.objects import KubeObject, encode_mapping, registered_kinds
from moorage.kube.live.logs import log
from moorage.kube.live.segments import Segments
from moorage.kube.recording.format import VERSION, Header, Mode
from moorage.kube.recording.session import ClusterOptions
from moorage.loader.arguments import argument_names

ROTATE_MINUTES = 360.0

_FLUSHED_AFTER = ("schedule", "paused_after", "decided", "stop")


class Recorder:
    """A restart loses nothing. If a write fails, scheduling goes on.

    In a folder, a new segment begins every `rotate_minutes` with all the objects, so the older ones can be deleted.
    """

    def __init__(
        self, path: Path, mode: Mode = "live", rotate_minutes: float = ROTATE_MINUTES, keep_days: float | None = None
    ) -> None:
        self._output = Segments(path, keep_days and 86400 * keep_days) if path.is_dir() else _File(path)
        self._mode, self._rotate_seconds = mode, 60 * rotate_minutes
        self._rotate_at = 0.0
        self._objects: dict[tuple[type[KubeObject], str], KubeObject] = {}
        self._unwritten = bytearray()
        # Decoding ignores the version in `apiVersion`, so every kind is written as v1 of its group.
        self._types = {model: f"{group}/v1".lstrip("/") for (group, _), model in registered_kinds().items()}

    def begin(self, options: ClusterOptions, config_text: str | None) -> None:
        self._flush()
        self._objects.clear()
        plugins, arguments = [str(each) for each in options.plugins], argument_names(options.plugins)
        fields = options.scheduler_name, options.kube_version, config_text, plugins, arguments
        header = self._header = Header("moorage kube", VERSION, *fields, self._mode, options.charge_other_schedulers)
        self._output.start(lambda _previous: [msgspec.json.encode(header) + b"\n"])

    def write(self, step: str, value: Any) -> None:
        if isinstance(self._output, Segments):
            self._follow(step, value)
        self._unwritten += self._line(step, value)
        if step in _FLUSHED_AFTER or len(self._unwritten) > 1 << 20:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._output.close()

    def _follow(self, step: str, value: Any) -> None:
        if step in ("listed", "apply"):
            self._objects[type(value), value.key] = value
        elif step == "delete":
            self._objects.pop((type(value), value.key), None)
        elif step == "start":
            self._rotate_at = value + self._rotate_seconds
        elif step == "schedule" and value >= self._rotate_at:
            self._rotate_at, header, objects = value + self._rotate_seconds, self._header, list(self._objects.values())
            self._flush()
            self._output.start(lambda previous: self._opening(replace(header, continues=previous), objects, value))

    def _opening(self, header: Header, objects: Sequence[KubeObject], now: float) -> Iterator[bytes]:
        yield msgspec.json.encode(header) + b"\n"
        yield from (self._line("listed", each) for each in objects)
        yield self._line("start", now)

    def _line(self, step: str, value: Any) -> bytes:
        if isinstance(value, KubeObject):
            kind = {"apiVersion": self._types[type(value)], "kind": value.KIND}
            value = kind | msgspec.to_builtins(value, enc_hook=encode_mapping)
        return msgspec.json.encode({step: value}) + b"\n"

    def _flush(self) -> None:
        if self._unwritten:
            self._output.write(bytes(self._unwritten))
            self._unwritten.clear()


class _File:
    """One plain file, to which each start adds."""

    def __init__(self, path: Path) -> None:
        try:
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as file:
                    if file.read(len(RECORDING_MARK)) != RECORDING_MARK:
                        raise InputError("--record would add to a file that is not a recording", file=path)
            self._file: BinaryIO | None = path.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write the file: {error.strerror}", file=path) from None

    def start(self, opening: Callable[[str | None], Iterable[bytes]]) -> None:
        # The last run may have been killed in the middle of a line.
        has_earlier = self._file is not None and self._file.seekable() and self._file.tell()
        self.write(b"".join([b"\n" if has_earlier else b"", *opening(None)]))

    def write(self, data: bytes) -> None:
        try:
            while self._file is not None and data:
                data = data[self._file.write(data) :]
        except OSError as error:
            log("error", "the recording has stopped", error=error.strerror)
            self._file = None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
