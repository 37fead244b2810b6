"""What `consolidate` moves and what it leaves alone."""

import pytest

from moorage import Gpu, InputError, Plugin, PluginError, Resources, Scheduler
from moorage.plugins import Consolidate
from moorage.sim import Job, simulate
from tests.plan.builders import queue


class Gpus:
    """Nodes n0, n1 and so on, of 8 GPUs each, which run the jobs given by name and size."""

    def __init__(self, *nodes, config=None, plugins=("consolidate",), **options):
        self.scheduler = Scheduler(config, plugins)
        for number, jobs in enumerate(nodes):
            self.scheduler.add_node(f"n{number}", {"cpu": 64}, {"rack": f"r{number // 2}"}, devices=8)
            for name, gpus in jobs.items():
                self.ask(name, gpus, node=f"n{number}", **options.get(name, {}))

    def ask(self, name, gpus, members=1, gang=None, **options):
        if name not in [app.id for app in self.scheduler.apps()]:
            self.scheduler.add_app(name, "root.default", gang=gang or (members if members > 1 else None))
        keys = [name] if members == 1 else [f"{name}/{number}" for number in range(members)]
        self.scheduler.ask_many(keys, app=name, resources={"cpu": 1}, gpu=gpus, **options)
        self.scheduler.take_decisions()
        return self

    def decide(self):
        """The node of each allocation, and None for each release."""
        decisions = self.scheduler.schedule()
        self.scheduler.audit()
        return {each.key: each.node if each.kind == "allocation" else None for each in decisions}


def test_the_smallest_job_moves_to_the_tightest_room_and_returns_there():
    cluster = Gpus({"two": 2}, {"one": 1}, {"seven": 7}, {"four": 4}).ask("large", 8)
    assert cluster.decide() == {"one": None}
    cluster.scheduler.confirm()
    assert cluster.decide() == {"large": "n1"}
    assert cluster.ask("rival", 1).ask("one", 1).decide()["one"] == "n2"


def test_of_equal_jobs_the_one_that_has_run_least_moves():
    cluster = Gpus({"old": 2}, {}, {"six": 6})
    cluster.scheduler.advance(100)
    cluster.ask("new", 2, node="n1").scheduler.advance(10)
    assert cluster.ask("large", 8).decide() == {"new": None}


@pytest.mark.parametrize("nodes", [({"a": 1}, {}), ({"a": 5}, {"b": 5}, {"c": 5}), ({"a": 5}, {"b": 4})])
def test_nothing_moves_for_a_job_that_fits_or_cannot_be_helped(nodes):
    assert None not in Gpus(*nodes).ask("large", 8).decide().values()


@pytest.mark.parametrize("options", [{"allow_preempt_self": False}, {"budgets": ["spent"]}, {"required_node": "n0"}])
def test_work_that_must_stay_is_passed_over_for_the_next_cheapest(options):
    cluster = Gpus({"one": 1}, {"two": 2}, one=options)
    cluster.scheduler.set_budget("spent", 0)
    assert cluster.ask("large", 8).decide() == {"two": None}


def test_a_budget_bounds_the_moves_together():
    cluster = Gpus({"a": 1, "b": 1}, {"three": 3}, a={"budgets": ["one"]}, b={"budgets": ["one"]})
    cluster.scheduler.set_budget("one", 1)
    assert cluster.ask("large", 8).decide() == {"three": None}


@pytest.mark.parametrize(
    "options",
    [{"config": queue(properties={"preemption.minruntime": "100s"})}, {"plugins": [Consolidate(after=100)]}],
)
def test_it_wakes_by_itself_once_it_may_move(options):
    cluster = Gpus({"one": 1}, {"two": 2}, **options).ask("large", 8)
    assert cluster.decide() == {}
    while cluster.scheduler.now < 100:
        cluster.scheduler.advance(cluster.scheduler.next_deadline - cluster.scheduler.now)
        assert cluster.decide() == ({"one": None} if cluster.scheduler.now == 100 else {})


def test_nothing_moves_for_a_job_that_its_quota_would_stop():
    config = queue(resources={"max": {"moorage/gpu": 10}})
    assert Gpus({"one": 1}, {"two": 2}, config=config).ask("large", 8).decide() == {}


def test_a_job_that_comes_first_and_fits_keeps_its_room():
    cluster = Gpus({"one": 1}, {"seven": 7}).ask("large", 8).ask("urgent", 7, priority=1)
    assert (cluster.decide(), cluster.decide()) == ({"urgent": "n0"}, {})


def test_the_second_of_two_large_jobs_is_helped_once_the_first_has_started():
    cluster = Gpus({"one": 1}, {"seven": 7}, {}).ask("first", 8).ask("second", 8)
    assert cluster.decide() == {"first": "n2"}
    assert cluster.scheduler.next_deadline < 0.001
    assert cluster.decide() == {"one": None}


@pytest.mark.parametrize(("may", "moved"), [(True, "one"), (False, "two")])
def test_higher_priorities_can_be_left_alone(may, moved):
    cluster = Gpus({"one": 1}, {"two": 2}, plugins=[Consolidate(move_higher_priority=may)], one={"priority": 1})
    assert cluster.ask("large", 8).decide() == {moved: None}


def test_no_job_is_moved_more_often_than_allowed():
    plugins = [Consolidate(moves_per_day=1)]
    cluster = Gpus({"one": 1}, {"two": 2}, plugins=plugins).ask("large", 8)
    assert cluster.decide() == {"one": None}
    cluster.scheduler.confirm(), cluster.decide(), cluster.scheduler.remove_app("large")
    cluster.scheduler.remove_app("two")
    assert cluster.ask("one", 1).ask("three", 3, node="n0").decide() == {"one": "n1"}
    assert cluster.ask("large", 8).decide() == {"three": None}


def test_a_gang_gets_several_nodes_of_one_rack():
    cluster = Gpus({"a": 1}, {"b": 5}, {"c": 2}, {"d": 2}, {"e": 4}, {"f": 1, "g": 5})
    cluster.ask("gang", 8, 2, {"min_members": 2, "topology": "rack"})
    assert cluster.decide() == {"c": None, "d": None}
    cluster.scheduler.confirm()
    assert sorted(cluster.decide().values()) == ["n2", "n3"]


def test_an_elastic_gang_is_moved_whole_and_not_shrunk():
    cluster = Gpus({}, {}, {"seven": 7})
    cluster.ask("elastic", 1, gang={"min_members": 1}, node="n0")
    cluster.scheduler.ask("second", "elastic", {"cpu": 1}, gpu=1, node="n1")
    assert cluster.ask("large", 8).decide() == {"elastic": None, "second": None}


def test_a_share_moves_to_another_device_of_its_own_node():
    scheduler = Scheduler(plugins=["consolidate"])
    scheduler.add_node("n", {"cpu": 8}, devices=2), scheduler.add_app("app")
    scheduler.ask("half", "app", gpu=0.5, node="n", devices=[0])
    scheduler.ask("quarter", "app", gpu=0.25, node="n", devices=[1])
    scheduler.ask("whole", "app", gpu=1), scheduler.take_decisions()
    assert [each.key for each in scheduler.schedule()] == ["quarter"]
    scheduler.confirm(), scheduler.ask("quarter", "app", gpu=0.25)
    started = {each.key: each.devices for each in scheduler.schedule() if each.kind == "allocation"}
    assert started == {"whole": (1,), "quarter": (0,)}


@pytest.mark.parametrize("resource", ["cpu", "gpu"])
def test_plain_resources_are_consolidated_too(resource):
    scheduler = Scheduler(plugins=["consolidate"])
    scheduler.add_app("app")
    for name, amount in (("three", 3), ("one", 1), ("two", 2)):
        scheduler.add_node(name, {resource: 4}), scheduler.ask(name, "app", {resource: amount}, node=name)
    scheduler.ask("large", "app", {resource: 4}), scheduler.take_decisions()
    assert [each.key for each in scheduler.schedule()] == ["one"]


@pytest.mark.parametrize("is_static", [True, False])
def test_filters_hold_for_the_job_and_for_what_moves(is_static):
    class Only(Plugin):
        static = is_static

        def sign(self, ask):
            return ask.key

        def filter(self, ask, node):
            return None if node.id in {"large": "n1 n2", "two": "n1"}.get(ask.key, node.id) else "not here"

    cluster = Gpus({"one": 1}, {"two": 2}, {"three": 3}, plugins=["consolidate", Only])
    assert cluster.ask("large", 8).decide() == {"three": None}


def test_a_filter_that_fails_for_a_moved_job_does_not_stop_the_usual_cycle():
    class Fails(Plugin):
        def filter(self, ask, node):
            assert ask.key != "one"

    cluster = Gpus({"one": 1}, {"two": 2}, plugins=["consolidate", Fails]).ask("large", 8)
    with pytest.raises(PluginError):
        cluster.decide()
    assert list(cluster.ask("small", 1).decide()) == ["small"]


def test_a_simulated_job_starts_at_the_cost_of_one_restart():
    rows = [Job(name, Resources({"cpu": 1}), Gpu(1), duration=100) for name in "ab"]
    rows.append(Job("large", Resources({"cpu": 1}), Gpu(8), arrival=10, duration=20))
    options = {"policy": "least-allocated", "on_evict": "resume", "restart_seconds": 5}
    jobs = simulate("2 x cpu=8,gpu=8", rows, plugins=["consolidate"], **options).jobs
    assert sorted((job.start, job.end, job.evictions) for job in jobs) == [(0, 100, 0), (0, 105, 1), (10, 30, 0)]


@pytest.mark.parametrize("arguments", [{"after": -1}, {"after": float("nan")}, {"moves_per_day": 0}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError, match="at least"):
        Consolidate(**arguments)
