"""The state of a cluster's devices, with the allocations that are assumed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage._core import Claim
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.selectors import NodeSelector, NodeSelectorTerm
from moorage.kube.api.store import Store
from moorage.kube.storage.assume import AssumeCache, Draw, TrackingReader
from moorage.kube.storage.dra.allocator import Allocator, NodeDevices, Picks, devices_of, match_selectors
from moorage.kube.storage.dra.kinds import (
    AllocatedDevices,
    Allocation,
    ClaimTemplate,
    Configuration,
    DeviceClass,
    DeviceId,
    ResourceClaim,
    ResourceSlice,
    Result,
    TaintRule,
)
from moorage.kube.storage.dra.needs import (
    DeviceNeed,
    ExtendedResourceRequest,
    RefusalError,
    UnallocatedClaim,
    claim_name,
    class_selectors,
    extended_requests,
    resolve_claims,
    unallocated_claim,
)
from moorage.kube.storage.node_index import MultiMap, NodeSelectorIndex, selects, single_node_selector

_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


class DeviceChoice(NamedTuple):
    """One ResourceClaim of a placed pod. The pod must be added to the claim's `reservedFor`."""

    key: str
    """The claim's `NAMESPACE/NAME`, if it exists."""
    claim: ResourceClaim | None
    """None if the claim has yet to be created, from a template or for the extended resources in `backed`."""
    allocation: Allocation | None
    """The claim's new `status.allocation`, or None if it has one. Pods that share a claim get the same value."""
    backed: tuple[ExtendedResourceRequest, ...] = ()


class DeviceCache(AssumeCache[DeviceNeed | str | None, DeviceChoice]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, DeviceChoice, (ResourceClaim, ClaimTemplate, DeviceClass))
        self.classes: dict[str, DeviceClass] = {}
        """The DeviceClass that backs each extended resource. The dict is replaced on a change, never mutated."""
        self._slices: NodeSelectorIndex[ResourceSlice] = NodeSelectorIndex(store)
        self._slices_by_pool: MultiMap[tuple[str, str]] = MultiMap()
        self._devices_by_node: dict[str, NodeDevices] = {}
        store.watch(ResourceClaim, self._claim_changed)
        store.watch(ResourceSlice, self._slice_changed)
        store.watch(DeviceClass, self._class_changed)
        store.watch(TaintRule, lambda _old, _new: self._notify([None]))
        store.watch(KubeNode, self._node_changed)

    def refusal(self, need: DeviceNeed, node: KubeNode) -> str | None:
        try:
            shared = (each.shared_as for each in need.unallocated)
            self._allocate(need, node, [self._assumed(key, for_filter_on=node) if key else None for key in shared])
        except RefusalError as refusal:
            return str(refusal)
        return None

    def count_devices(self, resource: str, node: KubeNode) -> tuple[int, int]:
        """How many devices back an extended resource on a node, and how many of them are in use."""
        try:
            selectors = class_selectors(self.classes[resource])
        except RefusalError:
            return 0, 0
        # A device whose selector gives an error is counted, so that the filter runs and reports the error.
        devices = [each for each in self._devices_on(node).devices if match_selectors(selectors, each)]
        in_use = self._in_use(node)
        return len(devices), sum(each.id in in_use for each in devices)

    def choose(self, pod: Pod, node: KubeNode) -> list[Claim] | str:
        if not isinstance(need := self.need(pod), DeviceNeed):
            return need or []
        sources = resolve_claims(pod, TrackingReader(self._store))
        unallocated = [each for each in sources if not (each.claim and each.claim.status.allocation)]
        assumed = [self._assumed(each.key) if each.claim else None for each in unallocated]
        try:
            picks, backed = self._allocate(need, node, assumed)
        except RefusalError as refusal:
            return str(refusal)
        chosen = {each.key: Claim(DeviceChoice(each.key, each.claim, None), None, ()) for each in sources}
        for (key, claim, devices), known in zip(unallocated, assumed, strict=True):
            chosen[key] = known or self._new_claim(DeviceChoice(key, claim, None), picks.pop(0), devices.config, node)
        if backed:
            chosen[f"{pod.key}/"] = self._new_claim(DeviceChoice(f"{pod.key}/", None, None, backed), picks[0], (), node)
        return list(chosen.values())

    def _allocate(
        self, need: DeviceNeed, node: KubeNode, assumed: Sequence[Claim | None]
    ) -> tuple[list[Picks], tuple[ExtendedResourceRequest, ...]]:
        """`assumed` has what the ledger has already chosen for each unallocated claim. The others get picks."""
        backed = tuple(each for each in need.backed if not node.allocatable[each.resource])
        claims = [claim for claim, known in zip(need.unallocated, assumed, strict=True) if known is None]
        claims += [UnallocatedClaim(tuple((each.request,) for each in backed))] if backed else []
        picks = []
        if claims:
            allocator = Allocator(self._devices_on(node), self._in_use(node), list(self._store.all(TaintRule)))
            picks = allocator.allocate(claims)
        selectors = (*need.node_selectors, *(each.choice.allocation.node_selector for each in assumed if each))
        if not all(selects(nodes, node) for nodes in selectors):
            raise RefusalError("resourceclaim not available on the node")
        return picks, backed

    def _in_use(self, node: KubeNode) -> set[DeviceId]:
        pools = {each.id[:2] for each in self._devices_on(node).devices}
        self.engine.read_pools([_pool(*each) for each in pools], node.name)
        return {(*pool, device) for pool in pools for device in self.engine.drawn(_pool(*pool))}

    def _devices_on(self, node: KubeNode) -> NodeDevices:
        if node.name not in self._devices_by_node:
            self._devices_by_node[node.name] = devices_of(node, self._slices.for_node(node))
        return self._devices_by_node[node.name]

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        return [f"{pod.namespace}/{name}" for each in pod.spec.resource_claims if (name := claim_name(pod, each))]

    def _compute_need(self, pod: Pod, reader: TrackingReader) -> DeviceNeed | str | None:
        """The pod's need: None if it needs no devices, or a string with the reason if no node can serve it."""
        node_selectors, unallocated = [], []
        reader.dependencies.update(("resource", name) for name in pod.demand.extended)
        try:
            for key, claim, devices in resolve_claims(pod, reader):
                if (allocation := claim.status.allocation if claim else None) is None:
                    unallocated.append(
                        unallocated_claim(devices, key if self._is_shared(key, reader) else None, reader)
                    )
                elif allocation.node_selector:
                    node_selectors.append(allocation.node_selector)
            resources = [name for name in pod.demand.extended if name in self.classes]
            backed = tuple(each for name in resources for each in extended_requests(pod, name, self.classes[name]))
        except RefusalError as refusal:
            return str(refusal)
        need = DeviceNeed(tuple(node_selectors), tuple(unallocated), backed)
        return need if pod.spec.resource_claims or backed else None

    def _new_claim(self, choice: DeviceChoice, picks: Picks, config: Sequence[Configuration], node: KubeNode) -> Claim:
        allocation = self._allocation(picks, config, node)
        return self._assume(choice._replace(allocation=allocation), node, _draws(allocation))

    def _allocation(self, picks: Picks, own_config: Sequence[Configuration], node: KubeNode) -> Allocation:
        results = tuple(
            Result(request.name, *device.id, request.admin, request.tolerations) for request, device in picks
        )
        requests: dict[str, list[str]] = {}
        for request in dict.fromkeys(request for request, _ in picks):
            requests.setdefault(request.class_name, []).append(request.name)
        classes = filter(None, (self._store.get(DeviceClass, name) for name in requests))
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

    def _is_unconfirmed(self, choice: DeviceChoice) -> bool:
        if (claim := choice.claim) is None:
            return True
        current = self._store.get(ResourceClaim, claim.name, claim.namespace)
        is_same = current is not None and (current.metadata.uid, current.status) == (claim.metadata.uid, claim.status)
        return is_same and choice.allocation is not None

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        changed = new or old
        assert changed is not None
        self._report(changed.key, _draws(new.status.allocation if new else None), is_deleted=new is None)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        nodes = []
        if old is not None:
            self._slices_by_pool.discard((old.spec.driver, old.spec.pool.name), old.name)
            nodes += self._slices.remove(old.name)
        if new is not None:
            self._slices_by_pool.add((new.spec.driver, new.spec.pool.name), new.name)
            nodes += self._slices.put(new.name, new, new.spec.nodes)
        if old is not None and (old.spec.driver, old.spec.pool.name) not in self._slices_by_pool:
            self.engine.forget_pool(_pool(old.spec.driver, old.spec.pool.name))
        for node in nodes:
            self._devices_by_node.pop(node, None)
        self._notify(nodes)

    def _class_changed(self, _old: DeviceClass | None, _new: DeviceClass | None) -> None:
        before, self.classes = self.classes, {}
        for each in sorted(self._store.all(DeviceClass), key=_newest_first):
            for name in filter(None, (_IMPLICIT_RESOURCE + each.name, each.spec.extended_resource_name)):
                self.classes.setdefault(name, each)
        for name in before | self.classes:
            if before.get(name) is not self.classes.get(name):
                self._invalidate(("resource", name))

    def _node_changed(self, old: KubeNode | None, _new: KubeNode | None) -> None:
        if old is not None:
            self._devices_by_node.pop(old.name, None)


def _pool(driver: str, pool: str) -> str:
    return f"ResourcePool/{driver}/{pool}"


def _draws(allocation: Allocation | None) -> list[Draw]:
    return [(_pool(driver, pool), device, 1) for driver, pool, device in (allocation.taken if allocation else ())]


def _newest_first(device_class: DeviceClass) -> tuple[float, str]:
    created = device_class.metadata.creation_timestamp
    return -created.timestamp() if created else 0, device_class.name


def _nodes_of(picks: Picks, node: KubeNode) -> NodeSelector | None:
    """The nodes that can reach all of the devices."""
    selectors = [device.nodes for _, device in picks if device.nodes is not None]
    terms = [term for each in selectors for term in each.node_selector_terms]
    is_local = any(device.details.binds_to_node for _, device in picks) or any(term.match_fields for term in terms)
    if is_local or len(terms) > len(selectors):
        return single_node_selector(node.name)
    requirements = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    return NodeSelector((NodeSelectorTerm(requirements),)) if requirements else None
