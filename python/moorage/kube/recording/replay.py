"""`moorage replay` of what `moorage kube --record` wrote."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

import msgspec

from moorage._core import Decision
from moorage._util.files import RECORDING_MARK
from moorage.config import ConfigSource, load_config, parse_config
from moorage.errors import InputError
from moorage.kube.api.objects import KubeObject, decode
from moorage.kube.recording.format import Header, Line, read_header
from moorage.kube.recording.session import Fault, Mirror, Policy
from moorage.loader.specs import PluginSource


def replay(
    path: Path,
    config: ConfigSource | None,
    plugins: Sequence[PluginSource],
    full_scan: bool,
    warn: Callable[[str], None],
) -> Iterator[Decision]:
    """The decisions of every run in the file. `config` replaces the recorded one."""
    player = _Player(config, plugins, full_scan, warn)
    for number, line in _lines(path, warn):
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


def _lines(path: Path, warn: Callable[[str], None]) -> Iterator[tuple[int, bytes]]:
    """Without the last line of a run, where that was cut short."""
    with path.open("rb") as file:
        for number, (line, following) in enumerate(pairwise(chain(file, [RECORDING_MARK])), 1):
            may_be_cut = number > 1 and following.startswith(RECORDING_MARK)
            if not line.strip():
                continue
            if may_be_cut and not _is_whole(line):
                warn(f"{path}, line {number}: the last line of a run is cut short, and is skipped")
            else:
                yield number, line


def _is_whole(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    except RecursionError:  # No recorder wrote this, so it is an error to report rather than a line cut short.
        return True
    return True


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
            self._begin(read_header(text))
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
        if header.plugins and not self._policy.plugins:
            self._warn(f"the run used the plugins {header.plugins}; give them with --plugin to get its decisions")
        policy = self._policy._replace(scheduler_name=header.scheduler_name, kube_version=header.kube_version)
        if self._own_config:
            policy = policy._replace(config=parse_config(header.config, allow_code=False) if header.config else None)
        self._policy, self._listed, self._mirror = policy, [], None
