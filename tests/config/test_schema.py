"""The JSON Schema agrees with the readers."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from moorage import ConfigError
from moorage.cli.main import main
from moorage.config import load_config
from moorage.config.schema import json_schema

ROOT = Path(__file__).parents[2]
SCHEMA = json_schema()
VALIDATOR = Draft202012Validator(SCHEMA)


def in_partition(**keys):
    return {"partitions": [{"queues": [{"name": "a"}], **keys}]}


def in_queue(**keys):
    return {"queues": [{"name": "a", **keys}]}


def test_the_committed_copy_is_what_the_command_prints(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["validate", "--schema"])
    committed = json.loads((ROOT / "docs" / "configuration.schema.json").read_bytes())
    assert json.loads(capsys.readouterr().out) == committed, (
        "moorage validate --schema > docs/configuration.schema.json"
    )
    Draft202012Validator.check_schema(committed)


@pytest.mark.parametrize("name", ["queues.yaml", "workload-queues.yaml", "workload-queues-capped.yaml"])
def test_the_examples_pass(name):
    VALIDATOR.validate(yaml.safe_load((ROOT / "examples" / name).read_bytes()))


@pytest.mark.parametrize("topic", ["limits", "placement", "node_sort", "preemption", "queue_priority"])
def test_files_that_yunikorn_took_pass(topic):
    for line in (ROOT / "tests" / "conformance" / "yunikorn" / f"{topic}.jsonl").read_bytes().splitlines():
        config = json.loads(line)["config"]
        VALIDATOR.validate(yaml.safe_load(config) if isinstance(config, str) else config)


@pytest.mark.parametrize(
    "document",
    [
        {"preemption": "reclam"},
        {"node_order": "packed"},
        {"version": 2},
        {"idle_timeout": "soon"},
        {"queues": [{}]},
        in_queue(name="a.b"),
        in_queue(resources={"garanteed": {"cpu": 1}}),
        in_queue(queues=[{"name": "b", "maxapplications": -1}]),
        in_queue(properties={"preemption.minruntime": "10 minutes"}),
        in_partition(placementrules=[{"name": "user", "parent": {"name": "fixd"}}]),
    ],
    ids=str,
)
def test_a_typo_fails_both(document):
    assert not VALIDATOR.is_valid(document)
    with pytest.raises(ConfigError):
        load_config(document)


UNKNOWN = {"?": 0}
PLACES = {
    "Configuration": UNKNOWN,
    "Profile": {"profiles": [UNKNOWN]},
    "Plugin": {"plugins": [UNKNOWN]},
    "Partition": in_partition(**UNKNOWN),
    "NodeOrder": in_partition(nodesortpolicy=UNKNOWN),
    "Preemption": in_partition(preemption=UNKNOWN),
    "Resolver": in_partition(usergroupresolver=UNKNOWN),
    "Rule": in_partition(placementrules=[UNKNOWN]),
    "Filter": in_partition(placementrules=[{"name": "user", "filter": UNKNOWN}]),
    "Queue": in_queue(**UNKNOWN),
    "Quotas": in_queue(resources=UNKNOWN),
    "Limit": in_queue(limits=[UNKNOWN]),
    "Template": in_queue(childtemplate=UNKNOWN),
}


@pytest.mark.parametrize("name", PLACES)
def test_it_has_the_keys_that_the_reader_takes(name):
    with pytest.raises(ConfigError) as refused:
        load_config(PLACES[name])
    taken = re.search("the keys here are (.*)", str(refused.value))[1].split(", ")
    # Only YuniKorn's reader takes a checksum.
    assert set(SCHEMA["$defs"].get(name, SCHEMA)["properties"]) - {"checksum"} == set(taken)


def test_the_reader_takes_every_word_of_a_property():
    for name, described in SCHEMA["$defs"]["Properties"]["properties"].items():
        for word in described.get("enum", ()):
            load_config(in_queue(properties={name: word}))  # an unknown one warns, which fails a test
