"""A queue tree in YuniKorn's syntax, and the rules that tie each queue to its parent."""

from collections import ChainMap
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from moorage._core import Resources
from moorage.config import names
from moorage.config.amounts import excess, tighten, unless_zero
from moorage.config.model import Acl, QueueConfig, QueueSettings
from moorage.config.queues import acls, properties
from moorage.config.queues.limits import Ceiling, Ceilings, read_limits
from moorage.config.source import Value

MAX_QUEUES = 50_000
MIN_WEIGHT, MAX_WEIGHT = 1e-6, 1e12

_KEYS = (
    *("name", "parent", "queues", "resources", "maxapplications", "properties"),
    *("submitacl", "adminacl", "childtemplate", "limits", "weight"),
)


class Declared(NamedTuple):
    """A queue as it is written, which is what YuniKorn checks placement rules against."""

    name: str
    marked_parent: bool
    has_children: bool


class _Inherited(NamedTuple):
    """What a queue inherits from its ancestors."""

    max: Resources
    max_applications: int
    ceilings: Ceilings
    properties: properties.Changes
    acl: Acl | None
    template: QueueSettings


class TreeReader:
    """Reads the queues of one partition. `leaf` holds the settings of a leaf that states none."""

    def __init__(self, partition: str, leaf: QueueSettings, *, open_without_acl: bool = False) -> None:
        self.declared: dict[str, Declared] = {}
        self._partition = "" if partition == "default" else f" of partition {partition}"
        self._leaf = leaf
        self._no_acl = acls.EVERYONE if open_without_acl else Acl()

    def read(self, queues: Value, partition_limits: Value | None = None) -> QueueConfig:
        """The tree of `queues`, which is either root alone or root's children."""
        top = queues.items()
        if len(top) == 1 and top[0]["name"].text().lower() == "root":
            root = self._about(top[0], "root")
        else:
            root = self._about(replace(queues, data={"queues": queues.data}, keys=queues.keys[:-1]), "root")
        for key in ("guaranteed", "max", "deserved"):
            if root["resources"][key].given:
                raise root["resources"][key].error("root may not have resource limits; it has all the nodes")
        if root["weight"].given:
            raise root["weight"].error("root may not have a weight; it has no siblings")
        above = _Inherited(Resources(), 0, ChainMap(), {}, None, self._leaf)
        return self._queue(root, "root", above, _root_limits(root["limits"], partition_limits))[0]

    def _about(self, value: Value, path: str) -> Value:
        queue = value.about(f"queue {path}{self._partition}")
        for key in ("guaranteed", "max", "deserved"):
            if queue[key].given:
                raise queue.error(f"unknown key {key!r}; write it under resources", at_key=key)
        return queue.only(*_KEYS)

    def _queue(self, value: Value, path: str, above: _Inherited, limit_entries: Value) -> tuple[QueueConfig, Resources]:
        """Read a queue. Also returns the guarantee that it counts against its parent's."""
        is_root = path == "root"
        entries = value["queues"].items()
        marked_parent = value["parent"].flag() or is_root
        leaf = not marked_parent and not entries
        self.declared[path] = Declared(path if is_root else value["name"].text(), marked_parent, bool(entries))

        guaranteed, maximum = _resources(value["resources"])
        applications = value["maxapplications"].count()
        _check_maxima(value, guaranteed, maximum, applications, above)
        limits, ceilings = read_limits(limit_entries, Ceiling(path, maximum, applications), above.ceilings)
        changes = {**above.properties, **properties.read_properties(value["properties"])}
        here = _Inherited(
            max=tighten(above.max, maximum),
            max_applications=applications,
            ceilings=ceilings,
            properties=properties.inherited(changes),
            acl=acls.widen(acls.widen(above.acl, value["submitacl"]), value["adminacl"]),
            template=self._template(value["childtemplate"], leaf) or above.template,
        )
        children, guaranteed_below = self._children(entries, path, here)
        if over := excess(guaranteed_below, guaranteed):
            raise value.error(f"its children's guaranteed resources add up to more than its own ({over})")
        if over := excess(guaranteed_below, here.max):
            raise value.error(f"its children's guaranteed resources add up to more than the max on its path ({over})")
        share = _share(value, guaranteed, here.max)
        if over := excess(sum((child.settings.deserved for child in children), Resources()), share["deserved"]):
            raise value.error(f"its children's deserved resources add up to more than its own ({over})")

        base, own = (self._leaf, changes) if leaf else (QueueSettings(), properties.for_parent(changes))
        queue = QueueConfig(
            path=path,
            leaf=leaf,
            settings=_settings(base, guaranteed, maximum, applications, {**own, **share}),
            limits=limits,
            children=children,
            acl=here.acl or self._no_acl,
            template=here.template,
        )
        return queue, queue.settings.guaranteed or guaranteed_below

    def _children(
        self, entries: list[Value], parent: str, above: _Inherited
    ) -> tuple[tuple[QueueConfig, ...], Resources]:
        children, guaranteed_below = [], Resources()
        for entry in entries:
            path = self._path(entry, parent)
            value = self._about(entry, path)
            child, guarantee = self._queue(value, path, above, value["limits"])
            children.append(child)
            guaranteed_below += guarantee
        return tuple(children), guaranteed_below

    def _path(self, entry: Value, parent: str) -> str:
        if not entry["name"].given:
            raise entry.only(*_KEYS).error("a queue needs a name")
        name = entry["name"].text()
        path = f"{parent}.{name.lower()}"
        if not names.QUEUE.fullmatch(name):
            raise entry["name"].error(f"invalid queue name {name[:100]!r}; {names.QUEUE_RULE}")
        if path in self.declared:
            raise entry["name"].error(f"duplicate queue {path}; case is ignored")
        if path.count(".") >= names.MAX_QUEUE_DEPTH:
            raise entry.error(f"queues are nested deeper than the limit of {names.MAX_QUEUE_DEPTH} levels")
        if len(self.declared) >= MAX_QUEUES:
            raise entry.error(f"more queues than the limit of {MAX_QUEUES:,}")
        return path

    def _template(self, value: Value, on_leaf: bool) -> QueueSettings | None:
        if not value.given:
            return None
        value.only("maxapplications", "properties", "resources", "weight")
        guaranteed, maximum = _resources(value["resources"])
        applications = value["maxapplications"].count()
        changes = {**properties.read_properties(value["properties"]), **_share(value, guaranteed, maximum)}
        has_properties = any(each.text() for _, each in value["properties"].entries())
        if not (
            guaranteed or maximum or applications or has_properties or changes["deserved"] or value["weight"].given
        ):
            return None
        if on_leaf:
            value.warn("has no effect on a leaf; add `parent: true`")
        return _settings(self._leaf, guaranteed, maximum, applications, changes)


def _root_limits(own: Value, of_partition: Value | None) -> Value:
    if of_partition is None or not of_partition.items():
        return own
    if own.items() and _as_text(own) != _as_text(of_partition):
        raise of_partition.error("the partition's limits differ from those of queue root; give them once")
    return of_partition


def _as_text(value: Value, depth: int = 3) -> object:
    """A list of limits in a form that compares alike however its scalars are quoted."""
    if depth and isinstance(value.data, dict):
        return {key: _as_text(each, depth - 1) for key, each in value.entries() if each.data}
    if depth and isinstance(value.data, list | tuple):
        return [_as_text(each, depth - 1) for each in value.items()]
    return value.text()


def _resources(value: Value) -> tuple[Resources, Resources]:
    value.only("guaranteed", "max", "deserved")
    return value["guaranteed"].amounts(), value["max"].amounts()


def _share(queue: Value, guaranteed: Resources, maximum: Resources) -> properties.Changes:
    """A queue's `weight` and `deserved`."""
    weight, deserved = queue["weight"], queue["resources"]["deserved"]
    for each in (weight, deserved):
        if each.given and queue.source.for_yunikorn:
            raise each.error(f"YuniKorn has no such key; {properties.OWN_FILE_ONLY}")
    if weight.given and not MIN_WEIGHT <= weight.number() <= MAX_WEIGHT:
        raise weight.error(f"must be positive, from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}, not {weight.text()}")
    amounts = unless_zero(deserved.amounts())
    if over := excess(amounts, unless_zero(maximum)):
        raise deserved.error(f"exceeds the max of the queue or a parent ({over})")
    if over := excess(guaranteed, amounts):
        raise deserved.error(f"is below the queue's guarantee ({over})")
    return {"weight": weight.number() if weight.given else 1.0, "deserved": amounts}


def _check_maxima(
    value: Value, guaranteed: Resources, maximum: Resources, applications: int, above: _Inherited
) -> None:
    if over := excess(guaranteed, maximum):
        raise value["resources"]["guaranteed"].error(f"exceeds the queue's max ({over})")
    if over := excess(maximum, above.max):
        raise value["resources"]["max"].error(f"exceeds the max of a parent queue ({over})")
    if above.max_applications and not applications:
        raise value["maxapplications"].error(f"must be set, as its parent's is ({above.max_applications})")
    if 0 < above.max_applications < applications:
        raise value["maxapplications"].error(f"exceeds its parent's ({applications} > {above.max_applications})")


def _settings(
    base: QueueSettings, guaranteed: Resources, maximum: Resources, applications: int, changes: properties.Changes
) -> QueueSettings:
    return structs.replace(
        base, guaranteed=unless_zero(guaranteed), max=unless_zero(maximum), max_applications=applications, **changes
    )
