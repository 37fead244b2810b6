"""The folder of `moorage kube --record DIR/`: gzipped segments, which a thread of their own compresses and writes."""

import gzip
import re
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryFile
from threading import Thread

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
        self._file: gzip.GzipFile | None = None
        self._whole: str | None = None
        """The name of the last segment, unless a write to it has failed."""
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="recorder", daemon=True)
        self._thread.start()

    def start(self, opening: Callable[[str | None], Iterable[bytes]]) -> None:
        """Begin a segment. `opening` is called in the thread, with the name of the one before if that is whole."""
        for work in (self._close, self._prune, partial(self._open, opening)):
            self._work.put(work)

    def write(self, data: bytes) -> None:
        self._work.put(partial(self._write, [data]))

    def close(self) -> None:
        self._work.put(self._close)
        self._work.put(None)
        self._thread.join()

    def _serve(self) -> None:
        for work in iter(self._work.get, None):
            try:
                work()
            except OSError as error:
                log("error", "the recording has stopped until its next segment", error=error.strerror)
                self._file = self._whole = None

    def _open(self, opening: Callable[[str | None], Iterable[bytes]]) -> None:
        previous, self._whole = self._whole, f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z.jsonl.gz"
        self._file = gzip.GzipFile(self._folder / self._whole, "xb", compresslevel=6)
        self._write(opening(previous))

    def _write(self, chunks: Iterable[bytes]) -> None:
        if self._file is not None:
            self._file.writelines(chunks)
            if self._work.empty():
                self._file.flush()  # What is written so far can then be read, even if the process is killed.

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _prune(self) -> None:
        if self._keep_seconds is not None:
            for path in self._folder.iterdir():
                if _NAME.fullmatch(path.name) and path.stat().st_mtime < time.time() - self._keep_seconds:
                    path.unlink(missing_ok=True)
