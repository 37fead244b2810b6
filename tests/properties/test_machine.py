"""The engine against the model and a full scan. MOORAGE_EXAMPLES=2000 makes a long, unseeded hunt of it."""

import os

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from moorage import Plugin
from moorage.plugins import BalancedAllocation, LeastAllocated
from moorage.testing import SchedulerMachine, Vocabulary, make_ask
from moorage.testing.strategies import configs
from tests.properties import policies, twins

HUNT = int(os.environ.get("MOORAGE_EXAMPLES", "0"))
# The switches under which the model makes every decision itself.
PLAIN = {"reservations": "none", "preemption": "none"}
CROWDED = Vocabulary(
    capacity={"cpu": [4, 8, 6, 2]},
    requests={"cpu": [1, 2, 2, 4, 3]},
    devices=[None, 2],
    gpus=[None, None, None, None, None, 0.5, 1],
)


class Predicted(SchedulerMachine):
    config = configs(**PLAIN, cluster_quota=st.booleans(), idle_timeout=st.sampled_from(["never", 30]))
    gangs = False

    def do(self, step, **fields):
        decisions = super().do(step, **fields)
        assert self.predicting
        return decisions


class Queues(Predicted):
    vocabulary = CROWDED


class BuiltIns(Predicted):
    plugins = [LeastAllocated({"cpu": 2, "memory": 1}), "most-allocated", BalancedAllocation, "best-fit"]


class Devices(Predicted):
    config = PLAIN
    plugins = ["fgd", policies.LastDevices]
    workload = [make_ask(gpu=gpu) for gpu in (0.5, 0.5, 1, 2)]
    vocabulary = Vocabulary(gpus=[gpu for gpu in Vocabulary().gpus if gpu], requests={"cpu": [None, 1]})


class Signed(Predicted):
    config = PLAIN
    plugins = [
        policies.SameZone,
        policies.AvoidOwnKind,
        policies.NeedsCompany,
        policies.LargeNodes,
        policies.FreeMemory,
    ]


class TinyCache(Signed):
    plugins = [*Signed.plugins, "best-fit"]
    cache_cells = 12


class Normalising(Predicted):
    plugins = [policies.Roomiest, policies.SameZone, policies.AboveTheMean, "most-allocated"]


class Unsigned(Predicted):
    plugins = [policies.SameZone, policies.EvenZones, policies.AvoidOwnKind, policies.Jitter, policies.LastDevices]


class AcrossNodes(Predicted):
    plugins = [policies.SpreadOverZones, policies.FewestNeighbours, policies.MostCores, policies.SameZone]


class Reserving(Predicted):
    plugins = [policies.Licences, policies.FewPerNode, policies.RefusesLate]


class Ordering(Predicted):
    plugins = [policies.SmallFirst]
    vocabulary = CROWDED


class Raising(Predicted):
    plugins = [policies.FewPerNode, policies.Raises, policies.RefusesLate]
    tolerate_faults = True


class Reentering(Predicted):
    tolerate_faults = True

    def __init__(self):
        super().__init__()
        self.plugins = [lambda: Reenters(self), policies.LargeNodes]


class Reenters(Plugin):
    """Looks at the scheduler that asks it, and for some asks tries to change it."""

    def __init__(self, machine):
        self.machine = machine

    def setup(self, context):
        self.context = context

    def filter(self, ask, node):
        assert node.id in [each.id for each in self.context.nodes()]
        if ask.priority == 10:
            if self.context._engine is not self.machine.scheduler._engine:
                raise RuntimeError("only the scheduler under test can be entered again")
            self.machine.scheduler.remove_node(node.id)


class Defaults(SchedulerMachine):
    config = configs()
    plugins = ["best-fit", policies.SameZone]


class Reclaiming(SchedulerMachine):
    config = configs(shares=st.sampled_from(["guarantee", "weighted"]))
    plugins = [policies.SmallFirst]
    vocabulary = CROWDED


class ReclaimingWithPlugins(Reclaiming):
    plugins = [policies.AvoidOwnKind, policies.NeedsCompany, policies.SpreadOverZones, policies.Roomiest]


class ReclaimingWithState(Reclaiming):
    plugins = [policies.Licences, policies.EvenZones, policies.RefusesLate]


class ByPriority(Reclaiming):
    config = configs(preemption="priority", reservations="none")


class Contending(SchedulerMachine):
    """Small asks of one size, so that a preemptor has alike victims to choose from."""

    config = {"queues": [{"name": "a", "properties": {"preemption.within": "enabled", "preemption.delay": "0s"}}]}
    vocabulary = Vocabulary(capacity={"cpu": [4, 8]}, requests={"cpu": [1]}, devices=[None], gpus=[None])
    gangs = False


class YuniKorn(SchedulerMachine):
    config = configs(dialect="yunikorn")
    vocabulary = CROWDED


class YuniKornWithPlugins(YuniKorn):
    plugins = [policies.SameZone, policies.AvoidOwnKind, policies.NeedsCompany, policies.SmallFirst, "fgd"]


class YuniKornWithState(YuniKorn):
    plugins = [policies.Licences, policies.EvenZones, policies.RefusesLate]


class YuniKornWithFaults(YuniKorn):
    plugins = Raising.plugins
    tolerate_faults = True


class Preempting(SchedulerMachine):
    config = {
        "dialect": "yunikorn",
        "queues": [
            {"name": "a"},
            {"name": "b", "resources": {"guaranteed": {"cpu": 8}}, "properties": {"preemption.delay": "1s"}},
            {"name": "c", "resources": {"guaranteed": {"cpu": 4}, "max": {"cpu": 8}}},
        ],
    }
    plugins = [policies.SmallFirst]
    vocabulary = CROWDED


class EverySwitch(SchedulerMachine):
    config = configs(**{name: st.sampled_from(values) for name, values in twins.SWITCHES.items()})
    plugins = [policies.SameZone]
    vocabulary = twins.VOCABULARY


MACHINES = [
    *(Queues, BuiltIns, Devices, Signed, TinyCache, Normalising, Unsigned, Reserving, Ordering, Raising, Reentering),
    *(AcrossNodes, Defaults, Reclaiming, ReclaimingWithPlugins, ReclaimingWithState, ByPriority, Contending),
    *(YuniKorn, YuniKornWithPlugins, YuniKornWithState, YuniKornWithFaults, Preempting, EverySwitch),
]


@pytest.mark.parametrize("machine", MACHINES)
def test_the_engine_keeps_every_invariant(machine):
    budget = settings(machine.TestCase.settings, max_examples=HUNT or 6, derandomize=not HUNT, database=None)
    run_state_machine_as_test(machine, settings=budget)
