"""Caches, incremental counts and the pod sync, against their plain counterparts under seeded churn."""

import os
import pickle
from collections import Counter
from random import Random

import pytest

from moorage import kube
from moorage.config.dialects.kube import PLUGINS
from moorage.kube.api.objects import decode
from tests.kube import generate
from tests.kube.build import kube_config

SEEDS = range(int(os.environ.get("MOORAGE_SEEDS", "16")))
STEPS = 90
RESOURCES = [{"name": "cpu", "weight": 2}, {"name": "memory"}, {"name": "nvidia.com/gpu", "weight": 5}]
SHAPE = [{"utilization": 10, "score": 9}, {"utilization": 45, "score": 2}, {"utilization": 90, "score": 7}]
CONFIGS = [
    None,
    kube_config(
        NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated", "resources": RESOURCES}},
        InterPodAffinity={"hardPodAffinityWeight": 9, "ignorePreferredTermsOfExistingPods": True},
        NodeAffinity={
            "addedAffinity": {generate.PREFERRED: [{"weight": 5, "preference": generate.node_term(Random(0))}]}
        },
    ),
    kube_config(
        NodeResourcesFit={
            "ignoredResourceGroups": ["nvidia.com"],
            "scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": SHAPE}},
        },
        PodTopologySpread={
            "defaultingType": "List",
            "defaultConstraints": [{"topologyKey": generate.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        },
    ),
    {"plugins": ["best-fit"]},
]


def clone(document):
    """Several times faster than `copy.deepcopy`."""
    return pickle.loads(pickle.dumps(document))


class World:
    """The objects of an API server, and the clusters that watch it."""

    def __init__(self, seed, clusters):
        self.random, self.clusters, self.objects, self.serial = Random(seed), clusters, {}, 0
        self.decoded = {}
        # Most pods are replicas of these templates, so that cached rankings are reused.
        self.templates = [generate.pod(self.random, "template") for _ in range(6)]
        for index in range(6):
            self.apply(generate.node(self.random, f"n{index}"))

    def apply(self, new):
        key = new["kind"], new["metadata"].get("namespace"), new["metadata"]["name"]
        self.objects[key], self.decoded[key] = new, decode(new)
        for cluster in self.clusters:
            cluster.apply(self.decoded[key])

    def delete(self, old):
        key = old["kind"], old["metadata"].get("namespace"), old["metadata"]["name"]
        del self.objects[key]
        decoded = self.decoded.pop(key)
        for cluster in self.clusters:
            cluster.delete(decoded)

    def pod(self, key):
        return clone(self.objects["Pod", *key.split("/")])

    def churn(self):
        random = self.random
        pods = [each for each in self.objects.values() if each["kind"] == "Pod"]
        action = random.choices(["pod", "change", "node", "other", "delete"], [9, 4, 2, 2, 4])[0]
        if action == "pod" or not pods:
            self.serial += 1
            new = clone(random.choice(self.templates)) if random.random() < 0.8 else generate.pod(random, "")
            new["metadata"]["name"] = f"p{self.serial}"
            new["spec"] |= random.choices([{}, {"nodeName": f"n{random.randrange(8)}"}], [4, 1])[0]
            new["spec"] |= {"schedulingGates": [{"name": "wait"}]} if random.random() < 0.1 else {}
            self.apply(new)
        elif action == "change":
            self.apply(self.changed(clone(random.choice(pods))))
        elif action == "node":
            self.apply(generate.node(random, f"n{random.randrange(8)}"))
        elif action == "other":
            self.apply(generate.other(random))
        else:
            self.delete(random.choice(list(self.objects.values())))

    def changed(self, pod):
        pod["spec"].pop("schedulingGates", None)
        match self.random.choice(["labels", "labels", "terminate", "finish", "resize", "bind"]):
            case "labels":
                pod["metadata"]["labels"] = generate.pod_labels(self.random)
            case "terminate":
                pod["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:00Z"
            case "finish":
                pod["status"]["phase"] = "Succeeded"
            case "resize":
                pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = self.random.choice(["100m", "1500m"])
            case "bind":
                pod["spec"].setdefault("nodeName", f"n{self.random.randrange(8)}")
        return pod

    def settle(self):
        """Act on decisions as a driver would, until none comes. Returns them, having seen that all clusters agree."""
        made = []
        while True:
            first, *others = ([(d.kind, d.key, d.node, d.devices) for d in each.schedule()] for each in self.clusters)
            assert all(other == first for other in others)
            awaited = [node for node in self.clusters[0].scheduler.nodes() if any(node.pipelined.values())]
            leaving = {ask.key for node in awaited for ask in node.allocations if ask.state == "releasing"}
            if not first and not leaving:
                return made
            made += first
            for kind, key, node, _ in first:
                if kind == "allocation":
                    bound = self.pod(key)
                    bound["spec"]["nodeName"] = node
                    self.apply(bound)
            for key in sorted(leaving | {key for kind, key, _, _ in first if kind == "release"}):
                self.delete(self.pod(key))

    def waiting(self):
        cluster = self.clusters[0]
        return [pod.key for pod in cluster.store.all(kube.Pod) if cluster.waits(pod)]


def findings(cluster, key):
    found = kube.explain(cluster, key)
    return found.scores, found.reasons, found.shortfalls, found.message


@pytest.mark.parametrize("seed", SEEDS)
def test_rankings_decide_as_a_full_scan(seed):
    config = CONFIGS[seed % len(CONFIGS)]
    version = ("1.34", None)[seed // len(CONFIGS) % 2]
    cached, plain = (kube.Cluster(config, kube_version=version, full_scan=full) for full in (False, True))
    world, placed = World(seed, [cached, plain]), 0
    for _ in range(STEPS):
        for _ in range(world.random.randint(1, 3)):
            world.churn()
        placed += len(world.settle())
        cached.scheduler.audit()
    assert placed
    assert plain.scheduler.stats()["rankings"] == 0 < cached.scheduler.stats()["attempts"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cluster_kept_up_to_date_answers_as_a_new_one_filled_in_any_order(seed):
    """A full scan shares the plugins' counts and the synced pods; a new cluster shares nothing."""
    config = CONFIGS[seed % len(CONFIGS)]
    kept = kube.Cluster(config)
    world = World(seed, [kept])
    for step in range(STEPS):
        world.churn()
        if step % 3 == 0:
            world.settle()
            assert not [key for key in world.waiting() if kube.explain(kept, key).node], "a pod that fits was left"
        if step % 5 == 4:
            fresh = kube.Cluster(config)
            for each in world.random.sample(list(world.decoded.values()), len(world.objects)):
                fresh.apply(each)
            assert {node.id: node.free for node in kept.scheduler.nodes()} == {
                node.id: node.free for node in fresh.scheduler.nodes()
            }
            for key in world.waiting():
                assert findings(kept, key) == findings(fresh, key)


def test_the_churn_reaches_every_plugin_that_needs_only_pods_and_nodes():
    refusals, scorers = Counter(), Counter()
    for seed in range(12):
        cluster = kube.Cluster()
        world = World(seed, [cluster])
        for _ in range(40):
            world.churn()
        for ask in cluster.scheduler.pending():
            refusals.update(verdict.plugin for verdict in cluster.scheduler.verdicts(ask.key))
            rows = list(cluster.scheduler.scores(ask.key).values())
            scorers.update(name for name in PLUGINS if len({row.get(name) for row in rows}) > 1)
    shared = {"TaintToleration", "NodeAffinity", "PodTopologySpread", "InterPodAffinity"}
    assert set(refusals) >= shared | {"NodeUnschedulable", "NodePorts"}
    assert set(scorers) == shared | {"NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality"}
