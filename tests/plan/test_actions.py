"""Starting, evicting, moving and resizing, and what the engine refuses."""

import pickle

import pytest

from tests.plan.builders import Cluster, keys, queue
from tests.scheduler.engine.builders import everything, plugin

NOT_N1 = plugin(filter=lambda ask, node: "not here" if node.id == "n1" else None)
USER_MAX = queue(limits=[{"limit": "each", "users": ["*"], "maxresources": {"cpu": 5}}])


def causes(*results):
    return [True if result else result.cause for result in results]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [("n3", "33"), (["n3", "n2"], "32"), (["n2", "n3", "n3"], "23"), ({"gang/1": "n1", "gang/0": "n3"}, "31")],
)
def test_a_plan_may_choose_the_nodes(nodes, expected):
    cluster = Cluster(nodes=3)
    cluster.job("gang", 2, members=2)
    assert cluster.plan(lambda cycle, jobs: cycle.start(jobs["gang"], nodes)) is True
    assert cluster.decisions == [("allocation", f"gang/{index}", f"n{it}") for index, it in enumerate(expected)]


def test_chosen_nodes_must_still_be_open_have_room_and_pass_the_filters():
    cluster = Cluster(NOT_N1, nodes=4)
    cluster.scheduler.drain_node("n2")
    cluster.job("full", node="n3"), cluster.job("a", 1)
    results = cluster.plan(
        lambda cycle, jobs: [cycle.start(jobs["a"], it) for it in ([], "n1", "n2", "n3", cycle.nodes())]
    )
    assert (causes(*results), cluster.decisions) == (["nodes"] * 4 + [True], [("allocation", "a", "n4")])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (queue(resources={"max": {"cpu": 5}}), "quota"),
        (USER_MAX, "quota"),
        (queue(maxapplications=1), "max_applications"),
    ],
)
def test_starts_in_one_plan_add_up_against_quotas(config, cause):
    cluster = Cluster(nodes=3, config=config)
    cluster.job("a"), cluster.job("b")

    def script(cycle, jobs):
        a, b = jobs.values()
        results = causes(cycle.start(a), cycle.start(b))
        assert [it.kind for it in cycle.why_pending(b)] in (["queue"], ["limit"])
        return results + causes(cycle.evict(a), cycle.start(b), cycle.start(a))

    assert cluster.plan(script) == [True, cause, True, True, cause]
    assert cluster.decisions == [("allocation", "b", "n1")]


def test_a_gang_starts_whole_and_within_its_domain_or_not_at_all():
    cluster = Cluster(nodes=0)
    for name, rack in [("n1", "a"), ("n2", "b"), ("n3", "b")]:
        cluster.scheduler.add_node(name, {"cpu": 4}, {"rack": rack})
    cluster.job("gang", members=2, gang={"min_members": 2, "topology": "rack"})
    targets = ("n2", ["n1", "n2"], {"gang/0": "n2"}, None)
    results = cluster.plan(lambda cycle, jobs: [cycle.start(jobs["gang"], it) for it in targets])
    assert causes(*results) == ["nodes", "nodes", "missing_members", True]
    assert [node for _, _, node in cluster.decisions] == ["n2", "n3"]


def test_a_refusal_is_false_and_says_why():
    cluster = Cluster(plugin(reserve=lambda ask, node: "no licence"))
    cluster.job("a"), cluster.job("b", 1, node="n1"), cluster.job("c", 1)
    results = cluster.plan(
        lambda cycle, jobs: [cycle.start(jobs[it]) for it in "abc"] + [cycle.evict(jobs["a"]), cycle.move(jobs["a"])]
    )
    assert causes(*results) == ["nodes", "not_pending", "refused", "not_running", "not_running"]
    refusal = pickle.loads(pickle.dumps(results[2]))
    assert (bool(refusal), refusal.detail, str(refusal)) == (False, "no licence", "a node was refused: no licence")
    assert [(it.cause, it.detail) for it in cluster.scheduler.why_pending("c")] == [("refused", "no licence")]


@pytest.mark.parametrize("action", ["evict", "move"])
@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        (None, {"allow_preempt_self": False}, "protected"),
        (None, {"budgets": ["web"]}, "budget"),
        (queue(properties={"preemption.policy": "disabled"}), {}, "preemption_disabled"),
        (queue(properties={"preemption.minruntime": "1m"}), {}, "min_runtime"),
    ],
)
def test_protected_work_stays_whole(action, config, options, cause):
    cluster = Cluster(nodes=2, config=config)
    cluster.scheduler.set_budget("web", 1)
    cluster.job("gang", 1, members=2, node="n1", **options)
    refusal = cluster.plan(lambda cycle, jobs: getattr(cycle, action)(jobs["gang"]))
    assert (refusal.cause, refusal.until, cluster.decisions) == (cause, 60 if cause == "min_runtime" else None, [])


def test_another_schedulers_work_is_no_job():
    cluster = Cluster()
    cluster.scheduler.occupy("foreign", "n1", {"cpu": 4})
    cluster.job("a")
    assert cluster.plan(lambda cycle, jobs: (list(jobs), cycle.start(jobs["a"]).cause)) == (["a"], "nodes")


def promised(**options):
    """`new` waits for the room of `old`, and `other` just waits."""
    cluster = Cluster(**options)
    cluster.job("old", node="n1"), cluster.job("new"), cluster.job("other")
    assert cluster.plan(lambda cycle, jobs: cycle.evict(jobs["old"]) and cycle.start(jobs["new"], "n1"))
    assert cluster.decisions == [("release", "old", "n1")]
    return cluster


@pytest.mark.parametrize("config", [None, queue(resources={"max": {"cpu": 4}}), {"reservations": "none"}])
def test_a_start_on_vacated_room_waits_for_the_confirmation(config):
    cluster = promised(config=config)

    def look(cycle, jobs):
        return [(it.key, it.nodes, it.started) for it in cycle.running()], bool(cycle.start(jobs["other"]))

    assert (cluster.plan(look), cluster.decisions) == (([("new", ("n1",), None)], False), [])
    assert [it.cause for it in cluster.scheduler.why_pending("new")] == ["releasing"]
    cluster.scheduler.advance(7), cluster.scheduler.confirm()
    assert (cluster.plan(look), cluster.decisions) == (([("new", ("n1",), 7)], False), [("allocation", "new", "n1")])


def test_a_promise_can_be_given_to_another_job():
    cluster = promised()
    assert cluster.plan(lambda cycle, jobs: cycle.evict(jobs["new"]) and cycle.start(jobs["other"]))
    cluster.scheduler.confirm()
    assert cluster.decisions + cluster.schedule() == [("allocation", "other", "n1")]


@pytest.mark.parametrize("change", [lambda it: it.drain_node("n1"), lambda it: it.update_node("n1", {"cpu": 3})])
def test_a_promise_that_cannot_be_kept_goes_back_to_the_plan(change):
    cluster = promised()
    change(cluster.scheduler), cluster.scheduler.add_node("n2", {"cpu": 4})
    cluster.start("new")
    assert cluster.decisions == [("allocation", "new", "n2")]


def test_a_trial_is_undone_unless_it_and_those_around_it_are_committed():
    cluster = Cluster(nodes=2)
    cluster.job("old", node="n1"), cluster.job("a"), cluster.job("b")
    before = everything(cluster.scheduler)

    def script(cycle, jobs, commit_outer=False):
        with cycle.trial() as outer:
            with cycle.trial() as inner:
                assert cycle.start(jobs["a"])
                cycle.wake_at(5)
                inner.commit()
            with cycle.trial():
                assert cycle.evict(jobs["old"])
                assert cycle.start(jobs["b"])
            if commit_outer:
                outer.commit()

    cluster.plan(script)
    assert (cluster.decisions, everything(cluster.scheduler), cluster.scheduler.next_deadline) == ([], before, None)
    cluster.plan(lambda cycle, jobs: script(cycle, jobs, commit_outer=True))
    assert (cluster.decisions, cluster.scheduler.next_deadline) == ([("allocation", "a", "n2")], 5)


@pytest.mark.parametrize("nodes", [None, "n1"])
def test_evicting_a_job_and_starting_it_again_changes_nothing_even_on_an_overdrawn_node(nodes):
    cluster = Cluster(config=queue(resources={"max": {"cpu": 1}}))
    cluster.scheduler.set_budget("web", 1)
    cluster.job("a", 9, node="n1", budgets=["web"])
    for _ in range(2):
        assert cluster.plan(lambda cycle, jobs: cycle.evict(jobs["a"]) and cycle.start(jobs["a"], nodes))
        assert cluster.decisions == []


def test_an_evicted_job_whose_room_is_promised_is_moved_if_it_can_be():
    cluster = Cluster(nodes=2)
    cluster.job("a", node="n1"), cluster.job("b"), cluster.job("c")

    def script(cycle, jobs):
        a, b, c = jobs.values()
        cycle.evict(a), cycle.start(b, "n1")
        with cycle.trial():
            assert causes(cycle.start(c), cycle.start(a)) == [True, "nodes"]
        return causes(cycle.start(a), cycle.start(c))

    assert cluster.plan(script) == [True, "nodes"]
    cluster.scheduler.confirm(), cluster.job("a")
    assert cluster.schedule() == [("allocation", "b", "n1"), ("allocation", "a", "n2")]


def test_a_promise_takes_other_devices_so_that_an_evicted_job_can_stay():
    cluster = Cluster(devices=2)
    cluster.job("a", 1, gpu=1, node="n1", devices=[0]), cluster.job("b", 1, gpu=1, node="n1", devices=[1])
    cluster.job("new", 1, gpu=1)

    def script(cycle, jobs):
        a, b, new = jobs.values()
        return causes(cycle.evict(a), cycle.evict(b), cycle.start(new), cycle.start(a), cycle.start(b))

    assert (cluster.plan(script), cluster.decisions) == ([True] * 4 + ["nodes"], [("release", "b", "n1")])
    assert cluster.scheduler.find("new").devices == (1,)


def test_an_evicted_job_cannot_stay_where_a_promised_one_needs_it_gone():
    cluster = Cluster(plugin(filter=lambda ask, node: "it runs alone" if node.allocations else None))
    cluster.job("a", 1, node="n1"), cluster.job("b", 1)
    results = cluster.plan(
        lambda cycle, jobs: causes(cycle.evict(jobs["a"]), cycle.start(jobs["b"]), cycle.start(jobs["a"]))
    )
    assert results == [True, True, "nodes"]
    cluster.scheduler.confirm()
    assert cluster.schedule() == [("allocation", "b", "n1")]


@pytest.mark.parametrize("exclusive", [True, False])
def test_room_is_kept_for_a_moved_job_until_it_asks_again(exclusive):
    cluster = Cluster(nodes=2, exclusive=exclusive)
    cluster.job("gang", 2, members=2, node="n1")
    assert cluster.plan(lambda cycle, jobs: causes(cycle.move(jobs["gang"], "n1"), cycle.move(jobs["gang"]))) == [
        "same_nodes",
        True,
    ]
    assert cluster.decisions == [("release", "gang/0", "n1"), ("release", "gang/1", "n1")]
    cluster.scheduler.confirm(), cluster.scheduler.remove_app("gang")
    cluster.job("rivals", members=2)
    assert (cluster.plan(lambda cycle, jobs: cycle.start(jobs["rivals"]).cause), cluster.decisions) == ("nodes", [])
    cluster.job("gang", 2, members=2)
    assert [(kind, key) for kind, key, _ in cluster.schedule()] == [("allocation", "gang/0"), ("allocation", "gang/1")]
    assert "n2" in [node for _, _, node in cluster.decisions]


@pytest.mark.parametrize("config", [queue(resources={"max": {"cpu": 5}}), USER_MAX])
@pytest.mark.parametrize("returns", [True, False])
def test_a_moved_jobs_quota_is_kept_from_the_usual_cycle(config, returns):
    cluster = Cluster(nodes=3, config=config, exclusive=False)
    cluster.job("a", node="n1"), cluster.job("rival")
    assert cluster.plan(lambda cycle, jobs: cycle.move(jobs["a"], "n2"))
    cluster.scheduler.confirm(), cluster.scheduler.remove_app("a"), cluster.scheduler.take_decisions()
    assert cluster.schedule() == []
    cluster.scheduler.reconfigure(config)
    assert cluster.schedule() == []
    assert [it.kind for it in cluster.scheduler.why_pending("rival")] in (["queue"], ["limit"])
    if returns:
        cluster.job("a")
        assert cluster.schedule() == [("allocation", "a", "n2")]
    else:
        cluster.scheduler.advance(300)
        assert [key for _, key, _ in cluster.schedule()] == ["rival"]


def test_a_move_with_nowhere_to_go_evicts_nothing():
    cluster = Cluster(nodes=2)
    cluster.job("a", node="n1"), cluster.job("b", 1, node="n2")
    assert cluster.plan(lambda cycle, jobs: causes(cycle.move(jobs["a"], "n2"), cycle.move(jobs["a"]))) == [
        "nodes",
        "same_nodes",
    ]
    assert cluster.decisions == []


def test_room_for_a_job_that_never_returns_is_given_up():
    cluster = Cluster(nodes=2)
    cluster.job("a", node="n1")
    assert cluster.plan(lambda cycle, jobs: cycle.move(jobs["a"], "n2"))
    cluster.scheduler.advance(1000), cluster.scheduler.confirm()
    assert (cluster.scheduler.node("n2").room["cpu"], cluster.scheduler.next_deadline) == (0, 1300)
    cluster.scheduler.advance(300)
    assert cluster.scheduler.node("n2").room["cpu"] == 4


def test_an_elastic_gang_starts_with_all_that_fit_and_resizes_within_its_bounds():
    cluster = Cluster()
    cluster.job("gang", 1, members=6, gang=2), cluster.job("other", 1, node="n1")
    cluster.start("gang")
    assert len(cluster.decisions) == 3
    results = cluster.plan(lambda cycle, jobs: [cycle.resize(jobs["gang"], it) for it in (0, 1, 7, 4, 3, 2)])
    assert causes(*results) == ["size", "size", "size", "nodes", True, True]
    assert cluster.decisions == [("release", "gang/2", "n1")]
    cluster.scheduler.confirm(), cluster.scheduler.remove_app("other")
    assert cluster.plan(lambda cycle, jobs: cycle.resize(jobs["gang"], 4) and keys(cycle.running())) == ["gang"]
    assert cluster.decisions == [("allocation", "gang/3", "n1"), ("allocation", "gang/4", "n1")]


def test_shrinking_and_growing_in_one_plan_evicts_only_the_difference():
    cluster = Cluster()
    cluster.job("gang", 1, members=4, gang=1, node="n1"), cluster.job("new", 1)

    def script(cycle, jobs):
        gang, new = jobs.values()
        return causes(cycle.resize(gang, 1), cycle.start(new), cycle.resize(gang, 4), cycle.resize(gang, 3))

    assert (cluster.plan(script), cluster.decisions) == ([True, True, "nodes", True], [("release", "gang/3", "n1")])


def test_shrinking_keeps_each_roles_minimum():
    cluster = Cluster()
    cluster.job("gang", 1, members=2, gang={"min_members": 2, "roles": {"leader": 1}}, node="n1")
    cluster.scheduler.ask("leader", "gang", {"cpu": 1}, role="leader", node="n1")
    assert cluster.plan(lambda cycle, jobs: cycle.resize(jobs["gang"], 2))
    assert cluster.decisions == [("release", "gang/1", "n1")]
