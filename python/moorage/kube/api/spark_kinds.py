"""The Spark operator's SparkApplication. Its pods are worked out in `controllers.spark`."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from moorage.kube.api.kinds import Count
from moorage.kube.api.objects import NO_LABELS, KubeObject, Labels, Model, register

Document = Mapping[str, Any]
"""A part of a pod that is checked only once the whole pod has been put together."""


class SparkGpu(Model, frozen=True):
    name: str = ""
    quantity: Count = 0


class SparkPods(Model, frozen=True):
    """The driver, or the executors."""

    template: Document = field(default_factory=dict)
    instances: Count | None = None
    cores: Count | None = None
    core_request: str | None = None
    core_limit: str | None = None
    memory: str | None = None
    memory_overhead: str | None = None
    memory_limit: str | None = None
    gpu: SparkGpu = SparkGpu()
    labels: Labels = NO_LABELS
    annotations: Labels = NO_LABELS
    node_selector: Labels = NO_LABELS
    affinity: Document | None = None
    tolerations: tuple[Document, ...] = ()
    sidecars: tuple[Document, ...] = ()
    init_containers: tuple[Document, ...] = ()
    volume_mounts: tuple[Document, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""


class DynamicAllocation(Model, frozen=True):
    enabled: bool = False
    initial_executors: Count | None = None
    min_executors: Count | None = None


class BatchOptions(Model, frozen=True):
    queue: str = ""
    priority_class_name: str = ""


class SparkSpec(Model, frozen=True):
    type: str = "Scala"
    mode: str = "cluster"
    suspend: bool = False
    driver: SparkPods | None = None
    executor: SparkPods | None = None
    spark_conf: Labels = NO_LABELS
    memory_overhead_factor: str | None = None
    dynamic_allocation: DynamicAllocation = DynamicAllocation()
    node_selector: Labels = NO_LABELS
    volumes: tuple[Document, ...] = ()
    batch_scheduler: str = ""
    batch_scheduler_options: BatchOptions = BatchOptions()


class SparkState(Model, frozen=True):
    state: str = ""


class SparkStatus(Model, frozen=True):
    application_state: SparkState = SparkState()


@register("sparkoperator.k8s.io", "SparkApplication", namespaced=True, watched=False)
class SparkApplication(KubeObject, frozen=True):
    spec: SparkSpec = field(default_factory=SparkSpec)
    status: SparkStatus = SparkStatus()
