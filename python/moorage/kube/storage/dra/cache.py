"""The state of a cluster's devices, with the allocations that are assumed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.kube.api.kinds import KubeNode, Pod
from moorage.kube.api.selectors import NodeSelector, NodeSelectorTerm
from moorage.kube.api.store import Store
from moorage.kube.storage.assume import ClaimLedger, Reader
from moorage.kube.storage.dra.allocator import Allocator, Picks, Shelf, shelf_of, verdict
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
    Backed,
    DeviceNeed,
    RefusalError,
    Source,
    Wanted,
    backed_by,
    claim_name,
    class_selectors,
    sources_of,
    wanted_by,
)
from moorage.kube.storage.node_index import Groups, Reach, only, selects

_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


class DeviceChoice(NamedTuple):
    """One claim of a placed pod, which is to be added to its `reservedFor`."""

    key: str
    """The claim's `NAMESPACE/NAME`, if it exists."""
    claim: ResourceClaim | None
    """None if it is yet to be made: from a template, or for the requests in `backed`."""
    allocation: Allocation | None
    """What to write to it; None if it had one. Pods that share a claim have the same."""
    backed: tuple[Backed, ...] = ()


class DeviceLedger(ClaimLedger[DeviceNeed | str | None, DeviceChoice]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, (ResourceClaim, ClaimTemplate, DeviceClass))
        self.classes: dict[str, DeviceClass] = {}
        """By the extended resource that each backs. Replaced when it changes."""
        self._slices: Reach[ResourceSlice] = Reach(store)
        self._slices_by_pool: Groups[tuple[str, str]] = Groups()
        self._shelves: dict[str, Shelf] = {}
        self._in_use: Counter[DeviceId] = Counter()
        store.watch(ResourceClaim, self._claim_changed)
        store.watch(ResourceSlice, self._slice_changed)
        store.watch(DeviceClass, self._class_changed)
        store.watch(TaintRule, lambda _old, _new: self._tell([None]))
        store.watch(KubeNode, self._node_changed)

    def refusal(self, need: DeviceNeed, node: KubeNode) -> str | None:
        try:
            self._allocate(need, node)
        except RefusalError as refusal:
            return str(refusal)
        return None

    def census(self, resource: str, node: KubeNode) -> tuple[int, int]:
        """How many devices stand for an extended resource on a node, and how many of them are in use."""
        try:
            selectors = class_selectors(self.classes[resource])
        except RefusalError:
            return 0, 0
        # One whose selector fails counts, so that the filter gets to tell why.
        devices = [each for each in self._shelf(node).devices if verdict(selectors, each)]
        return len(devices), sum(each.id in self._in_use for each in devices)

    def _allocate(self, need: DeviceNeed, node: KubeNode) -> tuple[list[Picks], tuple[Backed, ...]]:
        backed = tuple(each for each in need.backed if not node.allocatable[each.resource])
        claims = need.wanted + ((Wanted(tuple((each.wish,) for each in backed)),) if backed else ())
        picks = []
        if claims:
            picks = Allocator(self._shelf(node), self._in_use, list(self._store.all(TaintRule))).allocate(claims)
        if not all(selects(nodes, node) for nodes in need.pinned):
            raise RefusalError("resourceclaim not available on the node")
        return picks, backed

    def _shelf(self, node: KubeNode) -> Shelf:
        if node.name not in self._shelves:
            self._shelves[node.name] = shelf_of(node, self._slices.at(node))
        return self._shelves[node.name]

    def _claims_of(self, pod: Pod) -> Iterable[str]:
        return [f"{pod.namespace}/{name}" for each in pod.spec.resource_claims if (name := claim_name(pod, each))]

    def _work_out(self, pod: Pod, reader: Reader) -> DeviceNeed | str | None:
        """None for a pod that needs no devices, and a reason for one that can go nowhere."""
        pinned, wanted, shared = [], [], []
        reader.facts.update(("resource", name) for name in pod.demand.extended)
        try:
            for key, claim, devices in sources_of(pod, reader):
                assumed, is_shared = self._assumption(key, reader)
                allocation = assumed.allocation if assumed else claim.status.allocation if claim else None
                if allocation is None:
                    wanted.append(wanted_by(devices, key if is_shared else None, reader))
                    continue
                pinned += [allocation.node_selector] if allocation.node_selector else []
                shared += [key] if assumed else []
            resources = [name for name in pod.demand.extended if name in self.classes]
            backed = tuple(each for name in resources for each in backed_by(pod, name, self.classes[name]))
        except RefusalError as refusal:
            return str(refusal)
        need = DeviceNeed(tuple(pinned), tuple(wanted), backed, tuple(shared))
        return need if pod.spec.resource_claims or backed else None

    def _choose(self, pod: Pod, need: DeviceNeed | str | None, node: KubeNode) -> tuple[DeviceChoice, ...] | str:
        if isinstance(need, str):
            return need
        try:
            picks, backed = self._allocate(need, node) if need else ([], ())
        except RefusalError as refusal:
            return str(refusal)
        choices = [self._choice(source, picks, node) for source in sources_of(pod, Reader(self._store))]
        if backed:
            choices.append(DeviceChoice(f"{pod.key}/", None, self._allocation(picks[0], (), node), backed))
        return tuple(choices)

    def _choice(self, source: Source, picks: list[Picks], node: KubeNode) -> DeviceChoice:
        """It takes the first of `picks` if the claim has no devices yet."""
        key, claim, devices = source
        if key in self._assumed:
            return self._assumed[key]
        if claim is not None and claim.status.allocation is not None:
            return DeviceChoice(key, claim, None)
        return DeviceChoice(key, claim, self._allocation(picks.pop(0), devices.config, node))

    def _allocation(self, picks: Picks, own_config: Sequence[Configuration], node: KubeNode) -> Allocation:
        results = tuple(Result(wish.name, *device.id, wish.admin, wish.tolerations) for wish, device in picks)
        requests: dict[str, list[str]] = {}
        for wish in dict.fromkeys(wish for wish, _ in picks):
            requests.setdefault(wish.class_name, []).append(wish.name)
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

    def _is_open(self, choice: DeviceChoice) -> bool:
        if (claim := choice.claim) is None:
            return True
        current = self._store.get(ResourceClaim, claim.name, claim.namespace)
        is_same = current is not None and (current.metadata.uid, current.status) == (claim.metadata.uid, claim.status)
        return is_same and choice.allocation is not None

    def _count(self, choice: DeviceChoice, change: int) -> None:
        self._use(choice.allocation, change)

    def _use(self, allocation: Allocation | None, change: int) -> None:
        pools = set()
        for device in allocation.taken if allocation else ():
            self._in_use[device] += change
            if self._in_use[device] == (change > 0):
                pools.add(device[:2])
            if not self._in_use[device]:
                del self._in_use[device]
        self._tell(sorted({node for name in self._slices_by_pool.union(pools) for node in self._slices.nodes_of(name)}))

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new is not None:
            self._use(new.status.allocation, 1)
        if old is not None:
            self._use(old.status.allocation, -1)
            self._review(old.key)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        nodes = []
        if old is not None:
            self._slices_by_pool.discard((old.spec.driver, old.spec.pool.name), old.name)
            nodes += self._slices.remove(old.name)
        if new is not None:
            self._slices_by_pool.add((new.spec.driver, new.spec.pool.name), new.name)
            nodes += self._slices.put(new.name, new, new.spec.nodes)
        for node in nodes:
            self._shelves.pop(node, None)
        self._tell(nodes)

    def _class_changed(self, _old: DeviceClass | None, _new: DeviceClass | None) -> None:
        before, self.classes = self.classes, {}
        for each in sorted(self._store.all(DeviceClass), key=_newest_first):
            for name in filter(None, (_IMPLICIT_RESOURCE + each.name, each.spec.extended_resource_name)):
                self.classes.setdefault(name, each)
        for name in before | self.classes:
            if before.get(name) is not self.classes.get(name):
                self._outdate(("resource", name))

    def _node_changed(self, old: KubeNode | None, _new: KubeNode | None) -> None:
        if old is not None:
            self._shelves.pop(old.name, None)


def _newest_first(device_class: DeviceClass) -> tuple[float, str]:
    created = device_class.metadata.creation_timestamp
    return -created.timestamp() if created else 0, device_class.name


def _nodes_of(picks: Picks, node: KubeNode) -> NodeSelector | None:
    """The nodes that can reach all of the devices."""
    selectors = [device.nodes for _, device in picks if device.nodes is not None]
    terms = [term for each in selectors for term in each.node_selector_terms]
    is_local = any(device.details.binds_to_node for _, device in picks) or any(term.match_fields for term in terms)
    if is_local or len(terms) > len(selectors):
        return only(node.name)
    requirements = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    return NodeSelector((NodeSelectorTerm(requirements),)) if requirements else None
