"""Ctrl-C and second threads."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage import ReentryError
from tests.engine.builders import APP, allocations, cluster, pending, placed, plugin
from tests.plugins.tripwire import ASK_HOOKS, tripwired


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("hook", [*ASK_HOOKS, "post_bind"])
def test_an_interrupt_in_a_hook_comes_through_and_the_next_call_decides_the_same(hook, kind):
    undisturbed, _ = tripwired(None, None)
    scheduler, wire = tripwired(hook, kind())
    with pytest.raises(kind):
        scheduler.schedule()
    scheduler.audit()
    assert scheduler.schedule() == undisturbed.schedule()
    assert wire.booked == {"before", "bad", "after"}


def test_an_interrupt_in_unreserve_leaves_no_booking_behind():
    scheduler, wire = tripwired("unreserve", KeyboardInterrupt())
    placed(scheduler)
    with pytest.raises(KeyboardInterrupt):
        scheduler.remove_app(APP)
    assert (wire.booked, [each.kind for each in scheduler.schedule()]) == (set(), ["release"] * 3)


@pytest.mark.parametrize(
    ("hook", "reply", "others"),
    [
        ("order_app", 0, {}),
        ("sign_node", 0, {"sign": lambda ask: 0, "score": lambda ask, node: 0}),
        ("score_batch", [0], {}),
        ("domain", 0, {"filter_domain": lambda ask, domain: None}),
        ("filter_domain", None, {"domain": lambda ask, node: 0}),
        ("score_domains", {0: 0}, {"domain": lambda ask, node: 0}),
        ("order_victim", 0, {}),
        ("post_filter", None, {}),
    ],
)
def test_an_interrupt_in_the_other_hooks_of_a_run_that_preempts(hook, reply, others):
    def decisions(interrupts):
        def once(*arguments):
            if interrupts:
                raise interrupts.pop()
            return reply

        scheduler = cluster(plugin(**others, **{hook: once}), nodes=1, config={"preemption": "priority"})
        scheduler.ask_many(["low", "lower"], app=APP, resources={"cpu": 2}, node="n1")
        scheduler.ask("empty", APP)
        scheduler.ask("too large", APP, {"cpu": 9})
        scheduler.ask("high", APP, {"cpu": 2}, priority=1, allow_preempt_other=True)
        if interrupts:
            with pytest.raises(KeyboardInterrupt):
                scheduler.schedule()
            scheduler.audit()
        return scheduler.schedule()

    assert decisions([KeyboardInterrupt()]) == decisions([]) != []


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
