"""kube-scheduler's default plugins. Each is a plugin like any other, to use, subclass or replace."""

from collections.abc import Mapping

from moorage.framework.plugin import Plugin
from moorage.kube.plugins.dynamic_resources import DynamicResources
from moorage.kube.plugins.image_locality import ImageLocality
from moorage.kube.plugins.inter_pod_affinity import InterPodAffinity
from moorage.kube.plugins.node_affinity import NodeAffinity
from moorage.kube.plugins.node_declared_features import NodeDeclaredFeatures
from moorage.kube.plugins.node_name import NodeName
from moorage.kube.plugins.node_ports import NodePorts
from moorage.kube.plugins.node_resources_balanced_allocation import NodeResourcesBalancedAllocation
from moorage.kube.plugins.node_resources_fit import NodeResourcesFit
from moorage.kube.plugins.node_unschedulable import NodeUnschedulable
from moorage.kube.plugins.node_volume_limits import NodeVolumeLimits
from moorage.kube.plugins.pod_topology_spread import PodTopologySpread
from moorage.kube.plugins.taint_toleration import TaintToleration
from moorage.kube.plugins.volume_binding import VolumeBinding
from moorage.kube.plugins.volume_restrictions import VolumeRestrictions
from moorage.kube.plugins.volume_zone import VolumeZone

__all__ = [
    "DynamicResources",
    "ImageLocality",
    "InterPodAffinity",
    "NodeAffinity",
    "NodeDeclaredFeatures",
    "NodeName",
    "NodePorts",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "NodeUnschedulable",
    "NodeVolumeLimits",
    "PodTopologySpread",
    "TaintToleration",
    "VolumeBinding",
    "VolumeRestrictions",
    "VolumeZone",
]

DEFAULT_PLUGINS: Mapping[str, type[Plugin]] = {name: globals()[name] for name in __all__}
"""The plugins by their name in a KubeSchedulerConfiguration. `config.dialects.kube` has their order and weights."""
