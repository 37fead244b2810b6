"""A fork shares nothing that changes with its original, and decides as the original would."""

import copy
import threading

import pytest

from moorage import Plugin, PluginError, ReentryError, Wait
from tests.scheduler.engine.builders import (
    APP,
    ONE_CPU,
    Listener,
    allocations,
    cluster,
    everything,
    place,
    placed,
    plugin,
)


class RoundRobin(Plugin):
    """Its answers depend on what it has counted, and it keeps its context and views."""

    def setup(self, context):
        self.context, self.seen, self.times = context, [], []

    def score(self, ask, node):
        return 100 * (node.id == f"n{len(self.seen) % 2 + 1}")

    def reserve(self, ask, node):
        self.seen.append((ask, ask.tags, ask.data, node, node.attributes, node.devices))
        self.times.append(self.context.now)

    def unreserve(self, ask, node):
        self.seen.pop()


@pytest.mark.parametrize("fork", [lambda it: it.fork(), copy.copy, copy.deepcopy])
def test_changing_a_fork_leaves_the_original_as_it_was(fork):
    policy = RoundRobin()
    scheduler = cluster(policy)
    assert place(scheduler, "a", tags={"team": "x"}, data=threading.Lock()) == "n1"
    before, other = everything(scheduler), fork(scheduler)
    other.advance(5)
    assert place(other, "b") == "n2"
    other.release(APP, "a")
    other.remove_node("n1")
    assert (everything(scheduler), policy.times, len(policy.seen)) == (before, [0], 1)
    assert place(scheduler, "b") == "n2"


def test_a_forks_plugin_sees_the_fork():
    class Late(Plugin):
        def setup(self, context):
            self.context = context

        def filter(self, ask, node):
            return "too early" if self.context.now < 10 else None

    scheduler = cluster(Late)
    assert place(scheduler, "a") is None
    fork = scheduler.fork()
    fork.advance(10)
    assert (placed(fork), placed(scheduler)) == ({"a": "n1"}, {})


def test_data_is_shared():
    scheduler, data = cluster(), object()
    scheduler.ask("a", APP, ONE_CPU, data=data)
    assert scheduler.fork().find("a").data is data


def test_the_manager_hears_nothing_of_a_fork_but_its_predicate_holds():
    class Picky(Listener):
        def predicate(self, ask, node):
            return "not here" if node.id == "n1" else None

    scheduler = cluster(manager=(manager := Picky()))
    scheduler.ask("a", APP, ONE_CPU)
    scheduler.ask("lost", "unknown", ONE_CPU)
    heard = len(manager.events)
    decisions = scheduler.fork().schedule()
    assert (len(manager.events), manager.decisions) == (heard, [])
    assert [(each.kind, each.node) for each in decisions] == [("rejection", None), ("allocation", "n2")]
    assert scheduler.schedule() == decisions


def test_a_wait_for_a_permit_ends_separately_in_each():
    class Gate(Plugin):
        def setup(self, context):
            self.context = context

        def permit(self, ask, node):
            return Wait(30)

    scheduler = cluster(gate := Gate())
    assert place(scheduler, "a") is None
    fork = scheduler.fork()
    assert gate.context.approve("a")
    assert (placed(scheduler), placed(fork)) == ({"a": "n1"}, {})
    fork.advance(30)
    assert fork.refusals("a") == {"Gate gave no permit in time": 1}


def test_a_paused_cycle_goes_on_in_both():
    scheduler = cluster("best-fit", capacity={"cpu": 50})
    scheduler.ask_many([f"k{number}" for number in range(80)], app=APP, resources=ONE_CPU)
    first = scheduler.schedule(steps=20)
    fork = scheduler.fork()
    assert fork.paused_after == 20
    assert (rest := fork.schedule()) == scheduler.schedule()
    assert len(allocations(first + rest)) == 80


def test_a_plugin_that_cannot_be_copied_is_named():
    policy = RoundRobin()
    policy.lock = threading.Lock()
    scheduler = cluster(policy)
    with pytest.raises(PluginError, match="lock") as caught:
        scheduler.fork()
    assert caught.value.plugin == "RoundRobin"
    assert place(scheduler, "a") == "n1"


@pytest.mark.parametrize("hook", ["pre_filter", "plan"])
def test_a_hook_cannot_fork(hook):
    scheduler = cluster(plugin(**{hook: lambda _: scheduler.fork()}))
    with pytest.raises(PluginError) as caught:
        place(scheduler, "a")
    assert isinstance(caught.value.__cause__, ReentryError)
