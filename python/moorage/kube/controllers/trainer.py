"""The JobSet and the PodGroup that Kubeflow Trainer makes from a TrainJob and its runtime."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from moorage.kube.api.batch_kinds import CoschedulingGroup, CoschedulingSpec, VolcanoGroup, VolcanoGroupSpec
from moorage.kube.api.kinds import TemplateMetadata
from moorage.kube.api.objects import KubeObject, Metadata, Model, convert
from moorage.kube.api.trainer_kinds import MlPolicy, RuntimeSpec, TrainJob
from moorage.kube.api.workload_kinds import JobSet, JobSetSpec, ReplicatedJob
from moorage.kube.batch.pod_groups import COSCHEDULING_GROUP, VOLCANO_GROUP_NAME, VOLCANO_QUEUE
from moorage.kube.controllers.patches import merged

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and of the replicated Job that has an MPI job's workers."""


class _JobSetTemplate(Model, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: JobSetSpec = JobSetSpec()


def of_train_job(job: TrainJob, runtime: RuntimeSpec) -> Iterator[KubeObject]:
    """Its PodGroup, if the runtime asks for one, and its JobSet."""
    given, policy = runtime.template, runtime.pod_group_policy
    for patch in job.spec.runtime_patches:
        given = merged(given, patch.training_runtime_spec.template)
    marks: dict[str, Any] = {"labels": {COSCHEDULING_GROUP: job.name}} if policy.coscheduling else {}
    marks |= {"annotations": {VOLCANO_GROUP_NAME: job.name}} if policy.volcano else {}
    for step in convert(given, _JobSetTemplate).spec.replicated_jobs:
        for change in _changes(step, job, runtime.ml_policy, marks):
            given = merged(given, {"spec": {"replicatedJobs": [{"name": step.name, "template": {"spec": change}}]}})
    template = convert(given, _JobSetTemplate)
    own, steps = template.metadata, template.spec.replicated_jobs
    steps = tuple(replace(it, replicas=1) if _STEP in it.template.metadata.labels else it for it in steps)
    members = min(sum(each.template.spec.parallelism for each in steps), 2**31 - 1)
    if policy.coscheduling:
        yield CoschedulingGroup(Metadata(job.name, job.namespace), CoschedulingSpec(members))
    if policy.volcano:
        classes = [spec.priority_class_name for it in steps if (spec := it.template.spec.template.spec)]
        group = VolcanoGroupSpec(
            members,
            queue=own.annotations.get(VOLCANO_QUEUE, "default"),
            priority_class_name=next(filter(None, reversed(classes)), ""),
            network_topology=policy.volcano.network_topology,
        )
        yield VolcanoGroup(Metadata(job.name, job.namespace), group)
    metadata = Metadata(job.name, job.namespace, "", own.labels, own.annotations)
    yield JobSet(metadata, JobSetSpec(steps, job.spec.suspend))


def _changes(
    step: ReplicatedJob, job: TrainJob, policy: MlPolicy | None, marks: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The patches to the spec of one replicated Job."""
    trainer, mpi, pods = job.spec.trainer, policy and policy.mpi, step.template.spec.template.spec
    is_trainer = step.template.metadata.labels.get(_STEP) == "trainer"
    shares_launcher = bool(mpi and mpi.run_launcher_as_node and step.name == _NODE)
    count = policy.num_nodes if policy and is_trainer else step.template.spec.parallelism
    # In an MPI runtime the trainer's step is the launcher, and `numNodes` sets the workers beside it.
    if trainer.num_nodes is not None and (step.name == _NODE if mpi else is_trainer):
        count = max(trainer.num_nodes - 1, 1) if shares_launcher else trainer.num_nodes
    yield {"parallelism": count, "completions": count, "template": {"metadata": marks}}
    for override in job.spec.pod_template_overrides:
        if any(each.name == step.name for each in override.target_jobs):
            yield {"template": {"metadata": override.metadata, "spec": override.spec}}
    if policy and (is_trainer or shares_launcher) and pods and any(it.name == _NODE for it in pods.containers):
        yield {"template": {"spec": {"containers": [{"name": _NODE, "resources": trainer.resources_per_node}]}}}
