"""Kubernetes objects, scheduled as kube-scheduler would."""

from moorage.kube.cluster import Cluster
from moorage.kube.kinds import KubeNode, Pod
from moorage.kube.plugins.base import KubePlugin

__all__ = ["Cluster", "KubeNode", "KubePlugin", "Pod"]
