"""Partitions, in YuniKorn's syntax."""

from msgspec import structs

from moorage.config.model import PartitionConfig, QueueSettings, open_partition
from moorage.config.queues.rules import read_rules
from moorage.config.queues.tree import TreeReader
from moorage.config.source import Value

_KEYS = ("name", "queues", "placementrules", "limits", "preemption", "nodesortpolicy", "usergroupresolver")
_PLAIN_LEAF = QueueSettings()
_PLAIN_PARTITION = open_partition(_PLAIN_LEAF)


def read_partitions(
    entries: Value, base: PartitionConfig = _PLAIN_PARTITION, leaf: QueueSettings = _PLAIN_LEAF
) -> tuple[PartitionConfig, ...]:
    """`base` and `leaf` supply what a partition or a leaf does not say."""
    partitions: dict[str, PartitionConfig] = {}
    for entry in entries.items():
        name = entry["name"].text()
        name = "default" if name.lower() in ("", "default") else name
        if not name.isprintable():
            raise entry["name"].error(f"{name!r} is not a valid partition name")
        if name.lower() in partitions:
            raise entry["name"].error(f"duplicate partition name {name!r}; case is ignored")
        partitions[name.lower()] = _partition(entry.about(f"partition {name}").only(*_KEYS), name, base, leaf)
    if not partitions:
        raise entries.error("at least one partition is needed")
    return tuple(partitions.values())


def read_weights(value: Value) -> tuple[tuple[str, float], ...]:
    """How much each resource counts in the order of nodes."""
    weights: dict[str, float] = {}
    for written, weight in value.entries():
        if (name := "cpu" if written == "vcore" else written) in weights:
            raise weight.error("cpu and vcore are one resource; give only one")
        weights[name] = weight.number()
    return tuple(sorted(weights.items()))


def _partition(entry: Value, name: str, base: PartitionConfig, leaf: QueueSettings) -> PartitionConfig:
    if not entry["queues"].given:
        raise entry.error("queues is missing")
    tree = TreeReader(name, leaf)
    root = tree.read(entry["queues"], entry["limits"])
    nodes = entry["nodesortpolicy"].only("type", "resourceweights")
    preemption = entry["preemption"].only("enabled", "quotapreemptionenabled")
    if preemption["quotapreemptionenabled"].flag():
        preemption["quotapreemptionenabled"].warn("moorage does not act on this; a lowered max evicts nothing")
    if entry["usergroupresolver"].only("type")["type"].text():
        entry["usergroupresolver"].warn("moorage does not act on this; give each application its groups")
    return structs.replace(
        base,
        name=name,
        root=root,
        rules=read_rules(entry["placementrules"], tree.declared) or base.rules,
        catch_all=True,
        node_order=nodes["type"].choice(("fair", "binpacking")) if nodes["type"].text() else base.node_order,
        resource_weights=read_weights(nodes["resourceweights"]) or base.resource_weights,
        preempt=preemption["enabled"].flag(default=True),
    )
