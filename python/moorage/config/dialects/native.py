"""moorage's own dialect, in which every switch can be set."""

import re
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

from msgspec import structs

from moorage.config.dialects import gpu_cluster, kube, yunikorn
from moorage.config.model import Config, PartitionConfig, PluginEntry, ProfileConfig, QueueSettings, open_partition
from moorage.config.names import MAX_LEVELS, NODE_LEVELS
from moorage.config.plugin_names import BUILT_IN
from moorage.config.queues import properties
from moorage.config.queues.partitions import read_partitions, read_weights
from moorage.config.queues.tree import TreeReader
from moorage.config.source import Value
from moorage.errors import suggestion

VERSION = 1
MAX_SECONDS = 1e12

_DIALECTS = {
    "moorage": Config(partitions=()),
    "yunikorn": yunikorn.SWITCHES,
    "kubernetes": kube.DEFAULT_CONFIG,
    "gpu-cluster": gpu_cluster.SWITCHES,
}
_SWITCHES = ("reservations", "empty_asks", "shares", "layouts")
_FLAGS = ("cluster_quota", "strict_budgets", "keep_guarantees")
_KEYS = (
    *("version", "dialect", "plugins", "profiles", "queues", "partitions"),
    *("node_order", "resource_weights", "ask_order", "idle_timeout", *_SWITCHES),
    *("hold_after", "hold_share", "extra_holds_after", "half_life", "topology"),
    *("preemption", "release_timeout", *_FLAGS),
)
_PLUGIN_FILE = re.compile(r"(?P<file>.+\.py)(?P<name>:\w+)?")


def read(documents: list[Value]) -> Config | None:
    if len(documents) != 1 or documents[0]["kind"].given:
        return None
    document = documents[0]
    if document["version"].text() not in ("", str(VERSION)):
        raise document["version"].error(f"this moorage reads version {VERSION}, not {document['version'].text()}")
    document.only(*_KEYS)
    for one, other in (("plugins", "profiles"), ("queues", "partitions")):
        if document[one].given and document[other].given:
            raise document[other].error(f"give either {one} or {other}, not both")
    base = _DIALECTS[document["dialect"].choice(_DIALECTS, "moorage")]
    switches = {name: _switch(document, base, name) for name in _SWITCHES}
    switches |= _preemption(document, base)
    switches |= {name: document[name].flag(default=getattr(base, name)) for name in _FLAGS}
    numbers = {"idle_timeout": _timeout, "hold_after": _seconds, "hold_share": _fraction, "half_life": _half_life}
    numbers |= {"release_timeout": _timeout, "extra_holds_after": _seconds}
    if document["hold_share"].given:
        switches["extra_holds_after"] = 0.0
    switches |= {name: number(document[name]) for name, number in numbers.items() if document[name].given}
    switches["topology"] = _levels(document["topology"])
    profiles = tuple(_with_defaults(base.profiles[0].plugins, each) for each in _profiles(document))
    ask_order = "priority" if base.dialect == "kubernetes" else "application"
    partitions = _partitions(document, ask_order, for_gpus=base is gpu_cluster.SWITCHES)
    if switches["shares"] != "weighted":
        _warn_of_unused_weights(document, partitions, switches["shares"])
    return structs.replace(base, partitions=partitions, profiles=profiles, **switches)


def _preemption(document: Value, base: Config) -> dict[str, Any]:
    """One policy, or a list of the two that can be used together."""
    value = document["preemption"]
    if not isinstance(value.data, list | tuple):
        return {"preemption": _switch(document, base, "preemption")}
    policies = {each.choice(_literal_values(Config, "preemption")) for each in value.items()}
    if len(policies) == 1:
        return {"preemption": policies.pop()}
    if policies != {"reclaim", "priority"}:
        raise value.error("name one policy, or [reclaim, priority]; no others can be used together")
    return {"preemption": "reclaim", "priority_across": True}


def _switch(document: Value, base: Config | PartitionConfig, name: str) -> Any:
    """Read a field whose type in the model is a `Literal`."""
    return document[name].choice(_literal_values(type(base), name), getattr(base, name))


@cache
def _literal_values(model: type, name: str) -> tuple[str, ...]:
    return get_args(get_type_hints(model)[name])


def _seconds(value: Value, advice: str = "") -> float:
    """A number of seconds, or a duration such as 1h30m."""
    seconds = properties.span(value.text())
    if (seconds := value.number() if seconds is None else seconds) > MAX_SECONDS:
        raise value.error(f"more than the limit of {MAX_SECONDS:g} seconds{advice}")
    return seconds


def _timeout(value: Value) -> float | None:
    return None if value.data == "never" else _seconds(value, "; write never for no timeout")


def _half_life(value: Value) -> float:
    if not (seconds := _seconds(value)):
        raise value.error("must be more than 0; leave it out to count only the present use")
    return seconds


def _levels(value: Value) -> tuple[str, ...]:
    levels = tuple(each.text() for each in value.items())
    if len(levels) > MAX_LEVELS or len(set(levels) - {""}) < len(levels):
        raise value.error(f"expected up to {MAX_LEVELS} node attributes, widest first and each once")
    if last := next((level for level in levels[:-1] if level in NODE_LEVELS), None):
        raise value.error(f"{last} is the narrowest level, so it can only come last")
    return levels


def _fraction(value: Value) -> float:
    if (fraction := value.number()) > 1:
        raise value.error(f"expected a fraction from 0 to 1, but found {value.text()}")
    return fraction


def _warn_of_unused_weights(document: Value, partitions: tuple[PartitionConfig, ...], shares: str) -> None:
    unused = {"proportion": "deserved has", "capacity": "weight has"}.get(shares, "weight and deserved have")
    for queue in (queue for partition in partitions for queue in partition.queues.values()):
        for each in (queue.settings, queue.template):
            if (each.weight != 1 and shares != "proportion") or (each.deserved and shares != "capacity"):
                document.warn(f"queue {queue.path}: {unused} no effect without `shares: weighted`")
                return


def _partitions(document: Value, ask_order: str, *, for_gpus: bool) -> tuple[PartitionConfig, ...]:
    by_priority = document["ask_order"].choice(("application", "priority"), ask_order) == "priority"
    leaf = QueueSettings(sort="priority" if by_priority else "fifo", preempt_within=for_gpus)
    base = gpu_cluster.plain_partition(leaf) if for_gpus else open_partition(leaf)
    base = structs.replace(
        base,
        node_order=_switch(document, base, "node_order"),
        resource_weights=read_weights(document["resource_weights"]) or base.resource_weights,
    )
    if document["partitions"].given:
        partitions, place = read_partitions(document["partitions"], base, leaf), document["partitions"]
    elif (place := document["queues"]).items():
        root = TreeReader("default", leaf, open_without_acl=True).read(place)
        partitions = (structs.replace(base, root=root, catch_all=True),)
    else:
        partitions = (base,)
    return tuple(gpu_cluster.by_namespace(it, place) if for_gpus and not it.rules else it for it in partitions)


def _profiles(document: Value) -> tuple[ProfileConfig, ...]:
    profiles: dict[str, ProfileConfig] = {}
    for profile in document["profiles"].items():
        name = profile.only("name", "plugins")["name"].text() or "default"
        if name in profiles:
            raise profile.error(f"two profiles are named {name!r}")
        profiles[name] = ProfileConfig(name=name, plugins=_plugins(profile.about(f"profile {name}")["plugins"]))
    return tuple(profiles.values()) or (ProfileConfig(plugins=_plugins(document["plugins"])),)


def _with_defaults(defaults: tuple[PluginEntry, ...], profile: ProfileConfig) -> ProfileConfig:
    """Put the dialect's default plugins first. A default that the profile lists itself keeps its position."""
    places = {each.use: each for each in defaults}
    places |= {each.use: each for each in profile.plugins if each.use in places}
    return structs.replace(profile, plugins=(*places.values(), *(it for it in profile.plugins if it.use not in places)))


def _plugins(entries: Value) -> tuple[PluginEntry, ...]:
    return tuple(_plugin(entry) for entry in entries.items())


def _plugin(entry: Value) -> PluginEntry:
    if isinstance(entry.data, str):
        return PluginEntry(use=_spec(entry))
    entry.only("use", "weight", "args")
    return PluginEntry(
        use=_spec(entry["use"]),
        weight=entry["weight"].number() if entry["weight"].given else None,
        args={name: value.data for name, value in entry["args"].entries()},
    )


def _spec(value: Value) -> str:
    if not (spec := value.text()):
        raise value.error("name the plugin to use")
    if not value.source.allow_code and spec not in BUILT_IN:
        hint = suggestion(spec, BUILT_IN) or "; load other code with --plugin or --config"
        raise value.error(f"an embedded configuration may name only built-in plugins, not {spec!r}{hint}")
    if not (found := _PLUGIN_FILE.fullmatch(spec)):
        return spec
    folder = Path(value.source.file or "").parent
    return f"{(folder / found['file']).absolute()}{found['name'] or ''}"
