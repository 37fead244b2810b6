"""Kubernetes objects, scheduled as kube-scheduler would."""

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.cluster.cluster import Cluster
from moorage.kube.cluster.dumps import load_cluster
from moorage.kube.diagnosis.explanation import Explanation, Summary, explain, explain_pending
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
