"""Gangs with claims under preemption, holds and plans: the cache equals a full scan, and no device is overdrawn."""

import os
from collections import Counter
from random import Random

import pytest

from moorage import kube
from tests.kube import build_claims as make
from tests.kube.batch.batch import conf, group
from tests.kube.build import ZONE, node, pod

SEEDS = range(10, 10 + int(os.environ.get("MOORAGE_SEEDS", "4")))
SETUPS = {
    "kubernetes": {},
    "volcano": {"config": conf("enqueue, allocate, backfill, preempt")},
    "plan": {"plugins": ["srtf"]},
}
SIZES = {"d0": 1, "d1": 1, "d2": 2, "link": 1}


def inventory():
    """Each node has a card of two halves, and each zone one link."""
    card = [make.device(size=SIZES[name]) | make.drawing("card", halves=SIZES[name]) for name in ("d0", "d1", "d2")]
    yield make.device_class()
    for name in ("a0", "a1", "b0"):
        yield node(name, labels={ZONE: name[0]})
        yield make.devices(name, card, sharedCounters=[make.counter_set("card", halves=2)])
    for zone in "ab":
        yield make.devices(zone, [{"name": "link"} | make.device(size=0)], zone=zone)


def some_job(random, name):
    size, priority, cpu = random.randint(1, 3), random.choice([0, 0, 5, 9]), random.choice([1, 2, 4])
    request = make.request(where=f"{make.attribute('size')} == {random.choice([0, 1, 1, 2])}")
    claims = random.choice([[], [name] * size, *[[f"{name}-{index}" for index in range(size)]] * 2])
    annotations = {"scheduling.k8s.io/group-name": name, "moorage/duration": str(random.choice([60, 600]))}
    yield group(name, minMember=size)
    yield from (make.device_claim(claim, request) for claim in dict.fromkeys(claims))
    for index in range(size):
        named = make.claiming(*claims[index : index + 1])
        yield pod(
            f"{name}-{index}", cpu, metadata={"annotations": annotations}, priority=priority, resourceClaims=named
        )


def halves_and_links_in_use(cluster):
    placed = (each for each in cluster.store.all(kube.Pod) if not cluster.waits(each))
    choices = {choice.key: choice for each in placed for choice in cluster.choices(each.key).devices}
    used = Counter()
    for result in (each for choice in choices.values() for each in choice.allocation.devices.results):
        used[result.pool] += SIZES[result.device]
    return used


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("seed", SEEDS)
def test_gangs_with_claims_come_and_go(seed, setup):
    random, leaving, most_used = Random(seed), set(), 0
    clusters = cached, _ = [kube.Cluster(**SETUPS[setup], full_scan=each) for each in (False, True)]
    arrivals = list(inventory())
    for step in range(30):
        arrivals += some_job(random, f"job{step}") if random.random() < 0.6 else ()
        names = sorted(each.name for each in cached.store.all(kube.Pod))
        gone = [name for name in names if random.random() < (0.5 if name in leaving else 0.1)]
        decided = []
        for cluster in clusters:
            for each in arrivals:
                cluster.apply(each)
            for name in gone:
                cluster.delete(pod(name))
            cluster.scheduler.advance(20)
            decided.append([(it.kind, it.key, it.node, cluster.choices(it.key)) for it in cluster.schedule()])
            cluster.scheduler.audit()
        assert decided[0] == decided[1]
        leaving |= {key.removeprefix("default/") for kind, key, _, _ in decided[0] if kind == "release"}
        used, arrivals = halves_and_links_in_use(cached), []
        assert all(amount <= (1 if pool in "ab" else 2) for pool, amount in used.items())
        most_used = max(most_used, used.total())
    assert most_used
