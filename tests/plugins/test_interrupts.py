"""Ctrl-C, second threads, and views that outlive their hook."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from moorage import App, Ask, Device, Node, ReentryError
from moorage.framework.columns import Columns
from moorage.framework.hooks import HOOKS
from tests.plugins.tripwire import ASK_HOOKS, tripwired
from tests.scheduler.engine.builders import APP, allocations, cluster, everything, pending, placed, plugin


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("hook", [*ASK_HOOKS, "post_bind"])
def test_an_interrupt_in_a_hook_comes_through_and_the_next_call_decides_the_same(hook, kind):
    undisturbed, _ = tripwired(None, None)
    scheduler, wire = tripwired(hook, kind())
    with pytest.raises(kind):
        scheduler.schedule()
    scheduler.audit()
    assert scheduler.schedule() == undisturbed.schedule()
    assert wire.reserved == {"before", "bad", "after"}


def test_an_interrupt_in_unreserve_leaves_no_booking_behind():
    scheduler, wire = tripwired("unreserve", KeyboardInterrupt())
    placed(scheduler)
    with pytest.raises(KeyboardInterrupt):
        scheduler.remove_app(APP)
    assert (wire.reserved, [each.kind for each in scheduler.schedule()]) == (set(), ["release"] * 3)


REPLIES = {
    **dict.fromkeys(("sign", "sign_node", "score", "domain", "order_ask", "order_app", "order_victim"), lambda *_: 0),
    "score_layout": lambda asks, nodes: 0,
    "score_batch": lambda ask, nodes: [0] * len(nodes),
    "score_domains": lambda ask, domains: dict.fromkeys(domains, 0),
}
NEEDS = {
    "sign": ["score"],
    "sign_node": ["sign", "score"],
    "pre_score": ["score"],
    "normalize_score": ["score"],
    "domain": ["filter_domain"],
    "filter_domain": ["domain"],
    "score_domains": ["domain"],
    "unreserve": ["reserve"],
}


def run_every_hook(hook, action):
    """Recovery, a gang, explanations, preemption and releases, in which each call of `hook` calls `action`.

    An interrupted `schedule()` is made again, and every call is followed by an audit. Returns the decisions.
    """

    def answer(name, first, second=None):
        arguments = (first,) if second is None else (first, second)
        if name == hook:
            action(scheduler, *arguments)
        return REPLIES.get(name, lambda *_: None)(*arguments)

    def member(name):
        if getattr(HOOKS[name], name).__code__.co_argcount == 2:
            return lambda first: answer(name, first)
        return lambda first, nodes: answer(name, first, nodes)

    policies = plugin(**{name: member(name) for name in (hook, *NEEDS.get(hook, ()))})
    scheduler = cluster(policies, nodes=0, config={"preemption": "priority"})
    for name in ("n1", "n2"):
        scheduler.add_node(name, {"cpu": 4}, {"rack": name}, devices=4)
    # Only a gang with a choice of domains has its layouts scored.
    has_choice = hook == "score_layout"
    for name in ("n3", "n4") if has_choice else ():
        scheduler.add_node(name, {"cpu": 4}, {"rack": name}, devices=4)
    scheduler.add_app("pair", "root.default", gang={"min_members": 2, "topology": "rack"} if has_choice else 2)
    steps = [
        partial(scheduler.ask_many, ["low", "lower"], app=APP, resources={"cpu": 2}, node="n1"),
        partial(scheduler.ask_many, ["one", "two"], app="pair", resources={"cpu": 2}, gpu=1, priority=2),
        partial(scheduler.ask, "empty", APP),
        partial(scheduler.ask, "too large", APP, {"cpu": 9}),
        partial(scheduler.ask, "high", APP, {"cpu": 2}, priority=1, allow_preempt_other=True),
        *(partial(look, "high") for look in (scheduler.why_pending, scheduler.scores, scheduler.verdicts)),
        scheduler.schedule,
        scheduler.confirm,
        scheduler.schedule,
        partial(scheduler.remove_app, "pair"),
        partial(scheduler.remove_node, "n1"),
        scheduler.schedule,
    ]
    decisions = []
    for step in steps:
        try:
            result = step()
        except KeyboardInterrupt:
            scheduler.audit()
            result = step() if step == scheduler.schedule else None
        scheduler.audit()
        decisions += result if step == scheduler.schedule else []
    return decisions


def calls_of(hook):
    calls = []
    decisions = run_every_hook(hook, lambda *_: calls.append(hook))
    assert calls
    return len(calls), decisions


@pytest.mark.parametrize("hook", sorted(HOOKS.keys() - {"setup"}))
def test_an_interrupt_in_any_call_of_any_hook_loses_nothing(hook):
    count, undisturbed = calls_of(hook)
    assert {each.kind for each in undisturbed} == {"allocation", "release"}
    for skipped in range(count):
        left = [KeyboardInterrupt(), *[None] * skipped]

        def interrupt(*_, left=left):
            if left and (error := left.pop()):
                raise error

        assert run_every_hook(hook, interrupt) == undisturbed, f"call {skipped + 1}"
        assert not left


def test_an_interrupt_in_setup_leaves_the_running_configuration(tmp_path):
    source = "from moorage import Plugin\nclass Slow(Plugin):\n    def setup(self, context): raise KeyboardInterrupt"
    (tmp_path / "slow.py").write_text(source)
    scheduler = cluster("least-allocated")
    scheduler.ask("waits", APP)
    before = everything(scheduler)
    with pytest.raises(KeyboardInterrupt):
        scheduler.reconfigure({"plugins": [str(tmp_path / "slow.py")], "queues": [{"name": "other"}]})
    assert everything(scheduler) == before
    assert list(placed(scheduler)) == ["waits"]


@pytest.mark.parametrize("hook", sorted(HOOKS.keys() - {"setup"}))
def test_a_second_thread_changes_nothing_from_any_hook(hook):
    errors = set()

    def intrude(scheduler, *_):
        for call in (partial(scheduler.remove_node, "n2"), partial(scheduler.advance, 1), scheduler.schedule):
            errors.add(type(other_thread.submit(call).exception()))

    with ThreadPoolExecutor(1) as other_thread:
        assert run_every_hook(hook, intrude) == calls_of(hook)[1]
    assert errors == {ReentryError}


def contents(view):
    if isinstance(view, Columns):
        return view.free["cpu"].tolist(), contents(view.nodes)
    if isinstance(view, Ask | Node | App | Device):
        fields = {name: getattr(view, name) for name in dir(view) if name[0] != "_"}
        return {name: contents(value) for name, value in fields.items() if not callable(value)}
    return [contents(each) for each in view] if isinstance(view, list | tuple) else repr(view)


# A plan's cycle is no view: it raises once the plan has returned.
@pytest.mark.parametrize("hook", sorted(HOOKS.keys() - {"setup", "plan"}))
def test_a_view_kept_past_its_hook_stays_as_it_was(hook):
    seen, kept = [], []
    run_every_hook(hook, lambda _, *views: seen.append(contents(views)))
    # These are first read when their asks and their node have gone.
    run_every_hook(hook, lambda _, *views: kept.append(views))
    assert contents(kept) == seen != []


def test_a_context_may_outlive_its_scheduler():
    kept = []
    scheduler = cluster(plugin(setup=kept.append, score=lambda ask, node: 0))
    scheduler.remove_node("n1")
    kept[0].invalidate("n1")
    scheduler.audit()
    del scheduler
    assert ([node.id for node in kept[0].nodes()], kept[0].approve("gone")) == (["n2"], False)


def is_busy(scheduler):
    try:
        scheduler.app(APP)
    except ReentryError:
        return True
    return False


def test_sigint_stops_a_long_run_in_rust_and_nothing_is_lost():
    asks = 100_000
    scheduler = cluster("least-allocated", nodes=5000, capacity={"cpu": 64}, full_scan=True)
    scheduler.ask_many(map(str, range(asks)), app=APP, resources={"cpu": 1})
    over = threading.Event()

    def interrupt_once_running():
        while not over.wait(0.05):
            if is_busy(scheduler):
                signal.raise_signal(signal.SIGINT)
                return

    # A test run in the background starts with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    watcher = threading.Thread(target=interrupt_once_running)
    watcher.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            scheduler.schedule()
    finally:
        over.set()
        watcher.join()
        signal.signal(signal.SIGINT, previous)
    scheduler.audit()
    made, left = allocations(scheduler.take_decisions()), pending(scheduler)
    assert left
    assert len(made) + len(left) == asks


@pytest.mark.parametrize("hook", ["filter", "bind"])
def test_a_second_thread_is_refused_while_a_call_runs_and_welcome_after(hook):
    with ThreadPoolExecutor(1) as other_thread:

        def intrude():
            errors.append(other_thread.submit(scheduler.ask, "intruder", APP).exception())
            errors.append(other_thread.submit(scheduler.nodes).exception())

        errors = []
        scheduler, _ = tripwired(hook, intrude)
        assert list(placed(scheduler)) == ["before", "bad", "after"]
        assert [type(error) for error in errors] == [ReentryError] * 2
        other_thread.submit(scheduler.ask, "guest", APP).result()
        assert list(other_thread.submit(placed, scheduler).result()) == ["guest"]
