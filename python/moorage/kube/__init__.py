"""Kubernetes objects, scheduled as kube-scheduler would."""

from moorage.kube.cluster import Cluster
from moorage.kube.dumps import load_cluster
from moorage.kube.explanation import Explanation, Summary, explain, explain_pending
from moorage.kube.kinds import KubeNode, Pod
from moorage.kube.plugins.base import KubePlugin

__all__ = [
    "Cluster",
    "Explanation",
    "KubeNode",
    "KubePlugin",
    "Pod",
    "Summary",
    "explain",
    "explain_pending",
    "load_cluster",
]
