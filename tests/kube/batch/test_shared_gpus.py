"""gpushare, vgpu and oversubscription."""

import copy
import pickle
import random
from collections import Counter

import pytest

from moorage import Plugin, kube
from tests.kube.batch.batch import VGPU, conf, group, node, pod, why
from tests.kube.build import cluster_of, decide

REGISTER, ASSIGNED, INDEX = "volcano.sh/node-vgpu-register", "volcano.sh/vgpu-ids-new", "volcano.sh/gpu-index"
MEMORY, NUMBER = "volcano.sh/gpu-memory", "volcano.sh/gpu-number"


def card(uuid, memory=24000, slots=10, model="NVIDIA-A10", healthy="true", mode="hami-core"):
    return f"{uuid},{slots},{memory},{model},{healthy},{mode}:"


def vgpu_node(*cards, name="n1"):
    """Its totals are ample, so that only the cards themselves refuse a pod."""
    totals = {VGPU + each: 10**6 for each in ("number", "memory", "cores")}
    return node(name, 64, room=totals, annotations={REGISTER: "".join(cards)})


def vgpu(name, on=None, annotations=(), **limits):
    limits = {VGPU + key.replace("_", "-"): value for key, value in limits.items()}
    return pod(name, on=on, limits=limits, annotations=annotations)


def containers(name, *memories, **fields):
    found = vgpu(name, **fields)
    limits = ({VGPU + "memory": each} for each in memories)
    found["spec"]["containers"] = [{"name": f"c{it}", "resources": {"limits": each}} for it, each in enumerate(limits)]
    return found


def gpushare_node(cards, each, **fields):
    return node("n1", 64, room={NUMBER: cards, MEMORY: cards * each}, **fields)


def annotations_of(cluster):
    return {each.key.removeprefix("default/"): cluster.annotations(each) for each in cluster.schedule()}


def cards_of(*objects, **options):
    placed = annotations_of(cluster_of(*objects, **options))
    return [each[ASSIGNED].partition(",")[0] if ASSIGNED in each else each[INDEX] for each in placed.values()]


def test_gpushare_takes_the_lowest_card_that_fits_and_never_spans_two():
    pods = [pod(name, limits={MEMORY: size}) for name, size in (("a", 10), ("b", 20), ("c", 3), ("d", 12))]
    assert cards_of(gpushare_node(2, 24), *pods) == ["0", "1", "0"]
    cluster = cluster_of(gpushare_node(2, 24), pod("big", limits={MEMORY: 25}))
    assert why(cluster, "big").endswith(f"1 node(s) had a GPU card with insufficient {MEMORY}.")


def test_a_card_of_46068_mib_takes_23_pods_of_2000():
    pods = [pod(f"p{index}", limits={MEMORY: 2000}) for index in range(24)]
    assert len(cards_of(gpushare_node(1, 46068), *pods)) == 23


def test_gpu_number_takes_idle_healthy_cards():
    shared = pod("old", on="n1", limits={MEMORY: 1}, annotations={INDEX: "2"})
    host = gpushare_node(4, 24, annotations={"volcano.sh/gpu-unhealthy-ids": "0"})
    assert cards_of(host, shared, pod("a", limits={NUMBER: 2}), pod("b", limits={NUMBER: 1})) == ["1,3"]


def test_gpushare_counts_the_largest_init_container():
    init = [{"name": "init", "resources": {"limits": {MEMORY: 20}}}]
    pods = [pod(name, limits={MEMORY: 1}, initContainers=init) for name in "ab"]
    assert cards_of(gpushare_node(2, 24), *pods) == ["0", "1"]


@pytest.mark.parametrize(
    ("first", "second", "lack"),
    [
        ({"memory": 16000}, {"memory": 9000}, "insufficient volcano.sh/vgpu-memory"),
        ({"number": 1}, {"memory": 1}, "insufficient volcano.sh/vgpu-memory"),
        ({"number": 1, "memory_percentage": 60}, {"number": 1, "memory_percentage": 50}, "vgpu-memory"),
        ({"memory": 1, "cores": 60}, {"memory": 1, "cores": 50}, "insufficient volcano.sh/vgpu-cores"),
        ({"memory": 1}, {"memory": 1, "cores": 100}, "insufficient volcano.sh/vgpu-cores"),
        ({"memory": 1, "cores": 100}, {"memory": 1}, "insufficient volcano.sh/vgpu-cores"),
        ({"memory": 1}, {"number": 3, "memory": 1}, "too few GPU cards"),
        ({"memory": 1}, {"memory": 1, "cores": 150}, "cannot be over 100"),
    ],
)
def test_what_one_vgpu_card_cannot_take(first, second, lack):
    cluster = cluster_of(vgpu_node(card("A"), card("B", healthy="false")), vgpu("a", **first), vgpu("b", **second))
    assert decide(cluster) == {"a": "n1"}
    assert lack in why(cluster, "b")


def test_a_card_has_only_so_many_slots():
    cluster = cluster_of(vgpu_node(card("A", slots=2)), *(vgpu(name, memory=1) for name in "abc"))
    assert len(decide(cluster)) == 2
    assert "no volcano.sh/vgpu-number slot left" in why(cluster, "c")


@pytest.mark.parametrize(("policy", "expected"), [("binpack", "AAB"), ("spread", "ABC"), ("", "CCB")])
def test_the_policy_chooses_the_card(policy, expected):
    config = conf(deviceshare={"deviceshare.VGPUEnable": True, "deviceshare.SchedulePolicy": policy})
    pods = [vgpu(name, memory=10000) for name in "abc"]
    assert cards_of(vgpu_node(*map(card, "ABC")), *pods, config=config) == list(expected)


@pytest.mark.parametrize(("policy", "expected"), [("binpack", "used"), ("spread", "empty")])
def test_a_weighted_policy_chooses_the_node(policy, expected):
    config = conf(deviceshare={"deviceshare.SchedulePolicy": policy, "deviceshare.ScheduleWeight": 10})
    nodes = vgpu_node(card("A"), name="used"), vgpu_node(card("B"), name="empty")
    old = vgpu("old", "used", {ASSIGNED: "A,NVIDIA,8000,0:"}, memory=8000)
    assert decide(cluster_of(*nodes, old, vgpu("a", memory=8000), config=config)) == {"a": expected}


class FirstCard(Plugin):
    def choose_devices(self, ask, node):
        return [0]


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, ["A"]),
        ({"nvidia.com/use-gputype": "h100, t4"}, ["B"]),
        ({"nvidia.com/nouse-gputype": "A10"}, ["B"]),
        ({VGPU + "use-gpuuuid": "B"}, ["B"]),
        ({VGPU + "nouse-gpuuuid": "A,B"}, []),
        ({VGPU + "mode": "mig"}, []),
    ],
)
def test_a_plugin_chooses_the_card_unless_the_pod_restricts_it(annotations, expected):
    host = vgpu_node(card("A"), card("B", model="NVIDIA-Tesla T4"))
    assert cards_of(host, vgpu("a", annotations=annotations, memory=1), plugins=[FirstCard]) == expected


def test_a_group_may_keep_its_members_to_different_cards():
    annotations = {"scheduling.k8s.io/group-name": "g", VGPU + "podgroup-policy": "spread"}
    pods = [vgpu(name, annotations=annotations, memory=1) for name in "abc"]
    assert sorted(cards_of(vgpu_node(card("A"), card("B")), group("g", minMember=2), *pods)) == ["A", "B"]


def test_the_annotations_are_those_that_the_device_plugin_reads():
    two = vgpu("a", number=2, memory=3000, cores=30)
    limits = {VGPU + "number": 1, VGPU + "memory-percentage": 50}
    two["spec"]["containers"] += [{"name": "plain"}, {"name": "half", "resources": {"limits": limits}}]
    cluster = cluster_of(vgpu_node(*map(card, "ABC")), two, pod("plain"))
    cluster.scheduler.advance(1700)
    assigned = "C,NVIDIA,3000,30:B,NVIDIA,3000,30:;C,NVIDIA,12000,0:"
    assert annotations_of(cluster) == {
        "plain": {},
        "a": {
            ASSIGNED: assigned,
            "volcano.sh/devices-to-allocate": assigned,
            "volcano.sh/vgpu-node": "n1",
            "volcano.sh/vgpu-time": "1700",
            "volcano.sh/bind-time": "1700",
            "volcano.sh/bind-phase": "allocating",
        },
    }


@pytest.mark.parametrize(
    ("sizes", "memories", "policy", "expected"),
    [
        ([16], [2, 3], "", "AA"),
        ([16], [9, 8], "", None),
        ([16, 16], [9, 8], "binpack", "AB"),
        ([16, 16], [2, 3], "binpack", "AA"),
        ([16, 16], [2, 3], "spread", "AB"),
        ([16], [2, 3], "spread", "AA"),
        ([5, 3], [3, 3, 2], "binpack", "ABA"),
        ([5, 3], [3, 5], "binpack", "BA"),
    ],
)
def test_the_containers_of_a_pod_may_share_a_card(sizes, memories, policy, expected):
    host = vgpu_node(*(card(uuid, size) for uuid, size in zip("AB", sizes, strict=False)))
    config = conf(deviceshare={"deviceshare.SchedulePolicy": policy, "deviceshare.ScheduleWeight": 1})
    cluster = cluster_of(host, containers("p", *memories), config=config)
    placed = annotations_of(cluster)
    cluster.scheduler.audit()
    if expected is None:
        assert "no GPU cards for all of the pod's containers together" in why(cluster, "p")
        return
    assert placed["p"][ASSIGNED] == ";".join(
        f"{it},NVIDIA,{size},0:" for it, size in zip(expected, memories, strict=True)
    )
    assert sum(free for _, free, _ in ledger(cluster)) == sum(sizes) - sum(memories) << 20
    restarted = cluster_of(host, containers("p", *memories, on="n1", annotations=placed["p"]))
    assert ledger(restarted) == ledger(cluster)
    gpu = cluster.scheduler.find("default/p").gpu
    assert pickle.loads(pickle.dumps(gpu)) == copy.deepcopy(gpu) == gpu


def test_each_container_takes_a_slot_and_a_preemptor_keeps_its_shared_card():
    assert decide(cluster_of(vgpu_node(card("A", slots=1)), containers("p", 1, 1))) == {}
    low, urgent = vgpu("low", "n1", {ASSIGNED: "A,NVIDIA,24000,0:"}, memory=24000), containers("urgent", 12000, 12000)
    urgent["spec"]["priority"] = 9
    cluster = cluster_of(vgpu_node(card("A")), low, urgent, vgpu("small", memory=1))
    assert decide(cluster) == {"low": None}
    cluster.delete(low)
    assert decide(cluster) == {"urgent": "n1"}


@pytest.mark.parametrize("left", [{}, {VGPU + "number": 0, VGPU + "memory": 0, VGPU + "cores": 0}])
def test_the_register_counts_only_while_the_node_offers_the_resources(left):
    cluster = cluster_of(vgpu_node(card("A")), vgpu("shared", memory=1), pod("whole", limits={"nvidia.com/gpu": 2}))
    cluster.apply(node("n1", room={"nvidia.com/gpu": 2, **left}, annotations={REGISTER: card("A")}))
    assert decide(cluster) == {"whole": "n1"}
    assert any(f"{REGISTER} is ignored" in note for note in kube.explain(cluster, "shared").notes)


@pytest.mark.parametrize(
    ("host", "limits", "key", "first"),
    [
        (gpushare_node(2, 24), {MEMORY: 1}, "volcano.sh/predicate-time", 1700 * 10**9),
        (vgpu_node(card("A")), {VGPU + "memory": 1}, "volcano.sh/vgpu-time", 1700),
    ],
)
def test_the_pods_of_a_node_get_times_in_the_order_of_their_decisions(host, limits, key, first):
    bound = [pod(f"old{it}", 0, "n1", limits, annotations={key: str(it)}) for it in (first, 2**64 - 1)]
    cluster = cluster_of(host, *bound, *(pod(name, limits=limits) for name in "abc"))
    cluster.scheduler.advance(1700)
    decisions = cluster.schedule()
    for _ in range(2):
        assert [int(cluster.annotations(each)[key]) - first for each in decisions] == [1, 2, 3]


def ledger(cluster):
    return [(it.free_share, it.free_memory, it.free_slots) for it in cluster.scheduler.node("n1").devices]


@pytest.mark.parametrize("seed", range(10))
def test_a_restart_recovers_the_ledger_and_no_card_is_overcommitted(seed):
    draw = random.Random(seed)
    host, pods, bound = vgpu_node(*(card(uuid, slots=4) for uuid in "ABCD")), {}, []
    for index in range(30):
        size = draw.choice([{"memory": draw.randrange(1, 15000)}, {"memory_percentage": draw.choice([10, 25, 50])}])
        pods[f"p{index}"] = vgpu(f"p{index}", number=draw.randint(1, 2), cores=draw.choice([0, 20, 50]), **size)
    cluster = cluster_of(host, *pods.values())
    used = Counter()
    for name, annotations in annotations_of(cluster).items():
        bound.append(each := copy.deepcopy(pods[name]))
        each["spec"]["nodeName"], each["metadata"]["annotations"] = "n1", annotations
        for uuid, _, memory, cores in (entry.split(",") for entry in annotations[ASSIGNED].split(":")[:-1]):
            used.update({(uuid, 24000): int(memory), (uuid, 100): int(cores), (uuid, 4): 1})
    assert len(bound) >= 4
    assert all(amount <= limit for (_, limit), amount in used.items())
    before = ledger(cluster)
    for each in bound:
        cluster.apply(each)
    draw.shuffle(restarted := [host, *bound])
    assert ledger(cluster_of(*restarted)) == ledger(cluster) == before


@pytest.mark.parametrize("policy", ["binpack", "spread"])
@pytest.mark.parametrize("seed", range(5))
def test_cached_decisions_equal_a_full_scans(seed, policy):
    draw = random.Random(seed)
    config = conf(binpack={}, deviceshare={"deviceshare.SchedulePolicy": policy, "deviceshare.ScheduleWeight": 2})
    objects = [group("g"), group("h")]
    for name in ("n1", "n2", "n3"):
        cards = (card(name + it, model=draw.choice(["A10", "T4"]), slots=4) for it in "ABC")
        objects.append(vgpu_node(*cards, name=name))
    rules = [{}, {"nvidia.com/use-gputype": "T4"}, {VGPU + "podgroup-policy": "spread"}]
    for index in range(40):
        annotations = {"scheduling.k8s.io/group-name": draw.choice("gh"), **draw.choice(rules)}
        objects.append(vgpu(f"p{index}", annotations=annotations, memory=draw.choice([4000, 9000])))
    cached, scanned = (annotations_of(cluster_of(*objects, config=config, full_scan=it)) for it in (False, True))
    assert len(cached) > 15
    assert list(cached.items()) == list(scanned.items())


def test_a_pod_follows_its_card_when_the_register_changes():
    old = vgpu("old", "n1", {ASSIGNED: "B,NVIDIA,24000,0:"}, memory=24000)
    assert cards_of(vgpu_node(card("A"), card("B")), old, vgpu_node(card("B"), card("A")), vgpu("a", memory=1)) == ["A"]
    assert cards_of(old, vgpu_node(), vgpu_node(card("A"), card("B")), vgpu("a", memory=1)) == ["A"]


def test_a_terminating_pod_holds_its_card():
    old = vgpu("old", "n1", {ASSIGNED: "A,NVIDIA,24000,0:"}, memory=24000)
    old["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    cluster = cluster_of(vgpu_node(card("A")), old, vgpu("a", memory=1), config=conf())
    assert decide(cluster) == {}
    cluster.delete(old)
    assert decide(cluster) == {"a": "n1"}


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (vgpu_node("A,ten,24000,A10,true,hami-core:"), REGISTER),
        (vgpu_node("A,10:"), REGISTER),
        (vgpu_node(card("A"), card("A")), "lists 'A' twice"),
        (vgpu_node(card("A", mode="mig")), "mode mig"),
        (gpushare_node(2, 24, annotations={"volcano.sh/gpu-unhealthy-ids": "first"}), "gpu-unhealthy-ids"),
        (node("n1", annotations={"volcano.sh/oversubscription-memory": "4Gi"}), "oversubscription-memory is '4Gi'"),
        (node("n1", annotations={"volcano.sh/oversubscription-cpu": "nan"}), "oversubscription-cpu"),
        (vgpu("old", "good", {ASSIGNED: "B,NVIDIA,lots,0:"}, memory=1), ASSIGNED),
        (vgpu("old", "good", {ASSIGNED: "Z,NVIDIA,1,0:"}, memory=1), "the card 'Z'"),
        (pod("old", on="good", limits={MEMORY: 1}, annotations={INDEX: "-1"}), INDEX),
    ],
)
def test_a_malformed_annotation_is_named_and_stops_no_other_work(bad, named):
    cluster = cluster_of(bad, vgpu_node(card("B"), name="good"), vgpu("a", memory=1))
    found = kube.explain(cluster, "a")
    assert found.feasible == ["good"]
    assert [note for note in found.notes if named in note and bad["metadata"]["name"] in note]


def test_oversubscription_adds_room_until_its_annotation_goes():
    more = {"volcano.sh/oversubscription-cpu": "1500", "volcano.sh/oversubscription-memory": "1e3"}
    cluster = cluster_of(node("n1", 1, annotations=more), pod("a", 2.5))
    assert decide(cluster) == {"a": "n1"}
    assert cluster.scheduler.node("n1").capacity["memory"] == (64 << 30) + 1000
    cluster.apply(node("n1", 1))
    assert cluster.scheduler.node("n1").free["cpu"] == -1.5
