"""Profiles, put together from a configuration and the plugins that were passed in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from moorage._core import Ask, Engine, Node
from moorage.config.model import ProfileConfig
from moorage.errors import plugin_fault
from moorage.framework.binding_cycle import GATE_HOOKS, Gate
from moorage.framework.compile import Stage, compile_stage, find_hooks
from moorage.framework.manager import ResourceManager
from moorage.framework.plugin import Context, Plugin, Request
from moorage.loader.specs import PluginSource, load_plugins


@dataclass(frozen=True)
class Pipeline:
    """All that the engine calls. A profile is a name and indexes into `stages`."""

    stages: list[Stage]
    profiles: list[tuple[str, list[int]]]
    states: list[dict[str, Any]]
    twin: Callable[[Any], object] | None
    predicate: Callable[[Ask, Node], str | None] | None
    reserve: Callable[[Sequence[int], Ask, Node], str | None] | None
    unreserve: Callable[[Sequence[str]], None] | None


class Assembler:
    """Builds the pipeline for each configuration. The plugins that were passed in are set up once, and last."""

    def __init__(
        self,
        engine: Engine,
        gate: Gate,
        plugins: Iterable[PluginSource],
        manager: ResourceManager | None,
        seed: int,
        workload: Sequence[Request],
    ) -> None:
        self._context_for = partial(Context, engine, gate, seed=seed, workload=workload)
        self._gate = gate
        predicate = None if manager is None else manager.predicate
        self._predicate = None if getattr(predicate, "__func__", None) is ResourceManager.predicate else predicate
        sources = plugins if isinstance(plugins, Iterable) and not isinstance(plugins, str) else [plugins]
        loaded = [plugin for source in sources for plugin in load_plugins(source)]
        self._everywhere = [self._prepare(plugin, index, None) for index, plugin in enumerate(loaded)]

    def assemble(self, profiles: Sequence[ProfileConfig]) -> Pipeline:
        stages, members = list(self._everywhere), []
        for profile in profiles:
            first = len(stages)
            for entry in profile.plugins:
                for plugin in load_plugins(entry.use, entry.args):
                    stages.append(self._prepare(plugin, len(stages), entry.weight))
            members.append([*range(first, len(stages)), *range(len(self._everywhere))])
        _make_names_unique(stages, members)
        books = any(stage.books for stage in stages)
        self._gate.in_use |= any(stage.hooks.keys() & GATE_HOOKS for stage in stages)
        return Pipeline(
            stages=stages,
            profiles=[(profile.name, indexes) for profile, indexes in zip(profiles, members, strict=True)],
            states=[stage.state for stage in stages if stage.state is not None],
            twin=next((stage.twin for stage in stages if stage.twin), None),
            predicate=self._predicate,
            reserve=partial(self._gate.bookings.reserve, stages) if books else None,
            unreserve=self._gate.unreserve if books or self._gate.bookings else None,
        )

    def _prepare(self, plugin: Plugin, index: int, weight: float | None) -> Stage:
        hooks, context = find_hooks(plugin), self._context_for(index)
        if setup := hooks.pop("setup", None):
            try:
                setup(context)
            except Exception as error:
                raise plugin_fault(plugin.name, "setup", None, None, error) from error
        return replace(compile_stage(plugin, hooks, weight), context=context)


def _make_names_unique(stages: list[Stage], profiles: list[list[int]]) -> None:
    """Number the later ones of a name within a profile, so that scores and faults can tell them apart."""
    for indexes in profiles:
        names = [stages[index].name for index in indexes]
        for place, index in enumerate(indexes):
            if earlier := names[:place].count(names[place]):
                stages[index] = replace(stages[index], name=f"{names[place]}#{earlier + 1}")
