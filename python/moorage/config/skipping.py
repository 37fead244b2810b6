"""Going on without the plugins and extenders of a KubeSchedulerConfiguration that moorage does not have."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from moorage._util.files import StrPath
from moorage.config.model import Config
from moorage.config.plugin_names import SKIPPED_PREFIX

SKIP_ADVICE = "or, except for a live scheduler, go on without it with --skip-unknown-plugins"


@dataclass(frozen=True)
class SkippingPath(os.PathLike[str]):
    """A file to load with `skip_unknown_plugins`. It goes wherever a configuration's path does."""

    path: StrPath

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__


def skipped_note(config: Config) -> Iterator[str]:
    """A sentence that names what was skipped, if anything was."""
    uses = (entry.use for profile in config.profiles for entry in profile.plugins)
    skipped = (use for use in uses if isinstance(use, str) and use.startswith(SKIPPED_PREFIX))
    if names := dict.fromkeys(use.removeprefix(SKIPPED_PREFIX) for use in skipped):
        yield f"Skipped what moorage does not have, so the real scheduler may decide otherwise: {', '.join(names)}."
