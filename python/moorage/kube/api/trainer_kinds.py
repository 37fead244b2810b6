"""Kubeflow Trainer's TrainJob and its runtimes. They are put together in `controllers.trainer`."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from moorage.kube.api.batch_kinds import NetworkTopology
from moorage.kube.api.kinds import Count
from moorage.kube.api.objects import KubeObject, Model, register

_GROUP = "trainer.kubeflow.org"

Patch = Mapping[str, Any]
"""A part of a JobSet that is checked only once all the parts have been merged."""


class MpiPolicy(Model, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Model, frozen=True):
    num_nodes: Count = 1
    mpi: MpiPolicy | None = None


class VolcanoPolicy(Model, frozen=True):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Model, frozen=True):
    coscheduling: Model | None = None
    volcano: VolcanoPolicy | None = None


class RuntimeSpec(Model, frozen=True):
    ml_policy: MlPolicy | None = None
    pod_group_policy: PodGroupPolicy = PodGroupPolicy()
    template: Patch = field(default_factory=dict)


@register(_GROUP, "TrainingRuntime", namespaced=True, watched=False)
class TrainingRuntime(KubeObject, frozen=True):
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)


@register(_GROUP, "ClusterTrainingRuntime", namespaced=False, watched=False)
class ClusterTrainingRuntime(KubeObject, frozen=True):
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class Named(Model, frozen=True):
    name: str = ""


class RuntimeRef(Named, frozen=True):
    kind: str = ClusterTrainingRuntime.KIND


class Trainer(Model, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Patch = field(default_factory=dict)


class RuntimePatch(Model, frozen=True):
    training_runtime_spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class PodTemplateOverride(Model, frozen=True):
    target_jobs: tuple[Named, ...] = ()
    metadata: Patch = field(default_factory=dict)
    spec: Patch = field(default_factory=dict)


class TrainJobSpec(Model, frozen=True):
    runtime_ref: RuntimeRef = RuntimeRef()
    trainer: Trainer = field(default_factory=Trainer)
    runtime_patches: tuple[RuntimePatch, ...] = ()
    pod_template_overrides: tuple[PodTemplateOverride, ...] = ()
    """What Trainer 2.1 has in place of `runtimePatches`."""
    suspend: bool = False


@register(_GROUP, "TrainJob", namespaced=True, watched=False)
class TrainJob(KubeObject, frozen=True):
    spec: TrainJobSpec = field(default_factory=TrainJobSpec)
