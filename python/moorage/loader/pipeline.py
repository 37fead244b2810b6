"""Profiles, put together from a configuration and the plugins that were passed in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from moorage._core import Ask, Engine, Node
from moorage.config.model import PluginEntry, ProfileConfig
from moorage.errors import plugin_fault
from moorage.framework.binding_cycle import BINDING_HOOKS, BindingCycle
from moorage.framework.compile import CompiledPlugin, Hook, compile_plugin, find_hooks
from moorage.framework.manager import ResourceManager
from moorage.framework.plugin import Context, Plugin, Request
from moorage.loader.specs import PluginSource, load_plugins


@dataclass(frozen=True)
class Pipeline:
    """Everything that the engine calls in Python. A profile is a name and indexes into `plugins`."""

    plugins: list[CompiledPlugin]
    profiles: list[tuple[str, list[int]]]
    states: list[dict[str, Any]]
    signature_key: Callable[[Any], object] | None
    predicate: Callable[[Ask, Node], str | None] | None
    reserve: Callable[[Sequence[int], Ask, Node], str | None] | None
    unreserve: Callable[[Sequence[str]], None] | None

    @property
    def needs_index(self) -> bool:
        return any(plugin.needs_index for plugin in self.plugins)


class PluginObserver(Protocol):
    """How `moorage check` watches the plugins that were passed in, without changing the instances."""

    def instrument(self, plugin: Plugin, hooks: dict[str, Hook]) -> tuple[dict[str, Hook], Callable[..., Context]]:
        """The hooks to call in place of the plugin's own, and the constructor of its context."""


class PipelineBuilder:
    """Builds the pipeline for each configuration. Plugins that were passed in are set up once and end each profile."""

    def __init__(
        self,
        engine: Engine,
        binding_cycle: BindingCycle,
        plugins: Iterable[PluginSource],
        manager: ResourceManager | None,
        seed: int,
        workload: Sequence[Request],
        observer: PluginObserver | None,
    ) -> None:
        self._engine, self._binding_cycle, self._seed, self.workload = engine, binding_cycle, seed, workload
        predicate = None if manager is None else manager.predicate
        self._predicate = None if getattr(predicate, "__func__", None) is ResourceManager.predicate else predicate
        sources = plugins if isinstance(plugins, Iterable) and not isinstance(plugins, str) else [plugins]
        loaded = [plugin for source in sources for plugin in load_plugins(source)]
        self._in_every_profile = [self._set_up(it, i, PluginEntry(use=it), observer) for i, it in enumerate(loaded)]

    def build(self, profiles: Sequence[ProfileConfig]) -> Pipeline:
        plugins, members = list(self._in_every_profile), []
        for profile in profiles:
            first = len(plugins)
            for entry in profile.plugins:
                for plugin in load_plugins(entry.use, entry.args):
                    plugins.append(self._set_up(plugin, len(plugins), entry, None))
            members.append([*range(first, len(plugins)), *range(len(self._in_every_profile))])
        _make_names_unique(plugins, members)
        has_reserve_hooks = any(plugin.has_reserve_hooks for plugin in plugins)
        cycle = self._binding_cycle
        cycle.in_use |= any(plugin.hooks.keys() & BINDING_HOOKS for plugin in plugins)
        return Pipeline(
            plugins=plugins,
            profiles=[(profile.name, indexes) for profile, indexes in zip(profiles, members, strict=True)],
            states=[plugin.state for plugin in plugins if plugin.state is not None],
            signature_key=next((plugin.signature_key for plugin in plugins if plugin.signature_key), None),
            predicate=self._predicate,
            reserve=partial(cycle.reserved_plugins.reserve, plugins) if has_reserve_hooks else None,
            unreserve=cycle.unreserve if has_reserve_hooks or cycle.reserved_plugins else None,
        )

    def _set_up(
        self, plugin: Plugin, index: int, entry: PluginEntry, observer: PluginObserver | None
    ) -> CompiledPlugin:
        hooks = find_hooks(plugin)
        hooks, make_context = observer.instrument(plugin, hooks) if observer else (hooks, Context)
        context = make_context(self._engine, self._binding_cycle, index, self._seed, self.workload)
        if setup := hooks.pop("setup", None):
            try:
                setup(context)
            except Exception as error:
                raise plugin_fault(plugin.name, "setup", None, None, error) from error
        compiled = compile_plugin(plugin, hooks, entry.weight, filters=entry.filters, scores=entry.scores is not False)
        return replace(compiled, context=context)


def _make_names_unique(plugins: list[CompiledPlugin], profiles: list[list[int]]) -> None:
    """Add #2, #3 and so on to a name that repeats in a profile, so that scores and faults can tell them apart."""
    for indexes in profiles:
        names = [plugins[index].name for index in indexes]
        for place, index in enumerate(indexes):
            if earlier := names[:place].count(names[place]):
                plugins[index] = replace(plugins[index], name=f"{names[place]}#{earlier + 1}")
