"""How often plugins are asked. These count calls; speed is measured in benches/."""

import random
import threading
from collections import Counter

import pytest

from moorage import Plugin
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster, place, placed, plugin


class Packing(Plugin):
    def __init__(self):
        self.calls = Counter()

    def filter(self, ask, node):
        self.calls["filter"] += 1
        return "kept for small asks" if ask.resources["cpu"] == 4 and node.free["cpu"] == 5 else None

    def score(self, ask, node):
        self.calls["score"] += 1
        return 100 - (node.free["cpu"] - ask.resources["cpu"])


class Signed(Packing):
    def sign(self, ask):
        self.calls["sign"] += 1
        return ask.resources["cpu"]


class Sharing(Signed):
    def sign_node(self, node):
        return node.free["cpu"]


def churn(*plugins, nodes=400, steps=2000, memory_sizes=1, **options):
    """Asks of four CPU sizes, one at a time, with a release after most. Returns the scheduler and the nodes chosen."""
    scheduler = cluster(*plugins, nodes=nodes, capacity={"cpu": 32, "memory": "1Ti"}, **options)
    dice, running, chosen = random.Random(1), [], []
    for step in range(steps):
        scheduler.ask(str(step), APP, {"cpu": dice.randint(1, 4), "memory": dice.randint(1, memory_sizes)})
        chosen += [decision.node for decision in scheduler.schedule() if decision.kind == "allocation"]
        running.append(str(step))
        if dice.random() < 0.7:
            scheduler.release(APP, running.pop(dice.randrange(len(running))))
    scheduler.audit()
    assert len(chosen) == steps
    return scheduler, chosen


def test_a_signed_plugin_with_four_signatures_scores_at_most_eight_nodes_a_decision():
    policy = Signed()
    _, chosen = churn(policy)
    assert policy.calls["score"] <= 8 * len(chosen)
    assert policy.calls["sign"] == len(chosen)


def test_a_plugin_is_asked_by_its_own_signatures_however_many_sizes_of_ask_there_are():
    policy = Signed()
    _, chosen = churn(policy, memory_sizes=10**6)
    assert policy.calls["score"] <= 8 * len(chosen)


def test_nodes_that_sign_alike_share_their_answers():
    policy = Sharing()
    churn(policy, steps=500)
    assert policy.calls["score"] <= 4 * 32


@pytest.mark.parametrize("options", [{}, {"cache_cells": 0}, {"cache_cells": 150}], ids=str)
@pytest.mark.parametrize("policy", [Signed, Sharing])
def test_caching_changes_no_decision(policy, options):
    _, expected = churn(policy(), nodes=30, steps=400, full_scan=True)
    assert churn(policy(), nodes=30, steps=400, **options)[1] == expected


@pytest.mark.parametrize(
    ("policy", "full_scan"),
    [(Packing, False), (type("Unsure", (Packing,), {"sign": lambda self, ask: None}), False), (Signed, True)],
)
def test_without_a_promise_every_candidate_is_asked_about(policy, full_scan):
    instance = policy()
    churn(instance, nodes=50, steps=10, full_scan=full_scan)
    assert instance.calls["filter"] == 50 * 10


@pytest.mark.parametrize("unsigned_first", [False, True])
def test_an_unsigned_plugin_does_not_uncache_the_others(unsigned_first):
    signed, unsigned = Signed(), Packing()
    churn(*([unsigned, signed] if unsigned_first else [signed, unsigned]), nodes=100, steps=300)
    assert unsigned.calls["score"] > 50 * 300
    assert max(signed.calls["filter"], signed.calls["score"]) <= 8 * 300


def test_a_static_plugin_is_asked_again_only_when_the_node_itself_changes():
    asked = []
    policy = plugin(static=True, sign=lambda ask: 0, filter=lambda ask, node: asked.append(node.id))
    scheduler, _ = churn(policy, nodes=20, steps=100)
    assert len(asked) == 20
    scheduler.update_node("n7", attributes={"disk": "ssd"})
    place(scheduler, "a")
    assert asked[20:] == ["n7"]


@pytest.mark.parametrize("resources", [{"cpu": 5}, {"cpu": 2}], ids=["too large", "filtered"])
def test_a_blocked_backlog_costs_no_attempts(resources):
    policy = plugin(
        sign=lambda ask: ask.resources, filter=lambda ask, node: "no" if ask.resources["cpu"] == 2 else None
    )
    scheduler = cluster(policy, nodes=20)
    scheduler.ask_many(map(str, range(1000)), app=APP, resources=resources)
    assert placed(scheduler) == {}
    assert scheduler.stats()["attempts"] == 1
    for step in range(10):
        scheduler.advance(1)
        assert place(scheduler, f"late{step}", resources) is None
    assert scheduler.stats()["attempts"] == 1


@pytest.mark.parametrize("cells", [200, 1000, 5000])
def test_the_cache_stays_within_its_cells(cells):
    policy = plugin(sign=lambda ask: ask.tags["kind"], score=lambda ask, node: 1)
    scheduler, most = cluster(policy, nodes=100, capacity={"cpu": 64}, cache_cells=cells), 0
    for step in range(600):
        place(scheduler, str(step), tags={"kind": str(step // 3)})
        most = max(most, scheduler.stats()["cached_cells"])
    assert cells / 2 <= most <= cells


class Maintenance(Plugin):
    """Signed, but it reads a set that changes behind the scheduler's back."""

    def __init__(self, *closed):
        self.closed = set(closed)
        self.asked = []

    def setup(self, context):
        self.context = context

    def sign(self, ask):
        return 0

    def filter(self, ask, node):
        self.asked.append(node.id)
        return "under maintenance" if node.id in self.closed else None


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("node", "asked_again"), [("n2", ["n2"]), (None, ["n1", "n2", "n3"])])
def test_invalidating_forgets_answers_and_wakes_the_asks_that_wait(node, asked_again, static):
    policy = Maintenance("n1", "n2", "n3")
    policy.static = static
    scheduler = cluster(policy, nodes=3)
    assert place(scheduler, "a") is None
    policy.closed.remove("n2")
    policy.asked.clear()
    assert placed(scheduler) == {}
    policy.context.invalidate(node)
    assert (placed(scheduler), policy.asked) == ({"a": "n2"}, asked_again)


def test_one_plugin_invalidating_does_not_cost_the_others_their_answers():
    restless, calm = Maintenance(), Maintenance()
    scheduler = cluster(restless, calm, nodes=10)
    place(scheduler, "a")
    restless.context.invalidate()
    place(scheduler, "b")
    assert (len(restless.asked), len(calm.asked)) == (20, 11)


def test_invalidating_from_a_hook_counts_for_the_very_next_ask():
    class OneEach(Maintenance):
        static = True

        def reserve(self, ask, node):
            self.closed.add(node.id)
            self.context.invalidate(node.id)

    scheduler = cluster(OneEach(), nodes=3)
    scheduler.ask_many(["a", "b", "c", "d"], app=APP, resources=ONE_CPU)
    assert placed(scheduler) == {"a": "n1", "b": "n2", "c": "n3"}


def test_a_hook_that_invalidates_as_it_refuses_does_not_loop():
    class InvalidatesFromAThread(Maintenance):
        def pre_filter(self, ask):
            thread = threading.Thread(target=self.context.invalidate)
            thread.start()
            thread.join()

    policy = InvalidatesFromAThread("n1", "n2")
    assert (place(cluster(policy), "a"), policy.asked) == (None, ["n1", "n2"])


def test_an_unsigned_refusal_is_reconsidered_by_the_next_call():
    closed = ["not yet"]
    scheduler = cluster(plugin(filter=lambda ask, node: closed[0]))
    assert place(scheduler, "a") is None
    closed[0] = None
    assert placed(scheduler) == {"a": "n1"}
