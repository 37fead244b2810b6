"""The types that make up a pod's spec and status."""

from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import force_setattr

from moorage._core import Resources
from moorage._util.memory import intern
from moorage.kube.api.objects import NO_LABELS, NOTHING, Int32, Labels, Model, Timestamp
from moorage.kube.api.selectors import LabelSelector, NodeSelector, PreferredNodes, Toleration, Weight

Port = Annotated[int, Meta(ge=0, le=65535)]
Positive = Annotated[int, Meta(ge=1, lt=2**31)]
TopologyKey = Annotated[str, Meta(min_length=1)]
PreemptionPolicy = Literal["PreemptLowerPriority", "Never"]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TOKEN_VOLUME = "kube-api-access-"


class Requirements(Model, frozen=True):
    requests: Resources = NOTHING
    limits: Resources = NOTHING


class ContainerPort(Model, frozen=True):
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Literal["", "TCP", "UDP", "SCTP"] = ""


class RestartRule(Model, frozen=True):
    action: str = ""


class Container(Model, frozen=True):
    name: str = ""
    image: str = ""
    resources: Requirements = Requirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the main containers."""
        return self.restart_policy == "Always"


class NodeAffinityRules(Model, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Model, frozen=True):
    topology_key: TopologyKey
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPods(Model, frozen=True):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinityRules(Model, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinityRules = NodeAffinityRules()
    pod_affinity: PodAffinityRules = PodAffinityRules()
    pod_anti_affinity: PodAffinityRules = PodAffinityRules()


class SpreadConstraint(Model, frozen=True):
    max_skew: Positive
    topology_key: TopologyKey
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Positive = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class SchedulingGate(Model, frozen=True):
    name: str


class ClaimVolume(Model, frozen=True):
    claim_name: str
    read_only: bool = False


class Disk(Model, frozen=True):
    """An in-tree volume source. Each type of source identifies its disk by a different field."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    iqn: str = ""
    image: str = ""
    pool: str = "rbd"
    monitors: tuple[str, ...] = ()
    read_only: bool = False


class DiskSources(Model, frozen=True, kw_only=True):
    """The in-tree sources of a pod's volume or of a PersistentVolume. At most one is set."""

    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    portworx_volume: Disk | None = None
    rbd: Disk | None = None


class ImageVolume(Model, frozen=True):
    reference: str = ""


class Volume(DiskSources, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimVolume | None = None
    ephemeral: Model | None = None
    image: ImageVolume | None = None

    @property
    def is_storage(self) -> bool:
        """Whether the volume affects scheduling: it is a PVC, an ephemeral volume or an in-tree disk."""
        return self.image is None and self != Volume(self.name)


def without_token(volumes: tuple[Volume, ...]) -> tuple[Volume, ...]:
    """Leave out the volume of the service account's token, which the API server appends under a random name."""
    if len(volumes) == 1:
        return () if (name := volumes[0].name).startswith(_TOKEN_VOLUME) and volumes[0] == Volume(name) else volumes
    return tuple([each for each in volumes if not each.name.startswith(_TOKEN_VOLUME) or each.is_storage])


class PodClaim(Model, frozen=True):
    """An entry of `resourceClaims`, or of `resourceClaimStatuses`."""

    name: str
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class SchedulingGroup(Model, frozen=True):
    pod_group_name: str = ""


class WorkloadReference(Model, frozen=True):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


NO_AFFINITY = Affinity()


class PodSpec(Model, frozen=True):
    """Replicas share their equal parts. `volumes` leaves out the service account's token, whose name is random."""

    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: Requirements = Requirements()
    overhead: Resources = NOTHING
    node_name: str = ""
    node_selector: Labels = NO_LABELS
    affinity: Affinity = NO_AFFINITY
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    scheduler_name: str = ""
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: PreemptionPolicy | None = None
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    active_deadline_seconds: Positive | None = None
    termination_grace_period_seconds: int | None = None
    host_users: bool = True

    def __post_init__(self) -> None:
        force_setattr(self, "containers", intern(self.containers))
        if self.init_containers:
            force_setattr(self, "init_containers", intern(self.init_containers))
        if self.affinity is not NO_AFFINITY:
            force_setattr(self, "affinity", intern(self.affinity))
        if self.tolerations:
            force_setattr(self, "tolerations", intern(self.tolerations))
        if self.topology_spread_constraints:
            force_setattr(self, "topology_spread_constraints", intern(self.topology_spread_constraints))
        if self.volumes:
            kept = without_token(self.volumes)
            force_setattr(self, "volumes", kept and intern(kept))


class ContainerStatus(Model, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Resources = NOTHING


class PodCondition(Model, frozen=True):
    type: str = ""
    reason: str = ""


class PodStatus(Model, frozen=True):
    phase: str = ""
    start_time: Timestamp | None = None
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    resources: Requirements | None = None
    allocated_resources: Resources = NOTHING

    def __post_init__(self) -> None:
        if self.conditions:
            force_setattr(self, "conditions", intern(self.conditions))
        if self.container_statuses:
            force_setattr(self, "container_statuses", intern(self.container_statuses))
        if self.init_container_statuses:
            force_setattr(self, "init_container_statuses", intern(self.init_container_statuses))
