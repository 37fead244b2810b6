"""A claim's `status.allocation`, made from the devices that were picked for it."""

from collections.abc import Sequence
from uuid import NAMESPACE_URL, uuid5

from moorage.kube.api.kinds import KubeNode
from moorage.kube.api.selectors import NodeSelector, NodeSelectorTerm
from moorage.kube.api.store import Store
from moorage.kube.storage.dra.allocator import Pick
from moorage.kube.storage.dra.capacity import as_quantities
from moorage.kube.storage.dra.kinds import AllocatedDevices, Allocation, Configuration, DeviceClass, Result
from moorage.kube.storage.node_index import single_node_selector


def allocation_of(
    identity: str, picks: Sequence[Pick], own_config: Sequence[Configuration], node: KubeNode, store: Store
) -> Allocation:
    """`identity` is unique to the claim. Share IDs are derived from it, so that a replay gives the same ones."""
    results = tuple(_result(identity, each) for each in picks)
    requests: dict[str, list[str]] = {}
    for request in dict.fromkeys(each.request for each in picks):
        requests.setdefault(request.class_name, []).append(request.name)
    classes = filter(None, (store.get(DeviceClass, name) for name in requests))
    used = {name for each in results for name in (each.request, each.request.partition("/")[0])}
    config = [
        Configuration("FromClass", tuple(requests[device_class.name]), each.opaque)
        for device_class in classes
        for each in device_class.spec.config
    ]
    config += [
        Configuration("FromClaim", each.requests, each.opaque)
        for each in own_config
        if not each.requests or not used.isdisjoint(each.requests)
    ]
    return Allocation(AllocatedDevices(results, tuple(config)), _nodes_of(picks, node))


def _result(identity: str, pick: Pick) -> Result:
    request, device, amounts = pick
    share = str(uuid5(NAMESPACE_URL, "/".join((identity, request.name, *device.id)))) if device.is_shared else None
    return Result(
        request.name,
        *device.id,
        admin_access=request.admin,
        tolerations=request.tolerations,
        share_id=share,
        consumed_capacity=as_quantities(device, amounts) if share else {},
        binding_conditions=device.details.binding_conditions,
        binding_failure_conditions=device.details.binding_failure_conditions,
    )


def _nodes_of(picks: Sequence[Pick], node: KubeNode) -> NodeSelector | None:
    """The nodes that can reach all of the devices."""
    selectors = [each.device.nodes for each in picks if each.device.nodes is not None]
    terms = [term for each in selectors for term in each.node_selector_terms]
    is_local = any(each.device.details.binds_to_node for each in picks) or any(term.match_fields for term in terms)
    if is_local or len(terms) > len(selectors):
        return single_node_selector(node.name)
    requirements = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    return NodeSelector((NodeSelectorTerm(requirements),)) if requirements else None
