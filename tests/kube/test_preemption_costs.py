"""What preemption keeps between plans, and which pods it is not tried for, on nodes that are full of pods."""

from random import Random

import pytest

from moorage import kube
from tests.kube.build import HOSTNAME, ZONE, anti_affinity, cluster_of, decide, node, pod
from tests.kube.test_churn import SEEDS, World

APPS = ("a", "b", "c", "d")


def some_pod(random, name, **spec):
    selector, key = {"matchLabels": {"app": random.choice(APPS)}}, random.choice([HOSTNAME, ZONE])
    spread = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
    rules = [
        {},
        {"affinity": anti_affinity(random.choice(APPS), key)},
        {"affinity": {"podAffinity": anti_affinity(random.choice(APPS), key)["podAntiAffinity"]}},
        {"topologySpreadConstraints": [spread]},
        {"nodeSelector": {ZONE: "a"}},
    ]
    spec |= {} if "on" in spec else random.choices(rules, [2, 1, 1, 1, 2])[0]
    made = pod(name, random.choice(["250m", "500m", "1", "2"]), labels={"app": random.choice(APPS)}, **spec)
    made["spec"]["containers"][0]["resources"]["requests"]["memory"] = random.choice(["100Mi", "1Gi", "3Gi"])
    if random.random() < 0.2:
        made["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return made


def some_budget(random):
    spec, status = {"selector": {"matchLabels": {"app": (app := random.choice(APPS))}}}, random.randrange(4)
    metadata = {"name": app, "namespace": "default"}
    return {"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec, "status": {"disruptionsAllowed": status}}


@pytest.mark.parametrize("seed", SEEDS)
def test_victims_are_those_of_a_full_scan(seed):
    world = World(seed, [kube.Cluster(), kube.Cluster(full_scan=True)])
    random, victims = Random(seed), 0
    for index in range(6):
        world.apply(node(f"n{index}", labels={ZONE: "ab"[index % 2]} if index else {}))
        for number in range(6):
            world.apply(some_pod(random, f"old{index}-{number}", on=f"n{index}", priority=random.choice([0, 0, 1, 5])))
    for step in range(25):
        if step % 3 == 0:
            world.delete(random.choice([each for key, each in world.objects.items() if key[0] == "Pod"]))
        world.apply(some_budget(random))
        running = [key for key, each in world.objects.items() if key[0] == "Pod" and each["spec"]["nodeName"]]
        started = world.pod("/".join(random.choice(running)[1:]))
        started["status"]["startTime"] = f"1970-01-01T00:00:{random.randrange(60):02}Z"
        world.apply(started if step % 2 else some_pod(random, f"more{step}", on=f"n{random.randrange(6)}"))
        world.apply(some_pod(random, f"new{step}", priority=random.choice([1, 5, 5])))
        victims += sum(kind == "release" for kind, *_ in world.settle())
    assert victims


@pytest.mark.parametrize("stuck", [pod("stuck", nodeSelector={"pool": "gpu"}, priority=9), pod("stuck", 5, priority=9)])
def test_a_pod_that_suits_no_node_is_not_tried_again_until_one_changes(stuck):
    cluster = cluster_of(node("n1"), pod("old", on="n1"), pod("older", on="n1"), stuck)
    assert decide(cluster) == {}
    cluster.delete(pod("old"))
    cluster.scheduler.schedule(steps=1)
    assert cluster.scheduler.paused_after is None, "the cycle had a step to take"
    cluster.apply(node("n1", 8, {"pool": "gpu"}))
    assert decide(cluster) == {"stuck": "n1"}


@pytest.mark.parametrize(
    ("affinity", "change"),
    [
        (anti_affinity("guard"), lambda cluster: cluster.delete(pod("guard"))),
        (
            {"podAffinity": anti_affinity("friend")["podAntiAffinity"]},
            lambda cluster: cluster.apply(pod("friend", on="n1", labels={"app": "friend"})),
        ),
    ],
)
def test_a_pod_that_others_keep_off_every_node_is_not_tried_again_until_one_of_those_moves(affinity, change):
    guard = pod("guard", on="n1", labels={"app": "guard"}, priority=9)
    cluster = cluster_of(node("n1"), guard, pod("old", on="n1"), pod("stuck", affinity=affinity, priority=9))
    assert decide(cluster) == {}
    attempts = cluster.scheduler.stats()["attempts"]
    cluster.delete(pod("old"))
    assert decide(cluster) == {}
    assert cluster.scheduler.stats()["attempts"] == attempts
    change(cluster)
    assert decide(cluster) == {"stuck": "n1"}


def test_a_pod_whose_pool_is_full_starts_once_a_node_of_that_pool_has_room():
    stuck = pod("stuck", nodeSelector={"pool": "gpu"}, priority=9)
    pods = [pod("large", 4, on="n1", priority=9), pod("a", on="n2"), pod("b", on="n2"), stuck]
    cluster = cluster_of(node("n1", labels={"pool": "gpu"}), node("n2"), *pods)
    for name in "ab":
        assert decide(cluster) == {}
        cluster.delete(pod(name))
    assert decide(cluster) == {}
    cluster.delete(pod("large"))
    assert decide(cluster) == {"stuck": "n1"}
