"""What a resource manager hears, and what it may do about it."""

import pytest

from moorage import CallbackError, DuplicateError, InputError, PluginError, ReentryError, ResourceManager, Scheduler
from tests.scheduler.manager.helpers import ONE, STOPPED, Recorder, cluster, decide


def test_an_applications_whole_life():
    heard = []

    class Listener(ResourceManager):
        def on_node_accepted(self, node):
            heard.append(node)

        def on_app_accepted(self, app, queue):
            heard.append(f"{app} in {queue}")

        def on_app_state(self, app, state):
            heard.append(state)

        def on_allocation(self, decision):
            heard.append(f"{decision.key} is {self.scheduler.find(decision.key).state}")

        def on_release(self, decision):
            heard.append(decision.termination)

    scheduler = cluster(manager=Listener())
    scheduler.ask("k", "a", ONE)
    scheduler.schedule()
    scheduler.release("a", "k")
    scheduler.advance(30)
    assert heard == ["n1", "a in root.a", "Accepted", "k is running", "Running", STOPPED, "Completing", "Completed"]


def test_rejections_come_at_once_with_a_reason():
    scheduler = cluster(manager=(manager := Recorder()))
    scheduler.add_app("a", "root.a")
    scheduler.ask("k", "nobody", ONE)
    with pytest.raises(DuplicateError) as caught:
        scheduler.add_nodes({"id": name, "capacity": ONE} for name in ("n2", "n1"))
    assert manager.calls == [
        ("app rejected", "a", "application 'a' already exists"),
        ("ask rejected", "k", "application 'nobody' is unknown or has ended"),
        ("node rejected", "n2", str(caught.value)),
        ("node rejected", "n1", str(caught.value)),
    ]
    assert [node.id for node in scheduler.nodes()] == ["n1"]


@pytest.mark.parametrize("nodes", [None, "n2", {"id": "n2"}, [{"capacity": ONE}]])
def test_what_is_no_node_is_only_an_error(nodes):
    scheduler = cluster(manager=(manager := Recorder()))
    with pytest.raises(InputError):
        scheduler.add_nodes(nodes)
    assert manager.calls == []


def test_a_callback_that_calls_back_in_keeps_the_order_and_takes_no_decision_away():
    class Finisher(Recorder):
        def on_allocation(self, decision):
            self.scheduler.release(decision.app, decision.key)
            assert self.scheduler.schedule() == []
            super().on_allocation(decision)

    scheduler = cluster(cpus=[2], manager=(manager := Finisher()))
    scheduler.ask_many(["k1", "k2", "k3"], app="a", resources=ONE)
    expected = [("k1", "n1"), ("k2", "n1"), ("k1", STOPPED), ("k3", "n1"), ("k2", STOPPED), ("k3", STOPPED)]
    assert decide(scheduler) == expected
    assert [call[1:] for call in manager.calls] == expected


def test_a_long_chain_of_callbacks_does_not_recurse():
    class Relay(ResourceManager):
        def on_allocation(self, decision):
            self.scheduler.release("a", decision.key)
            self.scheduler.schedule()

    scheduler = cluster(cpus=[1], manager=Relay())
    scheduler.ask_many(map(str, range(3000)), app="a", resources=ONE)
    assert len(decide(scheduler)) == 6000


@pytest.mark.parametrize(("failing", "cause"), [({"k1"}, OSError), ({"k1", "k2"}, ExceptionGroup)])
def test_a_callback_that_raises_loses_no_decision(failing, cause):
    class Flaky(Recorder):
        def on_allocation(self, decision):
            super().on_allocation(decision)
            if decision.key in failing:
                raise OSError("disk full")

    scheduler = cluster(manager=(manager := Flaky()))
    scheduler.ask_many(["k1", "k2", "k3"], app="a", resources=ONE)
    with pytest.raises(CallbackError, match="OSError: disk full") as caught:
        scheduler.schedule()
    assert type(caught.value.__cause__) is cause
    assert decide(scheduler) == [("k1", "n1"), ("k2", "n1"), ("k3", "n1")]
    assert [key for _, key, _ in manager.calls] == ["k1", "k2", "k3"]


def test_callbacks_go_on_after_an_interrupt():
    class Interrupted(Recorder):
        def on_allocation(self, decision):
            super().on_allocation(decision)
            if decision.key == "k1":
                raise KeyboardInterrupt

    scheduler = cluster(manager=(manager := Interrupted()))
    scheduler.ask_many(["k1", "k2"], app="a", resources=ONE)
    with pytest.raises(KeyboardInterrupt):
        scheduler.schedule()
    assert decide(scheduler) == [call[1:] for call in manager.calls] == [("k1", "n1"), ("k2", "n1")]


def test_a_callback_that_raises_does_not_hide_that_a_node_was_rejected():
    class Broken(ResourceManager):
        def on_node_rejected(self, node, reason):
            raise OSError("disk full")

    with pytest.raises(DuplicateError) as caught:
        cluster(manager=Broken()).add_node("n1", ONE)
    assert "disk full" in caught.value.__notes__[0]


def test_a_refused_allocation_is_undone_and_tried_again_ever_later():
    class Refuser(Recorder):
        def on_allocation(self, decision):
            if decision.key == "bad":
                assert self.scheduler.refuse("bad", "no such image")

    scheduler = cluster(cpus=[2], manager=Refuser())
    scheduler.ask("bad", "a", {"cpu": 2})
    for pause in (1, 2, 4):
        assert decide(scheduler) == [("bad", "n1")]
        assert (scheduler.find("bad").state, scheduler.queue("root").allocated) == ("pending", {})
        assert decide(scheduler) == []
        assert scheduler.next_deadline == scheduler.now + pause
        scheduler.advance(pause)
    assert scheduler.refusals("bad") == {"no such image": 3}
    assert not scheduler.refuse("bad")
    scheduler.schedule()
    scheduler.ask("good", "a", {"cpu": 2})
    assert decide(scheduler) == [("good", "n1")]


class Gate(Recorder):
    """Refuses the nodes that are in `closed`."""

    def __init__(self, *closed):
        super().__init__()
        self.closed = set(closed)

    def predicate(self, ask, node):
        return f"{node.id} has no volume" if node.id in self.closed else None


def test_the_predicate_sends_an_ask_to_the_next_best_node():
    scheduler = cluster(cpus=[4, 4, 4], manager=Gate("n1"))
    scheduler.ask("k", "a", ONE)
    assert decide(scheduler) == [("k", "n2")]


def test_refusals_are_counted_and_each_new_reason_is_one_event():
    scheduler = cluster(cpus=[4, 4], manager=(gate := Gate("n1", "n2")))
    scheduler.ask("k", "a", ONE)
    assert decide(scheduler) == decide(scheduler) == []
    gate.closed.remove("n1")
    assert decide(scheduler) == [("k", "n1")]
    assert scheduler.refusals("k") == {"n1 has no volume": 2, "n2 has no volume": 2}
    refused = [(each.key, each.node, each.detail) for each in gate.events if each.kind == "ask_refused"]
    assert refused == [("k", "n1", "n1 has no volume"), ("k", "n2", "n2 has no volume")]


def test_the_predicate_may_look_but_not_change():
    class Meddler(ResourceManager):
        def predicate(self, ask, node):
            self.scheduler.remove_app(self.scheduler.app(ask.app).id)

    scheduler = cluster(manager=Meddler())
    scheduler.ask("k", "a", ONE)
    with pytest.raises(PluginError, match="predicate") as caught:
        scheduler.schedule()
    assert isinstance(caught.value.__cause__, ReentryError)
    assert scheduler.find("k").state == "pending"


def test_a_callback_that_would_never_run_is_refused():
    class Misspelt(ResourceManager):
        def on_allocate(self, decision): ...

    class Awaited(ResourceManager):
        async def on_release(self, decision): ...

    with pytest.raises(InputError, match="did you mean 'on_allocation'"):
        Scheduler(manager=Misspelt())
    with pytest.raises(InputError, match="on_release is async"):
        Scheduler(manager=Awaited())
    with pytest.raises(InputError, match="an instance"):
        Scheduler(manager=Recorder)


def test_a_manager_may_have_handlers_of_its_own():
    class Busy(Recorder):
        def on_exit(self): ...

        def on_released(self): ...

    scheduler = cluster(manager=(manager := Busy()))
    scheduler.ask("k", "a", ONE)
    scheduler.schedule()
    assert manager.calls == [("allocation", "k", "n1")]


def test_a_failed_application_is_reported_and_its_allocations_are_not():
    scheduler = cluster(manager=(manager := Recorder()))
    scheduler.ask("k", "a", ONE, node="n1")
    scheduler.fail_app("a")
    assert [each.detail for each in manager.events if each.kind == "app_state"][-2:] == ["Failing", "Failed"]
    assert (manager.calls, scheduler.node("n1").allocations) == ([], ())
