"""A plugin that raises, answers nonsense or reaches back in leaves the scheduler whole."""

import pytest

from moorage import PluginError, ReentryError
from tests.plugins.tripwire import ASK_HOOKS, NODE_HOOKS, tripwired
from tests.scheduler.engine.builders import APP, ONE_CPU, allocations, cluster, pending, place, placed, plugin, wait_out


def fault_of(scheduler):
    with pytest.raises(PluginError) as caught:
        scheduler.schedule()
    scheduler.audit()
    return caught.value


@pytest.mark.parametrize("hook", ASK_HOOKS)
def test_a_fault_names_its_place_sets_the_ask_aside_and_loses_no_decision(hook):
    original = LookupError("no such team")
    scheduler, wire = tripwired(hook, original)
    fault = fault_of(scheduler)
    assert (fault.plugin, fault.hook, fault.ask) == ("Tripwire", hook, "bad")
    assert (fault.node in ("n1", "n2")) == (hook in NODE_HOOKS)
    assert fault.__cause__ is original
    assert all(word in str(fault) for word in (f"Tripwire.{hook}", "'bad'", "LookupError: no such team"))
    assert list(allocations(fault.decisions)) == ([] if hook in ("sign", "order_ask") else ["before"])

    assert list(allocations(fault.decisions) | placed(scheduler)) == ["before", "after"]
    assert [blocker.kind for blocker in scheduler.why_pending("bad")] == ["fault"]
    assert (pending(scheduler), scheduler.queue("root").allocated["cpu"]) == (["bad"], 2)
    assert wire.reserved == {"before", "after"}

    wait_out(scheduler)
    assert list(placed(scheduler)) == ["bad"]


def test_each_further_fault_doubles_the_pause_up_to_a_minute():
    scheduler, pauses = cluster(plugin(score=lambda ask, node: 1 / 0)), []
    scheduler.ask("a", APP)
    for _ in range(8):
        fault_of(scheduler)
        assert placed(scheduler) == {}
        pauses.append(scheduler.next_deadline - scheduler.now)
        wait_out(scheduler)
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


@pytest.mark.parametrize(
    ("hooks", "quoted"),
    [
        ({"score": lambda ask, node: float("nan")}, "NaN"),
        ({"score": lambda ask, node: 100.5}, "100.5"),
        ({"score": lambda ask, node: -1}, "-1"),
        ({"score": lambda ask, node: 10**400}, "1000"),
        ({"score": lambda ask, node: None}, "None"),
        ({"score": lambda ask, node: "50"}, "'50'"),
        ({"score": lambda ask, node: float("inf"), "normalize_score": lambda ask, scores: None}, "inf"),
        ({"normalize_score": lambda ask, scores: None, "score": lambda ask, node: 250}, "250"),
        ({"normalize_score": lambda ask, scores: {}, "score": lambda ask, node: 1}, "every node"),
        ({"score_batch": lambda ask, nodes: [1, 2]}, "shape"),
        ({"score_batch": lambda ask, nodes: nodes.free["cpu"] * 30}, "120"),
        ({"filter": lambda ask, node: True}, "True"),
        ({"filter": lambda ask, node: False}, "False"),
        ({"pre_filter": lambda ask: 0}, "0"),
        ({"pre_score": lambda ask: "no", "score": lambda ask, node: 1}, "'no'"),
        ({"sign": lambda ask: [ask.priority]}, "unhashable"),
        ({"sign_node": lambda node: {}, "sign": lambda ask: 0, "score": lambda ask, node: 1}, "unhashable"),
        ({"choose_devices": lambda ask, node: [7]}, "[7]"),
        ({"choose_devices": lambda ask, node: [0, 1]}, "[0, 1]"),
        ({"choose_devices": lambda ask, node: [1]}, "[1]"),
        ({"choose_devices": lambda ask, node: 0}, "0"),
        ({"reserve": lambda ask, node: False}, "False"),
        ({"permit": lambda ask, node: 30}, "30"),
        ({"pre_bind": lambda ask, node: True}, "True"),
        ({"bind": lambda ask, node: 201}, "201"),
        ({"order_ask": lambda ask: None}, "None"),
        ({"order_ask": lambda ask: (1, float("nan"))}, "nan"),
    ],
)
def test_an_answer_that_a_hook_may_not_give_is_a_fault(hooks, quoted):
    scheduler = cluster(plugin(**hooks), nodes=0)
    scheduler.add_node("n1", {"cpu": 4}, devices=[{}, {"healthy": False}])
    scheduler.ask("a", APP, ONE_CPU, gpu=1)
    fault = fault_of(scheduler)
    assert (fault.hook, fault.ask, fault.decisions) == (next(iter(hooks)), "a", [])
    assert quoted in str(fault.__cause__)
    assert (pending(scheduler), scheduler.node("n1").free) == (["a"], {"cpu": 4})


def test_a_fault_in_setup_comes_from_the_constructor():
    with pytest.raises(PluginError, match=r"Policy\.setup failed: ZeroDivisionError"):
        cluster(plugin(setup=lambda context: 1 / 0))


def test_a_fault_in_order_app_does_not_stop_the_next_call():
    scheduler = cluster(plugin(order_app=lambda app: 1 / 0))
    scheduler.ask("a", APP)
    assert fault_of(scheduler).hook == "order_app"
    assert placed(scheduler) == {"a": "n1"}


def test_after_a_fault_in_unreserve_the_release_stands_and_the_other_plugins_are_told():
    told = []
    listening = plugin(unreserve=lambda ask, node: told.append(ask.key))
    scheduler = cluster(listening, plugin("Broken", unreserve=lambda ask, node: 1 / 0))
    assert [place(scheduler, key) for key in "ab"] == ["n1", "n2"]
    with pytest.raises(PluginError, match=r"Broken\.unreserve failed for ask 'a' on node 'n1'"):
        scheduler.release_many(["a", "b"])
    assert told == ["a", "b"]
    assert [(each.kind, each.key) for each in scheduler.schedule()] == [("release", "a"), ("release", "b")]


def test_a_fault_in_reserve_for_one_recovered_ask_does_not_hide_the_others():
    told = []
    scheduler = cluster(plugin(reserve=lambda ask, node: 1 / 0 if ask.key == "a" else told.append(ask.key)))
    with pytest.raises(PluginError, match="'a'"):
        scheduler.ask_many(["a", "b"], app=APP, node="n1")
    assert (told, len(scheduler.node("n1").allocations)) == (["b"], 2)


def test_a_fault_while_looking_sets_nothing_aside():
    scheduler, _ = tripwired("filter", OSError())
    with pytest.raises(PluginError):
        scheduler.scores("bad")
    assert list(placed(scheduler)) == ["before", "bad", "after"]


def test_two_plugins_of_one_class_are_told_apart():
    scheduler = cluster(plugin(score=lambda ask, node: 1), plugin(score=lambda ask, node: -1))
    scheduler.ask("a", APP)
    assert fault_of(scheduler).plugin == "Policy#2"


CHANGES = {
    "add_node": lambda scheduler: scheduler.add_node("n9", ONE_CPU),
    "remove_node": lambda scheduler: scheduler.remove_node("n1"),
    "ask": lambda scheduler: scheduler.ask("sneaked in", APP),
    "release": lambda scheduler: scheduler.release(APP, "before"),
    "advance": lambda scheduler: scheduler.advance(1),
    "reconfigure": lambda scheduler: scheduler.reconfigure({"node_order": "binpacking"}),
    "schedule": lambda scheduler: scheduler.schedule(),
    "take_decisions": lambda scheduler: scheduler.take_decisions(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("hook", ["sign", "filter", "reserve", "permit", "bind"])
def test_changing_the_scheduler_from_a_hook_is_refused(hook, change):
    scheduler, _ = tripwired(hook, lambda: change(scheduler))
    fault = fault_of(scheduler)
    assert isinstance(fault.__cause__, ReentryError)
    assert list(allocations(fault.decisions) | placed(scheduler)) == ["before", "after"]
    assert (len(scheduler.nodes()), pending(scheduler), scheduler.now) == (2, ["bad"], 0)


@pytest.mark.parametrize("hook", ASK_HOOKS)
def test_a_hook_may_look_at_the_scheduler(hook):
    def look():
        views = scheduler.find("bad").key, scheduler.app(APP).id, scheduler.queue("root").path, scheduler.node("n1").id
        seen.append((*views, len(scheduler.nodes()), scheduler.now, "before" in pending(scheduler)))

    seen = []
    scheduler, _ = tripwired(hook, look)
    assert list(placed(scheduler)) == ["before", "bad", "after"]
    assert seen == [("bad", APP, "root", "n1", 2, 0, hook in ("sign", "order_ask"))]


@pytest.mark.parametrize(("score", "clamped"), [(100.00000000000001, 100), (-1e-15, 0)])
def test_a_score_out_of_range_by_rounding_is_no_fault(score, clamped):
    scheduler = cluster(plugin(score=lambda ask, node: score), nodes=1)
    scheduler.ask("a", APP, ONE_CPU)
    assert scheduler.scores("a") == {"n1": {"Policy": clamped}}
    assert placed(scheduler) == {"a": "n1"}
