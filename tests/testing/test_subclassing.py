"""The state machine as a user meets it, and proof that its checks can fail."""

import re
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.stateful import initialize, invariant, run_state_machine_as_test

from examples.prefer_ssd import PreferSsd
from moorage import Plugin, PluginError
from moorage.plugins import LeastAllocated
from moorage.testing import SchedulerMachine, Vocabulary, machine
from moorage.testing.oracle import invariants
from tests.testing import faulty, honest

MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "testing.md"


def run(cls, examples=50):
    budget = settings(cls.TestCase.settings, max_examples=examples, derandomize=True, database=None)
    run_state_machine_as_test(cls, settings=budget)


def test_plugins_may_be_instances_specs_and_functions():
    quota = honest.TeamQuota(cores=2)

    class Machine(SchedulerMachine):
        plugins = [quota, LeastAllocated({"cpu": 1}), "best-fit", lambda: honest.Caches()]
        vocabulary = Vocabulary(tags={"team": ["ml"]})

        @initialize()
        def add_a_large_node(self):
            self.has_started = True
            self.do("add_node", id="large", capacity={"cpu": 64})

        @invariant()
        def the_team_keeps_to_its_quota(self):
            assert self.has_started
            placed = {decision.key for decision in self.decisions if decision.kind == "allocation"}
            running = [ask for node in self.scheduler.nodes() for ask in node.allocations if ask.state == "running"]
            assert all(ask.resources["cpu"] <= 2 for ask in running if ask.key in placed and ask.tags)

    run(Machine, examples=5)
    assert quota.history == []


def test_a_failure_of_an_own_invariant_is_shrunk():
    class Machine(SchedulerMachine):
        @invariant()
        def nothing_is_placed(self):
            assert not any(decision.kind == "allocation" for decision in self.decisions)

    with pytest.raises(AssertionError) as failure:
        run(Machine)
    steps = "\n".join(failure.value.__notes__).partition("in fewer steps")[2]
    assert [line.split("(")[0].strip() for line in steps.splitlines() if "scheduler." in line] == [
        *("scheduler.add_node", "scheduler.add_app", "scheduler.ask", "scheduler.schedule")
    ]


@pytest.mark.parametrize(
    ("plugin", "error", "message"),
    [(faulty.NotStatic, AssertionError, "a full scan"), (faulty.NeedsAGpu, PluginError, "NeedsAGpu.score")],
)
def test_a_faulty_plugin_fails_it(plugin, error, message):
    with pytest.raises(error, match=message):
        run(type("Machine", (SchedulerMachine,), {"plugins": [plugin]}))


def test_evictions_that_never_stop_fail_it(monkeypatch):
    class EvictsAnyone(Plugin):
        def setup(self, context):
            self.context = context

        def post_filter(self, ask):
            return [
                it.key for node in self.context.nodes() for it in node.allocations if it.app and it.state == "running"
            ]

    class Machine(SchedulerMachine):
        plugins = [EvictsAnyone]

    monkeypatch.setattr(machine, "SETTLING_ROUNDS", 8)
    with pytest.raises(AssertionError, match="with no new work"):
        run(Machine)


def test_a_cycle_that_passes_the_bound_fails_it(monkeypatch):
    monkeypatch.setattr(invariants, "MAX_STEPS", 1)
    with pytest.raises(AssertionError, match="the cycle has not ended"):
        run(type("Machine", (SchedulerMachine,), {}))


def test_the_manuals_example_passes_and_can_fail():
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [code] = [block for block in blocks if "class Machine(" in block]
    exec(code, names := {"PreferSsd": PreferSsd})
    run(names["Machine"], examples=5)
    with pytest.raises(AssertionError):
        run(type("Machine", (names["Machine"],), {"plugins": []}))


@pytest.mark.parametrize("name", ["nvidia.com/gpu", "gpu"])
@pytest.mark.parametrize("place", ["max", "limit", "guaranteed"])
def test_the_model_counts_devices_in_a_quota_of_gpus(name, place):
    quota = {"limits": [{"users": ["*"], "maxresources": {name: 1}}]}
    quota = quota if place == "limit" else {"resources": {place: {name: 1}}}

    class Machine(SchedulerMachine):
        config = {"queues": [{"name": "a", **quota}, {"name": "b"}], "reservations": "none", "preemption": "none"}

        @initialize()
        def two_queues_compete(self):
            self.do("add_node", id="large", capacity={}, devices=4)
            for app in "ab":
                self.do("add_app", id=app, queue=f"root.{app}")
                for number in range(3):
                    self.do("ask", key=f"{app}{number}", app=app, gpu=1)
            self.do("schedule")

    run(Machine, examples=1)
