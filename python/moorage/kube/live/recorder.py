"""Writes the file of `moorage kube --record`, in the format of `kube.recording.format`."""

from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from moorage._core import Resources
from moorage._util.files import is_live_recording
from moorage.errors import InputError
from moorage.kube.api.objects import KubeObject, registered_kinds
from moorage.kube.live.logs import log
from moorage.kube.recording.format import VERSION, Header
from moorage.kube.recording.session import ClusterOptions
from moorage.loader.arguments import argument_names


class Recorder:
    """Appends to the file, so a restart loses nothing. If a write fails, recording stops and scheduling goes on."""

    def __init__(self, path: Path) -> None:
        if path.is_file() and path.stat().st_size and not is_live_recording(path):
            raise InputError("--record would add to a file that is not a recording", file=path)
        try:
            self._file: BinaryIO | None = path.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write the file: {error.strerror}", file=path) from None
        self._unwritten = bytearray()
        self._encode = msgspec.json.Encoder(enc_hook=_plain).encode
        # Decoding ignores the version in `apiVersion`, so every kind is written as v1 of its group.
        self._types = {model: f"{group}/v1".lstrip("/") for (group, _), model in registered_kinds().items()}

    def begin(self, options: ClusterOptions, config_text: str | None) -> None:
        plugins = [str(each) for each in options.plugins]
        header = Header(
            "moorage kube",
            VERSION,
            options.scheduler_name,
            options.kube_version,
            config_text,
            plugins,
            argument_names(options.plugins),
        )
        if self._file is not None and self._file.seekable() and self._file.tell():
            self._unwritten += b"\n"  # The last run may have been killed in the middle of a line.
        self._unwritten += self._encode(header) + b"\n"

    def write(self, step: str, value: Any) -> None:
        if isinstance(value, KubeObject):
            kind = {"apiVersion": self._types[type(value)], "kind": value.KIND}
            value = kind | msgspec.to_builtins(value, enc_hook=_plain)
        self._unwritten += self._encode({step: value}) + b"\n"
        if step in ("schedule", "paused_after") or len(self._unwritten) > 1 << 20:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._file is not None:
            self._file.close()

    def _flush(self) -> None:
        try:
            while self._file is not None and self._unwritten:
                del self._unwritten[: self._file.write(self._unwritten)]
        except OSError as error:
            log("error", "the recording has stopped", error=error.strerror)
            self._file = None
        self._unwritten.clear()


def _plain(value: object) -> object:
    if isinstance(value, Resources):
        return dict(value.items())
    raise TypeError(f"{type(value).__name__} cannot be recorded")
