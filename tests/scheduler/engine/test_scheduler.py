import gc
import pickle
import weakref

import pytest

from moorage import InputError, Plugin, PluginError, Scheduler
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster, pending, place, placed, plugin, reasons


def test_asks_go_by_priority_then_age_then_arrival():
    scheduler = cluster(nodes=1)
    scheduler.advance(10)
    asks = ["first", "second", {"key": "older", "created": 5}, {"key": "urgent", "priority": 1}]
    scheduler.ask_many(asks, app=APP, resources=ONE_CPU)
    assert pending(scheduler) == list(placed(scheduler)) == ["urgent", "older", "first", "second"]


@pytest.mark.parametrize(
    ("order", "chosen"),
    [("fair", ["n10", "n2", "n10"]), ("binpacking", ["n10", "n10", "n2"]), ("registration", ["n2", "n2", "n10"])],
)
def test_the_node_order_settles_ties(order, chosen):
    scheduler = cluster(nodes=0, config={"node_order": order})
    scheduler.add_nodes({"id": name, "capacity": {"cpu": 2}} for name in ("n2", "n10"))
    assert [place(scheduler, key) for key in "abc"] == chosen


def test_an_ask_that_does_not_fit_blocks_nobody_and_says_what_it_lacks():
    scheduler = cluster()
    scheduler.ask("huge", APP, {"cpu": 4.5}, priority=9)
    assert place(scheduler, "small") == "n1"
    [blocker] = scheduler.why_pending("huge")
    assert (blocker.kind, blocker.name, blocker.resource, blocker.shortfall) == ("nodes", "n2", "cpu", 0.5)
    assert reasons(scheduler, "small") == []


def test_each_decision_is_returned_once():
    scheduler = cluster()
    scheduler.advance(2.5)
    scheduler.ask("a", APP, ONE_CPU)
    [made] = scheduler.schedule()
    assert (made.kind, made.key, made.app, made.node, made.time) == ("allocation", "a", APP, "n1", 2.5)
    scheduler.release(APP, "a")
    [ended] = scheduler.take_decisions()
    assert (ended.kind, ended.key, ended.node, ended.termination) == ("release", "a", "n1", "STOPPED_BY_RM")
    assert scheduler.schedule() == []


def test_recovering_and_withdrawing_make_no_decision():
    scheduler = cluster()
    scheduler.ask_many(["withdrawn", "placed by another"], app=APP, resources=ONE_CPU)
    scheduler.release(APP, "withdrawn")
    scheduler.ask("placed by another", APP, ONE_CPU, node="n2")
    assert scheduler.schedule() == []
    assert scheduler.node("n2").free == {"cpu": 3}


def test_bulk_calls_decide_as_single_calls_do():
    nodes = [{"id": f"n{number}", "capacity": {"cpu": 2 + number}} for number in range(4)]
    asks = [{"key": f"a{number}", "resources": {"cpu": 1 + number % 3}, "priority": number % 2} for number in range(12)]
    singly, in_bulk = cluster(nodes=0), cluster(nodes=0)
    for node in nodes:
        singly.add_node(**node)
    for ask in asks:
        singly.ask(app=APP, **ask)
    in_bulk.add_nodes(iter(nodes))
    in_bulk.ask_many(iter(asks), app=APP, priority=7)
    assert singly.schedule() == in_bulk.schedule()

    keys = ["a1", "a3", "a1", "unknown"]
    assert sum(singly.release(APP, key) for key in keys) == in_bulk.release_many(keys) == 2
    assert singly.schedule() == in_bulk.schedule() != []


def test_a_rejected_ask_does_not_keep_the_rest_of_a_bulk_call_out():
    scheduler = cluster()
    scheduler.ask_many([{"key": "stray", "app": "unknown"}, "a"], app=APP, resources=ONE_CPU)
    assert [(each.kind, each.key) for each in scheduler.schedule()] == [("rejection", "stray"), ("allocation", "a")]


def test_views_that_are_kept_stay_as_they_were():
    kept = []
    scheduler = cluster(plugin(filter=lambda ask, node: kept.append((ask, node))), nodes=1)
    place(scheduler, "a", tags={"team": "x"})
    running = scheduler.node("n1")
    scheduler.remove_node("n1")
    scheduler.add_node("n2", {"memory": 1}, {"zone": "b"})
    scheduler.ask("b", APP, tags={"team": "y"})
    del scheduler
    gc.collect()
    [(ask, node)] = kept
    assert (ask.key, ask.state, ask.tags, ask.resources) == ("a", "pending", {"team": "x"}, ONE_CPU)
    assert (node.id, node.free, node.allocations, node.attributes) == ("n1", {"cpu": 4}, (), {})
    assert [(each.key, each.state, each.tags) for each in running.allocations] == [("a", "running", {"team": "x"})]


def test_views_are_read_only_and_do_not_follow_the_callers_mappings():
    scheduler, labels = cluster(nodes=0), {"zone": "a"}
    scheduler.add_node("n1", ONE_CPU, labels)
    scheduler.ask("a", APP, tags=labels)
    labels["zone"] = "b"
    node, ask = scheduler.node("n1"), scheduler.find("a")
    assert node.attributes == ask.tags == {"zone": "a"}
    for mapping in (node.attributes, ask.tags, node.free):
        with pytest.raises(TypeError):
            mapping["zone"] = "c"
    with pytest.raises(AttributeError):
        ask.priority = 5


class Cargo:
    pass


def test_data_is_handed_through_and_let_go_with_its_ask():
    scheduler, cargo = cluster(), Cargo()
    place(scheduler, "a", data=cargo)
    assert scheduler.node("n1").allocations[0].data is cargo
    alive = weakref.ref(cargo)
    del cargo
    scheduler.release(APP, "a")
    assert (scheduler.node("n1").allocations, alive()) == ((), None)


class Clinging(Plugin):
    def setup(self, context):
        self.context = context

    def sign(self, ask):
        return self

    def pre_filter(self, ask, state):
        state["plugin"] = self

    def score(self, ask, node):
        self.last = ask, node
        return 0

    def unreserve(self, ask, node):
        pass


def test_a_scheduler_is_collected_though_its_plugin_and_its_data_refer_to_it():
    policy = Clinging()
    scheduler = policy.scheduler = cluster(policy)
    scheduler.add_node("n3", ONE_CPU, data=scheduler)
    place(scheduler, "a", data=scheduler)
    place(scheduler, "b", {"cpu": 99}, data=policy)
    alive = [weakref.ref(scheduler), weakref.ref(policy)]
    del scheduler, policy
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_two_schedulers_share_nothing_even_when_one_runs_in_a_hook_of_the_other():
    inner = cluster(nodes=1, capacity={"disk": 1, "cpu": 1})
    outer = cluster(plugin(pre_filter=lambda ask: None if place(inner, ask.key) else "the inner one is full"))
    assert (place(outer, "a"), place(outer, "b")) == ("n1", None)


def test_errors_and_decisions_survive_the_trip_to_another_process():
    scheduler = cluster(plugin(score=lambda ask, node: {"good": 1}[ask.key]))
    scheduler.ask_many(["good", "bad"], app=APP)
    with pytest.raises(PluginError) as fault:
        scheduler.schedule()
    copy = pickle.loads(pickle.dumps(fault.value))
    assert (copy.ask, copy.decisions) == ("bad", fault.value.decisions)

    with pytest.raises(InputError, match="no such plugin file") as bad_input:
        Scheduler(plugins=["missing.py"])
    assert str(pickle.loads(pickle.dumps(bad_input.value))) == str(bad_input.value)
