"""The driver and the first executors of a SparkApplication, as Spark and the operator's webhook build them."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.kube.api.kinds import PodTemplate, TemplateMetadata
from moorage.kube.api.objects import Labels, convert
from moorage.kube.api.operator_kinds import Operated, Role, operated_name
from moorage.kube.api.spark_kinds import SparkApplication, SparkPods, SparkSpec
from moorage.kube.controllers.patches import merged

_T = TypeVar("_T")
_SIZE = re.compile(r"([0-9]{1,18})(?:([kmgtp])b?|(b))?")
_UNITS = "bkmgtp"


class _Conf(dict[str, str]):
    """`sparkConf`, under the fields of the application that stand for its keys."""

    def __init__(self, spec: SparkSpec) -> None:
        fields: dict[str, object] = {"kubernetes.memoryOverheadFactor": spec.memory_overhead_factor}
        for role, pods in (("driver", spec.driver), ("executor", spec.executor)):
            assert pods is not None
            own = {"instances": pods.instances, "cores": pods.cores, "memory": pods.memory}
            fields |= {f"{role}.{key}": it for key, it in (own | {"memoryOverhead": pods.memory_overhead}).items()}
            fields[f"kubernetes.{role}.request.cores"] = pods.core_request
            fields[f"kubernetes.{role}.limit.cores"] = pods.core_limit
        if (dynamic := spec.dynamic_allocation).enabled:
            fields["dynamicAllocation.enabled"] = True
            fields["dynamicAllocation.initialExecutors"] = dynamic.initial_executors
            fields["dynamicAllocation.minExecutors"] = dynamic.min_executors
        super().__init__({key.removeprefix("spark."): it for key, it in spec.spark_conf.items()})
        self.update({key: str(it) for key, it in fields.items() if it is not None})

    def read(self, key: str, parse: Callable[[str], _T], default: _T) -> _T:
        try:
            return parse(self[key].strip()) if key in self else default
        except ValueError as error:
            raise InputError(f"spark.{key} is {self[key]!r:.60}, which is not {error}") from None

    def is_on(self, key: str) -> bool:
        return self.get(key, "").strip().lower() == "true"

    def under(self, prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): it for key, it in self.items() if key.startswith(prefix)}


def of_spark_application(app: SparkApplication) -> Operated | None:
    """None if it lacks a driver or an executor, as the operator would refuse it."""
    spec = app.spec
    if spec.driver is None or spec.executor is None:
        return None
    conf = _Conf(spec)
    if conf.is_on("dynamicAllocation.enabled"):
        keys = ("executor.instances", "dynamicAllocation.initialExecutors", "dynamicAllocation.minExecutors")
        executors = max(conf.read(key, _count, 0) for key in keys)
    else:
        executors = conf.read("executor.instances", _count, 1)
    wanted = (("driver", spec.driver, int(spec.mode != "client")), ("executor", spec.executor, executors))
    roles = tuple(Role(role, count, _template(app, conf, role, pods)) for role, pods, count in wanted if count)
    return Operated(
        replace(app.metadata, name=operated_name(app.KIND, app.name)),
        "sparkoperator.k8s.io/v1beta2",
        app.KIND,
        roles,
        is_suspended=spec.suspend,
        min_members=sum(each.replicas for each in roles) if spec.batch_scheduler else 0,
        queue=spec.batch_scheduler_options.queue,
        priority_class_name=spec.batch_scheduler_options.priority_class_name,
    )


def _template(app: SparkApplication, conf: _Conf, role: str, pods: SparkPods) -> PodTemplate:
    spec, main = app.spec, f"spark-kubernetes-{role}"
    has_containers = isinstance(own := pods.template.get("spec"), Mapping) and own.get("containers")
    given = pods.template if has_containers else merged(pods.template, {"spec": {"containers": [{"name": main}]}})
    base = convert(given, PodTemplate)
    assert base.spec is not None
    names = [each.name for each in base.spec.containers]
    container = {"name": main if main in names else names[0], "resources": _resources(spec, conf, role, pods)}
    mounted = [each.get("name") for each in pods.volume_mounts]
    selectors = conf.under("kubernetes.node.selector.") | spec.node_selector
    patch = {
        "containers": [container, *pods.sidecars],
        "initContainers": list(pods.init_containers),
        "volumes": [each for each in spec.volumes if each.get("name") in mounted],
        "nodeSelector": selectors | conf.under(f"kubernetes.{role}.node.selector.") | pods.node_selector,
        "tolerations": [*(given["spec"].get("tolerations") or ()), *pods.tolerations],
        "schedulerName": spec.batch_scheduler or pods.scheduler_name or conf.get("kubernetes.scheduler.name"),
        "priorityClassName": pods.priority_class_name,
    }
    whole = merged(given["spec"], {key: it for key, it in patch.items() if it})
    whole |= {} if pods.affinity is None else {"affinity": pods.affinity}
    inherited = {key: it for key, it in app.metadata.labels.items() if not key.startswith("kueue.x-k8s.io/")}
    labels = base.metadata.labels | conf.under(f"kubernetes.{role}.label.") | inherited | pods.labels
    marks = {"spark-role": role, "spark-app-selector": app.name, "sparkoperator.k8s.io/app-name": app.name}
    metadata = TemplateMetadata(Labels(labels | marks), Labels(base.metadata.annotations | pods.annotations))
    return replace(convert({"spec": whole}, PodTemplate), metadata=metadata)


def _resources(spec: SparkSpec, conf: _Conf, role: str, pods: SparkPods) -> dict[str, Any]:
    heap = conf.read(f"{role}.memory", _mebibytes, 1024)
    factor = conf.read("kubernetes.memoryOverheadFactor", _factor, 0.4 if spec.type in ("Python", "R") else 0.1)
    factor = conf.read(f"{role}.memoryOverheadFactor", _factor, factor)
    memory = heap + conf.read(f"{role}.memoryOverhead", _mebibytes, max(int(factor * heap), 384))
    if role == "executor" and spec.type == "Python":
        memory += conf.read("executor.pyspark.memory", _mebibytes, 0)
    if role == "executor" and conf.is_on("memory.offHeap.enabled"):
        memory += conf.read("memory.offHeap.size", lambda text: _mebibytes(text, "b"), 0)
    limits: dict[str, object] = {"memory": f"{memory}Mi"}
    if pods.memory_limit:
        is_sparks = _SIZE.fullmatch(pods.memory_limit.lower())
        limits["memory"] = f"{_mebibytes(pods.memory_limit, 'b')}Mi" if is_sparks else pods.memory_limit
    if cores := conf.get(f"kubernetes.{role}.limit.cores"):
        limits["cpu"] = cores
    if vendor := conf.get(f"{role}.resource.gpu.vendor"):
        limits[f"{vendor}/gpu"] = conf.read(f"{role}.resource.gpu.amount", _count, 0)
    if pods.gpu.name and pods.gpu.quantity:
        limits[pods.gpu.name] = pods.gpu.quantity
    cpu = conf.get(f"kubernetes.{role}.request.cores") or conf.read(f"{role}.cores", _count, 1)
    return {"requests": {"cpu": cpu, "memory": f"{memory}Mi"}, "limits": limits}


def _mebibytes(text: str, default_unit: str = "m") -> int:
    """Spark's units are powers of 1024, so its `512m` is not the 0.512 bytes that Kubernetes would read."""
    if (found := _SIZE.fullmatch(text.lower())) is None:
        raise ValueError("a size such as 512m or 4g")
    return int(found[1]) << 10 * _UNITS.index(found[2] or found[3] or default_unit) >> 20


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise ValueError("a whole number")
    return int(text)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}\.?|[0-9]{0,3}\.[0-9]+", text):
        raise ValueError("a factor such as 0.1")
    return float(text)
