"""The plugins of a run: loading them with their arguments."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from msgspec.structs import replace

from moorage.config.model import Config
from moorage.framework.plugin import Plugin
from moorage.loader.arguments import check_taken, parameters
from moorage.loader.specs import PluginSource, find_plugins, instantiate, load_plugins, needs_no_class


def plugin_name(plugin: PluginSource) -> str:
    """A plugin as the user gave it."""
    if isinstance(plugin, str | PathLike):
        return str(plugin)
    return plugin.__name__ if isinstance(plugin, type) else type(plugin).__name__


def is_exclusive(plugins: Sequence[Plugin]) -> bool:
    """Whether only plans start and evict work."""
    return any(getattr(plugin, "exclusive", False) for plugin in plugins)


def load_with_arguments(sources: Iterable[PluginSource], arguments: Mapping[str, Any]) -> list[Plugin]:
    """The plugins of `sources`, each created with those of the arguments that it takes."""
    classes = [each for source in sources for each in find_plugins(source)]
    taken = [parameters(each, arguments) if arguments else [] for each in classes]
    check_taken(arguments, [name for names in taken for name in names])
    return [
        instantiate(each, {name: value for name, value in arguments.items() if name in names})
        for each, names in zip(classes, taken, strict=True)
    ]


def load_configured(config: Config) -> tuple[Config, list[Plugin]]:
    """The configuration with instances in place of its plugins' names, and those instances."""
    profiles, loaded = [], []
    for profile in config.profiles:
        pairs = [(entry, plugin) for entry in profile.plugins for plugin in load_plugins(entry.use, entry.args)]
        entries = [replace(entry, use=it, args={}) for entry, it in pairs]
        entries += [entry for entry in profile.plugins if needs_no_class(entry.use)]  # The run's notes name these.
        profiles.append(replace(profile, plugins=tuple(entries)))
        loaded += [plugin for _, plugin in pairs]
    return replace(config, profiles=tuple(profiles)), loaded
