"""A gang's fate on small clusters, against a model that tries every layout."""

import os
import random
from collections import Counter

from tests.kube.batch.layouts import draw_world
from tests.kube.build import cluster_of, decide, pod

SEEDS = int(os.environ.get("MOORAGE_SEEDS", "300"))


def play(world, full_scan):
    """The cluster once its victims have gone, where the members went, and the victims."""
    cluster = cluster_of(*world.objects(), config=world.config(), full_scan=full_scan)
    decided = decide(cluster)
    victims = [name for name, node in decided.items() if node is None]
    for name in victims:
        cluster.delete(pod(name))
    return cluster, {name: node for name, node in (decided | decide(cluster)).items() if node}, victims


def check_blockers(world, cluster):
    """Each member names a cause, and without the other causes that one would still stop the gang."""
    holds = {
        "gang_quota": not world.has_quota(),
        "gang_over_max": not world.without("evictable", "fixed").has_quota(),
        "gang_room": not world.without("quota").has_layout()
        and world.without("quota", "evictable", "fixed").has_layout(),
        "gang_too_large": not world.without("quota", "evictable", "fixed").has_layout(),
        "gang_filtered": not world.without("quota").has_layout(),
    }
    for member in world.members:
        [cause] = [
            each.cause for each in cluster.scheduler.why_pending(f"default/{member.name}") if each.kind == "gang"
        ]
        assert holds[cause], cause


def check(world):
    cluster, placed, victims = play(world, full_scan=False)
    assert (placed, victims) == play(world, full_scan=True)[1:]
    if world.has_layout():
        assert (len(placed) >= world.minimum, victims) == (True, [])
        return "starts"
    if world.without("evictable").has_layout():
        assert len(placed) >= world.minimum
        return "evicts"
    assert (placed, victims) == ({}, [])
    check_blockers(world, cluster)
    return "waits"


def test_a_gang_starts_if_any_layout_exists_and_evicts_only_if_none_is_free():
    fates = Counter()
    for seed in range(SEEDS):
        world = draw_world(random.Random(seed))
        try:
            fates[check(world)] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}: {world}") from error
    assert min(fates[each] for each in ("starts", "evicts", "waits")) > SEEDS / 10
