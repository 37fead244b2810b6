"""The names by which a configuration refers to moorage's own plugins."""

from collections.abc import Mapping
from importlib import import_module

from moorage.framework.plugin import Plugin

BUILT_IN: Mapping[str, str] = {
    "balanced-allocation": "BalancedAllocation",
    "best-fit": "BestFit",
    "consolidate": "Consolidate",
    "dot-product": "DotProduct",
    "easy": "Easy",
    "fcfs": "Fcfs",
    "fgd": "Fgd",
    "gpu-clustering": "GpuClustering",
    "gpu-packing": "GpuPacking",
    "least-allocated": "LeastAllocated",
    "least-waste": "LeastWaste",
    "most-allocated": "MostAllocated",
    "random": "RandomFit",
    "sjf": "Sjf",
    "srtf": "Srtf",
    "tiresias": "Tiresias",
}
"""The class in `moorage.plugins` for each built-in policy."""

KUBE_PREFIX = "kube-scheduler/"
"""With this before it, a plugin's name is the one that a KubeSchedulerConfiguration uses."""

SKIPPED_PREFIX = "skipped/"
"""In place of `KUBE_PREFIX`, for a plugin or an extender that the user has chosen to go without."""

COSCHEDULING = "Coscheduling"
"""A plugin that needs no class, because its gangs are honoured under any configuration."""


def kube_plugins() -> Mapping[str, type[Plugin]]:
    """kube-scheduler's default plugins by name. They are loaded by module name, like any plugin in a configuration."""
    return dict(import_module("moorage.kube.plugins").DEFAULT_PLUGINS)
