"""The values from which generated nodes and asks are drawn."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from moorage._core import Device, Gpu, Resources
from moorage._util.files import StrPath
from moorage.errors import InputError
from moorage.scenario.writing import gpu_fields

Quantity = int | float | str
Labels = Mapping[str, Sequence[str | None]]

MAX_LEARNED_VALUES = 12

# Fractions are powers of two, so that a plugin's own sums of them are exact.
_CAPACITY: Mapping[str, Sequence[Quantity | None]] = {
    "cpu": (8, 4, 16, 8, 2, 64, 8, 16, 0, None),
    "memory": ("32Gi", "16Gi", "64Gi", "32Gi", "8Gi", "256Gi", "32Gi", "16Gi", 0, None),
}
_REQUESTS: Mapping[str, Sequence[Quantity | None]] = {
    "cpu": (1, 2, 4, None, 1, 2, 0.5, 3, 8, 0),
    "memory": (None, "1Gi", "4Gi", None, "2Gi", "8Gi", "16Gi", 0),
}
_DEVICES = (
    None,
    None,
    {"count": 2, "model": "A100", "memory": "40Gi"},
    {"count": 1, "model": "T4", "memory": "16Gi", "slots": 2},
    {"count": 4, "model": "V100"},
    [{"model": "A100", "memory": "40Gi"}, {"model": "T4", "memory": "16Gi"}, {"model": "T4", "healthy": False}],
)
_GPUS = (
    *(None,) * 7,
    *(1, 0.5, 0.25, 2, 0.75),
    {"memory": "8Gi"},
    {"share": 0.5, "models": ["A100"]},
    {"count": 2, "share": 0.25, "memory": "4Gi"},
)


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The values to draw from, simplest first. `None` leaves a value out, and repeating one makes it more likely."""

    capacity: Mapping[str, Sequence[Quantity | None]] = field(default_factory=lambda: _CAPACITY)
    """A node's amount of each resource."""
    requests: Mapping[str, Sequence[Quantity | None]] = field(default_factory=lambda: _REQUESTS)
    """An ask's amount of each resource."""
    attributes: Labels = field(default_factory=lambda: {"zone": (None, "a", "b")})
    tags: Labels = field(default_factory=lambda: {"zone": (None, None, "a", "b")})
    devices: Sequence[Any] = _DEVICES
    """The `devices` of `add_node`."""
    gpus: Sequence[Any] = _GPUS
    """The `gpu` of `ask`."""
    priorities: Sequence[int | None] = (None, None, None, 1, 10, -1)
    durations: Sequence[float | None] = (None, None, 60, 3600)
    users: Sequence[str] = ("ann", "bob")

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            choices = {f"{name}[{key!r}]": value[key] for key in value} if isinstance(value, Mapping) else {name: value}
            for place, values in choices.items():
                if isinstance(values, str) or not isinstance(values, Sequence) or not values:
                    raise InputError(f"{place} must be a list of the values to draw from, not {values!r}")

    @classmethod
    def from_trace(cls, nodes: StrPath, workload: StrPath) -> Self:
        """The most common values in the files that `moorage simulate` reads."""
        from moorage.sim.readers.formats import read_nodes, read_workload

        jobs = read_workload(workload)
        asks = [
            {"resources": job.resources, "gpu": job.gpu, "tags": job.tags, "priority": job.priority} for job in jobs
        ]
        return cls.from_examples([machine.as_node() for machine in read_nodes(nodes)], asks)

    @classmethod
    def from_cluster(cls, dump: StrPath) -> Self:
        """The most common values among the nodes and pods that `kubectl get -o json` or `-o yaml` printed."""
        from moorage.kube import load_cluster

        scheduler = load_cluster(dump).scheduler
        nodes = [
            {"capacity": node.capacity, "attributes": node.attributes, "devices": [*map(_plain_device, node.devices)]}
            for node in scheduler.nodes()
        ]
        work = [*scheduler.pending(), *(ask for node in scheduler.nodes() for ask in node.allocations)]
        asks = [{"resources": it.resources, "gpu": it.gpu, "tags": it.tags, "priority": it.priority} for it in work]
        return cls.from_examples(nodes, asks)

    @classmethod
    def from_examples(cls, nodes: Sequence[Mapping[str, Any]], asks: Sequence[Mapping[str, Any]]) -> Self:
        """The most common values among the arguments of some calls of `add_node` and `ask`."""
        if not nodes or not asks:
            raise InputError("a vocabulary needs at least one node and one ask to learn from")
        return cls(
            capacity=_by_key([dict(Resources(node["capacity"]).items()) for node in nodes]),
            requests=_by_key([dict(Resources(ask.get("resources")).items()) for ask in asks]),
            attributes=_by_key([node.get("attributes") or {} for node in nodes]),
            tags=_by_key([ask.get("tags") or {} for ask in asks]),
            devices=_most_common(node.get("devices") or None for node in nodes),
            gpus=_most_common(_plain_gpu(ask.get("gpu")) for ask in asks),
            priorities=_most_common(ask.get("priority") or None for ask in asks),
        )


SCALES = (
    Vocabulary(),
    # Large machines and large jobs.
    Vocabulary(
        capacity={"cpu": (128, 64, 96, 256), "memory": ("1Ti", "512Gi", "2Ti")},
        requests={"cpu": (8, 1, 16, 32, 64), "memory": ("32Gi", "1Gi", "64Gi", "256Gi")},
        devices=(
            {"count": 8, "model": "A100", "memory": "80Gi"},
            {"count": 8, "model": "H100", "memory": "80Gi"},
            None,
        ),
        gpus=(
            None,
            1,
            2,
            4,
            8,
            0.5,
            *({"models": [it]} for it in ("A100", "H100")),
            *({"memory": it} for it in ("60Gi", "10Gi")),
        ),
        priorities=(None, None, 100, 1000, 1_000_000, -1000),
        durations=(None, 1, 600, 86_400, 2_592_000),
    ),
    # Many small asks on each node.
    Vocabulary(
        capacity={"cpu": (16, 32), "memory": ("64Gi", "32Gi")},
        requests={"cpu": (0.25, 0.125, 0.5, 1), "memory": ("128Mi", "512Mi", "1Gi")},
        gpus=(None, None, None, 0.125, 0.25),
    ),
)
"""Clusters of three sizes. One vocabulary for all would draw mostly asks that fit nowhere."""


def _plain_device(device: Device) -> dict[str, Any]:
    return {"model": device.model, "memory": device.memory, "healthy": device.healthy}


def _plain_gpu(gpu: Any) -> Any:
    return gpu_fields(gpu) if isinstance(gpu, Gpu) and gpu else gpu or None


def _by_key(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = sorted({key for mapping in mappings for key in mapping})
    return {key: _most_common(mapping.get(key) for mapping in mappings) for key in keys}


def _most_common(values: Iterable[Any]) -> list[Any]:
    # Devices are lists and mappings, which cannot be counted directly.
    shown = [(repr(value), value) for value in values]
    by_text = dict(shown)
    return [by_text[text] for text, _ in Counter(text for text, _ in shown).most_common(MAX_LEARNED_VALUES)]
