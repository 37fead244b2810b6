"""A configuration's profiles as plugins for one cluster: the defaults, and the user's in their place or after them."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import structs

from moorage._core import Ask
from moorage.config.dialects.kube import default_plugins
from moorage.config.model import KUBE_PREFIX, Config, PluginEntry, ProfileConfig
from moorage.errors import InputError, PluginLoadError, suggestion
from moorage.framework.kernel import KernelPlugin
from moorage.framework.plugin import SKIP, Plugin, Skip
from moorage.kube.api.kinds import Pod
from moorage.kube.api.store import Store
from moorage.kube.plugins import DEFAULT_PLUGINS
from moorage.kube.plugins.base import KubePlugin
from moorage.loader.specs import PluginSource, find_plugins, instantiate

FIT = "NodeResourcesFit"
BALANCED = "NodeResourcesBalancedAllocation"

_VERSION = re.compile(r"v?1\.([0-9]{1,3})(?:[.+-].*)?")
_FIRST_TO_SCORE_IMPROVEMENT = 36


@dataclass(frozen=True)
class Profile:
    name: str
    preempt: bool
    exclusive: bool
    filters: Mapping[str, Plugin]
    """In their order, by the name of the default plugin that each stands for, or else by its own."""

    def unchecked(self, pod: Pod) -> tuple[str, ...]:
        """The resources for which a node need not have room."""
        if FIT not in self.filters:
            return tuple(pod.demand.resources)
        plugins = (each for each in self.filters.values() if isinstance(each, KubePlugin))
        return tuple(name for plugin in plugins for name in plugin.unchecked_resources(pod))


class _Seat(NamedTuple):
    """A place in a profile. `found` is a class or an instance; None until the user supplies the plugin."""

    role: str
    found: object
    entry: PluginEntry


def build_profiles(
    config: Config, sources: Iterable[PluginSource], store: Store, kube_version: str | None
) -> tuple[Config, list[Plugin], dict[str, Profile]]:
    """The configuration with instances in its profiles, the plugins that join them all, and the profiles by name."""
    old_balance = kube_version is not None and _minor(kube_version) < _FIRST_TO_SCORE_IMPROVEMENT
    listed: Iterable[PluginSource] = [sources] if isinstance(sources, Plugin | type | str | os.PathLike) else sources
    supplied = [found for source in listed for found in find_plugins(source)]
    base = () if config.dialect == "kubernetes" else default_plugins(scoring=False)
    seating = [_seats((*base, *profile.plugins)) for profile in config.profiles]
    roles = {seat.role for seats in seating for seat in seats if _is_named(seat.entry)}
    stand_ins = {_role(found): found for found in supplied if _role(found) in roles}
    configs: list[ProfileConfig] = []
    profiles: dict[str, Profile] = {}
    for profile, seats in zip(config.profiles, seating, strict=True):
        entries: list[PluginEntry] = []
        filters: dict[str, Plugin] = {}
        for role, found, entry in seats:
            if _is_named(entry) and role in stand_ins:
                found, entry = stand_ins[role], _with_own_weight(stand_ins[role], entry)
            elif found is None:
                raise _missing(role, [*DEFAULT_PLUGINS, *map(_role, supplied)])
            # Each profile sets its plugins up, so two cannot share an instance.
            found = copy.copy(found) if len(seating) > 1 else found
            versioned = {"improvement": False} if old_balance and role == BALANCED and isinstance(found, type) else {}
            plugin = _switch_off(_create(found, {**versioned, **entry.args}, store), entry)
            entries.append(PluginEntry(use=plugin, weight=entry.weight))
            filters |= {role: plugin} if entry.filters else {}
        configs.append(structs.replace(profile, plugins=tuple(entries)))
        profiles[profile.name] = Profile(profile.name, profile.preempt, profile.exclusive, filters)
    everywhere = [_create(found, {}, store) for found in supplied if stand_ins.get(_role(found)) is not found]
    return structs.replace(config, profiles=tuple(configs)), everywhere, profiles


def find_without_pods(name: str) -> list[object]:
    """A default plugin, for a scheduler whose asks are not pods: only the scores over resources have a meaning."""
    if name not in DEFAULT_PLUGINS:
        raise _missing(name, DEFAULT_PLUGINS)
    return [DEFAULT_PLUGINS[name]] if issubclass(DEFAULT_PLUGINS[name], KernelPlugin) else []


def _seats(entries: Sequence[PluginEntry]) -> list[_Seat]:
    """A plugin that stands for a default one takes over its seat."""
    seats: list[_Seat] = []
    for entry in entries:
        name = str(entry.use).removeprefix(KUBE_PREFIX)
        for found in [DEFAULT_PLUGINS.get(name)] if _is_named(entry) else find_plugins(entry.use):
            role = name if _is_named(entry) else _role(found)
            place = next((i for i, seat in enumerate(seats) if seat.role == role and _is_named(seat.entry)), None)
            if place is None:
                seats.append(_Seat(role, found, entry))
            else:
                weight = entry.weight
                if weight is None:
                    weight = _with_own_weight(found, seats[place].entry).weight or None
                seats[place] = _Seat(role, found, structs.replace(entry, weight=weight))
    return seats


def _is_named(entry: PluginEntry) -> bool:
    return isinstance(entry.use, str) and entry.use.startswith(KUBE_PREFIX) and ".py" not in entry.use


def _role(found: object) -> str:
    """The name of the default plugin that it derives from, or else its own."""
    kind = found if isinstance(found, type) else type(found)
    inherited = next((name for name, default in DEFAULT_PLUGINS.items() if issubclass(kind, default)), None)
    return inherited or (name if isinstance(name := getattr(found, "name", None), str) else kind.__name__)


def _with_own_weight(found: object, entry: PluginEntry) -> PluginEntry:
    """A stand-in for a default plugin inherits the profile's weight, unless it states one."""
    default = DEFAULT_PLUGINS.get(_role(found))
    weight = getattr(found, "weight", None)
    return entry if default is None or weight == default.weight else structs.replace(entry, weight=weight)


def _create(found: object, arguments: Mapping[str, Any], store: Store) -> Plugin:
    plugin = found if isinstance(found, Plugin) else instantiate(found, arguments)
    if isinstance(plugin, KubePlugin):
        plugin.store = store
    return plugin


def _switch_off(plugin: Plugin, entry: PluginEntry) -> Plugin:
    if not entry.filters and any(hasattr(plugin, hook) for hook in ("pre_filter", "filter", "filter_domain")):
        vars(plugin)["pre_filter"] = _skip
    if entry.weight == 0 and any(hasattr(plugin, hook) for hook in ("score", "score_batch", "score_domains")):
        vars(plugin)["pre_score"] = _skip
    return plugin


def _skip(ask: Ask) -> Skip:
    return SKIP


def _missing(name: str, known: Iterable[str]) -> PluginLoadError:
    hint = suggestion(name, known) or "; supply a plugin of that name with --plugin, or remove it"
    return PluginLoadError(f"the configuration enables the plugin {name!r}, which moorage does not have{hint}")


def _minor(kube_version: str) -> int:
    if not (found := _VERSION.fullmatch(kube_version.strip())):
        raise InputError(f"{kube_version!r} is not a version of Kubernetes, such as 1.34")
    return int(found[1])
