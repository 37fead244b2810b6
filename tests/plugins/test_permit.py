"""`permit` and the bind hooks."""

import threading

import pytest

from moorage import SKIP, InputError, Plugin, PluginError, Wait
from tests.scheduler.engine.builders import (
    APP,
    ONE_CPU,
    Listener,
    allocations,
    cluster,
    everything,
    pending,
    place,
    placed,
    plugin,
    reasons,
    wait_out,
)

WHOLE_NODE = {"cpu": 4}


class Doorman(Plugin):
    """Makes the asks that are tagged `wait` do so for that many seconds."""

    def __init__(self, name="Doorman"):
        self.name = name
        self.undone = []

    def setup(self, context):
        self.context = context

    def permit(self, ask, node):
        return Wait(ask.tags["wait"], "no badge yet") if "wait" in ask.tags else None

    def unreserve(self, ask, node):
        self.undone.append(ask.key)


def one_waiting(*others, seconds=10, **options):
    """The ask `a` holds all of the only node."""
    doorman = Doorman()
    scheduler = cluster(doorman, *others, nodes=1, **options)
    scheduler.ask("a", APP, WHOLE_NODE, tags={"wait": seconds})
    assert scheduler.schedule() == []
    return scheduler, doorman


def test_hooks_that_allow_everything_change_no_decision():
    def decisions(*plugins):
        scheduler = cluster(*plugins)
        scheduler.ask_many([{"key": "stray", "app": "unknown"}, *"abcdefghij"], app=APP, resources=ONE_CPU)
        made = scheduler.schedule()
        scheduler.advance(5)
        scheduler.release(APP, "c")
        scheduler.remove_node("n2")
        return made + scheduler.schedule()

    assert decisions(Doorman(), plugin(bind=lambda ask, node: None)) == decisions()


def test_a_waiting_ask_holds_its_room_and_is_announced_once_approved():
    scheduler, doorman = one_waiting()
    assert place(scheduler, "b", {"cpu": "1m"}) is None
    scheduler.release(APP, "b")
    assert ([ask.key for ask in doorman.context.waiting()], scheduler.next_deadline) == (["a"], 10)
    assert [(each.kind, each.name) for each in scheduler.why_pending("a")] == [("permit", "Doorman")]
    assert reasons(scheduler, "a") == ["it holds room on n1 and waits for Doorman until 10 s: no badge yet"]

    scheduler.advance(4)
    assert [doorman.context.approve(key) for key in ("a", "a", "b", "unknown")] == [True, False, False, False]
    assert scheduler.next_deadline == 4
    assert [(each.kind, each.key, each.node, each.time) for each in scheduler.schedule()] == [
        ("allocation", "a", "n1", 4)
    ]
    assert (scheduler.next_deadline, reasons(scheduler, "a"), doorman.context.waiting()) == (None, [], [])


@pytest.mark.parametrize("hook", ["permit", "pre_bind", "bind"])
def test_a_refusal_is_undone_and_its_room_is_used_in_the_same_call(hook):
    doorman, refused = Doorman(), {"a"}
    picky = plugin(**{hook: lambda ask, node: "not you" if ask.key in refused else None})
    scheduler = cluster(doorman, picky, nodes=1)
    scheduler.ask_many(["a", "b"], app=APP, resources=WHOLE_NODE)
    assert placed(scheduler) == {"b": "n1"}
    assert (pending(scheduler), scheduler.refusals("a"), doorman.undone) == (["a"], {"not you": 1}, ["a"])

    refused.clear()
    scheduler.release(APP, "b")
    assert placed(scheduler) == {}
    wait_out(scheduler)
    assert placed(scheduler) == {"a": "n1"}


def test_a_plugin_refuses_a_waiting_ask_later():
    scheduler, doorman = one_waiting()
    scheduler.ask("b", APP, WHOLE_NODE)
    assert doorman.context.refuse("a", "forged badge")
    assert not doorman.context.approve("a")
    assert placed(scheduler) == {"b": "n1"}
    assert (scheduler.refusals("a"), doorman.undone) == ({"forged badge": 1}, ["a"])


@pytest.mark.parametrize("steps", [[10.5], [9.999999, 0.000001, 0.5], [0.1] * 105])
def test_a_wait_times_out_at_its_own_time_however_the_clock_gets_there(steps):
    scheduler, doorman = one_waiting()
    for seconds in steps:
        assert doorman.undone == ([] if scheduler.now < 10 else ["a"])
        scheduler.advance(seconds)
    assert (scheduler.now, scheduler.next_deadline, pending(scheduler)) == (10.5, 11, ["a"])
    assert scheduler.refusals("a") == {"Doorman gave no permit in time": 1}
    assert not doorman.context.approve("a")
    assert scheduler.schedule() == []


def test_advancing_to_the_next_deadline_always_reaches_it():
    scheduler, doorman = one_waiting(seconds=1 / 3)
    for _ in range(40):
        wait_out(scheduler)
        scheduler.schedule()
    assert doorman.undone == ["a"] * 20


def test_an_approval_in_time_counts_though_the_next_call_comes_late():
    scheduler, doorman = one_waiting()
    doorman.context.approve("a")
    scheduler.advance(100)
    assert placed(scheduler) == {"a": "n1"}


@pytest.mark.parametrize("seconds", [-1, float("nan"), 1e13, pytest.param(10**400, id="no float"), "5", None])
def test_bad_seconds_change_nothing_while_an_ask_waits(seconds):
    scheduler, _ = one_waiting()
    before = everything(scheduler)
    with pytest.raises(InputError, match="seconds"):
        scheduler.advance(seconds)
    with pytest.raises(InputError, match="a wait must be"):
        Wait(seconds)
    assert everything(scheduler) == before


def test_every_plugin_that_waits_must_approve_before_anything_is_bound():
    second, bound = Doorman("Second"), []
    scheduler, first = one_waiting(second, plugin(pre_bind=lambda ask, node: bound.append(ask.key)))
    first.context.approve("a")
    assert (placed(scheduler), bound) == ({}, [])
    assert [blocker.name for blocker in scheduler.why_pending("a")] == ["Second"]
    assert (first.context.waiting(), first.context.approve("a")) == ([], False)
    second.context.approve("a")
    assert (placed(scheduler), bound) == ({"a": "n1"}, ["a"])


def test_the_shortest_wait_decides_and_a_later_refusal_ends_an_earlier_wait():
    scheduler, _ = one_waiting(plugin("Hasty", permit=lambda ask, node: Wait(3)))
    wait_out(scheduler)
    assert (scheduler.now, scheduler.refusals("a")) == (3, {"Hasty gave no permit in time": 1})

    scheduler, doorman = one_waiting(plugin(permit=lambda ask, node: "never"))
    assert (doorman.context.waiting(), doorman.undone, scheduler.next_deadline) == ([], ["a"], 1)


class Trio(Doorman):
    def permit(self, ask, node):
        if len(others := self.context.waiting()) < 2:
            return Wait(60)
        for other in others:
            self.context.approve(other.key)
        return None

    def unreserve(self, ask, node):
        for other in self.context.waiting():
            self.context.refuse(other.key, f"{ask.key} has left")


def test_the_last_member_of_a_gang_lets_the_others_in():
    scheduler = cluster(Trio())
    scheduler.ask_many(["a", "b", "c", "d", "e"], app=APP, resources=ONE_CPU)
    assert sorted(placed(scheduler)) == ["a", "b", "c"]
    scheduler.ask("f", APP, ONE_CPU)
    assert sorted(placed(scheduler)) == ["d", "e", "f"]


def test_one_member_that_times_out_takes_the_others_with_it():
    scheduler = cluster(Trio())
    place(scheduler, "a")
    scheduler.advance(30)
    place(scheduler, "b")
    scheduler.advance(30)
    assert (placed(scheduler), pending(scheduler), scheduler.refusals("b")) == ({}, ["a", "b"], {"a has left": 1})


def test_an_approval_from_a_thread_may_overtake_the_wait():
    class Eager(Doorman):
        def permit(self, ask, node):
            thread = threading.Thread(target=self.context.approve, args=[ask.key])
            thread.start()
            thread.join()
            return Wait(60)

    scheduler = cluster(Eager())
    assert (place(scheduler, "a"), scheduler.next_deadline) == ("n1", None)


@pytest.mark.parametrize(
    "withdraw",
    [
        lambda scheduler: scheduler.release(APP, "a"),
        lambda scheduler: scheduler.release(APP, "a", "TIMEOUT"),
        lambda scheduler: scheduler.remove_app(APP),
        lambda scheduler: scheduler.fail_app(APP),
    ],
)
@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize("manager", [None, Listener])
def test_an_ask_that_is_withdrawn_while_it_waits_is_never_heard_of(withdraw, approved, manager):
    scheduler, doorman = one_waiting(manager=manager and manager())
    if approved:
        doorman.context.approve("a")
    withdraw(scheduler)
    assert (scheduler.next_deadline, scheduler.schedule(), scheduler.confirm()) == (None, [], 0)
    assert (doorman.undone, doorman.context.approve("a")) == (["a"], False)

    scheduler.add_app("again")
    scheduler.ask("a", "again", WHOLE_NODE, node="n1")
    scheduler.release("again", "a")
    assert [each.kind for each in scheduler.schedule()] == ["release"]


def test_a_waiting_ask_whose_node_is_removed_goes_elsewhere():
    scheduler, doorman = one_waiting()
    scheduler.add_node("n2", WHOLE_NODE)
    scheduler.remove_node("n1")
    assert (scheduler.schedule(), pending(scheduler)) == ([], ["a"])
    wait_out(scheduler)
    scheduler.schedule()
    doorman.context.approve("a")
    assert placed(scheduler) == {"a": "n2"}


@pytest.mark.parametrize("policy", ["yunikorn", "priority"])
def test_a_waiting_ask_that_is_preempted_is_pending_again_with_nothing_to_confirm(policy):
    queues = [{"name": "default"}, {"name": "vip", "resources": {"guaranteed": WHOLE_NODE}}]
    scheduler, doorman = one_waiting(seconds=99, config={"queues": queues, "preemption": policy})
    scheduler.add_app("vip", "root.vip")
    scheduler.ask("b", "vip", WHOLE_NODE, priority=1, allow_preempt_other=True)
    scheduler.advance(30)
    assert [(each.kind, each.key) for each in scheduler.schedule()] == [("allocation", "b")]
    assert (scheduler.confirm(), pending(scheduler), doorman.undone) == (0, ["a"], ["a"])
    scheduler.audit()


def gang_with_waiting_placeholder(placeholder_ask):
    scheduler = cluster(Doorman())
    scheduler.add_app("gang", placeholder_ask=placeholder_ask, gang_style="Hard", placeholder_timeout=5)
    scheduler.ask("seat", "gang", ONE_CPU, task_group="workers", placeholder=True, tags={"wait": 10})
    assert scheduler.schedule() == []
    return scheduler


def test_a_waiting_placeholder_ends_with_its_gang_as_a_pending_one_does():
    scheduler = gang_with_waiting_placeholder({"cpu": 2})
    scheduler.advance(20)
    [ended] = scheduler.schedule()
    assert (ended.kind, ended.key, ended.termination, ended.needs_confirm) == ("release", "seat", "TIMEOUT", False)
    assert (scheduler.confirm(), [app.id for app in scheduler.apps()]) == (0, [APP])


def test_a_waiting_placeholder_is_replaced_without_a_confirmation():
    scheduler = gang_with_waiting_placeholder(ONE_CPU)
    scheduler.ask("worker", "gang", ONE_CPU, task_group="workers")
    made = [(each.kind, each.key, each.needs_confirm) for each in scheduler.schedule()]
    assert made == [("release", "seat", False), ("allocation", "worker", False)]


def test_an_allocation_that_a_confirmation_completes_needs_its_permit_too():
    doorman = Doorman()
    scheduler = cluster(doorman)
    scheduler.ask("seat", APP, ONE_CPU, task_group="workers", placeholder=True)
    assert placed(scheduler) == {"seat": "n1"}
    scheduler.ask("worker", APP, ONE_CPU, task_group="workers", tags={"wait": 10})
    scheduler.schedule()
    assert scheduler.confirm() == 1
    assert (scheduler.take_decisions(), scheduler.next_deadline) == ([], 0)
    assert (placed(scheduler), [ask.key for ask in doorman.context.waiting()]) == ({}, ["worker"])


def test_work_that_already_runs_needs_no_permit():
    scheduler = cluster(plugin(permit=lambda ask, node: "never"))
    assert (place(scheduler, "a", node="n1"), scheduler.find("a").state) == (None, "running")


def test_a_resource_manager_hears_of_an_allocation_only_after_it_is_bound():
    manager = Listener()
    binder = plugin(bind=lambda ask, node: manager.decisions.append(f"bound {ask.key} on {ask.node}"))
    scheduler, doorman = one_waiting(binder, manager=manager)
    assert manager.decisions == []
    doorman.context.approve("a")
    [decision] = scheduler.schedule()
    assert manager.decisions == ["bound a on n1", decision]


def test_the_first_plugin_that_does_not_skip_binds():
    calls = []
    binders = [
        plugin(bind=lambda ask, node, reply=reply: calls.append(reply) or reply) for reply in (SKIP, None, "too late")
    ]
    assert (place(cluster(*binders), "a"), calls) == ("n1", [SKIP, None])


def test_after_a_fault_in_post_bind_the_allocation_stands():
    told = []
    scheduler = cluster(
        plugin(post_bind=lambda ask, node: 1 / 0), plugin(post_bind=lambda ask, node: told.append(ask.key))
    )
    with pytest.raises(PluginError, match="post_bind") as caught:
        place(scheduler, "a")
    assert (allocations(caught.value.decisions), told, scheduler.schedule()) == ({"a": "n1"}, ["a"], [])


def test_only_the_asks_of_its_profile_meet_a_permit_and_a_wait_outlasts_its_configuration(tmp_path):
    (tmp_path / "slow.py").write_text(
        "from moorage import Plugin, Wait\nclass Slow(Plugin):\n    def permit(self, ask, node): return Wait(7)\n"
    )
    scheduler = cluster()
    scheduler.reconfigure({"profiles": [{"name": "plain"}, {"name": "slow", "plugins": [str(tmp_path / "slow.py")]}]})
    assert (place(scheduler, "a", profile="slow"), place(scheduler, "b")) == (None, "n2")
    scheduler.reconfigure({"profiles": [{"name": "plain"}, {"name": "slow"}]})
    assert (placed(scheduler), scheduler.next_deadline) == ({}, 7)
    scheduler.advance(8)
    assert placed(scheduler) == {"a": "n1"}


@pytest.mark.parametrize(("reason", "detail"), [("for a partner", "for a partner"), ("", None)])
def test_the_blocker_of_a_wait_has_its_reason_as_data(reason, detail):
    scheduler = cluster(plugin(permit=lambda ask, node: Wait(5, reason)))
    scheduler.ask("a", APP)
    assert scheduler.schedule() == []
    assert [(it.kind, it.detail) for it in scheduler.why_pending("a")] == [("permit", detail)]
