"""Builds a cluster's profiles: the default plugins, with the user's replacing them or added after them."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import structs

from moorage.config.dialects.kube import default_plugins
from moorage.config.model import Config, PluginEntry, ProfileConfig
from moorage.config.plugin_names import KUBE_PREFIX, SKIPPED_PREFIX
from moorage.framework.plugin import Plugin
from moorage.kube.api.kinds import Pod
from moorage.kube.api.store import Store
from moorage.kube.api.versions import Change
from moorage.kube.plugins import DEFAULT_PLUGINS
from moorage.kube.plugins.base import KubePlugin
from moorage.loader.arguments import bound_arguments
from moorage.loader.specs import PluginSource, find_plugins, instantiate, missing_kube_plugin, needs_no_class

FIT = "NodeResourcesFit"
BALANCED = "NodeResourcesBalancedAllocation"


@dataclass(frozen=True)
class Profile:
    name: str
    preempt: bool
    exclusive: bool
    filters: Mapping[str, Plugin]
    """The filter plugins in order, by the name of the default plugin that each replaces, or else by its own name."""
    is_planned: bool = False
    """Whether only an exclusive plan starts and evicts its pods."""

    def unchecked(self, pod: Pod) -> tuple[str, ...]:
        """The resources for which a node need not have room."""
        if FIT not in self.filters:
            return tuple(pod.demand.resources)
        return tuple([name for plugin in self._waiving for name in plugin.unchecked_resources(pod)])

    @cached_property
    def _waiving(self) -> list[KubePlugin]:
        """The filters that override `unchecked_resources`."""
        plugins = (each for each in self.filters.values() if isinstance(each, KubePlugin))
        default = KubePlugin.unchecked_resources
        return [each for each in plugins if getattr(each.unchecked_resources, "__func__", None) is not default]


class _ProfileSlot(NamedTuple):
    """A position in a profile. `found` is a plugin class or instance, or None if the user must supply it."""

    name: str
    found: object
    entry: PluginEntry


def build_profiles(
    config: Config, sources: Iterable[PluginSource], store: Store
) -> tuple[Config, list[Plugin], dict[str, Profile]]:
    """The configuration with instances in its profiles, the plugins added to every profile, and profiles by name."""
    old_balance = Change.IMPROVEMENT_IN_BALANCE_SCORED not in store.changes
    listed: Iterable[PluginSource] = [sources] if isinstance(sources, Plugin | type | str | os.PathLike) else sources
    sourced = [(found, bound_arguments(source, found)) for source in listed for found in find_plugins(source)]
    supplied, arguments_of = [found for found, _ in sourced], {id(found): given for found, given in sourced}
    base = () if config.dialect == "kubernetes" else default_plugins(scoring=False)
    slots_by_profile = [_slots((*base, *profile.plugins)) for profile in config.profiles]
    enabled = {slot.name for slots in slots_by_profile for slot in slots if _is_kube_name(slot.entry)}
    replacements = {_slot_name(found): found for found in supplied if _slot_name(found) in enabled}
    configs: list[ProfileConfig] = []
    profiles: dict[str, Profile] = {}
    for profile, slots in zip(config.profiles, slots_by_profile, strict=True):
        entries: list[PluginEntry] = []
        filters: dict[str, Plugin] = {}
        for name, found, entry in slots:
            if _is_kube_name(entry) and name in replacements:
                found, entry = replacements[name], _with_own_weight(replacements[name], entry)
                entry = structs.replace(entry, args={**entry.args, **arguments_of[id(found)]})
            elif needs_no_class(entry.use):
                entries.append(entry)
                continue
            elif found is None:
                raise missing_kube_plugin(name, [*DEFAULT_PLUGINS, *map(_slot_name, supplied)])
            # Each profile sets its plugins up, so two cannot share an instance.
            found = copy.copy(found) if len(slots_by_profile) > 1 else found
            versioned = {"improvement": False} if old_balance and name == BALANCED and isinstance(found, type) else {}
            plugin = _create(found, {**versioned, **entry.args}, store)
            entries.append(structs.replace(entry, use=plugin, args={}, scores=entry.weight != 0))
            filters |= {name: plugin} if entry.filters else {}
        configs.append(structs.replace(profile, plugins=tuple(entries)))
        profiles[profile.name] = Profile(profile.name, profile.preempt, profile.exclusive, filters)
    everywhere = [
        _create(found, given, store) for found, given in sourced if replacements.get(_slot_name(found)) is not found
    ]
    for each in configs:
        if any(getattr(plugin, "exclusive", False) for plugin in (*everywhere, *(it.use for it in each.plugins))):
            profiles[each.name] = replace(profiles[each.name], is_planned=True)
    return structs.replace(config, profiles=tuple(configs)), everywhere, profiles


def has_plans(config: Config, everywhere: Iterable[Plugin]) -> bool:
    """Whether any plugin has a `plan` hook. `config` is as `build_profiles` returns it."""
    plugins = (*everywhere, *(entry.use for profile in config.profiles for entry in profile.plugins))
    return any(getattr(each, "plan", None) for each in plugins)


def _slots(entries: Sequence[PluginEntry]) -> list[_ProfileSlot]:
    """One slot per plugin. A plugin that replaces a default plugin takes over that plugin's slot."""
    slots: list[_ProfileSlot] = []
    for entry in entries:
        given = str(entry.use).removeprefix(KUBE_PREFIX).removeprefix(SKIPPED_PREFIX)
        for found in [DEFAULT_PLUGINS.get(given)] if _is_kube_name(entry) else find_plugins(entry.use):
            name = given if _is_kube_name(entry) else _slot_name(found)
            place = next((i for i, slot in enumerate(slots) if slot.name == name and _is_kube_name(slot.entry)), None)
            if place is None:
                slots.append(_ProfileSlot(name, found, entry))
            else:
                weight = entry.weight
                if weight is None:
                    weight = _with_own_weight(found, slots[place].entry).weight or None
                slots[place] = _ProfileSlot(name, found, structs.replace(entry, weight=weight))
    return slots


def _is_kube_name(entry: PluginEntry) -> bool:
    use = entry.use
    return needs_no_class(use) or (isinstance(use, str) and use.startswith(KUBE_PREFIX) and ".py" not in use)


def _slot_name(found: object) -> str:
    """The name of the default plugin that `found` derives from, or else its own name."""
    kind = found if isinstance(found, type) else type(found)
    inherited = next((name for name, default in DEFAULT_PLUGINS.items() if issubclass(kind, default)), None)
    return inherited or (name if isinstance(name := getattr(found, "name", None), str) else kind.__name__)


def _with_own_weight(found: object, entry: PluginEntry) -> PluginEntry:
    """A replacement for a default plugin inherits the profile's weight, unless it sets its own."""
    default = DEFAULT_PLUGINS.get(_slot_name(found))
    weight = getattr(found, "weight", None)
    return entry if default is None or weight == default.weight else structs.replace(entry, weight=weight)


def _create(found: object, arguments: Mapping[str, Any], store: Store) -> Plugin:
    plugin = found if isinstance(found, Plugin) else instantiate(found, arguments)
    if isinstance(plugin, KubePlugin):
        plugin.store = store
    return plugin
