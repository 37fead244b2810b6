"""`moorage replay` of what `moorage kube --record` wrote."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from moorage._core import Decision
from moorage.config import ConfigSource, load_config, parse_config
from moorage.errors import InputError
from moorage.kube.api.objects import KubeObject, decode
from moorage.kube.recording.format import Header, Line, read_lines
from moorage.kube.recording.session import ClusterOptions, ClusterSession, OnFault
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
    with path.open("rb") as file:
        for decisions in read_lines(file, path, player.play, warn):
            yield from decisions


class _Player:
    def __init__(
        self, config: ConfigSource | None, plugins: Sequence[PluginSource], full_scan: bool, warn: Callable[[str], None]
    ) -> None:
        self._options = ClusterOptions(None if config is None else load_config(config), plugins, "", None, full_scan)
        self._uses_recorded_config = config is None
        self._warn = warn
        self._on_fault: OnFault = lambda _key, error: warn(str(error))
        self._listed: list[KubeObject] = []
        self._session: ClusterSession | None = None

    def play(self, line: Header | Line) -> list[Decision]:
        if isinstance(line, Header):
            self._begin(line)
        elif line.listed is not None:
            self._listed += filter(None, [decode(line.listed)])
        elif line.start is not None:
            self._session = ClusterSession(self._options, self._listed, line.start, self._on_fault, None)
        elif self._session is None:
            raise InputError("a step comes before its run has started")
        elif line.schedule is not None:
            return self._session.schedule(line.schedule)[0]
        elif line.refuse is not None:
            self._session.refuse(*line.refuse)
        elif decoded := decode(line.apply or line.delete or {}):
            (self._session.apply if line.apply else self._session.delete)(decoded)
        return []

    def _begin(self, header: Header) -> None:
        if header.plugins and not self._options.plugins:
            self._warn(f"the run used the plugins {header.plugins}; give them with --plugin to get its decisions")
        options = self._options._replace(scheduler_name=header.scheduler_name, kube_version=header.kube_version)
        if self._uses_recorded_config:
            options = options._replace(config=parse_config(header.config, allow_code=False) if header.config else None)
        self._options, self._listed, self._session = options, [], None
