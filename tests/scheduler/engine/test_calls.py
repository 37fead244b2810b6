"""`withdraw`, `set_overhead`, `changes`, the reason that `add_app` returns, and `Decision.preemptor`."""

import pickle

import pytest

from moorage import NotFoundError, QuantityError
from tests.scheduler.batch import helpers as batch
from tests.scheduler.engine.builders import APP, cluster, everything, pending, place, placed, plugin


def test_withdrawing_a_pending_ask_causes_no_decision():
    scheduler = cluster()
    assert place(scheduler, "large", {"cpu": 9}) is None
    assert [scheduler.withdraw(key) for key in ("large", "large", "unknown")] == [True, False, False]
    assert (pending(scheduler), scheduler.schedule(), scheduler.app(APP).pending["cpu"]) == ([], [], 0)


def test_withdrawing_an_allocation_frees_its_room_and_unreserves_it():
    unreserved = []
    scheduler = cluster(plugin(unreserve=lambda ask, node: unreserved.append(ask.key)), nodes=1)
    assert (place(scheduler, "first", {"cpu": 4}), place(scheduler, "second")) == ("n1", None)
    assert scheduler.withdraw("first")
    assert [(it.kind, it.key) for it in scheduler.schedule()] == [("allocation", "second")]
    assert unreserved == ["first"]


def test_withdraw_leaves_another_schedulers_work_alone():
    scheduler = cluster()
    scheduler.occupy("foreign", "n1", {"cpu": 1})
    assert (scheduler.withdraw("foreign"), scheduler.node("n1").occupied["cpu"]) == (False, 1)


@pytest.mark.parametrize(("how", "starts"), [("release", {"alone": "n1"}), ("withdraw", {})])
def test_a_gang_counts_a_released_member_as_finished_but_not_a_withdrawn_one(how, starts):
    scheduler = batch.cluster(nodes=[6])
    batch.members(scheduler, "g", 3)
    assert len(batch.started(scheduler)) == 3
    for key in ("g0", "g1"):
        assert scheduler.release("g", key) if how == "release" else scheduler.withdraw(key)
    scheduler.ask("alone", "g", batch.TWO)
    assert batch.started(scheduler) == starts


def test_overhead_takes_room_until_it_is_replaced():
    scheduler = cluster(nodes=1)
    scheduler.occupy("foreign", "n1", {"cpu": 1})
    scheduler.set_overhead("n1", {"cpu": 2})
    node = scheduler.node("n1")
    assert (node.occupied["cpu"], node.free["cpu"], [it.key for it in node.allocations]) == (3, 1, ["foreign"])
    assert place(scheduler, "k", {"cpu": 2}) is None
    scheduler.set_overhead("n1", {"cpu": 1})
    assert placed(scheduler) == {"k": "n1"}
    scheduler.set_overhead("n1", {})
    assert scheduler.node("n1").occupied["cpu"] == 1


@pytest.mark.parametrize(("node", "cpu", "error"), [("absent", 1, NotFoundError), ("n1", -1, QuantityError)])
def test_a_bad_overhead_changes_nothing(node, cpu, error):
    scheduler = cluster()
    scheduler.set_overhead("n1", {"cpu": 2})
    before = everything(scheduler)
    with pytest.raises(error):
        scheduler.set_overhead(node, {"cpu": cpu})
    assert everything(scheduler) == before


def test_changes_gives_each_changed_slot_once_without_any_plugin():
    scheduler = cluster()
    cursor, changed = scheduler.changes(0)
    slots = {node.id: slot for slot, node in changed}
    assert (sorted(slots), scheduler.changes(cursor)[1]) == (["n1", "n2"], [])
    for key in "ab":
        place(scheduler, key, required_node="n2")
    cursor, changed = scheduler.changes(cursor)
    assert [(slot, node.free["cpu"]) for slot, node in changed] == [(slots["n2"], 2)]
    scheduler.remove_node("n1")
    assert scheduler.changes(cursor)[1] == [(slots["n1"], None)]


def test_add_app_returns_the_reason_of_its_rejection():
    scheduler = batch.cluster(batch.queue("a"))
    assert scheduler.add_app("accepted", "root.a") is None
    reason = scheduler.add_app("rejected", "root.absent")
    assert "root.absent" in reason
    assert [(it.kind, it.app, it.reason) for it in scheduler.take_decisions()] == [("rejection", "rejected", reason)]


@pytest.mark.parametrize("policy", ["reclaim", "priority", "yunikorn"])
def test_only_an_eviction_names_a_preemptor(policy):
    scheduler = batch.cluster(batch.queue("a", guaranteed=2), batch.queue("b", guaranteed=2), preemption=policy)
    batch.run(scheduler, "b", first=2, second=2)
    scheduler.ask("preempted for x", "a", batch.TWO, **batch.PREEMPTOR)
    [eviction] = scheduler.schedule()
    assert eviction.preemptor == pickle.loads(pickle.dumps(eviction)).preemptor == "preempted for x"
    scheduler.confirm()
    later = scheduler.schedule()
    scheduler.release("a", "preempted for x")
    assert [(it.kind, it.preemptor) for it in later + scheduler.schedule()] == [("allocation", None), ("release", None)]
