"""Other schedulers' configurations where their operators keep them, and profiles with plugins that moorage lacks."""

import base64
import gzip
import json

import pytest
import yaml

from moorage import ConfigError, ConfigWarning, Plugin, kube
from moorage.config import load_config
from tests.cli.in_process import moorage
from tests.kube.build import node, pod

QUEUES = """\
partitions:
  - name: default
    queues:
      - {name: root, submitacl: "*", queues: [{name: etl, resources: {max: {example.com/FPGA: 2}}}]}
"""
VOLCANO = 'actions: "enqueue, allocate, reclaim"\ntiers:\n  - plugins: [{name: gang}, {name: proportion}]\n'
VALUES = {"replicaCount": 1, "metrics": {"enabled": True}, "yunikornDefaults": {"queues.yaml": QUEUES}}
REST_JSON = {
    "Partitions": [
        {
            "Name": "default",
            "Queues": [
                {
                    "Name": "root",
                    "Parent": True,
                    "Resources": {},
                    "SubmitACL": "*",
                    "ChildTemplate": {"Resources": {}},
                    "Queues": [{"Name": "etl", "Resources": {"Max": {"example.com/FPGA": "2"}}}],
                }
            ],
            "Preemption": {},
            "NodeSortPolicy": {"Type": ""},
        }
    ],
    "Checksum": "00AA",
    "DeadlockDetectionEnabled": False,
    "DeadlockTimeoutSeconds": 60,
}
WRAPPED = {
    "values": VALUES,
    "a parent chart's values": {"global": {}, "yunikorn": VALUES},
    "Flux": {"kind": "HelmRelease", "spec": {"values": VALUES}},
    "Argo CD": {"kind": "Application", "spec": {"source": {"helm": {"values": yaml.safe_dump(VALUES)}}}},
    "old values": {"configuration": QUEUES, "image": {"tag": "0.12"}},
    "a bare entry": {"queues.yaml": QUEUES},
    "an entry without its bar": {"queues.yaml": yaml.safe_load(QUEUES)},
    "a patch": {"data": {"queues.yaml": QUEUES}},
    "packed": {
        "kind": "ConfigMap",
        "binaryData": {"queues.yaml.gz": base64.b64encode(gzip.compress(QUEUES.encode())).decode()},
    },
    "a policy group": {"yunikornDefaults": {"service.policyGroup": "site", "site.yaml": QUEUES}},
    "a policy group in the other ConfigMap": {
        "kind": "List",
        "items": [
            {"kind": "ConfigMap", "metadata": {"name": "yunikorn-defaults"}, "data": {"service.policyGroup": "site"}},
            {"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}, "data": {"site.yaml": QUEUES}},
        ],
    },
    "REST": yaml.safe_load(QUEUES) | {"checksum": "00AA", "deadlockdetectionenabled": False},
    "REST as JSON": REST_JSON,
    "a state dump": {"timestamp": 1, "partitions": [{"name": "default", "state": "Active"}], "config": REST_JSON},
}


@pytest.mark.parametrize("name", WRAPPED)
def test_yunikorns_queues_are_found(name):
    assert load_config(yaml.safe_dump(WRAPPED[name])) == load_config(QUEUES)


@pytest.mark.parametrize(
    "text",
    [QUEUES + "checksum: 00AA\nextra: {log.level: info}\n", yaml.safe_dump({"log.level": 0, "queues.yaml": QUEUES})],
    ids=["REST", "entries"],
)
def test_yunikorns_other_settings_are_named(text):
    with pytest.warns(ConfigWarning, match=r"does not act on log\.level"):
        assert load_config(text) == load_config(QUEUES)


def test_values_without_queues_have_yunikorns_default():
    with pytest.warns(ConfigWarning, match="a queue for each namespace"):
        [rule] = load_config({"yunikornDefaults": {}}).partitions[0].rules
    assert (rule.name, rule.value, rule.create) == ("tag", "namespace", True)


def test_volcanos_values_without_an_override_have_the_charts_default():
    with pytest.warns(ConfigWarning) as caught:
        config = load_config("custom:\n  scheduler_config_override: ~\n")
    assert "the chart's default is assumed" in str(caught[0].message)
    assert (config.dialect, config.preemption, config.volcano.by_weight) == ("volcano", "none", True)


def test_volcanos_values_are_read_with_the_queues_beside_them():
    queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "ml"}}
    values = {"basic": {}, "custom": {"scheduler_config_override": VOLCANO}}
    assert load_config(yaml.safe_dump_all([values, queue])) == load_config(f"{VOLCANO}---\n{json.dumps(queue)}")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a: 1\nyunikornDefaults:\n  queues.yaml: |\n    partitions:\n      - queus: []\n", 5, "did you mean 'queues'"),
        (QUEUES + "checksum: 00AA\nextras: {}\n", 6, "unknown key 'extras'"),
        ("basic:\n  scheduler_config_file: config/ours.conf\n", 2, "kubectl get configmap"),
        ("custom:\n  scheduler_config_override: 'a: b'\n", 2, "not a scheduler's configuration"),
        (f"a: {json.dumps(VALUES)}\nb: {json.dumps(VALUES)}\n", 2, "keep only one"),
        ("kind: ConfigMap\nbinaryData: {queues.yaml.gz: AAAA}\n", 2, "gzipped text"),
    ],
    ids=range(6),
)
def test_a_mistake_is_named_at_the_files_own_line(text, line, words):
    with pytest.raises(ConfigError, match=words) as caught:
        load_config(text)
    assert caught.value.line == line


def profile(plugin, **rest):
    plugins = {"multiPoint": {"enabled": [{"name": plugin}]}}
    own = {"plugins": plugins, "pluginConfig": [{"name": plugin, "args": {"permitWaitingTimeSeconds": 10}}]}
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return head | {"profiles": [own], **rest}


def test_a_profile_is_found_in_values():
    assert load_config({"scheduler": {"config": yaml.safe_dump(profile("Ours"))}}) == load_config(profile("Ours"))


@pytest.mark.parametrize(("members", "placed"), [(2, 2), (3, 0)])
def test_coscheduling_needs_no_class_and_its_gangs_hold(members, placed):
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
    labels = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    objects = [node("n"), group | {"spec": {"minMember": members}}, *(pod(it, metadata=labels) for it in "ab")]
    cluster = kube.load_cluster(objects, profile("Coscheduling"))
    assert (len(cluster.schedule()), cluster.notes) == (placed, [])


@pytest.mark.parametrize(
    "command",
    [
        "validate",
        "explain -f {objects} --config",
        "explain -f {objects} --pod default/p --config",
        "simulate -f {objects} --config",
        "simulate --nodes 1xcpu=1 --workload {jobs} --config",
        "compare --nodes 1xcpu=1 --workload {jobs} --seeds 1 --workers 1 --config",
    ],
)
def test_an_option_skips_unknown_plugins_and_every_answer_says_so(command, tmp_path):
    (objects := tmp_path / "objects.json").write_text(json.dumps([node("n"), pod("p")]))
    (jobs := tmp_path / "jobs.csv").write_text("name,cpu,duration\na,1,5\n")
    arguments = [*command.format(objects=objects, jobs=jobs).split(), config := tmp_path / "scheduler.yaml"]
    extended = profile("Trimaran", extenders=[{"urlPrefix": "http://gpu.example"}])
    for document in (profile("Trimaran"), extended):
        config.write_text(json.dumps(document))
        refused = moorage(*arguments)
        assert (refused.returncode, "--skip-unknown-plugins" in refused.stderr) == (2, True)
    answer = json.loads(moorage(*arguments, "--skip-unknown-plugins", "--json").stdout)
    notes = answer["warnings" if command == "validate" else "notes"]
    assert any(note.endswith("Trimaran, the extender 'http://gpu.example'.") for note in notes)


@pytest.mark.parametrize("plugin", ["Trimaran", "Coscheduling"])
def test_a_plugin_that_is_supplied_is_not_skipped(plugin):
    class Refusing(Plugin):
        name = plugin

        def __init__(self, **arguments):
            self.arguments = arguments

        def filter(self, ask, node):
            return f"refused with {self.arguments}"

    config = load_config(profile(plugin), skip_unknown_plugins=True)
    found = kube.explain([node("n"), pod("p")], "default/p", config=config, plugins=[Refusing])
    assert (found.reasons["n"], found.notes) == (["refused with {'permitWaitingTimeSeconds': 10}"], [])
