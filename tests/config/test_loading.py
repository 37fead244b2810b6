import json
import subprocess
import sys
import textwrap

import pytest

from moorage import ConfigError, ConfigWarning, Resources
from moorage.config import load_config, parse_config
from moorage.config.model import PluginEntry, QueueSettings

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        queues:
          - name: a
            maxapplications: 3
"""
BROKEN = QUEUES.replace("3", "three")


def config_map(text, name="yunikorn-configs"):
    head = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  queues.yaml: |\n"
    return head + textwrap.indent(text, "    ")


def yunikorn(*children, **fields):
    return {"partitions": [{"queues": [{"name": "root", "queues": list(children)}], **fields}]}


def settings(source, path):
    return load_config(source).partitions[0].queues[path].settings


def switches(config):
    return config.reservations, config.idle_timeout, config.empty_asks, config.preemption, config.cluster_quota


@pytest.fixture
def load(tmp_path):
    def run(text):
        (tmp_path / "config.yaml").write_text(text)
        return load_config(tmp_path / "config.yaml")

    return run


def test_the_default_is_one_leaf_and_needs_no_parser():
    assert list(load_config().partitions[0].queues) == ["root", "root.default"]
    assert load_config() == load_config({}) == load_config({"version": 1})
    script = "import sys, moorage; moorage.Scheduler().add_app('a'); sys.exit(bool({'yaml', 're2'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_dialect_sets_the_switches():
    assert switches(load_config(QUEUES)) == ("node", 30, "reject", "yunikorn", True)
    assert switches(load_config("version: 1\n" + QUEUES)) == switches(load_config())
    assert load_config("dialect: yunikorn\n" + QUEUES) == load_config(QUEUES)
    changed = load_config(
        {"dialect": "yunikorn", "idle_timeout": "never", "preemption": "none", "cluster_quota": False}
    )
    assert switches(changed) == ("node", None, "reject", "none", False)


@pytest.mark.parametrize(
    "text",
    [
        config_map(QUEUES),
        "kind: Namespace\n---\n" + config_map(QUEUES) + "---\nkind: ConfigMap\ndata: {a: b}\n",
        config_map(BROKEN, "yunikorn-defaults") + "---\n" + config_map(QUEUES),
        json.dumps({"kind": "List", "items": [{"kind": "ConfigMap", "data": {"queues.yaml": QUEUES}}]}),
    ],
    ids=["alone", "among others", "over the defaults", "in a list"],
)
def test_a_config_map_reads_as_the_file_in_it(load, text):
    assert load(text) == load(QUEUES)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (BROKEN, 7, "queue root.a: maxapplications: expected a whole number"),
        (config_map(BROKEN), 12, "queue root.a: maxapplications"),
        (config_map(QUEUES + "partitions: []\n"), 13, "appears twice"),
        (config_map(QUEUES + "plugins: [x.py]\n"), 13, "unknown key 'plugins'"),
        (json.dumps({"kind": "ConfigMap", "data": {"queues.yaml": BROKEN}}), None, "line 7 of the configuration's"),
        (config_map(QUEUES) + "---\n" + config_map(QUEUES), 14, "second ConfigMap"),
        ("kind: Pod\n", None, "Pod"),
        (QUEUES + "---\n" + QUEUES, None, "2 document"),
        ("# nothing\n", None, "empty"),
        ("", None, "empty"),
        ("- a\n", 1, "expected a mapping"),
        ("version: 2\nnew_key: 1\n", 1, "reads version 1"),
        ("version: 1\nplugin: []\n", 2, "did you mean 'plugins'"),
        ("plugins: []\nprofiles: []\n", 2, "not both"),
        ("plugins: fgd\n", 1, "expected a list"),
        ("plugins:\n- {use: fgd, weight: -1}\n", 2, "plugins[0].weight"),
        ("profiles:\n- name: a\n- name: a\n", 3, "two profiles"),
        ("node_order: packed\n", 1, "not one of fair, binpacking, registration"),
        ("resource_weights: {cpu: 1, vcore: 2}\n", 1, "one resource"),
        ("idle_timeout: 1e30\n", 1, "more than the limit"),
        ('{"resource_weights": {"\\ud800": 1}}', 1, "not valid Unicode"),
        ("idle_timeout: .nan\n", 1, "expected a number"),
        ("queues:\n- name: a\n- name: A\n", 3, "duplicate queue root.a"),
        ("partitions:\n- name: gpu\n  queues: [{name: a, colour: 1}]\n", 3, "queue root.a of partition gpu"),
    ],
)
def test_errors_name_the_file_and_the_line(load, tmp_path, text, line, words):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert (caught.value.file, caught.value.line) == (tmp_path / "config.yaml", line)
    assert words in caught.value.message


def test_sources_that_are_no_configuration(tmp_path):
    with pytest.raises(ConfigError, match="cannot read"):
        load_config(tmp_path / "absent.yaml")
    with pytest.raises(ConfigError, match="not list"):
        load_config([])


def test_a_mapping_that_contains_itself_is_refused():
    queue = {"name": "a"}
    queue["queues"] = [queue]
    with pytest.raises(ConfigError, match="deeper than the limit of 32"):
        load_config(yunikorn(queue))
    rule = {"name": "user"}
    rule["parent"] = rule
    with pytest.raises(ConfigError, match="deeper than the limit of 32"):
        load_config(yunikorn(placementrules=[rule]))


def test_plugin_files_are_relative_to_the_configuration(load, tmp_path):
    [profile] = load("plugins: [fgd, a/p.py:Mine, {use: 'pkg.py.mod:C', weight: 2, args: {k: [1]}}]").profiles
    assert profile.plugins == (
        PluginEntry(use="fgd"),
        PluginEntry(use=f"{tmp_path / 'a' / 'p.py'}:Mine"),
        PluginEntry(use="pkg.py.mod:C", weight=2, args={"k": [1]}),
    )


@pytest.mark.parametrize("entry", ["policy.py", "module:Class", {"use": "an-entry-point"}])
def test_an_embedded_configuration_names_only_built_in_plugins(entry):
    assert parse_config({"plugins": ["fgd"]}, allow_code=False).profiles[0].plugins[0].use == "fgd"
    with pytest.raises(ConfigError, match=r"scenario\.yaml: .*only built-in plugins"):
        parse_config({"profiles": [{"plugins": [entry]}]}, allow_code=False, file="scenario.yaml")


def test_top_level_orders_apply_where_nothing_nearer_is_said():
    fair = {"name": "b", "properties": {"application.sort.policy": "fair"}}
    partitions = [{"queues": [{"name": "a"}, fair]}, {"name": "p", "queues": [], "nodesortpolicy": {"type": "fair"}}]
    orders = {"node_order": "registration", "resource_weights": {"vcore": 2}, "ask_order": "priority"}
    first, second = load_config({**orders, "partitions": partitions}).partitions
    assert (first.node_order, second.node_order) == ("registration", "fair")
    assert first.resource_weights == second.resource_weights == (("cpu", 2),)
    assert [queue.settings.sort for queue in first.root.children] == ["priority", "fair"]
    assert second.root.template.sort == settings(orders, "root.default").sort == "priority"


@pytest.mark.parametrize(("policy", "below"), [("fence", "default"), ("Disabled", "disabled")])
def test_properties_are_inherited_but_for_offsets_and_fences(policy, below):
    properties = {
        "application.sort.policy": "fair",
        "application.sort.priority": "disabled",
        "priority.offset": -5,
        "priority.policy": "fence",
        "preemption.policy": policy,
        "preemption.delay": "1m30.5s",
    }
    source = yunikorn({"name": "A", "properties": properties, "queues": [{"name": "b", "queues": [{"name": "c"}]}]})
    assert settings(source, "root.a") == QueueSettings(
        sort_by_priority=False, priority_offset=-5, priority_fence=True, preemption=policy.lower()
    )
    assert settings(source, "root.a.b.c") == QueueSettings(
        sort="fair", sort_by_priority=False, preemption=below, preemption_delay=90.5
    )


@pytest.mark.parametrize("delay", ["10", "0s", "-5s", "1d"])
def test_an_unreadable_property_gives_the_default_not_the_parents_value(delay):
    child = {"name": "b", "properties": {"preemption.delay": delay}}
    source = yunikorn({"name": "a", "properties": {"preemption.delay": "5s"}, "queues": [child]})
    with pytest.warns(ConfigWarning, match="queue root.a.b: properties.preemption.delay: .* using the default"):
        assert settings(source, "root.a.b").preemption_delay == 30


def test_zeros_count_only_beside_a_positive_amount():
    resources = {"guaranteed": {"memory": 0}, "max": {"memory": 0, "vcore": "500m"}}
    found = settings(yunikorn({"name": "a", "resources": resources}), "root.a")
    assert (found.guaranteed.items(), dict(found.max.items())) == ([], {"memory": 0, "cpu": 0.5})


def test_kubernetes_quantities_load_with_a_warning_only_where_yunikorn_would_refuse_them():
    queue = {"name": "a", "resources": {"max": {"memory": "1.5Ki"}}}
    assert settings({"queues": [queue]}, "root.a").max == Resources({"memory": 1536})
    with pytest.warns(ConfigWarning, match="YuniKorn refuses '1.5Ki'"):
        assert settings(yunikorn(queue), "root.a").max == Resources({"memory": 1536})


def test_partition_limits_go_to_root():
    [limit] = load_config(yunikorn(limits=[{"users": ["u"], "maxapplications": 2}])).partitions[0].root.limits
    assert (limit.users, limit.max_applications) == (("u",), 2)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (yunikorn(preemption={"quotapreemptionenabled": True}), "quotapreemptionenabled"),
        (yunikorn(usergroupresolver={"type": "ldap"}), "usergroupresolver"),
        (yunikorn({"name": "a", "properties": {"quota.preemption.delay": "1m"}}), "quota.preemption.delay"),
        (yunikorn({"name": "a", "properties": {"application.unschedasks.backoff": 5}}), "unschedasks.backoff"),
        (yunikorn({"name": "a", "properties": {"priority.ofset": 1}}), "did you mean 'priority.offset'"),
        (yunikorn({"name": "a", "properties": {"application.sort.policy": "stateaware"}}), "not fifo or fair"),
        (yunikorn({"name": "a", "childtemplate": {"maxapplications": 1}}), "no effect on a leaf"),
        (yunikorn({"name": "a", "submitacl": "ann,system:x"}), "ignoring 'system:x'"),
        (yunikorn({"name": "a", "submitacl": "ann, bob"}), "names groups"),
        (yunikorn(placementrules=[{"name": "user", "filter": {"type": "Deny"}}]), "acts as allow"),
        (yunikorn(placementrules=[{"name": "user", "filter": {"users": ["a", "b.*"]}}]), "lone entry"),
        (config_map(QUEUES) + "  service.policyGroup: x\n", "service.policyGroup"),
    ],
)
def test_a_setting_without_effect_is_named_in_a_warning(source, words):
    with pytest.warns(ConfigWarning, match=words):
        load_config(source)
