"""YuniKorn's dialect: queues.yaml, alone or in its ConfigMap."""

from dataclasses import replace

from msgspec import structs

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

_KEYS = ("partitions", "checksum")
_ENTRY = "queues.yaml"


def read(documents: list[Value]) -> Config | None:
    if config_map := _find_config_map(documents):
        document = _unwrap(config_map)
    elif len(documents) == 1 and documents[0].data and all(key in _KEYS for key, _ in documents[0].entries()):
        document = documents[0]
    else:
        return None
    document = replace(document, source=replace(document.source, for_yunikorn=True)).only(*_KEYS)
    return structs.replace(SWITCHES, partitions=read_partitions(document["partitions"]))


def _find_config_map(documents: list[Value]) -> Value | None:
    found = [each for each in documents if each["kind"].data == "ConfigMap" and each["data"][_ENTRY].given]
    # YuniKorn lays the ConfigMap yunikorn-configs over yunikorn-defaults.
    found = [each for each in found if each["metadata"]["name"].data != "yunikorn-defaults"] or found
    if len(found) > 1:
        raise found[1].error(f"a second ConfigMap holds {_ENTRY}; keep only one")
    return found[0] if found else None


def _unwrap(config_map: Value) -> Value:
    data = config_map["data"]
    if others := [key for key, _ in data.entries() if key != _ENTRY]:
        data.warn(f"moorage reads only {_ENTRY}, and does not act on {', '.join(others)}")
    documents = data[_ENTRY].documents()
    if len(documents) != 1:
        raise data[_ENTRY].error(f"expected one document, but found {len(documents)}")
    return documents[0]
