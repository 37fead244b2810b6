"""kube-scheduler's dialect: a KubeSchedulerConfiguration, alone or in a ConfigMap."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import structs

from moorage.config.dialects.kube_args import read_args
from moorage.config.model import Config, PluginEntry, ProfileConfig, QueueSettings, open_partition
from moorage.config.plugin_names import COSCHEDULING, KUBE_PREFIX, SKIPPED_PREFIX
from moorage.config.skipping import SKIP_ADVICE
from moorage.config.source import Value
from moorage.framework.compile import MAX_WEIGHT

KIND = "KubeSchedulerConfiguration"
DEFAULT_SCHEDULER = "default-scheduler"

FILTERS = (
    *("NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit"),
    *("VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone"),
    *("PodTopologySpread", "InterPodAffinity", "DynamicResources", "NodeDeclaredFeatures"),
)
WEIGHTS = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodeResourcesFit": 1,
    "VolumeBinding": 1,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "DynamicResources": 2,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
}
PLUGINS = tuple(dict.fromkeys((*FILTERS, *WEIGHTS)))

# These default plugins have no class: the engine itself does their work.
_BUILT_IN = ("SchedulingGates", "PrioritySort", "DefaultPreemption", "DefaultBinder")
_DEFAULTS = {name: WEIGHTS.get(name, 1) for name in (*PLUGINS, *_BUILT_IN)}
_POINTS = (
    *("multiPoint", "preEnqueue", "queueSort", "preFilter", "filter", "postFilter", "preScore", "score"),
    *("reserve", "permit", "preBind", "bind", "postBind"),
)
_PROCESS_KEYS = (
    *("parallelism", "leaderElection", "clientConnection", "enableProfiling", "enableContentionProfiling"),
    *("podInitialBackoffSeconds", "podMaxBackoffSeconds", "delayCacheUntilActive"),
)
_VERSIONS = tuple(f"kubescheduler.config.k8s.io/{version}" for version in ("v1", "v1beta3"))
_NAME = re.compile(r"[\w-]+", re.ASCII)
KIND_LINE = re.compile(rf"""\bkind["']?: *["']?{KIND}\b""")


def default_plugins(*, scoring: bool) -> tuple[PluginEntry, ...]:
    """The plugins of kube-scheduler's default profile; without `scoring`, only its filters."""
    weights = WEIGHTS if scoring else {}
    return tuple(_entry(name, name in FILTERS, weights.get(name, 0), {}) for name in (PLUGINS if scoring else FILTERS))


def _entry(name: str, filters: bool, weight: int, args: Mapping[str, Any]) -> PluginEntry:
    return PluginEntry(use=KUBE_PREFIX + name, weight=weight, filters=filters, args=args)


DEFAULT_CONFIG = Config(
    partitions=(open_partition(QueueSettings(sort="priority")),),
    dialect="kubernetes",
    profiles=(ProfileConfig(name=DEFAULT_SCHEDULER, plugins=default_plugins(scoring=True)),),
    reservations="none",
    preemption="priority",
)


def read(documents: list[Value]) -> Config | None:
    found = [each for document in documents for each in _unwrap(document) if each["kind"].data == KIND]
    if not found:
        return None
    if len(found) > 1:
        raise found[1].error(f"a second {KIND}; keep only one")
    document = found[0].only("apiVersion", "kind", "profiles", "extenders", "percentageOfNodesToScore", *_PROCESS_KEYS)
    document["apiVersion"].choice(_VERSIONS)
    extenders = tuple(_skipped_extenders(document["extenders"]))
    _warn_of_sampling(document)
    profiles: dict[str, ProfileConfig] = {}
    for profile in document["profiles"].items() or [Value({}, document.source)]:
        name = profile["schedulerName"].text() or DEFAULT_SCHEDULER
        if name in profiles:
            raise profile.error(f"two profiles are named {name!r}")
        profiles[name] = _profile(name, profile.about(f"profile {name}"), extenders)
    return structs.replace(DEFAULT_CONFIG, profiles=tuple(profiles.values()))


def _unwrap(document: Value) -> list[Value]:
    if document["kind"].data != "ConfigMap":
        return [document]
    entries = (value for _, value in document["data"].entries() if KIND_LINE.search(value.text()))
    return [each for value in entries for each in value.documents()]


def _skipped_extenders(extenders: Value) -> Iterator[PluginEntry]:
    for extender in extenders.items():
        url = extender["urlPrefix"].text()
        problem = f"moorage does not call extenders such as {url!r}"
        if extender.source.skip_unknown:
            yield PluginEntry(use=f"{SKIPPED_PREFIX}the extender {url!r}", filters=False)
        elif extender["ignorable"].flag():
            extender.warn(f"{problem}, and leaves this ignorable one out")
        else:
            raise extender.error(f"{problem}; write its rules as a plugin, remove it {SKIP_ADVICE}")


def _warn_of_sampling(owner: Value) -> None:
    if 0 < owner["percentageOfNodesToScore"].count() < 100:
        owner["percentageOfNodesToScore"].warn("moorage always scores every node")


def _profile(name: str, profile: Value, extenders: tuple[PluginEntry, ...]) -> ProfileConfig:
    _warn_of_sampling(profile.only("schedulerName", "percentageOfNodesToScore", "plugins", "pluginConfig"))
    points = profile["plugins"].only(*_POINTS)
    enabled = {point: _names(points[point].only("enabled", "disabled")["enabled"]) for point in _POINTS}
    disabled = {point: _names(points[point]["disabled"]) for point in _POINTS}
    for point, able in (("filter", FILTERS), ("score", WEIGHTS)):
        if unable := [each for each in enabled[point] if each in _DEFAULTS and each not in able]:
            raise points[point]["enabled"].error(f"{unable[0]} is not a {point} plugin")
    everywhere = _without(_DEFAULTS, disabled["multiPoint"]) | enabled["multiPoint"]

    def at(point: str) -> dict[str, int]:
        """The plugins at an extension point: overrides of `multiPoint`, the rest of `multiPoint`, then others."""
        own, inherited = enabled[point], _without(everywhere, disabled[point])
        return {each: own[each] for each in own if each in inherited} | inherited | own

    filters = [each for each in at("filter") if each in FILTERS or each not in _DEFAULTS]
    weights = {each: weight for each, weight in at("score").items() if each in WEIGHTS or each not in _DEFAULTS}
    for first, running in (("preFilter", filters), ("preScore", weights)):
        if half_disabled := [each for each in running if each in disabled[first] and each not in enabled[first]]:
            points[first].warn(f"{half_disabled[0]} still runs whole; disable it in {first[3:].lower()} too")
    out_of_tree = [each for point in _POINTS for each in enabled[point] if each not in _DEFAULTS]
    args = _plugin_args(profile["pluginConfig"], out_of_tree)
    entries = {
        each: _entry(each, each in filters, weights.get(each, 0), args.get(each, {}))
        for each in (*filters, *weights, *out_of_tree)
    }
    for each in out_of_tree if profile.source.skip_unknown else ():
        if each != COSCHEDULING:
            entries[each] = structs.replace(entries[each], use=SKIPPED_PREFIX + each)
    return ProfileConfig(
        name=name,
        plugins=(*entries.values(), *extenders),
        preempt="DefaultPreemption" in at("postFilter"),
        exclusive=True,
    )


def _without(plugins: Mapping[str, int], disabled: Mapping[str, int]) -> dict[str, int]:
    return {} if "*" in disabled else {name: weight for name, weight in plugins.items() if name not in disabled}


def _names(plugins: Value) -> dict[str, int]:
    """The listed plugins and their weights. An omitted weight is 1, whatever the plugin's default."""
    weights: dict[str, int] = {}
    for plugin in plugins.items():
        name, is_enabled = plugin.only("name", "weight")["name"].text(), plugins.keys[-1] == "enabled"
        if is_enabled and not _NAME.fullmatch(name):
            raise plugin["name"].error(f"{name!r} is not the name of a plugin")
        if is_enabled and name in weights:
            raise plugin.error(f"{name} is enabled twice")
        if not is_enabled and name != "*" and name not in _DEFAULTS:
            plugin.warn(f"{name!r} is not a default plugin, so disabling it changes no default")
        weights[name] = plugin["weight"].count() or 1
        if weights[name] > MAX_WEIGHT:
            raise plugin["weight"].error(f"more than the limit of {MAX_WEIGHT}")
    return weights


def _plugin_args(entries: Value, out_of_tree: list[str]) -> dict[str, Mapping[str, Any]]:
    args: dict[str, Mapping[str, Any]] = {}
    for entry in entries.items():
        if (name := entry.only("name", "args")["name"].text()) in args:
            raise entry.error(f"{name} is configured twice")
        if name not in _DEFAULTS and name not in out_of_tree:
            entry.warn(f"the profile enables no plugin {name!r}, so these arguments are not used")
        args[name] = read_args(name, entry["args"].about(f"{entries.subject}: the args of {name}"), name in _DEFAULTS)
    return args
