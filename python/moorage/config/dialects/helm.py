"""Finds another scheduler's configuration in Helm values, or in a ConfigMap's entries without the ConfigMap."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from moorage.config.dialects import kube, volcano, yunikorn
from moorage.config.model import Config
from moorage.config.source import Value

# Values may be nested under a parent chart's key, or in the object with which Flux, Argo CD or k3s installs a chart.
_MAX_DEPTH = 8
_INSTALLERS = ("HelmRelease", "Application", "HelmChart", "HelmChartConfig")
_VALUES_AS_TEXT = ("values", "valuesContent")
# An object's annotations and status may repeat its values, and YuniKorn's REST output may repeat its queues.
_NOT_VALUES = ("metadata", "status", "extra", "Extra")
_VOLCANO_OVERRIDE = "scheduler_config_override"
_CHART_FILE = "config/volcano-scheduler.conf"
_VOLCANO_ENTRY = re.compile(rf"{_VOLCANO_OVERRIDE}|volcano-scheduler.*\.conf")
_PARTITIONS_LINE = re.compile(r"^ *partitions:", re.MULTILINE)

_Found = tuple[Value, Callable[[], Config | None]]
"""Where a configuration is, and how to read it."""


def read(documents: list[Value]) -> Config | None:
    values = [each for each in documents if each["kind"].data in (None, *_INSTALLERS)]
    objects = [each for each in documents if each["kind"].data not in (None, *_INSTALLERS)]
    found = [each for document in values for each in _search(document, objects, _MAX_DEPTH)]
    if len(found) > 1:
        raise found[1][0].error("a second scheduler's configuration; keep only one")
    for place, read_it in found:
        if (config := read_it()) is None:
            raise place.error("this is not a scheduler's configuration")
        return config
    for document in values:
        if isinstance(document["basic"].data, Mapping) or isinstance(document["custom"].data, Mapping):
            return volcano.read([_chart_default(document), *objects])
    return None


def _chart_default(values: Value) -> Value:
    """What Volcano's chart installs if its values override nothing."""
    live = "kubectl get configmap -n volcano-system volcano-scheduler-configmap -o yaml"
    if (file := values["basic"]["scheduler_config_file"]).text() not in ("", _CHART_FILE):
        raise file.error(f"give this file of the chart's, or what this prints: {live}")
    values.warn(f"there is no custom.{_VOLCANO_OVERRIDE}, so the chart's default is assumed; to be sure, give: {live}")
    tiers = (
        ("priority", "gang", "conformance"),
        ("overcommit", "drf", "predicates", "proportion", "nodeorder", "binpack"),
    )
    switches = {name: {"enablePreemptable": False} for name in ("gang", "drf")}
    plugins = [{"plugins": [{"name": name, **switches.get(name, {})} for name in tier]} for tier in tiers]
    return Value({"actions": "enqueue, allocate, backfill", "tiers": plugins}, values.source)


def _search(values: Value, objects: list[Value], depth: int) -> Iterator[_Found]:
    """Lists are not searched, which keeps the search out of the queues and plugins of a plain configuration."""
    if not depth or not isinstance(values.data, Mapping):
        return
    # The first versions of YuniKorn's chart had the queues under `configuration`.
    if has_old_queues := bool(_PARTITIONS_LINE.search(_text(values["configuration"]))):
        yield values["configuration"], lambda: yunikorn.read_queues(values["configuration"].embedded())
    for key, value in values.entries():
        if key == "yunikornDefaults":
            if not has_old_queues:
                yield value, partial(yunikorn.read_settings, value)
        elif key == yunikorn.ENTRY and value.given:
            yield value, partial(yunikorn.read_settings, values)
        elif _VOLCANO_ENTRY.fullmatch(key) and value.data:
            yield value, partial(volcano.read, [value.embedded(), *objects])
        elif key in _VALUES_AS_TEXT and _text(value):
            for document in value.documents():
                yield from _search(document, objects, depth - 1)
        elif kube.KIND_LINE.search(_text(value)):
            yield value, partial(kube.read, value.documents())
        elif isinstance(value.data, Mapping) and value["kind"].data == kube.KIND:
            yield value, partial(kube.read, [value])
        elif key not in _NOT_VALUES:
            yield from _search(value, objects, depth - 1)


def _text(value: Value) -> str:
    return value.data if isinstance(value.data, str) else ""
