"""The state of a cluster's devices, with the allocations that are assumed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.kube.api.counts import add_count
from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.selectors import NodeSelector, NodeSelectorTerm
from moorage.kube.api.store import Store
from moorage.kube.storage.assume import AssumeCache, TrackingReader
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
    ResolvedClaim,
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
        super().__init__(store, (ResourceClaim, ClaimTemplate, DeviceClass))
        self.classes: dict[str, DeviceClass] = {}
        """The DeviceClass that backs each extended resource. The dict is replaced on a change, never mutated."""
        self._slices: NodeSelectorIndex[ResourceSlice] = NodeSelectorIndex(store)
        self._slices_by_pool: MultiMap[tuple[str, str]] = MultiMap()
        self._devices_by_node: dict[str, NodeDevices] = {}
        self._in_use: Counter[DeviceId] = Counter()
        store.watch(ResourceClaim, self._claim_changed)
        store.watch(ResourceSlice, self._slice_changed)
        store.watch(DeviceClass, self._class_changed)
        store.watch(TaintRule, lambda _old, _new: self._notify([None]))
        store.watch(KubeNode, self._node_changed)

    def refusal(self, need: DeviceNeed, node: KubeNode) -> str | None:
        try:
            self._allocate(need, node)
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
        return len(devices), sum(each.id in self._in_use for each in devices)

    def _allocate(self, need: DeviceNeed, node: KubeNode) -> tuple[list[Picks], tuple[ExtendedResourceRequest, ...]]:
        backed = tuple(each for each in need.backed if not node.allocatable[each.resource])
        claims = need.unallocated + ((UnallocatedClaim(tuple((each.request,) for each in backed)),) if backed else ())
        picks = []
        if claims:
            picks = Allocator(self._devices_on(node), self._in_use, list(self._store.all(TaintRule))).allocate(claims)
        if not all(selects(nodes, node) for nodes in need.node_selectors):
            raise RefusalError("resourceclaim not available on the node")
        return picks, backed

    def _devices_on(self, node: KubeNode) -> NodeDevices:
        if node.name not in self._devices_by_node:
            self._devices_by_node[node.name] = devices_of(node, self._slices.for_node(node))
        return self._devices_by_node[node.name]

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        return [f"{pod.namespace}/{name}" for each in pod.spec.resource_claims if (name := claim_name(pod, each))]

    def _compute_need(self, pod: Pod, reader: TrackingReader) -> DeviceNeed | str | None:
        """The pod's need: None if it needs no devices, or a string with the reason if no node can serve it."""
        node_selectors, unallocated, shared = [], [], []
        reader.dependencies.update(("resource", name) for name in pod.demand.extended)
        try:
            for key, claim, devices in resolve_claims(pod, reader):
                assumed, is_shared = self._assumed_choice(key, reader)
                allocation = assumed.allocation if assumed else claim.status.allocation if claim else None
                if allocation is None:
                    unallocated.append(unallocated_claim(devices, key if is_shared else None, reader))
                    continue
                node_selectors += [allocation.node_selector] if allocation.node_selector else []
                shared += [key] if assumed else []
            resources = [name for name in pod.demand.extended if name in self.classes]
            backed = tuple(each for name in resources for each in extended_requests(pod, name, self.classes[name]))
        except RefusalError as refusal:
            return str(refusal)
        need = DeviceNeed(tuple(node_selectors), tuple(unallocated), backed, tuple(shared))
        return need if pod.spec.resource_claims or backed else None

    def _choose(self, pod: Pod, need: DeviceNeed | str | None, node: KubeNode) -> tuple[DeviceChoice, ...] | str:
        if isinstance(need, str):
            return need
        try:
            picks, backed = self._allocate(need, node) if need else ([], ())
        except RefusalError as refusal:
            return str(refusal)
        choices = [self._choice(source, picks, node) for source in resolve_claims(pod, TrackingReader(self._store))]
        if backed:
            choices.append(DeviceChoice(f"{pod.key}/", None, self._allocation(picks[0], (), node), backed))
        return tuple(choices)

    def _choice(self, source: ResolvedClaim, picks: list[Picks], node: KubeNode) -> DeviceChoice:
        """The choice for one claim. If the claim is unallocated, this pops the first entry of `picks`."""
        key, claim, devices = source
        if key in self._assumed:
            return self._assumed[key]
        if claim is not None and claim.status.allocation is not None:
            return DeviceChoice(key, claim, None)
        return DeviceChoice(key, claim, self._allocation(picks.pop(0), devices.config, node))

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

    def _mark_in_use(self, choice: DeviceChoice, change: int) -> None:
        self._use(choice.allocation, change)

    def _use(self, allocation: Allocation | None, change: int) -> None:
        pools = set()
        for device in allocation.taken if allocation else ():
            if add_count(self._in_use, device, change) == (change > 0):
                pools.add(device[:2])
        slices = self._slices_by_pool.union(pools)
        self._notify(sorted({node for name in slices for node in self._slices.nodes_of(name)}))

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new is not None:
            self._use(new.status.allocation, 1)
        if old is not None:
            self._use(old.status.allocation, -1)
            self._recheck(old.key)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        nodes = []
        if old is not None:
            self._slices_by_pool.discard((old.spec.driver, old.spec.pool.name), old.name)
            nodes += self._slices.remove(old.name)
        if new is not None:
            self._slices_by_pool.add((new.spec.driver, new.spec.pool.name), new.name)
            nodes += self._slices.put(new.name, new, new.spec.nodes)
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
