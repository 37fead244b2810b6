"""Queues that give their place in the tree by Volcano's annotations."""

from collections import Counter

import pytest

from moorage import ConfigError, ConfigWarning
from moorage.config import load_config
from tests.kube.batch.batch import conf, loners, node, queue, why
from tests.kube.build import cluster_of, decide

DRF = {"actions": "allocate", "tiers": [{"plugins": [{"name": "drf", "enableHierarchy": True}]}]}


def placed(name, path, weights):
    annotations = {"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights}
    return queue(name) | {"metadata": {"name": name, "annotations": annotations}}


TREE = [placed("live", "root/shop/live", "1/2/3"), placed("test", "root/shop/test", "1/2/1"), placed("lab", "lab", "1")]


def listed(*documents):
    return {"apiVersion": "v1", "kind": "List", "items": list(documents)}


def test_a_file_of_queues_has_the_tree_of_their_annotations():
    queues = load_config(listed(*TREE)).partitions[0].queues
    weights = {path: each.settings.weight for path, each in queues.items() if path not in ("root", "root.default")}
    assert weights == {"root.lab": 1, "root.shop": 2, "root.shop.live": 3, "root.shop.test": 1}


@pytest.mark.parametrize("config", [None, DRF], ids=["kube", "drf"])
def test_the_weights_of_each_level_divide_the_cluster(config):
    pods = [pod for name in ("live", "test", "lab") for pod in loners(name, 12)]
    started = decide(cluster_of(node("n1", 12), *TREE, *pods, config=config))
    assert Counter(name.partition("-")[0] for name in started) == {"live": 6, "test": 2, "lab": 4}


def test_a_conf_that_ignores_the_annotations_gives_a_warning():
    with pytest.warns(ConfigWarning, match="without enableHierarchy"):
        assert "root.live" in load_config(listed(conf(), TREE[0])).partitions[0].queues


@pytest.mark.parametrize(
    ("path", "weights", "fault"),
    [
        ("root/shop/bad", "1/2", "has 3 levels"),
        ("root/bad", "1/0", "not a positive number"),
        ("root/bad", "1/nan", "not a positive number"),
        ("root/two words/bad", "1/1/1", "name"),
        ("root/lab", "1/1", "same name"),
    ],
)
def test_a_faulty_annotation_is_named_and_stops_only_its_queue(path, weights, fault):
    queues = [TREE[2], placed("worse", path, weights)]
    with pytest.raises(ConfigError, match=fault):
        load_config(listed(*queues))
    cluster = cluster_of(node("n1"), *queues, *loners("lab", 1), *loners("worse", 1), config=DRF)
    assert decide(cluster) == {"lab-0": "n1"}
    assert "cannot be used" in why(cluster, "worse-0")
