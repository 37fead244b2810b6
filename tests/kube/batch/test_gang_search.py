"""Gangs that a greedy pass cannot lay out, on clusters too large for a search of every layout."""

from collections import Counter

import pytest

from tests.kube import build_claims as make
from tests.kube.batch.batch import group
from tests.kube.build import HOSTNAME, ZONE, cluster_of, decide, node, pod

IN_GANG = {"annotations": {"scheduling.k8s.io/group-name": "job"}}
both_paths = pytest.mark.parametrize("full_scan", [False, True])


def rule(kind, key, **labels):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


SAME_RACK = rule("podAffinity", "rack", job="train")


def pods(prefix, count, cpu=4, labels=(), **spec):
    labels = {"job": "train", "role": prefix, **dict(labels)}
    return [pod(f"{prefix}{index}", cpu, labels=labels, metadata=IN_GANG, **spec) for index in range(count)]


def gang(*members):
    return [group("job", minMember=len(members)), *members]


def racks(count, size):
    """Nodes of four cores, named like r0-0."""
    return [node(f"r{rack}-{index}", 4, {"rack": f"r{rack}"}) for rack in range(count) for index in range(size)]


def racks_of(placed):
    return Counter(name.partition("-")[0] for name in placed.values() if name)


def cause(cluster, name):
    [found] = [each.cause for each in cluster.scheduler.why_pending(f"default/{name}") if each.kind == "gang"]
    return found


@both_paths
def test_a_choosy_member_gets_its_node_from_one_of_equal_size(full_scan):
    members = *pods("chief", 1), *pods("worker", 1, nodeSelector={"disk": "fast"})
    cluster = cluster_of(node("fast", 6, {"disk": "fast"}), node("plain", 4), *gang(*members), full_scan=full_scan)
    assert decide(cluster) == {"chief0": "plain", "worker0": "fast"}


def test_three_kinds_with_overlapping_selectors_fill_every_node():
    def among(*pools):
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": make.nodes_with("pool", *pools)}}

    nodes = [
        node(f"{pool}-{index}", cpu, {"pool": pool})
        for pool, cpu in zip("abc", (7, 6, 4), strict=True)
        for index in range(40)
    ]
    members = *pods("any", 40), *pods("ab", 40, affinity=among("a", "b")), *pods("a", 40, affinity=among("a"))
    assert racks_of(decide(cluster_of(*nodes, *gang(*members)))) == {"a": 40, "b": 40, "c": 40}


@both_paths
def test_a_gang_passes_over_the_island_of_the_best_node(full_scan):
    nodes = node("a-0", 8, {"rack": "a"}), *(node(f"b-{index}", 4, {"rack": "b"}) for index in range(3))
    cluster = cluster_of(*nodes, *gang(*pods("w", 3, affinity=SAME_RACK)), full_scan=full_scan)
    assert racks_of(decide(cluster)) == {"b": 3}


def shapes():
    """Gangs that need all eight nodes of one rack."""
    return {
        "equal": pods("w", 8, affinity=SAME_RACK),
        "with a launcher": [*pods("l", 1, 1, affinity=SAME_RACK), *pods("w", 7, affinity=SAME_RACK)],
        "beside a leader that comes last": [
            *pods("w", 7, affinity=rule("podAffinity", "rack", role="x")),
            *pods("x", 1),
        ],
        "one to a node": pods("w", 8, 3, affinity=SAME_RACK | rule("podAntiAffinity", HOSTNAME, job="train")),
    }


@both_paths
@pytest.mark.parametrize("shape", shapes())
def test_a_gang_finds_the_one_free_rack_of_many(shape, full_scan):
    busy = [pod(f"busy{rack}", 4, on=f"r{rack}-0") for rack in range(60) if rack != 47]
    cluster = cluster_of(*racks(60, 8), *busy, *gang(*shapes()[shape]), full_scan=full_scan)
    assert racks_of(decide(cluster)) == {"r47": 8}


@pytest.mark.parametrize("shape", shapes())
def test_a_gang_evicts_in_the_one_rack_that_it_can_clear(shape):
    busy = [pod(f"busy{rack}", 4, on=f"r{rack}-0", priority=0 if rack == 17 else 99) for rack in range(30)]
    members = [each | {"spec": each["spec"] | {"priority": 9}} for each in shapes()[shape]]
    cluster = cluster_of(*racks(30, 8), *busy, *gang(*members))
    assert decide(cluster) == {"busy17": None}
    cluster.delete(pod("busy17"))
    assert racks_of(decide(cluster)) == {"r17": 8}


def test_a_gang_takes_a_free_rack_before_it_evicts_in_a_better_one():
    nodes = node("a-0", 7, {"rack": "a"}), node("a-1", 4, {"rack": "a"}), *racks(1, 2)
    cluster = cluster_of(*nodes, pod("low", 1, on="a-1"), *gang(*pods("w", 2, affinity=SAME_RACK, priority=9)))
    assert decide(cluster) == {"w0": "r0-0", "w1": "r0-1"}


def test_each_part_of_a_gang_finds_a_rack_of_its_own():
    parts = (pods(part, 4, affinity=rule("podAffinity", "rack", role=part)) for part in "abc")
    busy = [pod(f"busy{rack}", 1, on=f"r{rack}-0") for rack in range(20) if rack not in (5, 11, 19)]
    cluster = cluster_of(*racks(20, 4), *busy, *gang(*(each for part in parts for each in part)))
    assert racks_of(decide(cluster)) == {"r5": 4, "r11": 4, "r19": 4}


def test_a_shared_claim_is_bound_in_the_zone_that_holds_the_whole_gang():
    nodes = [node(f"{zone}-{index}", 4, {ZONE: zone}) for zone, size in (("a", 11), ("b", 12)) for index in range(size)]
    storage = make.storage_class(), make.volume("a", zone="a"), make.volume("b", zone="b"), make.volume_claim("data")
    cluster = cluster_of(*nodes, *storage, *gang(*pods("w", 12, volumes=make.mounting("data"))))
    assert racks_of(decide(cluster)) == {"b": 12}


def test_a_member_that_needs_one_model_chooses_its_device_first():
    wants = {"any0": None, "picky0": f'{make.attribute("model")} == "x"'}
    claims = [make.device_claim(name, make.request(where=where)) for name, where in wants.items()]
    members = [pods(name[:-1], 1, 1, resourceClaims=make.claiming(name))[0] for name in wants]
    devices = make.device_class(), make.devices("n", [make.device(model="x"), make.device(model="y")])
    assert decide(cluster_of(node("n"), *devices, *claims, *gang(*members))) == {"any0": "n", "picky0": "n"}


def hopeless():
    """Gangs that are one place short on 40 nodes in racks of 8, of which all but one have a local volume."""
    apart = rule("podAntiAffinity", HOSTNAME, job="train")
    spread = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"job": "train"}}, "maxSkew": 1}
    spread = {"topologySpreadConstraints": [spread | {"whenUnsatisfiable": "DoNotSchedule"}]}
    return {
        "rack": [*pods("l", 1, 1, affinity=SAME_RACK), *pods("w", 8, affinity=SAME_RACK)],
        "leader": [*pods("w", 8, affinity=rule("podAffinity", "rack", role="x")), *pods("x", 1)],
        "anti-affinity": [*pods("a", 20, 1, affinity=apart), *pods("b", 21, 2, affinity=apart)],
        "sizes": [*pods("a", 21, 3), *pods("b", 39, 2)],
        "spread": pods("w", 41, 3, **spread),
        "volumes": [pods(f"w{index}-", 1, 1, volumes=make.mounting(f"c{index}"))[0] for index in range(40)],
    }


@pytest.mark.parametrize("shape", hopeless())
def test_a_hopeless_gang_is_known_to_be_so_within_the_limit(shape):
    nodes, members = racks(5, 8), hopeless()[shape]
    volumes = [make.volume(each["metadata"]["name"], on=each["metadata"]["name"]) for each in nodes[1:]]
    claims = [make.volume_claim(f"c{index}") for index in range(40)]
    cluster = cluster_of(*nodes, make.storage_class(), *volumes, *claims, *gang(*members))
    assert decide(cluster) == {}
    assert cause(cluster, members[0]["metadata"]["name"]) in ("gang_too_large", "gang_filtered")
