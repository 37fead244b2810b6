"""The pods of Jobs, JobSets and Volcano's Jobs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.kube.api.batch_kinds import VolcanoGroup, VolcanoGroupSpec
from moorage.kube.api.kinds import Pod, PodTemplate, TemplateMetadata
from moorage.kube.api.objects import KubeObject, Labels, Metadata, convert
from moorage.kube.api.requests import demand_of
from moorage.kube.api.selectors import LabelSelector, Requirement
from moorage.kube.api.specs import PodAffinityTerm, PodSpec, PodStatus
from moorage.kube.api.store import Store
from moorage.kube.api.workload_kinds import COMPLETION_INDEX, JOBSET, BatchJob, JobSet, VolcanoJob, VolcanoTask
from moorage.kube.batch.pod_groups import VOLCANO_GROUP_NAME, VOLCANO_ROLE
from moorage.kube.controllers.pod_sets import OwnedPods, PodSet, is_active, marked, pod_from, reference_to

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_VOLCANO = "batch.volcano.sh/v1alpha1"


def of_job(owner: BatchJob, pods: OwnedPods) -> PodSet:
    spec, owned = owner.spec, pods.of(owner)
    uid = owner.metadata.uid or owner.name
    names = {"job-name": owner.name, "controller-uid": uid}
    first = pod_from(spec.template, owner, "batch/v1")
    first = marked(first, names | {f"batch.kubernetes.io/{key}": value for key, value in names.items()})
    existing, done = list(filter(is_active, owned)), [it for it in owned if it.status.phase == "Succeeded"]
    succeeded = max(owner.status.succeeded, len(done))
    if spec.completions is None:  # The pods share a work queue, and the first that succeeds has found it empty.
        left = len(existing) if succeeded else spec.parallelism
    else:
        left = max(spec.completions - succeeded, 0)
    wanted = min(spec.parallelism, left)
    if spec.completion_mode != "Indexed":
        return PodSet(first, existing, wanted, later=left - wanted)
    taken = {pod.metadata.annotations.get(COMPLETION_INDEX) for pod in (*existing, *done)}
    spans = re.findall(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", owner.status.completed_indexes)
    completed = [range(int(low), int(high or low) + 1) for low, high in spans]
    indexes = range(spec.parallelism if spec.completions is None else spec.completions)
    missing = (it for it in indexes if str(it) not in taken and not any(it in span for span in completed))

    def personalise(pod: Pod, index: int) -> list[KubeObject]:
        return [marked(pod, {COMPLETION_INDEX: str(index)}, {COMPLETION_INDEX: str(index)})]

    return PodSet(first, existing, wanted, missing, left - wanted, personalise=personalise)


def jobs_of(owner: JobSet) -> Iterator[BatchJob]:
    """The Jobs that a JobSet makes."""
    owners = (reference_to(owner, "jobset.x-k8s.io/v1alpha2"),)
    places = ((each, index) for each in owner.spec.replicated_jobs for index in range(each.replicas))
    for number, (each, index) in enumerate(places):
        name, spec, own = f"{owner.name[:240]}-{each.name[:63]}-{index}", each.template.spec, each.template.metadata
        facts = {
            "jobset-name": owner.name,
            "replicatedjob-name": each.name,
            "replicatedjob-replicas": each.replicas,
            "job-index": index,
            "job-global-index": number,
            "global-replicas": sum(it.replicas for it in owner.spec.replicated_jobs),
            "job-key": name,
        }
        marks = {JOBSET + key: str(value) for key, value in facts.items()}
        topology = own.annotations.get(_EXCLUSIVE) or owner.metadata.annotations.get(_EXCLUSIVE)
        of_pods = spec.template.metadata
        template = PodTemplate(
            TemplateMetadata(Labels(of_pods.labels | marks), Labels(of_pods.annotations | marks)),
            _alone_in(topology, name, spec.template.spec) if topology and spec.template.spec else spec.template.spec,
        )
        metadata = Metadata(name, owner.namespace, "", Labels(own.labels | marks), own.annotations, owners)
        yield BatchJob(metadata, replace(spec, template=template, completion_mode=spec.completion_mode or "Indexed"))


def _alone_in(topology: str, job: str, spec: PodSpec) -> PodSpec:
    """Keep a Job's pods in one domain, and those of the other Jobs with a key out of it."""
    key, affinity = f"{JOBSET}job-key", spec.affinity

    def term(*requirements: Requirement) -> PodAffinityTerm:
        return PodAffinityTerm(topology, LabelSelector(match_expressions=requirements), (), LabelSelector())

    near = (*affinity.pod_affinity.required, term(Requirement(key, "In", (job,))))
    apart = (*affinity.pod_anti_affinity.required, term(Requirement(key, "Exists"), Requirement(key, "NotIn", (job,))))
    rules = replace(affinity.pod_affinity, required=near), replace(affinity.pod_anti_affinity, required=apart)
    return replace(spec, affinity=replace(affinity, pod_affinity=rules[0], pod_anti_affinity=rules[1]))


def of_volcano_job(owner: VolcanoJob, pods: OwnedPods, store: Store) -> Iterator[KubeObject | PodSet]:
    """Its PodGroup, unless that exists, and a set of pods for each task."""
    spec, uid = owner.spec, owner.metadata.uid
    tasks = {task.name or f"default{index}": task for index, task in enumerate(spec.tasks)}
    names = [f"{owner.name}-{uid}", owner.name] if uid else [owner.name]
    group = next((name for name in names if store.get(VolcanoGroup, name, owner.namespace)), None)
    if group is None:
        minima = {name: it.replicas if it.min_available is None else it.min_available for name, it in tasks.items()}
        members = spec.min_available or sum(minima.values())
        fields = {
            "minMember": members,
            "minTaskMember": minima,
            "minResources": _min_resources(tasks, minima, members),
            "queue": spec.queue or "default",
            "priorityClassName": spec.priority_class_name,
            "networkTopology": spec.network_topology,
        }
        own = owner.metadata
        metadata = Metadata(group := owner.name, owner.namespace, "", own.labels, own.annotations)
        try:
            made = VolcanoGroup(metadata, convert(fields, VolcanoGroupSpec))
        except InputError as error:
            raise InputError(f"the PodGroup of Job {owner.key}: {error.message}") from None
        yield made
    for name, task in tasks.items():
        if (given := task.template.spec) is None:
            continue
        filled = replace(
            given,
            scheduler_name=given.scheduler_name or spec.scheduler_name or "volcano",
            priority_class_name=given.priority_class_name or spec.priority_class_name,
        )
        first = pod_from(replace(task.template, spec=filled), owner, _VOLCANO, f"{owner.name}-{name}")
        marks = {"volcano.sh/job-name": owner.name, VOLCANO_ROLE: name}
        first = marked(first, marks, marks | {VOLCANO_GROUP_NAME: group})
        # Volcano does not make a pod again that has finished.
        existing = [pod for pod in pods.of(owner) if pod.name.rpartition("-")[0] == first.name and not pod.terminating]
        yield PodSet(first, existing, task.replicas, range(task.replicas))


def _min_resources(tasks: Mapping[str, VolcanoTask], minima: Mapping[str, int], members: int) -> dict[str, float]:
    """What the first `members` pods request. Every task's minimum counts before any task's further replicas."""
    further = ((name, max(task.replicas - minima[name], 0)) for name, task in tasks.items())
    total: defaultdict[str, float] = defaultdict(float)
    for name, offered in (*minima.items(), *further):
        members -= (count := min(offered, members))
        if spec := tasks[name].template.spec:
            for resource, amount in demand_of(spec, PodStatus()).resources.items():
                total[resource] += amount * count
    return dict(total)
