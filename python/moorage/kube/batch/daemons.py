"""The node that a DaemonSet's pod is for, which YuniKorn takes as its required node."""

from moorage.kube.api.kinds import Pod


def daemon_node(pod: Pod) -> str | None:
    """The DaemonSet's controller ties each pod to its node by a required affinity for the node's name."""
    owner, required = pod.info.controller, pod.spec.affinity.node_affinity.required
    if owner is None or owner.kind != "DaemonSet" or required is None:
        return None
    fields = (each for term in required.node_selector_terms for each in term.match_fields)
    return next((each.values[0] for each in fields if each.operator == "In"), None)
