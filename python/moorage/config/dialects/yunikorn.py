"""YuniKorn's dialect: queues.yaml, alone, in its ConfigMap, or as its REST interface prints it."""

import base64
import gzip
import io
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from msgspec import structs

from moorage._util.documents import MAX_DEPTH
from moorage.config.model import Config
from moorage.config.queues.partitions import read_partitions
from moorage.config.source import Value

SWITCHES = Config(
    partitions=(),
    dialect="yunikorn",
    reservations="node",
    idle_timeout=30.0,
    empty_asks="reject",
    cluster_quota=True,
    preemption="yunikorn",
)

ENTRY = "queues.yaml"

_POLICY_GROUP = "service.policyGroup"
_MAX_UNPACKED_MIB = 8
_REST_KEYS = ("extra", "deadlockdetectionenabled", "deadlocktimeoutseconds")
_KEYS = ("partitions", "checksum", *_REST_KEYS)
_KEYED_BY_NAME = ("properties", "guaranteed", "max", "maxresources", "resourceweights", "extra")
_CONFIG_MAPS = ("yunikorn-configs", "yunikorn-defaults")
_DEFAULT_QUEUES = {
    "partitions": [
        {
            "placementrules": [{"name": "tag", "value": "namespace", "create": True}],
            "queues": [{"name": "root", "submitacl": "*"}],
        }
    ]
}


def read(documents: list[Value]) -> Config | None:
    maps = [each for each in documents if each["kind"].data == "ConfigMap"]
    named = [each for name in _CONFIG_MAPS for each in maps if _name(each) == name]
    entry = _entry_in([each[part] for each in named for part in ("data", "binaryData")])
    if config_map := _find_config_map(maps, entry):
        return read_settings(_settings_in(config_map, entry), entry)
    if len(documents) != 1:
        return None
    document = documents[0]
    if isinstance(document["config"].data, Mapping) and document["config"]["Partitions"].given:  # a full state dump
        document = document["config"]
    if document["Partitions"].given and (document["Checksum"].given or document["Extra"].given):
        document = replace(document, data=_in_lower_case(document.data, MAX_DEPTH))
    has_no_other_key = document.data and all(key in _KEYS for key, _ in document.entries())
    return read_queues(document) if has_no_other_key or document["checksum"].given else None


def read_settings(settings: Value, entry: str | None = None) -> Config:
    """Read the mapping that has the entry queues.yaml: a ConfigMap's data, or the Helm chart's yunikornDefaults."""
    entry = entry or _entry_in([settings])
    _warn_of_others(settings, entry)
    if settings[entry].given:
        return read_queues(settings[entry].embedded())
    settings.warn(f"there is no {ENTRY}, so YuniKorn's default applies: a queue for each namespace")
    return read_queues(Value(_DEFAULT_QUEUES, settings.source))


def read_queues(document: Value) -> Config:
    """Read queues.yaml itself."""
    document = replace(document, source=replace(document.source, for_yunikorn=True)).only(*_KEYS)
    _warn_of_others(document["extra"])
    return structs.replace(SWITCHES, partitions=read_partitions(document["partitions"]))


def _entry_in(settings: list[Value]) -> str:
    """YuniKorn takes its queues from the entry that is named after its policy group."""
    entry = next((f"{group}.yaml" for each in settings if (group := each[_POLICY_GROUP].text())), ENTRY)
    return entry if any(each[entry].given or each[f"{entry}.gz"].given for each in settings) else ENTRY


def _name(config_map: Value) -> object:
    return config_map["metadata"]["name"].data


def _find_config_map(maps: list[Value], entry: str) -> Value | None:
    found = [each for each in maps if each["data"][entry].given or each["binaryData"][f"{entry}.gz"].given]
    # YuniKorn lays the ConfigMap yunikorn-configs over yunikorn-defaults.
    found = [each for each in found if _name(each) != "yunikorn-defaults"] or found
    if len(found) > 1:
        raise found[1].error(f"a second ConfigMap holds {entry}; keep only one")
    found = found or [each for each in maps if _name(each) in _CONFIG_MAPS]
    return found[0] if found else None


def _settings_in(config_map: Value, entry: str) -> Value:
    data, packed = config_map["data"], config_map["binaryData"][f"{entry}.gz"]
    if not packed.given:
        return data
    try:
        with gzip.open(io.BytesIO(base64.b64decode(packed.text())), "rt", encoding="utf-8") as file:
            text = file.read((_MAX_UNPACKED_MIB << 20) + 1)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise packed.error(f"expected gzipped text in base64: {error}") from None
    if len(text) > _MAX_UNPACKED_MIB << 20:
        raise packed.error(f"it unpacks to more than the limit of {_MAX_UNPACKED_MIB} MiB")
    return replace(config_map["binaryData"], data={**{key: it.data for key, it in data.entries()}, entry: text})


def _warn_of_others(settings: Value, entry: str = ENTRY) -> None:
    used = (entry,) if entry == ENTRY else (entry, _POLICY_GROUP)
    if others := [key for key, _ in settings.entries() if key not in used]:
        settings.warn(f"moorage reads only {entry}, and does not act on {', '.join(others)}")


def _in_lower_case(data: Any, depth: int) -> Any:
    """As JSON, the REST interface spells keys as Go's fields are named, such as SubmitACL."""
    if depth and isinstance(data, list):
        return [_in_lower_case(item, depth - 1) for item in data]
    if not depth or not isinstance(data, Mapping):
        return data
    lowered = {str(key).lower(): value for key, value in data.items()}
    return {key: it if key in _KEYED_BY_NAME else _in_lower_case(it, depth - 1) for key, it in lowered.items()}
