"""The kinds of `resource.k8s.io`, in `v1`, `v1beta2` and `v1beta1`."""

from functools import cached_property, lru_cache
from typing import Annotated, Any

from msgspec import Meta, field

from moorage.kube.api.objects import KubeObject, Model, register
from moorage.kube.api.selectors import NodeSelector, Toleration
from moorage.kube.storage.dra.values import parse_quantity, parse_version
from moorage.kube.storage.node_index import single_node_selector

_GROUP = "resource.k8s.io"
_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]

DeviceId = tuple[str, str, str]
"""The driver, the pool and the name."""

Quantity = str | int | float

_MOST_NANOS = 2**63 * 10**9


@lru_cache(maxsize=4096)
def nanos(quantity: Quantity) -> int:
    """An amount in billionths, from 0 up to the largest that Kubernetes has."""
    return min(max(parse_quantity(str(quantity)), 0), _MOST_NANOS)


def _check(*quantities: Quantity | None) -> None:
    for each in quantities:
        if each is not None:
            nanos(each)


class Cel(Model, frozen=True):
    expression: str


class Selector(Model, frozen=True):
    cel: Cel | None = None


class Configuration(Model, frozen=True, omit_defaults=True):
    """Driver configuration, which is copied to the allocation without being interpreted."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: Any = None


class ClassSpec(Model, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[Configuration, ...] = ()
    extended_resource_name: str = ""


@register(_GROUP, "DeviceClass", namespaced=False)
class DeviceClass(KubeObject, frozen=True):
    spec: ClassSpec = ClassSpec()


class Attribute(Model, frozen=True):
    integer: _Int64 | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        if self.version is not None:
            parse_version(self.version)


_UNKNOWN_TYPE = Attribute()


class ValidRange(Model, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0

    def __post_init__(self) -> None:
        _check(self.min, self.max, self.step)


class RequestPolicy(Model, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None

    def __post_init__(self) -> None:
        _check(self.default, *self.valid_values)


class Capacity(Model, frozen=True):
    """A capacity of a device, or a counter, which has no policy."""

    value: Quantity
    request_policy: RequestPolicy = RequestPolicy()

    def __post_init__(self) -> None:
        nanos(self.value)


class CounterSet(Model, frozen=True):
    name: str
    counters: dict[str, Capacity] = field(default_factory=dict)


class CounterConsumption(Model, frozen=True):
    counter_set: str
    counters: dict[str, Capacity] = field(default_factory=dict)
    compatibility_groups: tuple[str, ...] = ()


class DeviceTaint(Model, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSelection(Model, frozen=True):
    """The nodes on which a slice, or one of its devices, is available. With neither field set, that is all nodes."""

    node_name: str = ""
    node_selector: NodeSelector | None = None

    @property
    def nodes(self) -> NodeSelector | None:
        return single_node_selector(self.node_name) if self.node_name else self.node_selector


class DeviceDetails(NodeSelection, frozen=True):
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Capacity] = field(default_factory=dict)
    taints: tuple[DeviceTaint, ...] = ()
    binds_to_node: bool = False
    consumes_counters: tuple[CounterConsumption, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    node_allocatable_resource_mappings: dict[str, Model] | None = None
    node_allocatable_resources: dict[str, Model] | None = None

    @property
    def unsupported_field(self) -> str | None:
        """The name of a field that is set but that moorage does not support, if there is one."""
        if self.node_allocatable_resource_mappings:
            return "nodeAllocatableResourceMappings"
        return "nodeAllocatableResources" if self.node_allocatable_resources else None


class ListedDevice(DeviceDetails, frozen=True, kw_only=True):
    name: str
    basic: DeviceDetails | None = None
    """`v1beta1` nests the device's details in this field."""


class Pool(Model, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(NodeSelection, frozen=True, kw_only=True):
    driver: str
    pool: Pool
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[ListedDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    skip_node_operations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.nodes or self.all_nodes or self.per_device_node_selection):
            raise ValueError("it needs one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection")


class Device:
    """A device in one version of a ResourceSlice."""

    __slots__ = ("details", "id", "is_shared", "nodes", "unsupported_field")

    def __init__(self, spec: SliceSpec, listed: ListedDevice, nodes: NodeSelector | None) -> None:
        self.id: DeviceId = spec.driver, spec.pool.name, listed.name
        self.details = listed.basic or listed
        self.nodes = self.details.nodes if spec.per_device_node_selection else nodes
        self.is_shared = self.details.allow_multiple_allocations
        self.unsupported_field = "skipNodeOperations" if spec.skip_node_operations else self.details.unsupported_field

    def attribute(self, qualified_name: str) -> Attribute | None:
        attributes = self.details.attributes
        found = attributes.get(qualified_name) or attributes.get(qualified_name.removeprefix(f"{self.id[0]}/"))
        return None if found == _UNKNOWN_TYPE else found


@register(_GROUP, "ResourceSlice", namespaced=False)
class ResourceSlice(KubeObject, frozen=True):
    spec: SliceSpec

    @cached_property
    def devices(self) -> tuple[Device, ...]:
        nodes = self.spec.nodes
        return tuple(Device(self.spec, each, nodes) for each in self.spec.devices)


class RuleSelector(Model, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[Selector, ...] = ()


class RuleSpec(Model, frozen=True):
    taint: DeviceTaint
    device_selector: RuleSelector | None = None


@register(_GROUP, "DeviceTaintRule", namespaced=False)
class TaintRule(KubeObject, frozen=True):
    spec: RuleSpec

    def may_cover(self, device: DeviceId) -> bool:
        if (selector := self.spec.device_selector) is None:
            return False
        wanted = selector.driver, selector.pool, selector.device
        return all(part in (None, actual) for part, actual in zip(wanted, device, strict=True))


class CapacityRequests(Model, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check(*self.requests.values())


class ExactDeviceRequest(Model, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests | None = None
    derived_attributes: tuple[Model, ...] = ()


class Request(ExactDeviceRequest, frozen=True):
    """`v1beta1` has the fields of `exactly` in the request itself."""

    exactly: ExactDeviceRequest | None = None
    first_available: tuple[ExactDeviceRequest, ...] = ()


class Constraint(Model, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""

    @property
    def attribute(self) -> str:
        return self.match_attribute or self.distinct_attribute


class DeviceClaim(Model, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Configuration, ...] = ()


class ClaimSpec(Model, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class Result(Model, frozen=True, omit_defaults=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    share_id: str | None = field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] = field(default_factory=dict)
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check(*self.consumed_capacity.values())


class AllocatedDevices(Model, frozen=True, omit_defaults=True):
    results: tuple[Result, ...] = ()
    config: tuple[Configuration, ...] = ()


class Allocation(Model, frozen=True, omit_defaults=True):
    """A claim's `status.allocation`. `msgspec.to_builtins` gives the form that the API server accepts."""

    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None

    @property
    def taken(self) -> list[DeviceId]:
        return [(each.driver, each.pool, each.device) for each in self.devices.results if not each.admin_access]


class ClaimStatus(Model, frozen=True):
    allocation: Allocation | None = None


@register(_GROUP, "ResourceClaim", namespaced=True)
class ResourceClaim(KubeObject, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(Model, frozen=True):
    spec: ClaimSpec = ClaimSpec()


@register(_GROUP, "ResourceClaimTemplate", namespaced=True)
class ClaimTemplate(KubeObject, frozen=True):
    spec: TemplateSpec = TemplateSpec()
