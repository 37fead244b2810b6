"""Removes the containers' logs that `kubectl cluster-info dump` prints between its lists of objects."""

from collections.abc import Iterable, Iterator
from itertools import chain

_START = b"\n==== START logs for container "
_LAST_LINE = b"\nCluster info dumped to standard output"
_MAX_MARKER = 2048


class LogFilter:
    """Replaces each log with as many empty lines, so that errors still give the file's own line numbers.

    It works on bytes, since a log may be in any encoding, and holds no more than a chunk at a time.
    """

    def __init__(self) -> None:
        self.removed = 0
        self._end: bytes | None = None
        """What closes the log that is being removed. kubectl prints it straight after the log's last byte."""

    @property
    def cut_short(self) -> bool:
        """Whether the text so far ends inside a log."""
        return self._end is not None

    def apply(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        rest = b""
        for chunk in chain(filter(None, chunks), [b""]):
            data = rest + chunk
            # A marker that starts near the end may continue in the next chunk, so that part waits for it.
            kept, done = self._filter(data, len(data) - _MAX_MARKER if chunk else len(data))
            rest = data[done:]
            if kept := kept if chunk else kept.replace(_LAST_LINE, b"\n"):
                yield kept

    def _filter(self, data: bytes, limit: int) -> tuple[bytes, int]:
        """Filter up to `limit`, or to the end of a marker that starts before it. Also returns where it stopped."""
        parts, at = [], 0
        while at < limit:
            found = data.find(self._end or _START, at)
            stop = found if 0 <= found < limit else limit
            parts.append(b"\n" * data.count(b"\n", at, stop) if self._end else data[at:stop])
            at = stop
            if stop == limit:
                break
            if self._end:
                at, self._end = at + len(self._end), None
            else:
                title = data[at + 1 : at + _MAX_MARKER].partition(b"\n")[0].rstrip()
                self._end = title.replace(b"START", b"END", 1)
                self.removed += 1
        return b"".join(parts), at
