"""New instances of plugins and schedulers, so that no two runs share state."""

import copy
import os
from collections.abc import Callable, Iterable
from typing import Any

from moorage.framework.kernel import KernelPlugin
from moorage.framework.plugin import Plugin
from moorage.loader.pipeline import PluginObserver
from moorage.loader.specs import PluginSource, load_plugins
from moorage.scheduler import Scheduler

PluginRecipe = PluginSource | Callable[[], Plugin]
"""What `Scheduler` takes as a plugin, or a function that returns one. An instance is copied."""


class ObservedScheduler(Scheduler):
    def __init__(self, observer: PluginObserver | None, *arguments: Any, **options: Any) -> None:
        self._observer = observer
        super().__init__(*arguments, **options)


def fresh_plugins(recipes: Iterable[PluginRecipe]) -> list[Plugin]:
    return [plugin for recipe in recipes for plugin in load_plugins(_source(recipe))]


def _source(recipe: PluginRecipe) -> PluginSource:
    if isinstance(recipe, Plugin):
        # A kernel never changes, and cannot be copied.
        shared = {id(recipe.kernel): recipe.kernel} if isinstance(recipe, KernelPlugin) else {}
        return copy.deepcopy(recipe, shared)
    return recipe if isinstance(recipe, type | str | os.PathLike) or not callable(recipe) else recipe()
