"""A KubeSchedulerConfiguration's `pluginConfig`, as the arguments of the plugins' classes."""

from collections.abc import Callable
from typing import Any

from moorage.config.plugin_names import kube_plugins
from moorage.config.source import Value
from moorage.errors import InputError

_Args = dict[str, Any]
_HEAD = ("apiVersion", "kind")
# These tune how kube-scheduler works rather than what it decides.
_UNUSED = {
    "DefaultPreemption": ("minCandidateNodesPercentage", "minCandidateNodesAbsolute"),
    "DynamicResources": ("filterTimeout", "bindingTimeout"),
}


def read_args(plugin: str, args: Value, is_default: bool) -> _Args:
    if not is_default:
        return {name: value.data for name, value in args.entries() if name not in _HEAD}
    if plugin not in _READERS:
        args.only(*_HEAD, *_UNUSED.get(plugin, ()))
        return {}
    arguments = _READERS[plugin](args)
    try:
        kube_plugins()[plugin](**arguments)  # The constructor validates the values.
    except InputError as error:
        raise args.error(error.message) from None
    return arguments


def _fit(args: Value) -> _Args:
    args.only(*_HEAD, "ignoredResources", "ignoredResourceGroups", "scoringStrategy")
    strategy = args["scoringStrategy"].only("type", "resources", "requestedToCapacityRatio")
    return {
        "strategy": strategy["type"].text() or "LeastAllocated",
        "resources": _weights(strategy["resources"]) or None,
        "shape": _shape(strategy["requestedToCapacityRatio"].only("shape")["shape"]),
        "ignored_resources": [each.text() for each in args["ignoredResources"].items()],
        "ignored_resource_groups": [each.text() for each in args["ignoredResourceGroups"].items()],
    }


def _shape(shape: Value) -> list[tuple[int, int]]:
    points = [each.only("utilization", "score") for each in shape.items()]
    return [(point["utilization"].count(), point["score"].count()) for point in points]


def _volume_binding(args: Value) -> _Args:
    shape = _shape(args.only(*_HEAD, "bindTimeoutSeconds", "shape")["shape"])
    return {"shape": shape} if shape else {}


def _balanced(args: Value) -> _Args:
    names = list(_weights(args.only(*_HEAD, "resources")["resources"]))
    return {"resources": names} if names else {}


def _weights(resources: Value) -> dict[str, int]:
    weights: dict[str, int] = {}
    for resource in resources.items():
        if not (name := resource.only("name", "weight")["name"].text()):
            raise resource.error("name the resource")
        weights[name] = weights.get(name, 0) + (resource["weight"].count() or 1)
    return weights


def _node_affinity(args: Value) -> _Args:
    added = args.only(*_HEAD, "addedAffinity")["addedAffinity"]
    added.only("requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution")
    return {"added_affinity": added.data}


def _spread(args: Value) -> _Args:
    listed = args.only(*_HEAD, "defaultingType", "defaultConstraints")["defaultConstraints"]
    constraints = [each.data for each in listed.items()]
    if args["defaultingType"].choice(("System", "List"), "System") == "List":
        return {"default_constraints": constraints}
    if constraints:
        raise listed.error("these need defaultingType: List")
    return {}


def _pod_affinity(args: Value) -> _Args:
    weight = args.only(*_HEAD, "hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods")["hardPodAffinityWeight"]
    return {
        "hard_pod_affinity_weight": weight.count() if weight.given else 1,
        "ignore_preferred_terms_of_existing_pods": args["ignorePreferredTermsOfExistingPods"].flag(),
    }


_READERS: dict[str, Callable[[Value], _Args]] = {
    "NodeResourcesFit": _fit,
    "NodeResourcesBalancedAllocation": _balanced,
    "NodeAffinity": _node_affinity,
    "PodTopologySpread": _spread,
    "InterPodAffinity": _pod_affinity,
    "VolumeBinding": _volume_binding,
}
