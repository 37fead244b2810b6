"""Replaces each SparkApplication and TrainJob by objects whose pods `Controllers` can make."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.kube.api.objects import KubeObject
from moorage.kube.api.operator_kinds import operated_name
from moorage.kube.api.spark_kinds import SparkApplication
from moorage.kube.api.trainer_kinds import ClusterTrainingRuntime, TrainingRuntime, TrainJob
from moorage.kube.api.workload_kinds import Unmodelled
from moorage.kube.controllers.spark import of_spark_application
from moorage.kube.controllers.trainer import of_train_job

RUNTIMES = (TrainingRuntime, ClusterTrainingRuntime)


class Expansion:
    """`objects` are searched for runtimes. Of two with one name, the later counts."""

    def __init__(self, objects: Iterable[KubeObject], notes: list[str]) -> None:
        self._runtimes = {(each.KIND, each.key): each.spec for each in objects if isinstance(each, RUNTIMES)}
        self._notes = notes

    def of(self, objects: Iterable[KubeObject], *, are_applied: bool) -> Iterator[KubeObject]:
        """A job that a cluster has kept is left to its operator, which has made its pods or is about to."""
        for each in objects:
            if not isinstance(each, SparkApplication | TrainJob):
                yield each
            elif are_applied or not each.metadata.uid:
                try:
                    yield from self._expand(each) or [_unmodelled(each)]
                except InputError as error:
                    raise InputError(f"{each.KIND} {each.key}: {error.message}") from None
            elif isinstance(each, TrainJob) or not each.status.application_state.state:
                yield _unmodelled(each)

    def _expand(self, job: SparkApplication | TrainJob) -> list[KubeObject]:
        if isinstance(job, SparkApplication):
            return [found] if (found := of_spark_application(job)) else []
        kind, name = job.spec.runtime_ref.kind, job.spec.runtime_ref.name
        key = f"{job.namespace}/{name}" if kind == TrainingRuntime.KIND else name
        if (runtime := self._runtimes.get((kind, key))) is not None:
            return list(of_train_job(job, runtime))
        self._notes.append(
            f"The pods of TrainJob {job.key} are unknown: its {kind} {key!r} is in neither the manifests nor the "
            "cluster's objects. Add it with kubectl get clustertrainingruntimes,trainingruntimes -A."
        )
        return []


def _unmodelled(job: KubeObject) -> Unmodelled:
    return Unmodelled(replace(job.metadata, name=operated_name(job.KIND, job.name)), job.KIND, job.name)
