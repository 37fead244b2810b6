"""Hooks whose answer about one node depends on the others."""

import pytest

from moorage import SKIP, Plugin, PluginError
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster, pending, place, placed, plugin, reasons


def zoned(*plugins, **options):
    scheduler = cluster(*plugins, nodes=0, **options)
    for node in ("a1", "a2", "a3", "b1"):
        scheduler.add_node(node, {"cpu": 4}, {"zone": node[0]})
    return scheduler


def zone_of(ask, node):
    return node.attributes["zone"]


class OnePerZone(Plugin):
    static = True

    def setup(self, context):
        self.context, self.cursor, self.nodes, self.asked = context, 0, {}, []

    def sign(self, ask):
        return 0

    def domain(self, ask, node):
        self.asked.append(node.id)
        return zone_of(ask, node)

    def filter_domain(self, ask, domain):
        self.cursor, changed = self.context.changes(self.cursor)
        self.nodes.update(changed)
        taken = any(node and node.allocations and zone_of(ask, node) == domain for node in self.nodes.values())
        return "the zone is taken" if taken else None


@pytest.mark.parametrize("full_scan", [False, True])
def test_a_domain_is_judged_afresh_as_other_nodes_change(full_scan):
    policy = OnePerZone()
    scheduler = zoned(policy, full_scan=full_scan)
    assert [place(scheduler, key) for key in "wxyz"] == ["a1", "b1", None, None]
    assert reasons(scheduler, "y") == ["4 of 4 nodes are refused by OnePerZone: the zone is taken"]
    scheduler.remove_node("a1")
    assert placed(scheduler) == {"y": "a2"}
    scheduler.release(APP, "x")
    assert placed(scheduler) == {"z": "b1"}


def test_a_signed_domain_is_remembered():
    policy = OnePerZone()
    scheduler = zoned(policy)
    for key in "wxyz":
        place(scheduler, key)
    assert policy.asked == ["a1", "a2", "a3", "b1"]


def test_score_domains_gets_the_number_of_nodes_that_passed():
    seen = []
    smallest = plugin(
        domain=zone_of,
        score_domains=lambda ask, domains: seen.append(domains) or {zone: 100 / n for zone, n in domains.items()},
    )
    scheduler = zoned(smallest, plugin(filter=lambda ask, node: "no" if node.id == "a2" else None))
    assert (place(scheduler, "a"), seen) == ("b1", [{"a": 2, "b": 1}])


def test_score_domains_may_skip():
    scheduler = zoned(plugin(domain=zone_of, score_domains=lambda ask, domains: SKIP))
    scheduler.ask("a", APP)
    assert (list(scheduler.scores("a").values()), placed(scheduler)) == ([{}] * 4, {"a": "a1"})


@pytest.mark.parametrize(
    ("normalize", "scores"), [("max", {"n3": 100, "n2": 66, "n1": 33}), ("reverse", {"n1": 67, "n2": 34, "n3": 0})]
)
def test_a_declared_normaliser_works_in_whole_percentages_of_the_highest(normalize, scores):
    policy = plugin(normalize=normalize, sign=lambda ask: 0, score=lambda ask, node: 1000 * int(node.id[1]))
    scheduler = cluster(policy, nodes=3, capacity=ONE_CPU)
    scheduler.ask_many(["a", "b", "c"], app=APP, resources=ONE_CPU)
    assert {node: each["Policy"] for node, each in scheduler.scores("a").items()} == scores
    assert list(placed(scheduler).values()) == list(scores)


def test_post_filter_may_name_victims_when_no_node_is_left():
    scheduler = cluster(plugin(post_filter=lambda ask: ["scavenger"]), nodes=1)
    assert place(scheduler, "scavenger", {"cpu": 4}) == "n1"
    scheduler.ask("a", APP, ONE_CPU)
    assert [(each.kind, each.key, each.needs_confirm) for each in scheduler.schedule()] == [
        ("release", "scavenger", True)
    ]
    assert scheduler.schedule() == []
    scheduler.confirm()
    assert placed(scheduler) == {"a": "n1"}


@pytest.mark.parametrize(
    "hooks",
    [
        {"domain": lambda ask, node: [], "filter_domain": lambda ask, domain: None},
        {"filter_domain": lambda ask, domain: True, "domain": zone_of},
        {"score_domains": lambda ask, domains: {}, "domain": zone_of},
        {"score_domains": lambda ask, domains: dict.fromkeys(domains, 101), "domain": zone_of},
        {"post_filter": lambda ask: ["unknown"], "filter": lambda ask, node: "no"},
        {"post_filter": lambda ask: 1 / 0, "filter": lambda ask, node: "no"},
    ],
)
def test_a_bad_answer_is_a_fault(hooks):
    scheduler = zoned(plugin(**hooks))
    with pytest.raises(PluginError) as caught:
        place(scheduler, "a")
    assert (caught.value.hook, caught.value.ask) == (next(iter(hooks)), "a")
    assert (placed(scheduler), pending(scheduler)) == ({}, ["a"])


def test_an_ask_for_one_node_is_tried_again_when_another_sways_its_domain():
    class BesideOtherWork(OnePerZone):
        def filter_domain(self, ask, domain):
            return "too soon" if ask.required_node and not any(it.allocations for it in self.context.nodes()) else None

    scheduler = zoned(BesideOtherWork())
    assert place(scheduler, "pinned", required_node="b1") is None
    scheduler.ask("first", APP, ONE_CPU)
    assert placed(scheduler) == {"first": "a1", "pinned": "b1"}
