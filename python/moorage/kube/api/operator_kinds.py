"""The objects of Kubeflow's operators, KubeRay and LeaderWorkerSet, reduced to the pods that they ask for.

They are not registered, so a live cluster is not asked for them: there, their pods say it all.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import replace

from moorage.kube.api.kinds import Count, PodTemplate
from moorage.kube.api.objects import MAX_NAME, FieldError, KubeObject, Labels, Metadata, Model, convert

MAX_GROUPS = 10_000

_KUBEFLOW, _LWS = "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
_LONGEST_NAME = MAX_NAME // 2


class Role(Model, frozen=True):
    """Pods of one template. Each has its number, counted from `first`, in `index_label`."""

    part: str
    replicas: int
    template: PodTemplate
    index_label: str = ""
    first: int = 0


class Operated(KubeObject, frozen=True):
    """A manifest for an operator. Its name begins with its kind, since one class serves several kinds."""

    KIND, NAMESPACED, WATCHED = "Operated", True, False

    api_version: str = ""
    kind: str = ""
    roles: tuple[Role, ...] = ()
    is_suspended: bool = False
    min_members: int = 0
    """Above 0 if it asks its operator for a PodGroup."""
    queue: str = ""
    priority_class_name: str = ""

    @property
    def own_name(self) -> str:
        return self.name.partition(" ")[2]


class _Replicas(Model, frozen=True):
    replicas: Count | None = None
    template: PodTemplate = PodTemplate()


class _SchedulingPolicy(Model, frozen=True):
    min_available: Count = 0
    queue: str = ""
    priority_class: str = ""


class _RunPolicy(Model, frozen=True):
    suspend: bool = False
    scheduling_policy: _SchedulingPolicy | None = None


class _TrainingSpec(Model, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()
    jax_replica_specs: Mapping[str, _Replicas] = field(default_factory=dict)
    mpi_replica_specs: Mapping[str, _Replicas] = field(default_factory=dict)
    paddle_replica_specs: Mapping[str, _Replicas] = field(default_factory=dict)
    pytorch_replica_specs: Mapping[str, _Replicas] = field(default_factory=dict)
    tf_replica_specs: Mapping[str, _Replicas] = field(default_factory=dict)
    xgb_replica_specs: Mapping[str, _Replicas] = field(default_factory=dict)


class _TrainingJob(KubeObject, frozen=True):
    spec: _TrainingSpec = field(default_factory=_TrainingSpec)

    def fields(self) -> dict[str, Any]:
        spec, roles = self.spec, []
        others = (spec.jax_replica_specs, spec.paddle_replica_specs, spec.tf_replica_specs, spec.xgb_replica_specs)
        for specs in (spec.mpi_replica_specs, spec.pytorch_replica_specs, *others):
            for name, each in specs.items():
                usual = 0 if specs is spec.mpi_replica_specs and name == "Worker" else 1
                marks = {f"{_KUBEFLOW}job-name": self.name, f"{_KUBEFLOW}replica-type": name.lower()}
                marks |= {f"{_KUBEFLOW}job-role": "master"} if name in ("Master", "Chief", "Launcher") else {}
                count = usual if each.replicas is None else each.replicas
                roles.append(Role(name.lower(), count, _marked(each.template, marks), f"{_KUBEFLOW}replica-index"))
        found = {"roles": roles, "is_suspended": spec.run_policy.suspend}
        if (policy := spec.run_policy.scheduling_policy) is None:
            return found
        members = policy.min_available or sum(each.replicas for each in roles)
        return found | {"min_members": members, "queue": policy.queue, "priority_class_name": policy.priority_class}


class _RayGroup(Model, frozen=True):
    group_name: str = "group"
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False
    template: PodTemplate = PodTemplate()


class _RaySpec(Model, frozen=True):
    """A RayCluster's spec. That of a RayJob or a RayService has one inside it."""

    suspend: bool = False
    enable_in_tree_autoscaling: bool = False
    head_group_spec: _RayGroup = _RayGroup()
    worker_group_specs: tuple[_RayGroup, ...] = ()
    ray_cluster_spec: "_RaySpec | None" = None
    ray_cluster_config: "_RaySpec | None" = None


class _Ray(KubeObject, frozen=True):
    spec: _RaySpec = _RaySpec()

    def fields(self) -> dict[str, Any]:
        spec, labels = self.spec.ray_cluster_spec or self.spec.ray_cluster_config or self.spec, self.metadata.labels
        groups = [each for each in spec.worker_group_specs if not each.suspend]

        def marked(group: _RayGroup, node_type: str, name: str) -> PodTemplate:
            marks = {"ray.io/cluster": self.name, "ray.io/node-type": node_type, "ray.io/group": name}
            return _marked(group.template, marks)

        roles = [Role("head", 1, marked(spec.head_group_spec, "head", "headgroup"))]
        for each in groups:
            count = max(min(each.replicas, each.max_replicas), each.min_replicas) * each.num_of_hosts
            roles.append(Role(f"{each.group_name}-worker", count, marked(each, "worker", each.group_name)))
        found = {"roles": roles, "is_suspended": self.spec.suspend or spec.suspend}
        if "ray.io/gang-scheduling-enabled" not in labels and labels.get("ray.io/scheduler-name") != "volcano":
            return found
        least = 1 + sum(each.min_replicas * each.num_of_hosts for each in groups)
        return found | {
            "min_members": least if spec.enable_in_tree_autoscaling else sum(each.replicas for each in roles),
            "queue": labels.get("volcano.sh/queue-name") or labels.get("yunikorn.apache.org/queue", ""),
            "priority_class_name": labels.get("ray.io/priority-class-name", ""),
        }


class _GroupTemplate(Model, frozen=True):
    size: Annotated[int, Meta(ge=1, lt=2**31)] = 1
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate = PodTemplate()


class _LeaderWorkerSpec(Model, frozen=True):
    replicas: Annotated[int, Meta(ge=0, le=MAX_GROUPS)] = 1
    leader_worker_template: _GroupTemplate = _GroupTemplate()


class _LeaderWorkerSet(KubeObject, frozen=True):
    spec: _LeaderWorkerSpec = _LeaderWorkerSpec()

    def fields(self) -> dict[str, Any]:
        is_exclusive = any(key.startswith(_LWS) and "exclusive" in key for key in self.metadata.annotations)
        return {"roles": [] if is_exclusive else list(self._roles())}

    def _roles(self) -> Iterator[Role]:
        own, index = self.spec.leader_worker_template, f"{_LWS}worker-index"
        for group in map(str, range(self.spec.replicas)):
            facts = {"name": self.name, "group-index": group, "group-key": f"{self.name}-{group}"}
            marks = {_LWS + key: value for key, value in facts.items()}
            yield Role(group, 1, _marked(own.leader_template or own.worker_template, marks), index)
            yield Role(group, own.size - 1, _marked(own.worker_template, marks), index, first=1)


_MODELS: Mapping[tuple[str, str], type[_TrainingJob | _Ray | _LeaderWorkerSet]] = {
    **{("kubeflow.org", f"{it}Job"): _TrainingJob for it in ("PyTorch", "TF", "MPI", "XGBoost", "Paddle", "JAX")},
    **{("ray.io", f"Ray{it}"): _Ray for it in ("Cluster", "Job", "Service")},
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _LeaderWorkerSet,
}


def operated(document: Mapping[str, Any]) -> Operated | None:
    """The pods that a manifest of one of these kinds asks for. An object that a cluster has kept gives `None`."""
    version, kind, own = str(document.get("apiVersion")), document["kind"], document.get("metadata")
    if (model := _MODELS.get((version.partition("/")[0], kind))) is None or (
        isinstance(own, Mapping) and own.get("uid")
    ):
        return None
    try:
        found = convert(document, model)
    except FieldError as error:
        error.message = f"{kind}: {error.message}"
        raise
    fields = found.fields()
    roles = tuple(each for each in fields.pop("roles") if each.replicas)
    if not roles or any(each.template.spec is None for each in roles):
        return None
    metadata = Metadata(operated_name(kind, found.name), found.metadata.namespace)
    return Operated(metadata, version, kind, roles, **fields)


def operated_name(kind: str, name: str) -> str:
    return f"{kind} {name[:_LONGEST_NAME]}"


def _marked(template: PodTemplate, labels: Mapping[str, str]) -> PodTemplate:
    return replace(template, metadata=replace(template.metadata, labels=Labels({**template.metadata.labels, **labels})))
