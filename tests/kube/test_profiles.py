import subprocess
import sys
import textwrap

import pytest
import yaml

from moorage import ConfigError, ConfigWarning, Plugin, PluginLoadError, Scheduler, kube
from moorage.config import load_config
from moorage.config.dialects.kube import PLUGINS
from moorage.kube.plugins import DEFAULT_PLUGINS, NodeResourcesFit, PodTopologySpread, TaintToleration
from tests.kube.build import ZONE, kube_config, node, pod

TAINT = {"key": "batch", "effect": "NoSchedule"}
OBJECTS = [node("n1", labels={"disk": "ssd"}), node("n2", 8), node("n3", taints=[TAINT]), pod("a")]
DEFAULT_SCORES = {
    "TaintToleration": 300,
    "NodeResourcesFit": 86,
    "NodeResourcesBalancedAllocation": 68,
    "ImageLocality": 0,
}
MOST = {"scoringStrategy": {"type": "MostAllocated"}}


class PreferSsd(Plugin):
    def __init__(self, bonus=100):
        self.bonus = bonus

    def score(self, ask, node):
        return self.bonus if node.attributes.get("disk") == "ssd" else 0


def explain(objects=OBJECTS, **options):
    return kube.explain(objects, "default/a", **options)


def test_every_default_plugin_exists_and_signs():
    assert set(DEFAULT_PLUGINS) == set(PLUGINS)
    assert all(callable(plugin.sign) for plugin in DEFAULT_PLUGINS.values())


@pytest.mark.parametrize(("version", "balance"), [(None, 68), ("1.36", 68), ("v1.35.2-gke.1", 87), ("1.34", 87)])
def test_the_version_picks_the_balance_score(version, balance):
    assert explain(kube_version=version).scores["n1"] == DEFAULT_SCORES | {"NodeResourcesBalancedAllocation": balance}


@pytest.mark.parametrize(
    ("config", "scores"),
    [
        ({"plugins": []}, {}),
        ({"plugins": ["least-allocated"]}, {"LeastAllocated": 86}),
        (
            {
                "partitions": [
                    {"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [{"name": "default"}]}]}
                ]
            },
            {},
        ),
        ({"dialect": "kubernetes", "plugins": ["least-allocated"]}, DEFAULT_SCORES | {"LeastAllocated": 86}),
        ({"plugins": ["kube-scheduler/TaintToleration"]}, {"TaintToleration": 300}),
        (
            {
                "dialect": "kubernetes",
                "plugins": [
                    {"use": "kube-scheduler/NodeResourcesFit", "weight": 2, "args": {"strategy": "MostAllocated"}}
                ],
            },
            DEFAULT_SCORES | {"NodeResourcesFit": 26},
        ),
    ],
)
def test_the_filters_apply_under_every_dialect_and_the_scores_are_the_dialects(config, scores):
    found = explain(config=config)
    assert (found.feasible, found.scores["n1"]) == (["n1", "n2"], scores)


def test_a_queues_maximum_is_named_though_nodes_have_room():
    found = explain(
        config={"queues": [{"name": "root", "queues": [{"name": "default", "resources": {"max": {"cpu": "500m"}}}]}]}
    )
    assert (found.node, found.feasible) == (None, ["n1", "n2"])
    assert "queue root.default would pass its max" in found.blockers[0]


def test_a_pod_that_no_queue_takes_says_so():
    found = explain(config={"queues": [{"name": "root", "queues": [{"name": "research"}]}]})
    assert found.message.startswith("its application 'default' is rejected: ")


def test_a_users_plugin_joins_the_profile():
    assert explain(plugins=[PreferSsd]).scores["n1"] == DEFAULT_SCORES | {"PreferSsd": 100}


def test_the_configuration_may_weigh_and_configure_a_plugin_that_the_user_supplies():
    config = kube_config({"score": {"enabled": [{"name": "PreferSsd", "weight": 5}]}}, PreferSsd={"bonus": 10})
    config["profiles"].append({"schedulerName": "plain"})
    assert explain(config=config, plugins=[PreferSsd]).scores["n1"]["PreferSsd"] == 50
    plain = [*OBJECTS, pod("a", schedulerName="plain")]
    assert explain(plain, config=config, plugins=[PreferSsd]).scores["n1"] == DEFAULT_SCORES


def test_a_subclass_takes_the_place_weight_and_arguments_of_its_default():
    class Lenient(TaintToleration):
        def filter(self, ask, node):
            return None if ask.tags.get("team") is None else super().filter(ask, node)

    class Halved(NodeResourcesFit):
        def score(self, ask, node):
            return super().score(ask, node) // 2

    config = kube_config({"score": {"enabled": [{"name": "NodeResourcesFit", "weight": 10}]}}, NodeResourcesFit=MOST)
    found = explain(config=config, plugins=[Lenient, Halved])
    assert found.feasible == ["n1", "n2", "n3"]
    assert found.scores["n1"] == {
        "Lenient": 300,
        "Halved": 60,
        "NodeResourcesBalancedAllocation": 68,
        "ImageLocality": 0,
    }


def test_a_plugin_with_a_defaults_name_replaces_it():
    replacement = PreferSsd()
    replacement.name = "ImageLocality"
    assert explain(plugins=[replacement]).scores["n1"] == DEFAULT_SCORES | {"ImageLocality": 100}


def test_a_subclass_in_moorages_own_file_reaches_the_store(tmp_path):
    source = """
        from moorage.kube.plugins import PodTopologySpread

        class Spread(PodTopologySpread):
            weight = 7
    """
    (tmp_path / "policy.py").write_text(textwrap.dedent(source))
    (tmp_path / "moorage.yaml").write_text("plugins: [policy.py]")
    service = {"kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}}
    pods = [pod("a", labels={"app": "web"}), pod("b", on="n1", labels={"app": "web"})]
    found = explain([node("n1"), node("n2"), service, *pods], config=tmp_path / "moorage.yaml")
    assert found.scores == {"n2": {"Spread": 700}, "n1": {"Spread": 462}}


def test_an_instance_serves_several_profiles():
    config = kube_config()
    config["profiles"].append({"schedulerName": "second"})
    spread = PodTopologySpread([{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}])
    service = {"kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}}
    for name in ("default-scheduler", "second"):
        objects = [
            node("n1", labels={ZONE: "a"}),
            node("n2"),
            service,
            pod("a", labels={"app": "web"}, schedulerName=name),
        ]
        assert explain(objects, config=config, plugins=[spread]).feasible == ["n1"]


def test_a_plugin_that_moorage_lacks_is_named():
    config = kube_config({"permit": {"enabled": [{"name": "Trimaran"}]}})
    for build in (kube.Cluster, Scheduler):
        with pytest.raises(PluginLoadError, match="enables the plugin 'Trimaran', which moorage does not have"):
            build(config)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (kube_config() | {"extenders": [{"urlPrefix": "http://x"}]}, "does not call extenders such as 'http://x'"),
        (kube_config() | {"profile": []}, "unknown key 'profile'; did you mean 'profiles'"),
        (kube_config() | {"apiVersion": "kubescheduler.config.k8s.io/v1beta1"}, "is not one of"),
        (kube_config() | {"profiles": [{}, {}]}, "two profiles are named 'default-scheduler'"),
        (kube_config({"score": {"enabled": [{"name": "NodePorts"}]}}), "NodePorts is not a score plugin"),
        (kube_config({"score": {"enabled": [{"name": "policy.py"}]}}), "'policy.py' is not the name of a plugin"),
        (kube_config({"score": {"enabled": [{"name": "NodeAffinity", "weight": -1}]}}), "expected a whole number"),
        (kube_config(NodeResourcesFit={"scoringStrategy": {"type": "MostAlocated"}}), "did you mean 'MostAllocated'"),
        (kube_config(NodeResourcesFit={"scoringStrategy": {"type": "RequestedToCapacityRatio"}}), "needs a shape"),
        (kube_config(NodeResourcesFit={"strategy": {}}), "the args of NodeResourcesFit: unknown key 'strategy'"),
        (kube_config(InterPodAffinity={"hardPodAffinityWeight": 101}), "from 0 to 100, not 101"),
        (kube_config(PodTopologySpread={"defaultConstraints": [{}]}), "need defaultingType: List"),
        (kube_config(PodTopologySpread={"defaultingType": "List", "defaultConstraints": [{}]}), "maxSkew"),
    ],
)
def test_a_bad_configuration_names_its_fault_and_line(config, message, tmp_path):
    path = tmp_path / "scheduler.yaml"
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(ConfigError, match=message) as caught:
        load_config(path)
    assert caught.value.file == path
    assert caught.value.line


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (kube_config() | {"percentageOfNodesToScore": 30}, "always scores every node"),
        (
            kube_config() | {"extenders": [{"urlPrefix": "http://x", "ignorable": True}]},
            "leaves this ignorable one out",
        ),
        (kube_config({"score": {"disabled": [{"name": "ImageLocalty"}]}}), "'ImageLocalty' is not a default plugin"),
        (kube_config(Coscheduling={}), "enables no plugin 'Coscheduling'"),
    ],
)
def test_a_setting_that_is_not_acted_on_gets_a_warning(config, message):
    with pytest.warns(ConfigWarning, match=message):
        load_config(config)


def test_a_config_map_may_hold_the_configuration():
    config = kube_config(NodeResourcesFit=MOST)
    config_map = {"kind": "ConfigMap", "data": {"scheduler-config.yaml": yaml.safe_dump(config)}}
    assert load_config(config_map) == load_config(config)


def test_without_pods_a_kube_scheduler_configuration_scores_resources():
    scheduler = Scheduler(kube_config(NodeResourcesFit=MOST))
    scheduler.add_node("n1", {"cpu": 4, "memory": "4Gi"})
    scheduler.add_app("app")
    scheduler.ask("a", "app", {"cpu": 1, "memory": "1Gi"})
    assert scheduler.scores("a") == {"n1": {"NodeResourcesFit": 25, "NodeResourcesBalancedAllocation": 75}}


def test_importing_moorage_leaves_kubernetes_out():
    code = "import sys, moorage; moorage.Scheduler({'plugins': []}); print('moorage.kube' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


def test_default_spreading_counts_only_pods_of_both_the_service_and_the_owner():
    """kube-scheduler 1.34.3 joins the two selectors, so where they contradict each other no pod counts."""
    service = {"kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": "web"}}}
    owner = {"kind": "ReplicaSet", "metadata": {"name": "r"}, "spec": {"selector": {"matchLabels": {"app": "db"}}}}
    owned = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "controller": True}]}
    pods = [pod("a", labels={"app": "web"}, metadata=owned), pod("b", on="n1", labels={"app": "db"})]
    scores = explain([node("n1"), node("n2"), service, owner, *pods]).scores
    assert [row["PodTopologySpread"] for row in scores.values()] == [200, 200]
