"""Plugins with one fault each. `kind` is what the check should call it."""

import functools
import itertools
import math
import random
import re
import time
from collections import Counter

from moorage import Plugin
from moorage.plugins import LeastAllocated


def used_percent(node, resource="cpu"):
    capacity = node.capacity[resource]
    return min(100, 100 * (capacity - node.free[resource]) / capacity) if capacity else 0


class SignOmitsMemory(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.resources["cpu"]

    def score(self, ask, node):
        return 80 if ask.resources["memory"] > 4 << 30 else 20


class SignOmitsTag(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.resources

    def filter(self, ask, node):
        if ask.tags.get("tier") == "critical" and node.attributes.get("lifecycle") == "spot":
            return "critical work stays off spot nodes"
        return None


class SignOmitsPriority(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.resources, ask.gpu

    def score(self, ask, node):
        return 100 if ask.priority > 5000 else 0


class SignOmitsGpuShare(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.gpu.count

    def score(self, ask, node):
        return 100 * ask.gpu.share if node.devices else 0


class SignOmitsOwnResource(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.resources["cpu"], ask.resources["memory"]

    def filter(self, ask, node):
        if node.capacity["example.com/fpga"] and not ask.resources["example.com/fpga"]:
            return "kept for FPGA work"
        return None


class SignOmitsLookedUpTag(Plugin):
    kind = "sign"
    bonus = {"gold": 90, "silver": 50}

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return self.bonus.get(ask.tags.get("plan"), 0)


class SignOmitsTagInASet(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return 100 * (ask.tags.get("plan") in {"gold", "silver"})


class SignOmitsTagOfSubclass(LeastAllocated):
    kind = "sign"

    def sign(self, ask):
        return ask.resources, ask.gpu

    def score(self, ask, node):
        return super().score(ask, node) / (2 if ask.tags.get("class", "").startswith("batch-") else 1)


class SignOmitsMatchedTagOfACopy(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return 100 if re.match(r"(prod|stage)-\d+$", dict(ask.tags).get("env", "")) else 0


class SignOmitsApplication(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.resources

    def filter(self, ask, node):
        return "not for Spark" if ask.app.startswith("spark-") and ask.role == "driver" else None


class SignMissesItsThreshold(Plugin):
    kind = "sign"

    def sign(self, ask):
        return ask.resources["cpu"] > 12

    def score(self, ask, node):
        return 100 * (ask.resources["cpu"] >= 12)


class SignedChance(Plugin):
    kind = "sign"

    def setup(self, context):
        self.context = context

    def sign(self, ask):
        return ask.resources

    def score(self, ask, node):
        return 100 * self.context.random(ask, node)


class SignNodeOmitsAttribute(Plugin):
    kind = "sign_node"

    def sign(self, ask):
        return ()

    def sign_node(self, node):
        return node.free, node.capacity

    def score(self, ask, node):
        return used_percent(node) / 2 + 50 * (node.attributes.get("network") in ("infiniband", "roce"))


class SignNodeOmitsDevices(Plugin):
    kind = "sign_node"

    def sign(self, ask):
        return ask.gpu

    def sign_node(self, node):
        return len(node.devices)

    def score(self, ask, node):
        return 100 * min((device.free_share for device in node.devices), default=0)


class SignNodeOmitsNumber(Plugin):
    kind = "sign_node"

    def sign(self, ask):
        return ()

    def sign_node(self, node):
        return node.capacity

    def filter(self, ask, node):
        return "too hot" if int(node.attributes.get("celsius", "20")) > 85 else None


class NotStatic(Plugin):
    kind = "static"
    static = True

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return used_percent(node)


class NeverInvalidates(Plugin):
    kind = "outside stale cache"

    def __init__(self):
        self.counts = Counter()

    def sign(self, ask):
        return ask.app

    def score(self, ask, node):
        return 100 / (1 + self.counts[ask.app, node.attributes.get("rack")])

    def reserve(self, ask, node):
        self.counts[ask.app, node.attributes.get("rack")] += 1

    def unreserve(self, ask, node):
        self.counts[ask.app, node.attributes.get("rack")] -= 1


class SignedButLooksAround(Plugin):
    kind = "outside stale cache"

    def setup(self, context):
        self.context = context

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return 100 * (used_percent(node) <= min(map(used_percent, self.context.nodes())))


class Unseeded(Plugin):
    kind = "unsteady"

    def score(self, ask, node):
        return random.uniform(0, 100)


class SeededAnew(Plugin):
    kind = "instance"

    def __init__(self):
        self.salt = random.random()

    def score(self, ask, node):
        return 100 * self.salt * (node.id < "n2")


class ReadsTheClock(Plugin):
    kind = "unsteady"

    def score(self, ask, node):
        return time.perf_counter_ns() % 97


class HashesText(Plugin):
    kind = "process"

    def score(self, ask, node):
        return hash((ask.key, node.id)) % 100


class CountsCalls(Plugin):
    kind = "unsteady memory"

    def __init__(self):
        self.calls = itertools.count()

    def filter(self, ask, node):
        return "resting" if next(self.calls) % 7 == 6 else None


class CachesByNodeId(Plugin):
    kind = "memory"

    def __init__(self):
        self.scores = {}

    def score(self, ask, node):
        return self.scores.setdefault(node.id, used_percent(node))


class RotatesDevices(Plugin):
    kind = "unsteady"
    turn = 0

    def choose_devices(self, ask, node):
        fitting = [device.index for device in node.devices if device.fits(ask.gpu)]
        self.turn += 1
        return [fitting[(self.turn + offset) % len(fitting)] for offset in range(ask.gpu.count)]


class ScoreTooHigh(Plugin):
    kind = "fault"

    def score(self, ask, node):
        return 80 * (node.attributes.get("disk") == "nvme") + 30 * (ask.tags.get("io") == "heavy")


class ScoreIsNan(Plugin):
    kind = "fault"

    def score(self, ask, node):
        return 100 * node.devices[0].free_share if node.devices else math.nan


class NormalisesByZero(Plugin):
    kind = "fault"

    def score(self, ask, node):
        return len(node.allocations)

    def normalize_score(self, ask, scores):
        return {node: 100 * score / max(scores.values()) for node, score in scores.items()}


class NeedsAGpu(Plugin):
    kind = "fault"

    def score(self, ask, node):
        return 100 * max(device.free_share for device in node.devices)


class NeedsAnAttribute(Plugin):
    kind = "fault"

    def filter(self, ask, node):
        if "region" in ask.tags and ask.tags["region"] != node.attributes["region"]:
            return "another region"
        return None


class NeedsCapacity(Plugin):
    kind = "fault"

    def score(self, ask, node):
        return max(0, 100 * node.free["cpu"] / node.capacity["cpu"])


class FilterReturnsAFlag(Plugin):
    kind = "fault"

    def filter(self, ask, node):
        return False if node.attributes.get("pool") == "system" else None


class ComparesInACircle(Plugin):
    kind = "fault"

    def order_ask(self, ask):
        return functools.cmp_to_key(lambda a, b: (a.priority - b.priority + 1) % 3 - 1)(ask)


class _Circular(int):
    def __lt__(self, other):
        return (other - self) % 3 == 1


class OrdersInACircle(Plugin):
    kind = "order"

    def order_ask(self, ask):
        return _Circular(int(ask.resources["cpu"]))


class OrdersVictimsByChance(Plugin):
    kind = "unsteady"

    def order_victim(self, ask, victim):
        return random.random()


class _Counting(Plugin):
    def __init__(self):
        self.counts = Counter()

    def reserve(self, ask, node):
        self.counts[node.id] += 1


class NeverUnreserves(_Counting):
    kind = "unreserve"

    def score(self, ask, node):
        return 100 / (1 + self.counts[node.id])


class UnreservesOnlySome(NeverUnreserves):
    def unreserve(self, ask, node):
        if not ask.gpu:
            self.counts[node.id] -= 1


class ForgetsItsNeighbours(Plugin):
    kind = "unreserve"

    def __init__(self):
        self.places = set()

    def score(self, ask, node):
        return 100 * ((ask.app, node.id) in self.places)

    def reserve(self, ask, node):
        self.places.add((ask.app, node.id))

    def unreserve(self, ask, node):
        self.places.discard((ask.app, node.id))


class LeaksQuota(Plugin):
    kind = "unreserve"
    cores = 0

    def reserve(self, ask, node):
        if self.cores + ask.resources["cpu"] > 5000:
            return "over the quota"
        self.cores += ask.resources["cpu"]
        return None

    def unreserve(self, ask, node):
        self.cores -= min(ask.resources["cpu"], 1)


class CountsWhatItRefuses(_Counting):
    kind = "unreserve"

    def reserve(self, ask, node):
        super().reserve(ask, node)
        return "three are there" if self.counts[node.id] > 3 else None

    def unreserve(self, ask, node):
        self.counts[node.id] -= 1


def start_all(cycle):
    for job in cycle.pending():
        cycle.start(job)


class _Exclusive(Plugin):
    exclusive = True


class ForgetsToWake(_Exclusive):
    kind = "stuck"

    def plan(self, cycle):
        for job in cycle.pending():
            if cycle.now - job.created >= 30:
                cycle.start(job)


class WaitsForAPair(_Exclusive):
    kind = "stuck"

    def plan(self, cycle):
        if len(cycle.pending()) >= 2:
            start_all(cycle)


class PollsInVain(_Exclusive):
    kind = "stuck"

    def plan(self, cycle):
        if cycle.now // 3600 % 24 == 24:
            start_all(cycle)
        cycle.wake_at(cycle.now + 60)


class ForgetsATier(_Exclusive):
    """Only a check that learns the tags which a plan reads can find this."""

    kind = "stuck"

    def plan(self, cycle):
        for job in cycle.pending():
            if job.tags.get("tier") != "spot":
                cycle.start(job)


class NeverCommits(_Exclusive):
    kind = "stuck"

    def plan(self, cycle):
        with cycle.trial():
            start_all(cycle)


class EvictsEquals(_Exclusive):
    kind = "thrashing"

    def plan(self, cycle):
        for job in cycle.pending():
            for victim in [] if cycle.start(job) else cycle.running():
                with cycle.trial() as trial:
                    is_eligible = victim.priority <= job.priority and victim.started is not None
                    if is_eligible and cycle.evict(victim) and cycle.start(job):
                        trial.commit()


class FightsTheDefaultPass(Plugin):
    kind = "thrashing"

    def plan(self, cycle):
        for job in cycle.running():
            if job.priority < 0:
                cycle.evict(job)


class MovesEveryMinute(_Exclusive):
    kind = "thrashing"
    next_round = 0

    def plan(self, cycle):
        if cycle.now >= self.next_round:
            self.next_round = cycle.now + 60
            cycle.wake_at(self.next_round)
            for job in cycle.running():
                cycle.move(job)
        start_all(cycle)


class SlicesTooThinly(_Exclusive):
    kind = "thrashing"

    def plan(self, cycle):
        jobs = sorted(cycle.running() + cycle.pending(), key=lambda job: job.attained)
        for job in cycle.running() if cycle.pending() else ():
            cycle.evict(job)
        for job in jobs:
            cycle.start(job)
        if cycle.pending() and cycle.running():
            cycle.wake_at(cycle.now)


class Shuffles(_Exclusive):
    kind = "instance"

    def plan(self, cycle):
        for job in sorted(cycle.pending(), key=lambda job: random.random()):
            cycle.start(job)


class NeedsAnEstimate(_Exclusive):
    kind = "fault"

    def plan(self, cycle):
        for job in sorted(cycle.pending(), key=lambda job: round(job.duration)):
            cycle.start(job)


class KeepsAJob(_Exclusive):
    kind = "fault"
    head = None

    def plan(self, cycle):
        if self.head:
            cycle.start(self.head)
        self.head = next((job for job in cycle.pending() if not cycle.start(job)), None)
