"""Honest plugins that between them take every path through the engine."""

from collections import Counter

from moorage import SKIP, Plugin


def zone(node):
    return node.attributes.get("zone")


def cores(node):
    return max(0, node.free["cpu"])


class SameZone(Plugin):
    static = True

    def sign(self, ask):
        return ask.tags.get("zone", SKIP)

    def sign_node(self, node):
        return (zone(node),)

    def filter(self, ask, node):
        return None if zone(node) == ask.tags["zone"] else "another zone"


class LargeNodes(Plugin):
    static = True
    weight = 0.5

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return min(100, node.capacity["cpu"] * 3)


class AvoidOwnKind(Plugin):
    """A release, and nothing else, makes it admit a node again."""

    def sign(self, ask):
        return ask.app, ask.priority

    def filter(self, ask, node):
        alike = sum((other.app, other.priority) == (ask.app, ask.priority) for other in node.allocations)
        return "two of its kind run there" if alike >= 2 else None


class NeedsCompany(Plugin):
    """An allocation, which frees nothing, makes it admit a node."""

    def sign(self, ask):
        return ask.tags.get("zone") == "b" or SKIP

    def sign_node(self, node):
        return bool(node.allocations)

    def filter(self, ask, node):
        return None if node.allocations else "nothing runs there"


class Roomiest(Plugin):
    weight = 2

    def sign(self, ask):
        return ask.resources["cpu"]

    def sign_node(self, node):
        return cores(node)

    def score(self, ask, node):
        return cores(node) - 3 * ask.resources["cpu"]

    def normalize_score(self, ask, scores):
        low, high = min(scores.values()), max(scores.values())
        return {node: 100 * (score - low) / (high - low or 1) for node, score in scores.items()}


class AboveTheMean(Plugin):
    def pre_score(self, ask, nodes, state):
        state["mean"] = sum(map(cores, nodes)) / len(nodes)
        return SKIP if ask.priority < 0 else None

    def score(self, ask, node, state):
        return 30 if cores(node) >= state["mean"] else 0


class EvenZones(Plugin):
    """Unsigned, since it looks across nodes: a change to one node makes it admit another."""

    def setup(self, context):
        self.context = context

    def pre_filter(self, ask, state):
        state["counts"] = counts = Counter()
        for node in self.context.nodes():
            counts[zone(node)] += sum(other.app == ask.app for other in node.allocations)
        return SKIP if ask.gpu else None

    def filter(self, ask, node, state):
        counts = state["counts"]
        return "the zone has more than its share" if counts[zone(node)] > min(counts.values()) + 1 else None


class SpreadOverZones(Plugin):
    """Keeps its counts up to date from `context.changes`."""

    static = True

    def setup(self, context):
        self.context, self.cursor, self.nodes = context, 0, {}

    def sign(self, ask):
        return ()

    def domain(self, ask, node):
        return zone(node)

    def filter_domain(self, ask, domain):
        counts = self._counts(ask)
        return "the zone has more than its share" if counts[domain] > min(counts.values()) + 1 else None

    def score_domains(self, ask, domains):
        counts = self._counts(ask)
        return {domain: 100 / (1 + counts[domain]) / nodes for domain, nodes in domains.items()}

    def _counts(self, ask):
        self.cursor, changed = self.context.changes(self.cursor)
        self.nodes.update(changed)
        counts = Counter()
        for node in filter(None, self.nodes.values()):
            counts[zone(node)] += len(node.allocations)
        return counts


class FewestNeighbours(Plugin):
    normalize = "reverse"

    def sign(self, ask):
        return ask.app

    def score(self, ask, node):
        return sum(other.app == ask.app for other in node.allocations)


class MostCores(Plugin):
    normalize = "max"

    def sign(self, ask):
        return ()

    def score(self, ask, node):
        return int(cores(node))


class Jitter(Plugin):
    def setup(self, context):
        self.context = context

    def score(self, ask, node):
        return int(self.context.random(ask, node) * 3)


class Licences(Plugin):
    """Signed, with a count that lives outside the nodes."""

    def setup(self, context):
        self.context, self.holders = context, set()

    def sign(self, ask):
        return ask.priority > 0 or SKIP

    def filter(self, ask, node):
        return "no licence is free" if len(self.holders) >= 2 else None

    def reserve(self, ask, node):
        if ask.priority > 0:
            self.holders.add(ask.key)
            self.context.invalidate()

    def unreserve(self, ask, node):
        if ask.key in self.holders:
            self.holders.remove(ask.key)
            self.context.invalidate()


class FewPerNode(Plugin):
    """Static, with a count for each node that it invalidates itself."""

    static = True

    def setup(self, context):
        self.context, self.counts = context, Counter()

    def sign(self, ask):
        return ()

    def filter(self, ask, node):
        return "three run there" if self.counts[node.id] >= 3 else None

    def reserve(self, ask, node):
        self.counts[node.id] += 1
        self.context.invalidate(node.id)

    def unreserve(self, ask, node):
        self.counts[node.id] -= 1
        self.context.invalidate(node.id)


class RefusesLate(Plugin):
    def __init__(self):
        self.counts = Counter()

    def reserve(self, ask, node):
        if self.counts[ask.app, node.id] >= 2:
            return "the application has two there"
        self.counts[ask.app, node.id] += 1
        return None

    def unreserve(self, ask, node):
        self.counts[ask.app, node.id] -= 1


class LastDevices(Plugin):
    def choose_devices(self, ask, node):
        fitting = [device.index for device in node.devices if device.fits(ask.gpu)]
        return fitting[-ask.gpu.count :] if ask.gpu.share < 1 else None


class FreeMemory(Plugin):
    def sign(self, ask):
        return ()

    def score_batch(self, ask, nodes):
        return (nodes.free["memory"] / 2**30).clip(0, 100)


class SmallFirst(Plugin):
    def order_ask(self, ask):
        return ask.tags.get("zone", 0), ask.resources["cpu"]

    def order_app(self, app):
        return app.allocated["cpu"] // 4, app.user

    def order_victim(self, ask, victim):
        return victim.tags.get("zone", "")


class Raises(Plugin):
    """Each hook fails on one kind of ask and node."""

    def sign(self, ask):
        if ask.duration == 3600 and ask.priority:
            raise RuntimeError("sign")
        return ask.tags.get("zone"), ask.priority

    def filter(self, ask, node):
        if ask.tags.get("zone") == zone(node) == "a":
            raise RuntimeError("filter")

    def score(self, ask, node):
        return float("nan") if ask.priority == 10 and zone(node) == "b" else 0

    def reserve(self, ask, node):
        if ask.priority < 0 and zone(node) is None and ask.state == "pending":
            raise RuntimeError("reserve")
