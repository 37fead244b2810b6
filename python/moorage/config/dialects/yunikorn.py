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

_PACKED_ENTRY = f"{ENTRY}.gz"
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
    if config_map := _find_config_map(documents):
        return read_settings(_settings_in(config_map))
    if len(documents) != 1:
        return None
    document = documents[0]
    if isinstance(document["config"].data, Mapping) and document["config"]["Partitions"].given:  # a full state dump
        document = document["config"]
    if document["Partitions"].given and (document["Checksum"].given or document["Extra"].given):
        document = replace(document, data=_in_lower_case(document.data, MAX_DEPTH))
    has_no_other_key = document.data and all(key in _KEYS for key, _ in document.entries())
    return read_queues(document) if has_no_other_key or document["checksum"].given else None


def read_settings(settings: Value) -> Config:
    """Read the mapping that has the entry queues.yaml: a ConfigMap's data, or the Helm chart's yunikornDefaults."""
    _warn_of_others(settings)
    if settings[ENTRY].given:
        return read_queues(settings[ENTRY].embedded())
    settings.warn(f"there is no {ENTRY}, so YuniKorn's default applies: a queue for each namespace")
    return read_queues(Value(_DEFAULT_QUEUES, settings.source))


def read_queues(document: Value) -> Config:
    """Read queues.yaml itself."""
    document = replace(document, source=replace(document.source, for_yunikorn=True)).only(*_KEYS)
    _warn_of_others(document["extra"])
    return structs.replace(SWITCHES, partitions=read_partitions(document["partitions"]))


def _find_config_map(documents: list[Value]) -> Value | None:
    maps = [each for each in documents if each["kind"].data == "ConfigMap"]
    found = [each for each in maps if each["data"][ENTRY].given or each["binaryData"][_PACKED_ENTRY].given]
    # YuniKorn lays the ConfigMap yunikorn-configs over yunikorn-defaults.
    found = [each for each in found if each["metadata"]["name"].data != "yunikorn-defaults"] or found
    if len(found) > 1:
        raise found[1].error(f"a second ConfigMap holds {ENTRY}; keep only one")
    found = found or [each for each in maps if each["metadata"]["name"].data in _CONFIG_MAPS]
    return found[0] if found else None


def _settings_in(config_map: Value) -> Value:
    data, packed = config_map["data"], config_map["binaryData"][_PACKED_ENTRY]
    if not packed.given:
        return data
    try:
        with gzip.open(io.BytesIO(base64.b64decode(packed.text())), "rt", encoding="utf-8") as file:
            text = file.read((_MAX_UNPACKED_MIB << 20) + 1)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise packed.error(f"expected gzipped text in base64: {error}") from None
    if len(text) > _MAX_UNPACKED_MIB << 20:
        raise packed.error(f"it unpacks to more than the limit of {_MAX_UNPACKED_MIB} MiB")
    return replace(config_map["binaryData"], data={**{key: it.data for key, it in data.entries()}, ENTRY: text})


def _warn_of_others(settings: Value) -> None:
    if others := [key for key, _ in settings.entries() if key != ENTRY]:
        settings.warn(f"moorage reads only {ENTRY}, and does not act on {', '.join(others)}")


def _in_lower_case(data: Any, depth: int) -> Any:
    """As JSON, the REST interface spells keys as Go's fields are named, such as SubmitACL."""
    if depth and isinstance(data, list):
        return [_in_lower_case(item, depth - 1) for item in data]
    if not depth or not isinstance(data, Mapping):
        return data
    lowered = {str(key).lower(): value for key, value in data.items()}
    return {key: it if key in _KEYED_BY_NAME else _in_lower_case(it, depth - 1) for key, it in lowered.items()}
