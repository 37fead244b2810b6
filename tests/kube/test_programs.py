"""The programs that the engine runs for the default plugins, against plain Python and against subclasses' hooks."""

from collections import Counter

import pytest

from moorage import kube
from moorage.kube import plugins
from tests.kube import build_claims as make
from tests.kube import generate, plain_plugins, test_claim_churn
from tests.kube.build import HOSTNAME, ZONE, anti_affinity, cluster_of, decide, node, pod
from tests.kube.test_churn import SEEDS, World, clone, findings

PLAIN = [plain_plugins.ImageLocality, plain_plugins.PodTopologySpread, plain_plugins.InterPodAffinity]
HOOKS = [
    *((name, "filter") for name in ("NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts")),
    *((name, "score") for name in ("TaintToleration", "NodeAffinity", "ImageLocality")),
    *(
        (name, hook)
        for name in ("PodTopologySpread", "InterPodAffinity")
        for hook in ("domain", "filter_domain", "score_domains")
    ),
]


def overriding(name, hook, calls, **members):
    """A subclass of a default plugin, under the same name, that counts the calls of one hook."""
    default = getattr(plugins, name)
    inherited = getattr(default, hook)

    def counted(self, ask, subject):
        calls[name, hook] += 1
        return inherited(self, ask, subject)

    return type(name, (default,), {hook: counted, **members})


def play(world, steps):
    """Churn, and see that all clusters explain and decide alike."""
    for step in range(steps):
        for _ in range(world.random.randint(1, 3)):
            world.churn()
        for key in world.waiting()[-2:] if step % 2 else ():
            first, *others = (findings(cluster, key) for cluster in world.clusters)
            assert others == [first]
        world.settle()
    world.clusters[0].scheduler.audit()


@pytest.mark.parametrize("seed", SEEDS)
def test_programs_decide_and_explain_as_plain_python(seed):
    """The larger clusters are scored a column at a time, and the smaller a node at a time."""
    world = World(seed, [kube.Cluster(), kube.Cluster(plugins=PLAIN, full_scan=True)])
    for index in range(seed % 2 * 12):
        world.apply(generate.node(world.random, f"more{index}"))
    play(world, 30)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_burst_of_replicas_on_many_nodes_is_placed_as_by_a_full_scan(seed):
    """Only a run of equal pods gets a ranking, and only more than 64 nodes make the index's columns grow."""
    world, ranked = World(seed, [kube.Cluster(), kube.Cluster(full_scan=True)]), 0
    for turn, template in enumerate([pod("plain", "100m"), *world.templates[:3]]):
        for index in range(20):
            world.apply(generate.node(world.random, f"more{turn}-{index}"))
        for index in range(12):
            replica = clone(template)
            replica["metadata"]["name"] = f"replica{turn}-{index}"
            world.apply(replica)
        world.settle()
        ranked += world.clusters[0].scheduler.stats()["rankings"]
        play(world, 3)
    assert ranked


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize(("name", "hook"), HOOKS)
def test_an_overridden_hook_is_called_and_its_default_agrees_with_the_program(name, hook, signs):
    calls = Counter()
    members = {"sign": lambda self, ask: ask.data.info} if signs else {}
    subclass = overriding(name, hook, calls, **members)
    world = World(HOOKS.index((name, hook)), [kube.Cluster(), kube.Cluster(plugins=[subclass])])
    preferred = [{"weight": 3, "preference": generate.node_term(world.random)}]
    world.apply(pod("choosy", affinity={"nodeAffinity": {generate.PREFERRED: preferred}}))
    play(world, 20)
    assert calls[name, hook]


def test_ordinary_pods_need_no_hook_that_looks_at_a_node(monkeypatch):
    calls = Counter()
    for name, hook in [*HOOKS, *((name, "filter") for name in ("NodeVolumeLimits", "VolumeBinding", "VolumeZone"))]:
        default = getattr(plugins, name)
        counted = getattr(overriding(name, hook, calls), hook)
        monkeypatch.setattr(counted, "__module__", default.__module__)
        monkeypatch.setattr(default, hook, counted)
    cluster = cluster_of(
        *(node(name, labels={ZONE: name}) for name in "ab"),
        *(make.csi_node(name, 5) for name in "ab"),
        make.volume("pv", 5, claim="data", zone="b", metadata={"labels": {ZONE: "b"}}),
        make.volume_claim("data", bound="pv"),
        make.storage_class(provisioner=make.CSI, zones="a"),
        make.volume_claim("fresh", 5),
        service("web"),
        pod("old", on="b", labels={"app": "web"}),
        pod("web", labels={"app": "web"}, affinity=anti_affinity("web"), nodeSelector={HOSTNAME: "a"}),
        pod("db", volumes=make.mounting("data")),
        pod("new-db", volumes=make.mounting("fresh")),
    )
    assert decide(cluster) == {"web": "a", "db": "b", "new-db": "a"}
    assert not calls


@pytest.mark.parametrize("seed", [2 * seed + 1 for seed in SEEDS[:8]])
def test_the_volume_programs_give_the_reasons_of_their_hooks(seed):
    world = test_claim_churn.World(seed, [kube.Cluster(), kube.Cluster(full_scan=True)])
    for _ in range(40):
        world.churn()
        for ask in world.clusters[0].scheduler.pending()[-2:]:
            first, *others = (findings(cluster, ask.key) for cluster in world.clusters)
            assert others == [first]
        world.settle(0.5)


def service(app):
    return {"kind": "Service", "metadata": {"name": app}, "spec": {"selector": {"app": app}}}


def test_a_service_has_only_the_pods_that_it_selects_signed_again():
    signed = []

    class Watcher(kube.KubePlugin):
        def sign(self, ask):
            signed.append(ask.data.name)
            return 0

    too_large = [pod(app, 100, labels={"app": app}) for app in ("web", "db")]
    cluster = cluster_of(node("n1"), *too_large, plugins=[Watcher])
    decide(cluster)
    cluster.apply(service("db"))
    cluster.apply(node("n2"))
    decide(cluster)
    assert signed == ["web", "db", "db"]


def test_a_subclass_that_removes_a_hook_loses_that_part_of_the_program():
    class Unfiltered(plugins.TaintToleration):
        filter = None

    tainted = node("n1", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    assert decide(cluster_of(tainted, pod("a"))) == {}
    assert decide(cluster_of(tainted, pod("a"), plugins=[Unfiltered])) == {"a": "n1"}


def test_a_fork_keeps_counts_of_its_own():
    """The hooks keep their counts between calls, and the clocks of the two schedulers' indexes read alike."""
    running = [pod(f"db{index}", on=f"n{index}", labels={"app": "db"}) for index in range(2)]
    waiting = pod("new", affinity=anti_affinity("db"))
    original = cluster_of(node("n0"), node("n1"), *running, waiting, full_scan=True).scheduler
    assert not original.scores("default/new")
    fork = original.fork()
    original.withdraw("default/db0")
    fork.withdraw("default/db1")
    assert [list(each.scores("default/new")) for each in (original, fork)] == [["n0"], ["n1"]]
