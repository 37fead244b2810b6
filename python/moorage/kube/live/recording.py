"""What `--record` writes and `moorage replay` reads: one JSON object a line, with a header before each run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from moorage._core import Decision, Resources
from moorage.config import ConfigSource, load_config, parse_config
from moorage.errors import InputError
from moorage.files import RECORDING_MARK, is_live_recording
from moorage.kube.live.logs import log
from moorage.kube.live.mirror import Fault, Mirror, Policy
from moorage.kube.objects import KubeObject, decode, registered_kinds
from moorage.plugins.loading import PluginSource

VERSION = 1


class Header(msgspec.Struct):
    recording: str
    version: int
    scheduler_name: str
    kube_version: str | None
    config: str | None
    plugins: list[str]
    """For the reader to see. Code is never loaded because a recording names it."""


class Recorder:
    """Adds to a file, so that a restart loses nothing. If a write fails, scheduling goes on without it."""

    def __init__(self, path: Path) -> None:
        if path.is_file() and path.stat().st_size and not is_live_recording(path):
            raise InputError("--record would add to a file that is not a recording", file=path)
        try:
            self._file: BinaryIO | None = path.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write the file: {error.strerror}", file=path) from None
        self._unwritten = bytearray()
        self._encode = msgspec.json.Encoder(enc_hook=_plain).encode
        # The group alone tells kinds apart.
        self._types = {model: f"{group}/v1".lstrip("/") for (group, _), model in registered_kinds().items()}

    def begin(self, policy: Policy, config_text: str | None) -> None:
        plugins = [str(each) for each in policy.plugins]
        header = Header("moorage kube", VERSION, policy.scheduler_name, policy.kube_version, config_text, plugins)
        if self._file is not None and self._file.seekable() and self._file.tell():
            self._unwritten += b"\n"  # The last run may have been killed in the middle of a line.
        self._unwritten += self._encode(header) + b"\n"

    def write(self, step: str, value: Any) -> None:
        if isinstance(value, KubeObject):
            kind = {"apiVersion": self._types[type(value)], "kind": value.KIND}
            value = kind | msgspec.to_builtins(value, enc_hook=_plain)
        self._unwritten += self._encode({step: value}) + b"\n"
        if step == "schedule" or len(self._unwritten) > 1 << 20:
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


def replay(
    path: Path,
    config: ConfigSource | None,
    plugins: Sequence[PluginSource],
    full_scan: bool,
    warn: Callable[[str], None],
) -> Iterator[Decision]:
    """The decisions of every run in the file. `config` replaces the recorded one."""
    player = _Player(config, plugins, full_scan, warn)
    for number, line in _lines(path):
        try:
            yield from player.play(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"not a line of a recording: {error}", file=path, line=number) from None
        except InputError as error:
            if error.file is None:
                error.file, error.line = path, number
            raise


def tell(decisions: Iterator[Decision]) -> Iterator[str]:
    """A line for each decision, and the totals."""
    counts: Counter[str] = Counter()
    for each in decisions:
        counts[each.kind] += 1
        if each.kind == "allocation":
            yield f"bind   {each.key} to {each.node}" + (
                f", GPU {', '.join(map(str, each.devices))}" if each.devices else ""
            )
        else:
            yield f"evict  {each.key} from {each.node}: {each.reason}"
    yield f"Binds: {counts['allocation']:,}. Evictions: {counts['release']:,}."


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Without the last line of a run, where that was cut short."""
    with path.open("rb") as file:
        for number, (line, following) in enumerate(pairwise(chain(file, [RECORDING_MARK])), 1):
            may_be_cut = number > 1 and following.startswith(RECORDING_MARK)
            if line.strip() and (not may_be_cut or _is_whole(line)):
                yield number, line


def _is_whole(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    except RecursionError:  # No recorder wrote this, so it is an error to report rather than a line cut short.
        return True
    return True


class Line(msgspec.Struct, forbid_unknown_fields=True):
    """A step of a run. One field is set."""

    listed: dict[str, Any] | None = None
    start: float | None = None
    apply: dict[str, Any] | None = None
    delete: dict[str, Any] | None = None
    refuse: tuple[str, str] | None = None
    schedule: float | None = None


class _Player:
    def __init__(
        self, config: ConfigSource | None, plugins: Sequence[PluginSource], full_scan: bool, warn: Callable[[str], None]
    ) -> None:
        self._policy = Policy(None if config is None else load_config(config), plugins, "", None, full_scan)
        self._own_config = config is None
        self._warn = warn
        self._fault: Fault = lambda _key, error: warn(str(error))
        self._listed: list[KubeObject] = []
        self._mirror: Mirror | None = None

    def play(self, text: bytes) -> list[Decision]:
        if text.startswith(RECORDING_MARK):
            self._begin(msgspec.json.decode(text, type=Header))
            return []
        line = msgspec.json.decode(text, type=Line)
        if line.listed is not None:
            self._listed += filter(None, [decode(line.listed)])
        elif line.start is not None:
            self._mirror = Mirror(self._policy, self._listed, line.start, self._fault)
        elif self._mirror is None:
            raise InputError("a step comes before its run has started")
        elif line.schedule is not None:
            return self._mirror.schedule(line.schedule)[0]
        elif line.refuse is not None:
            self._mirror.refuse(*line.refuse)
        elif thing := decode(line.apply or line.delete or {}):
            (self._mirror.apply if line.apply else self._mirror.delete)(thing)
        return []

    def _begin(self, header: Header) -> None:
        if header.version != VERSION:
            raise InputError(f"this moorage reads version {VERSION}, not {header.version}")
        if header.plugins and not self._policy.plugins:
            self._warn(f"the run used the plugins {header.plugins}; give them with --plugin to get its decisions")
        policy = self._policy._replace(scheduler_name=header.scheduler_name, kube_version=header.kube_version)
        if self._own_config:
            policy = policy._replace(config=parse_config(header.config, allow_code=False) if header.config else None)
        self._policy, self._listed, self._mirror = policy, [], None
