"""What a plan can ask about room, and moves of jobs that it has already acted on."""

import pytest

from tests.plan.builders import Cluster, keys


def test_where_a_job_could_go_and_who_is_there():
    cluster = Cluster(nodes=3)
    cluster.scheduler.add_node("small", {"cpu": 1}), cluster.scheduler.drain_node("n3")
    cluster.job("a", 1, node="n1"), cluster.job("gang", 1, members=2, node="n1"), cluster.job("b", 3, node="n2")
    cluster.job("three", 3), cluster.job("four")

    def script(cycle, jobs):
        totals = [cycle.fits_in_total(jobs[name]) for name in ("three", "four", "a")]
        return [it.id for it in cycle.nodes(jobs["four"])], keys(cycle.running_on("n1")), totals

    assert cluster.plan(script) == (["n1", "n2"], ["a", "gang"], [True, False, False])


def test_jobs_that_may_fit_are_judged_in_their_turn():
    cluster = Cluster()
    for name, cpu in (("before", 1), ("head", 5), ("two", 2), ("three", 3), ("one", 1), ("last", 2)):
        cluster.job(name, cpu)

    def script(cycle, jobs):
        return keys(cycle.may_fit()), [(job.key, cycle.start(job)) for job in cycle.may_fit(after=jobs["head"])]

    assert cluster.plan(script) == (["before", "two", "three", "one", "last"], [("two", True), ("one", True)])


def test_a_shortfall_counts_leaving_work_and_the_given_asks_as_gone():
    cluster = Cluster(devices=2)
    cluster.job("a", 1, gpu=0.5, node="n1", devices=[0]), cluster.job("b", 2, gpu=0.5, node="n1", devices=[1])
    cluster.job("new", 2, gpu=1)
    scheduler = cluster.scheduler
    a, b, new, node = *map(scheduler.find, ("a", "b", "new")), scheduler.node("n1")
    assert node.shortfall(new) == {"cpu": 1, "moorage/gpu": "1m"}
    assert node.shortfall(new, 2, [a, a, new]) == {"cpu": 2, "moorage/gpu": 0.5}
    assert not node.shortfall(new, 2, [a, b])
    scheduler.terminate("b")
    assert not scheduler.node("n1").shortfall(new)
    assert scheduler.node("n1").shortfall(new, 2, [b]) == {"cpu": 1, "moorage/gpu": 0.5}


def test_a_plan_may_use_the_node_that_a_job_has_reserved():
    cluster = Cluster(config={"reservations": "node"}, exclusive=False)
    cluster.job("a", 1, node="n1", duration=50), cluster.job("large")
    cluster.scheduler.advance(10), cluster.schedule()

    def script(cycle, jobs):
        with cycle.trial():
            assert cycle.evict(jobs["a"])
            assert cycle.start(jobs["large"])
        return cycle.earliest_start(jobs["large"]), cycle.nodes()[0].reserved_for

    assert cluster.plan(script) == (50, ("large",))
    assert cluster.plan(lambda cycle, jobs: cycle.evict(jobs["a"]) and cycle.start(jobs["large"]))
    cluster.scheduler.confirm(), cluster.scheduler.take_decisions()
    assert cluster.schedule() == [("allocation", "large", "n1")]


def test_an_evicted_job_can_still_be_moved():
    cluster = Cluster(nodes=2)
    cluster.job("a", node="n1")
    script = lambda cycle, jobs: (cycle.evict(a := jobs["a"]), a.moving_to, cycle.move(a), a.moving_to)  # noqa: E731
    assert (cluster.plan(script), cluster.decisions) == ((True, (), True, ("n2",)), [("release", "a", "n1")])


@pytest.fixture
def grown():
    """Calls `move` on a gang that runs on n1, and that the same plan has grown on n2."""
    cluster = Cluster(nodes=4)
    cluster.job("gang", gang=1, node="n1")
    cluster.scheduler.ask("spare", "gang", {"cpu": 4})

    def move(nodes):
        return cluster.plan(lambda cycle, jobs: cycle.start(jobs["gang"], "n2") and cycle.move(jobs["gang"], nodes))

    return cluster, move


@pytest.mark.parametrize(("nodes", "cause"), [(["n1", "n2"], "same_nodes"), ("n1", "nodes")])
def test_a_refused_move_leaves_a_grown_gang_grown(grown, nodes, cause):
    cluster, move = grown
    assert (move(nodes).cause, cluster.decisions) == (cause, [("allocation", "spare", "n2")])


@pytest.mark.parametrize("nodes", [["n1", "n3"], ["n3", "n1"]])
def test_no_member_is_evicted_if_only_the_new_one_must_move(grown, nodes):
    cluster, move = grown
    assert (move(nodes), cluster.decisions) == (True, [("allocation", "spare", "n3")])


def test_a_grown_gang_returns_at_its_new_size(grown):
    cluster, move = grown
    assert (move(["n3", "n4"]), cluster.decisions) == (True, [("release", "gang", "n1")])
    cluster.scheduler.confirm(), cluster.scheduler.take_decisions(), cluster.job("gang")
    assert sorted(node for *_, node in cluster.schedule()) == ["n3", "n4"]
