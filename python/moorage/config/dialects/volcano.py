"""Volcano's dialect: volcano-scheduler.conf, alone or in its ConfigMap, and Queue and PodGroup objects."""

from collections.abc import Mapping
from typing import Literal

from msgspec import structs

from moorage._core import Resources
from moorage.config.dialects.volcano_hierarchy import HIERARCHY, WEIGHTS, is_annotated
from moorage.config.dialects.volcano_queues import DEFAULT, QueueTree
from moorage.config.dialects.volcano_tiers import Tiers
from moorage.config.dialects.volcano_victims import victim_tiers
from moorage.config.model import (
    Config,
    ProfileConfig,
    QueueSettings,
    VictimTiers,
    VolcanoQueue,
    VolcanoSettings,
    open_partition,
)
from moorage.config.source import Value
from moorage.errors import suggestion

GROUP = "scheduling.volcano.sh"
HYPERNODE = "volcano.sh/hypernode"
"""The node attribute that names the lowest HyperNode which a node is in."""

_KEYS = ("actions", "tiers", "configurations", "metrics")
_ACTIONS = ("enqueue", "allocate", "backfill", "preempt", "reclaim", "gangpreempt", "gangreclaim", "shuffle")
_DEFAULT_CONF = {
    "actions": "enqueue, allocate, backfill",
    "tiers": [
        {"plugins": [{"name": name} for name in tier]}
        for tier in (
            ("priority", "gang", "conformance"),
            ("overcommit", "drf", "predicates", "proportion", "nodeorder"),
        )
    ],
}
_QUEUE_KEYS = ("weight", "capability", "deserved", "guarantee", "reclaimable", "parent", "priority", "type")
_IGNORED_QUEUE_KEYS = ("affinity", "extendClusters", "dequeueStrategy")
_GROUP_KEYS = (
    "minMember",
    "minTaskMember",
    "minResources",
    "queue",
    "priorityClassName",
    "networkTopology",
    "subGroupPolicy",
)
_OVERCOMMIT = 1.2
_GPU_POLICIES: tuple[Literal["", "binpack", "spread"], ...] = ("binpack", "spread", "")


def read(documents: list[Value]) -> Config | None:
    confs = [conf for document in documents for conf in _unwrap(document)]
    queues, groups = ([each for each in documents if _is(each, kind)] for kind in ("Queue", "PodGroup"))
    if not (confs or queues or groups):
        return None
    if len(confs) > 1:
        raise confs[1].error("a second configuration of Volcano's scheduler; keep only one")
    for document in documents:
        if not (document["kind"].given or document["metadata"].given or _unwrap(document)):
            raise document.error("only volcano-scheduler.conf can share a file with Volcano's objects")
    conf = confs[0].only(*_KEYS) if confs else Value(_DEFAULT_CONF, documents[0].source)
    tiers, actions = Tiers(conf["tiers"]), _actions(conf)
    victims = victim_tiers(tiers, actions)
    settings = _settings(tiers, actions, victims, has_conf=bool(confs))
    named = _by_name(queues)
    settings = structs.replace(settings, queues=tuple(_queue(name, each, settings) for name, each in named.items()))
    tree = QueueTree(settings.queues, settings)
    for name, fault in tree.faults.items():
        raise named.get(name, queues[0]).error(fault)
    for group in groups:
        _check_group(group.about(f"PodGroup {group['metadata']['name'].text()}"), tree)
    return Config(
        partitions=(structs.replace(open_partition(settings.leaf), root=tree.root),),
        dialect="volcano",
        profiles=(ProfileConfig(plugins=tiers.scores()),),
        shares=_shares(settings),
        # In a tree, `capacity` sets no limit for root, and so keeps a guarantee only below a capability.
        keep_guarantees=settings.by_weight or (settings.by_deserved and not tiers.has_capacity_hierarchy),
        victim_tiers=victims,
        preemption="reclaim" if settings.reclaims or settings.leaf.preempt_within else "none",
        strict_budgets="pdb" in tiers,
        topology=(HYPERNODE,) if "network-topology-aware" in tiers else (),
        layouts="fullest",
        volcano=settings,
    )


def _is(document: Value, kind: str) -> bool:
    return document["kind"].data == kind and document["apiVersion"].text().startswith(f"{GROUP}/")


def _unwrap(document: Value) -> list[Value]:
    if isinstance(document["data"].data, Mapping):
        entries = (it for name, it in document["data"].entries() if name.startswith("volcano-scheduler"))
        return [each for value in entries for each in value.documents()]
    return [document] if not document["kind"].given and any(document[key].given for key in _KEYS) else []


def _actions(conf: Value) -> set[str]:
    actions = conf["actions"]
    if not actions.text().strip():
        raise conf.error('actions is missing; Volcano\'s default is "enqueue, allocate, backfill"')
    names = [name.strip() for name in actions.text().split(",")]
    for name in names:
        if name not in _ACTIONS:
            hint = suggestion(name, _ACTIONS) or f"; Volcano's are {', '.join(_ACTIONS)}"
            raise actions.error(f"unknown action {name!r}{hint}")
    if "shuffle" in names:
        actions.warn("moorage lacks the action shuffle, and evicts nothing to rebalance")
    if "allocate" not in names:
        actions.warn("without allocate Volcano places no pod that asks for resources; moorage places them")
    for entry in conf["configurations"].items():
        if arguments := [name for name, _ in entry.only("name", "arguments")["arguments"].entries()]:
            entry.warn(f"moorage does not act on {', '.join(arguments)} of the action {entry['name'].text()}")
    if conf["metrics"].entries():
        conf["metrics"].warn("moorage reads no metrics of nodes")
    return set(names)


def _shares(settings: VolcanoSettings) -> Literal["weighted", "proportion", "capacity"]:
    if settings.by_weight == settings.by_deserved:
        return "weighted"
    return "proportion" if settings.by_weight else "capacity"


def _settings(tiers: Tiers, actions: set[str], victims: VictimTiers, *, has_conf: bool) -> VolcanoSettings:
    by_weight, by_deserved = "proportion" in tiers, "capacity" in tiers
    reclaims = bool(victims.between)
    by_priority, by_share = (tiers.enables(name, "enableJobOrder") for name in ("priority", "drf"))
    sharing = tiers.arguments("deviceshare")
    return VolcanoSettings(
        leaf=QueueSettings(
            sort="drf" if by_share else "fifo",
            sort_by_priority=by_priority and not (by_share and tiers.precedes("drf", "priority")),
            priority_fence=True,
            preemption="default" if reclaims else "fence",
            preemption_delay=0,
            allows_opt_out=True,
            preempt_within=bool(victims.within),
        ),
        by_weight=by_weight,
        by_deserved=by_deserved,
        reclaims=reclaims,
        enqueues="enqueue" in actions,
        overcommit=_overcommit(tiers),
        follows_hierarchy=tiers.has_drf_hierarchy or not has_conf,
        groups_opt_out=victims.by_gang or not (victims.within or victims.between),
        gangs=tiers.enables("gang", "enableJobReady"),
        spares_critical="conformance" in tiers,
        gpu_policy=sharing["deviceshare.SchedulePolicy"].choice(_GPU_POLICIES),
        gpu_weight=tiers.weight(sharing["deviceshare.ScheduleWeight"], 0),
        node_lock=sharing["deviceshare.NodeLockEnable"].flag(),
    )


def _overcommit(tiers: Tiers) -> float | None:
    """As in Volcano, a factor below 1 gives the default."""
    factor = tiers.arguments("overcommit")["overcommit-factor"]
    if "overcommit" not in tiers:
        return None
    return factor.number() if factor.given and factor.number() >= 1 else _OVERCOMMIT


def _by_name(queues: list[Value]) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for queue in queues:
        if not (name := queue["metadata"]["name"].text()):
            raise queue.error("a Queue needs a name")
        if name in named:
            raise queue.error(f"two Queues are named {name!r}")
        named[name] = queue.about(f"Queue {name}")
    return named


def _queue(name: str, document: Value, settings: VolcanoSettings) -> VolcanoQueue:
    spec = document["spec"].only(*_QUEUE_KEYS, *_IGNORED_QUEUE_KEYS)
    for key in _IGNORED_QUEUE_KEYS:
        if spec[key].data and spec[key].data != "traverse":
            spec[key].warn("moorage does not act on this")
    if spec["priority"].count() >= 2**31:
        raise spec["priority"].error("does not fit 32 bits")
    annotations = document["metadata"]["annotations"]
    queue = VolcanoQueue(
        name=name,
        parent=spec["parent"].text(),
        weight=spec["weight"].count() or 1,
        priority=spec["priority"].count(),
        guarantee=_amounts(spec["guarantee"].only("resource")["resource"]),
        deserved=_amounts(spec["deserved"]),
        capability=_amounts(spec["capability"]),
        reclaimable=spec["reclaimable"].flag(default=True),
        state=document["status"]["state"].text() or "Open",
        hierarchy=annotations[HIERARCHY].text(),
        hierarchy_weights=annotations[WEIGHTS].text(),
    )
    if is_annotated(queue) and not settings.follows_hierarchy:
        annotations[HIERARCHY].warn("has no effect without enableHierarchy in the plugin drf")
    if queue.deserved and not settings.by_deserved:
        spec["deserved"].warn("has no effect without the plugin capacity")
    if queue.weight != 1 and not settings.by_weight:
        spec["weight"].warn("has no effect without the plugin proportion")
    return queue


def _amounts(value: Value) -> Resources:
    amounts = value.amounts()
    if negative := [name for name, amount in amounts.items() if amount < 0]:
        raise value.error(f"{negative[0]} is negative")
    return amounts


def _check_group(document: Value, tree: QueueTree) -> None:
    spec = document["spec"].only(*_GROUP_KEYS)
    for count in (spec["minMember"], *(each for _, each in spec["minTaskMember"].entries())):
        count.count()
    if refusal := tree.refusal(spec["queue"].text() or DEFAULT, _amounts(spec["minResources"])):
        document.warn(refusal)
