"""Plugins that order asks, applications and victims, or keep a preemptor off a node."""

import pytest

from moorage import Plugin, PluginError, ResourceManager
from tests.scheduler.manager.helpers import FOUR, ONE, PREEMPTED, TWO, cluster, decide, queue

pytestmark = pytest.mark.parametrize("full_scan", [False, True], ids=["cached", "full-scan"])


def contested(cpus=(4,), **options):
    """Queue b has filled every node with one-core work, newest last, and a's ask is old enough to preempt."""
    scheduler = cluster(queue("a", guaranteed=FOUR), queue("b"), cpus=cpus, **options)
    for node in scheduler.nodes():
        for number in range(int(node.capacity["cpu"])):
            scheduler.ask(f"{node.id}-{number}", "b", ONE, node=node.id, tags={"progress": number})
    scheduler.ask("k", "a", ONE, allow_preempt_other=True, created=-30)
    return scheduler


def test_order_ask_goes_ahead_of_priority(full_scan):
    class ShortestFirst(Plugin):
        def order_ask(self, ask):
            return ask.duration

    scheduler = cluster(plugins=[ShortestFirst()], full_scan=full_scan)
    for key, duration, priority in [("long", 60, 9), ("short", 5, 0), ("urgent", 5, 1)]:
        scheduler.ask(key, "a", ONE, duration=duration, priority=priority)
    assert [key for key, _ in decide(scheduler)] == ["urgent", "short", "long"]


def test_order_app_is_asked_again_as_usage_changes(full_scan):
    class LeastServed(Plugin):
        def order_app(self, app):
            return app.allocated["cpu"]

    scheduler = cluster(plugins=[LeastServed()], full_scan=full_scan)
    scheduler.add_app("b", "root.a")
    scheduler.ask_many(["a1", "a2", "a3"], app="a", resources=ONE, priority=9)
    scheduler.ask_many(["b1", "b2", "b3"], app="b", resources=ONE)
    assert [key for key, _ in decide(scheduler)] == ["a1", "b1", "a2", "b2"]


def test_order_victim_goes_ahead_of_the_policy(full_scan):
    class LeastProgress(Plugin):
        def order_victim(self, ask, victim):
            return victim.tags["progress"]

    assert decide(contested(full_scan=full_scan)) == [("n1-3", PREEMPTED)]
    assert decide(contested(plugins=[LeastProgress()], full_scan=full_scan)) == [("n1-0", PREEMPTED)]


class Closed(Plugin):
    def __init__(self, *nodes):
        self.nodes = nodes

    def filter(self, ask, node):
        return "closed" if node.id in self.nodes else None


@pytest.mark.parametrize(("closed", "victims"), [([], ["n1-1"]), (["n1"], ["n2-1"]), (["n1", "n2"], [])])
@pytest.mark.parametrize("by", ["filter", "predicate"])
def test_nothing_is_evicted_from_a_node_that_would_refuse_the_ask(full_scan, by, closed, victims):
    manager = ResourceManager()
    manager.predicate = Closed(*closed).filter
    options = {"manager": manager} if by == "predicate" else {"plugins": [Closed(*closed)]}
    scheduler = contested(cpus=[2, 2], full_scan=full_scan, **options)
    assert decide(scheduler) == [(victim, PREEMPTED) for victim in victims]


def test_a_filter_sees_the_node_without_its_victims(full_scan):
    class Apart(Plugin):
        def filter(self, ask, node):
            return "too close" if any(each.key == "n1-2" for each in node.allocations) else None

    scheduler = contested(plugins=[Apart()], full_scan=full_scan)
    assert decide(scheduler) == [("n1-3", PREEMPTED), ("n1-2", PREEMPTED)]
    scheduler.confirm("n1-3")
    assert decide(scheduler) == []
    scheduler.confirm("n1-2")
    assert decide(scheduler) == [("k", "n1")]


def test_a_fault_during_the_victim_search_evicts_nothing(full_scan):
    class Broken(Plugin):
        def filter(self, ask, node):
            raise KeyError("zone")

    scheduler = contested(cpus=[2], plugins=[Broken()], full_scan=full_scan)
    with pytest.raises(PluginError) as caught:
        scheduler.schedule()
    assert caught.value.decisions == decide(scheduler) == []
    assert scheduler.node("n1").allocated == TWO
