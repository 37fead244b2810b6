"""Configuration: one validated model, and a reader for each dialect."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from moorage._util.files import StrPath
from moorage.config.model import Config, QueueSettings, open_partition
from moorage.config.skipping import SkippingPath
from moorage.errors import ConfigError

__all__ = ["Config", "ConfigSource", "load_config", "parse_config"]

ConfigSource = StrPath | Mapping[str, Any] | Config


def load_config(source: ConfigSource | None = None, *, skip_unknown_plugins: bool = False) -> Config:
    """Read and validate a configuration in any dialect: a path, a mapping, or YAML text of several lines.

    Without one there is one open queue, `root.default`. The configuration may name any plugin, so use `parse_config`
    for one that came inside other data. With `skip_unknown_plugins`, a KubeSchedulerConfiguration goes without its
    extenders, and without the plugins that neither moorage nor the caller has.
    """
    if source is None:
        return Config(partitions=(open_partition(QueueSettings()),))
    if isinstance(source, Config):
        return source
    from moorage.config.dialects.detect import read_embedded, read_file

    if isinstance(source, Mapping) or (isinstance(source, str) and "\n" in source):
        return read_embedded(source, allow_code=True, file=None, skip_unknown=skip_unknown_plugins)
    if not isinstance(source, str | PathLike):
        raise ConfigError(f"a configuration is a path or a mapping, not {type(source).__name__}")
    return read_file(source, skip_unknown=skip_unknown_plugins or isinstance(source, SkippingPath))


def parse_config(source: str | Mapping[str, Any], *, allow_code: bool, file: StrPath | None = None) -> Config:
    """Validate a configuration that is embedded in `file`, as YAML text or a mapping.

    Without `allow_code`, its profiles may name built-in plugins only.
    """
    from moorage.config.dialects.detect import read_embedded

    return read_embedded(source, allow_code=allow_code, file=file)
