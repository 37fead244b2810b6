"""Plugins with nothing wrong with them, in the styles that people write."""

import decimal
import enum
import functools
import json
import logging
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from moorage import SKIP, Plugin, Resources, Wait
from moorage.plugins import BestFit, MostAllocated

log = logging.getLogger(__name__)


class Unclamped(Plugin):
    """It leaves the range only on a node that is overcommitted."""

    def score(self, ask, node):
        capacity = node.capacity["cpu"]
        return 100 * (node.free["cpu"] - ask.resources["cpu"]) / capacity if capacity else 0


class NamesTheAskInItsReason(Plugin):
    def sign(self, ask):
        return ask.tags.get("zone", "")

    def sign_node(self, node):
        return node.attributes.get("zone", "")

    def filter(self, ask, node):
        if (zone := ask.tags.get("zone", "")) and zone != node.attributes.get("zone", ""):
            return f"{ask.key} wants {zone}, and {node.id} is elsewhere"
        return None


class Selector(Plugin):
    static = True

    def sign(self, ask):
        return frozenset(ask.tags.items())

    def filter(self, ask, node):
        for key, value in ask.tags.items():
            if key.startswith("require/") and node.attributes.get(key.removeprefix("require/")) != value:
                return f"no {key}"
        return None


class Tier(enum.Enum):
    GOLD = "gold"
    BRONZE = "bronze"


class ParsesLabels(Plugin):
    speeds = {"nvme": 100, "ssd": 60, "hdd": 10}

    def filter(self, ask, node):
        if Tier(ask.tags.get("tier", "bronze")) is Tier.GOLD and int(node.attributes.get("generation", "1")) < 2:
            return "too old"
        if Resources({"disk": ask.tags.get("scratch", "0")})["disk"] > 1 << 40:
            return "too much scratch space"
        _region, _zone = node.attributes.get("place", "eu/1").split("/")
        return None

    def score(self, ask, node):
        decimal.Decimal(node.attributes.get("price", "1.5"))
        float(node.attributes.get("bandwidth", "10G")[:-1])
        json.loads(ask.tags.get("options", "{}"))
        load = min(1.0, max(0.0, float(node.attributes.get("load", 0))))
        return self.speeds[node.attributes.get("disk", "hdd")] * (1 - load)


@dataclass(frozen=True)
class Size:
    cpu: float
    wants_gpu: bool


class Caches(Plugin):
    def __init__(self):
        self.known, self.hits = {}, 0

    def sign(self, ask):
        return Size(ask.resources["cpu"], bool(ask.gpu))

    def score(self, ask, node):
        key = self.sign(ask), node.free["cpu"], node.attributes.get("rack", "")
        self.hits += key in self.known
        return self.known.setdefault(key, _closeness(*key))


@functools.cache
def _closeness(size, free, rack):
    return 100 / (1 + abs(free - size.cpu) + len(re.findall(r"\d", rack)))


@dataclass
class TeamQuota(Plugin):
    cores: float = 6
    used: dict = field(default_factory=lambda: defaultdict(float))
    history: list = field(default_factory=list)

    def pre_filter(self, ask):
        if (team := ask.tags.get("team")) is None:
            return SKIP
        return "over the quota" if self.used[team] + ask.resources["cpu"] > self.cores else None

    def reserve(self, ask, node):
        log.debug("reserving %s", ask.key)
        self.history.append(ask.key)
        self.used[ask.tags.get("team")] += ask.resources["cpu"]

    def unreserve(self, ask, node):
        self.used[ask.tags.get("team")] -= ask.resources["cpu"]


class SumsFloats(Plugin):
    def __init__(self):
        self.heat = defaultdict(float)

    def score(self, ask, node):
        return 50 / (1 + self.heat[node.id])

    def reserve(self, ask, node):
        self.heat[node.id] += 0.1 * ask.resources["cpu"]

    def unreserve(self, ask, node):
        self.heat[node.id] -= 0.1 * ask.resources["cpu"]


class SignedCountPerNode(Plugin):
    """Its count changes only when the node does, so it need not invalidate."""

    def __init__(self):
        self.keys = defaultdict(set)

    def sign(self, ask):
        return True

    def filter(self, ask, node):
        return "full" if len(self.keys[node.id]) >= 3 else None

    def reserve(self, ask, node):
        self.keys[node.id].add(ask.key)

    def unreserve(self, ask, node):
        self.keys[node.id].discard(ask.key)


class SpreadsOverRacks(Plugin):
    def setup(self, context):
        self.context, self.counts = context, Counter()

    def sign(self, ask):
        return ask.app

    def sign_node(self, node):
        return node.attributes.get("rack", "")

    def score(self, ask, node):
        return 100 / (1 + self.counts[ask.app, self.sign_node(node)])

    def reserve(self, ask, node):
        self._count(ask, node, 1)

    def unreserve(self, ask, node):
        self._count(ask, node, -1)

    def _count(self, ask, node, change):
        self.counts[ask.app, self.sign_node(node)] += change
        self.context.invalidate()


class StableChance(Plugin):
    def setup(self, context):
        self.random = context.random

    def sign(self, ask):
        return ask.key

    def score(self, ask, node):
        return 50 * self.random(ask, node) + zlib.crc32(node.id.encode()) % 50


class Ranks(Plugin):
    def pre_score(self, ask, nodes, state):
        state["seen"] = []

    def score(self, ask, node, state):
        state["seen"].append(node.id)
        return node.free["memory"]

    def normalize_score(self, ask, scores):
        for place, node in enumerate(sorted(scores, key=scores.get)):
            scores[node] = 100 * place / len(scores)


class PacksAwayFromGpus(MostAllocated):
    def score(self, ask, node):
        return super().score(ask, node) / (2 if node.devices and not ask.gpu else 1)


class BestFitOnNewModels(BestFit):
    def filter(self, ask, node):
        return "too old" if any(device.model == "K80" for device in node.devices) else None


class ShortestFirst(Plugin):
    def order_ask(self, ask):
        return ask.duration or float("inf"), ask.key

    def order_app(self, app):
        return [app.user != "admin", app.allocated["cpu"]]

    def order_victim(self, ask, victim):
        return -(victim.started or 0)


class Vectorised(Plugin):
    def sign(self, ask):
        return ask.resources["cpu"]

    def score_batch(self, ask, nodes):
        return (nodes.free["cpu"] - ask.resources["cpu"]).clip(0, 50) + 50 * (nodes.attribute("disk") == "ssd")


class StartsInPairs(Plugin):
    def setup(self, context):
        self.context = context

    def permit(self, ask, node):
        for other in self.context.waiting():
            if other.app == ask.app and other.key != ask.key and self.context.approve(other.key):
                return None
        return Wait(10, "for a partner")


class RoundRobin(Plugin):
    """It evicts for as long as jobs wait, but each gets its turn."""

    exclusive = True
    next_round = 0

    def plan(self, cycle):
        jobs = sorted(cycle.running() + cycle.pending(), key=lambda job: job.attained)
        if cycle.now >= self.next_round:
            self.next_round = cycle.now + 600
            for job in cycle.running():
                cycle.evict(job)
        for job in jobs:
            cycle.start(job)
        if cycle.pending():
            cycle.wake_at(self.next_round)


class PollsForSunday(Plugin):
    exclusive = True

    def plan(self, cycle):
        for job in cycle.pending() if cycle.now // 86_400 % 7 == 6 else ():
            cycle.start(job)
        cycle.wake_at(cycle.now + 4 * 3600)


class RemembersUsers(Plugin):
    """Fair share: what a plan does may depend on work that has gone."""

    exclusive = True

    def __init__(self):
        self.starts = {}

    def plan(self, cycle):
        for job in sorted(cycle.pending(), key=lambda job: self.starts.get(job.user, 0)):
            if cycle.start(job):
                self.starts[job.user] = self.starts.get(job.user, 0) + 1


class UrgentFirst(Plugin):
    """It leaves the rest to the default pass."""

    def plan(self, cycle):
        for job in cycle.pending():
            if job.priority > 0:
                cycle.start(job, cycle.nodes()[:2])
