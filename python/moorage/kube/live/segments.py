"""The folder of `moorage kube --record DIR/`: gzipped segments, which a thread of their own compresses and writes."""

import gzip
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

from moorage.errors import InputError
from moorage.kube.live.logs import log

_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z\.jsonl\.gz")


class Segments:
    """If a write fails, the rest of that segment is lost, and the next segment tries again."""

    def __init__(self, folder: Path, keep_seconds: float | None) -> None:
        try:
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"cannot write in the folder: {error.strerror}", file=folder) from None
        self._folder, self._keep_seconds = folder, keep_seconds
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._file: gzip.GzipFile | None = None
        self._whole: str | None = None
        """The name of the last segment, unless a write to it has failed."""

    def start(self, opening: Callable[[str | None], Iterable[bytes]]) -> None:
        """Begin a segment. `opening` is called in the thread, with the name of the one before if that is whole."""
        self._thread.submit(self._guarded, self._start, opening)

    def write(self, data: bytes) -> None:
        self._thread.submit(self._guarded, self._write, [data])

    def close(self) -> None:
        self._thread.submit(self._guarded, self._close)
        self._thread.shutdown()

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except OSError as error:
            log("error", "the recording has stopped until its next segment", error=error.strerror)
            self._file = self._whole = None

    def _start(self, opening: Callable[[str | None], Iterable[bytes]]) -> None:
        self._guarded(self._close)
        self._guarded(self._prune)
        previous, self._whole = self._whole, f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z.jsonl.gz"
        self._file = gzip.GzipFile(self._folder / self._whole, "xb", compresslevel=6)
        self._write(opening(previous))

    def _write(self, chunks: Iterable[bytes]) -> None:
        if self._file is not None:
            self._file.writelines(chunks)
            self._file.flush()  # What is written so far can then be read, even if the process is killed.

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _prune(self) -> None:
        if self._keep_seconds is not None:
            for path in self._folder.iterdir():
                if _NAME.fullmatch(path.name) and path.stat().st_mtime < time.time() - self._keep_seconds:
                    path.unlink()
