"""The plugins in the tiers of volcano-scheduler.conf, and what stands for each in moorage."""

from collections.abc import Iterator, Mapping
from typing import Any

from moorage.config.dialects.kube import FILTERS
from moorage.config.model import PluginEntry
from moorage.config.plugin_names import KUBE_PREFIX
from moorage.config.source import Value
from moorage.errors import suggestion

MAX_WEIGHT = 10_000

_NODE_ORDER: Mapping[str, tuple[str, int, Mapping[str, Any]]] = {
    "tainttoleration.weight": ("TaintToleration", 3, {}),
    "nodeaffinity.weight": ("NodeAffinity", 2, {}),
    "leastrequested.weight": ("NodeResourcesFit", 1, {}),
    "podtopologyspread.weight": ("PodTopologySpread", 2, {}),
    "podaffinity.weight": ("InterPodAffinity", 2, {}),
    "balancedresource.weight": (
        "NodeResourcesBalancedAllocation",
        1,
        {"resources": ("cpu", "memory", "nvidia.com/gpu")},
    ),
    "imagelocality.weight": ("ImageLocality", 1, {}),
}
_SHARING = ("GPUSharingEnable", "GPUNumberEnable", "VGPUEnable")
_ARGUMENTS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("priority", "gang", "conformance", "drf", "proportion", "capacity", "pdb"), ()),
    "network-topology-aware": (),
    # overcommit only bounds how many groups Volcano's controller creates pods for.
    "overcommit": ("overcommit-factor",),
    "predicates": ("predicate.CacheEnable", *(f"predicate.{name}" for name in _SHARING)),
    "nodeorder": (*_NODE_ORDER, "mostrequested.weight"),
    "binpack": ("binpack.weight", "binpack.cpu", "binpack.memory", "binpack.resources"),
    "deviceshare": tuple(
        f"deviceshare.{name}" for name in (*_SHARING, "SchedulePolicy", "ScheduleWeight", "NodeLockEnable")
    ),
}
_ALWAYS_ON = tuple(
    f"predicate.{name}Enable"
    for name in (
        *("NodeAffinity", "NodePorts", "TaintToleration", "PodAffinity", "PodTopologySpread"),
        *("NodeVolumeLimits", "VolumeZone", "VolumeBinding", "DynamicResourceAllocation"),
    )
)
_UNSUPPORTED = (
    *("cdp", "extender", "nodegroup", "numa-aware", "rescheduling"),
    *("resource-strategy-fit", "resourcequota", "sla", "task-topology", "tdm", "usage"),
)
_SWITCHES = (
    *("enableJobOrder", "enableHierarchy", "enableJobReady", "enableJobPipelined", "enableTaskOrder"),
    *("enablePreemptable", "enableReclaimable", "enablePreemptive", "enableQueueOrder", "enabledClusterOrder"),
    *("enablePredicate", "enableBestNode", "enableNodeOrder", "enableTargetJob", "enableReservedNodes"),
    *("enableJobEnqueued", "enabledVictim", "enableJobStarving", "enabledOverused", "enabledAllocatable"),
    *("enabledHyperNodeOrder", "enabledSubJobReady", "enabledSubJobPipelined", "enabledSubJobOrder"),
    "enabledHyperNodeGradient",
)
_VOTES = {
    (name, switch)
    for name in ("priority", "gang", "drf", "proportion", "capacity", "conformance", "pdb")
    for switch in ("enablePreemptable", "enableReclaimable")
}
_SUPPORTED = {
    *(("drf", "enableHierarchy"), ("capacity", "enableHierarchy")),
    *(("priority", "enableJobOrder"), ("drf", "enableJobOrder")),
    *(("gang", "enableJobReady"), ("nodeorder", "enableNodeOrder"), ("binpack", "enableNodeOrder")),
}


class Tiers:
    """The plugins of all tiers. Reading them warns of every setting that moorage will not act on."""

    def __init__(self, tiers: Value) -> None:
        self._nothing = Value(None, tiers.source)
        self._plugins: dict[str, Value] = {}
        self.names: list[list[str]] = []
        """The plugins of each tier."""
        for tier in tiers.items():
            self.names.append([])
            for plugin in tier.only("plugins")["plugins"].items():
                if not (name := plugin["name"].text()):
                    raise plugin.error("a plugin needs a name")
                self._plugins[name] = _checked(name, plugin.about(f"plugin {name}"))
                self.names[-1].append(name)
        self.has_drf_hierarchy, self.has_capacity_hierarchy = (
            name in self and self._plugins[name]["enableHierarchy"].flag() for name in ("drf", "capacity")
        )
        if self.has_drf_hierarchy and "proportion" in self:
            raise self._plugins["drf"]["enableHierarchy"].error("conflicts with the plugin proportion")
        if "proportion" in self and "capacity" in self:
            self._plugins["capacity"].warn("conflicts with proportion in Volcano; here deserved comes before weight")

    def __contains__(self, plugin: str) -> bool:
        return plugin in self._plugins

    def enables(self, plugin: str, switch: str) -> bool:
        return plugin in self and self._plugins[plugin][switch].flag(default=True)

    def precedes(self, one: str, other: str) -> bool:
        return next(name for name in self._plugins if name in (one, other)) == one

    def arguments(self, plugin: str) -> Value:
        return self._plugins.get(plugin, self._nothing)["arguments"]

    @staticmethod
    def weight(value: Value, default: int) -> int:
        if value.count() > MAX_WEIGHT:
            raise value.error(f"more than the limit of {MAX_WEIGHT}")
        return value.count() if value.given else default

    def scores(self) -> tuple[PluginEntry, ...]:
        """The plugins that rank nodes."""
        return tuple(entry for entry in (*self._node_order(), *self._binpack()) if entry.weight)

    def _node_order(self) -> Iterator[PluginEntry]:
        if self.enables("nodeorder", "enableNodeOrder"):
            given = self.arguments("nodeorder")
            for key, (name, default, args) in _NODE_ORDER.items():
                weight = self.weight(given[key], default)
                yield PluginEntry(use=KUBE_PREFIX + name, weight=weight, filters=name in FILTERS, args=args)
            yield PluginEntry(use="most-allocated", weight=self.weight(given["mostrequested.weight"], 0))

    def _binpack(self) -> Iterator[PluginEntry]:
        if self.enables("binpack", "enableNodeOrder"):
            given = self.arguments("binpack")
            keys = {"cpu": "binpack.cpu", "memory": "binpack.memory", **_binpack_keys(given)}
            yield PluginEntry(
                use="moorage.plugins.binpack:Binpack",
                weight=self.weight(given["binpack.weight"], 1),
                args={"resources": {name: self.weight(given[key], 1) for name, key in keys.items()}},
            )


def _binpack_keys(arguments: Value) -> dict[str, str]:
    """For each resource besides CPU and memory, the name of the argument that gives its weight."""
    names = (name.strip() for name in arguments["binpack.resources"].text().split(","))
    return {name: f"binpack.resources.{name}" for name in names if name and name not in ("cpu", "memory")}


def _checked(name: str, plugin: Value) -> Value:
    if name not in _ARGUMENTS:
        hint = "" if name in _UNSUPPORTED else suggestion(name, [*_ARGUMENTS, *_UNSUPPORTED])
        plugin.warn(f"moorage lacks this plugin, and schedules without it{hint}")
        return plugin
    for key, value in plugin.entries():
        if key not in ("name", "arguments", *_SWITCHES):
            value.warn(f"unknown key, which Volcano ignores too{suggestion(key, ['arguments', *_SWITCHES])}")
        elif key in _SWITCHES and not value.flag(default=True) and (name, key) not in _SUPPORTED | _VOTES:
            value.warn("moorage cannot turn this off")
    known = (*_ARGUMENTS[name], *_binpack_keys(plugin["arguments"]).values())
    for key, value in plugin["arguments"].entries():
        if key in _ALWAYS_ON:
            if value.text() == "false":
                value.warn("Kubernetes' filters always apply in moorage")
        elif key not in known:
            value.warn(f"moorage does not act on this argument{suggestion(key, known)}")
    return plugin
