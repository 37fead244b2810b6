"""A recording on disk: one file, or a folder of segments that each open by themselves. Either may be gzipped."""

import gzip
import json
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Self, TypeVar

from msgspec import Struct

from moorage._util.files import StrPath, recording_segments
from moorage.errors import ConfigWarning, InputError
from moorage.kube.recording.format import Header, Line, read_lines

_T = TypeVar("_T")


class Recording(Struct, frozen=True):
    """The files of a recording, oldest first. One that is `in_memory` can be sent to another machine."""

    source: str
    files: tuple[str, ...]
    contents: tuple[bytes, ...] = ()

    @classmethod
    def at(cls, path: StrPath) -> Self:
        files = recording_segments(Path(path)) if Path(path).is_dir() else [path]
        return cls(str(path), tuple(map(str, files)))

    def in_memory(self) -> Self:
        return type(self)(self.source, self.files, tuple(Path(file).read_bytes() for file in self.files))

    def read(self, handle: Callable[[Header | Line], _T], warn: Callable[[str], None] | None) -> Iterator[_T]:
        """As `read_lines`. A segment's opening list is left out if it only repeats the end of the segment before."""
        previous, is_repeating = None, False

        def handle_new(line: Header | Line) -> tuple[_T, ...]:
            nonlocal is_repeating
            if isinstance(line, Header):
                is_repeating = line.continues is not None and line.continues == previous
            elif is_repeating and line.start is not None:
                is_repeating = False
                return ()
            return () if is_repeating else (handle(line),)

        for index, file in enumerate(self.files):
            for results in read_lines(self._lines(index, warn), file, handle_new, warn):
                yield from results
            previous = Path(file).name

    def _lines(self, index: int, warn: Callable[[str], None] | None) -> Iterator[bytes]:
        file = self.files[index]
        try:
            with ExitStack() as stack:
                raw = BytesIO(self.contents[index]) if self.contents else stack.enter_context(Path(file).open("rb"))
                for line in stack.enter_context(_text_of(raw)):
                    yield line.encode(errors="surrogateescape")
        except EOFError:
            # A folder's last segment is unfinished for as long as it is being written.
            if file == self.source or index < len(self.files) - 1:
                message = f"{file} was not closed or is cut short, and is read as far as it goes"
                warn(message) if warn else warnings.warn(message, ConfigWarning, stacklevel=1)
        except (gzip.BadGzipFile, zlib.error, UnicodeError) as error:
            raise InputError(f"the file is damaged: {error}", file=file) from None
        except OSError as error:
            raise InputError(f"cannot read the file: {error.strerror}", file=file) from None


def _text_of(raw: IO[bytes]) -> TextIOWrapper:
    is_packed = raw.read(2) == b"\x1f\x8b"
    raw.seek(0)
    data = gzip.GzipFile(fileobj=raw) if is_packed else raw
    encoding = json.detect_encoding(data.read(4))
    data.seek(0)
    return TextIOWrapper(data, encoding, "surrogateescape")
