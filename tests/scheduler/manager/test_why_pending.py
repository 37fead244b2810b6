import pytest

from moorage import NotFoundError, Plugin, ResourceManager
from tests.scheduler.manager.helpers import FOUR, ONE, REPLACED, TWO, cluster, decide, queue


def why(scheduler, key):
    return [(it.kind, it.name, it.resource, it.shortfall) for it in scheduler.why_pending(key)]


def test_a_queue_up_the_path():
    scheduler = cluster(queue("a"), cpus=[8])
    team = queue("team", max={"cpu": 3}, queues=[queue("leaf")])
    scheduler.reconfigure({"queues": [team]})
    scheduler.add_app("b", "root.team.leaf")
    scheduler.ask_many(["k1", "k2"], app="b", resources={"cpu": "1750m"})
    assert decide(scheduler) == [("k1", "n1")]
    assert why(scheduler, "k2") == [("queue", "root.team", "cpu", 0.5)]
    scheduler.release("b", "k1")
    assert why(scheduler, "k2") == []


def test_a_queue_that_runs_enough_applications():
    scheduler = cluster(queue("a", maxapplications=1))
    scheduler.add_app("b", "root.a")
    scheduler.ask_many([{"key": "k1", "app": "a"}, {"key": "k2", "app": "b"}], resources=ONE)
    assert decide(scheduler) == [("k1", "n1")]
    assert list(map(str, scheduler.why_pending("k2"))) == ["queue root.a already runs as many applications as it may"]


@pytest.mark.parametrize(("who", "name"), [("users", "ci"), ("groups", "interns")])
def test_a_limit(who, name):
    scheduler = cluster(queue("a", limits=[{who: [name], "maxresources": ONE}]))
    scheduler.add_app("b", "root.a", "ci", groups=["interns"])
    scheduler.ask("k", "b", {"cpu": 3})
    assert decide(scheduler) == []
    assert why(scheduler, "k") == [("limit", name, "cpu", 2)]
    assert f"{who[:-1]} {name} in queue root.a" in str(scheduler.why_pending("k")[0])


def test_a_gang():
    scheduler = cluster(cpus=[1])
    scheduler.ask("held", "a", TWO, task_group="workers", placeholder=True)
    scheduler.ask("real", "a", ONE, task_group="workers")
    assert decide(scheduler) == []
    assert why(scheduler, "real") == [("gang", "workers", None, None)]
    scheduler.update_node("n1", TWO)
    assert decide(scheduler) == [("held", "n1"), ("held", REPLACED)]
    assert list(map(str, scheduler.why_pending("real"))) == ["it starts once the release of held is confirmed"]


def test_the_nodes_by_cause():
    class NotFour(Plugin):
        def filter(self, ask, node):
            return "wrong zone" if node.id == "n4" else None

    class NotFive(ResourceManager):
        def predicate(self, ask, node):
            return "no volume" if node.id == "n5" else None

    scheduler = cluster(cpus=[1, 3, 8, 8, 8], plugins=[NotFour()], manager=NotFive())
    scheduler.drain_node("n3")
    scheduler.ask("k", "a", FOUR)
    assert decide(scheduler) == []
    assert why(scheduler, "k")[0] == ("nodes", "n2", "cpu", 1)
    assert [(it.nodes, it.cause, it.detail) for it in scheduler.why_pending("k")] == [
        (2, "insufficient", None),
        (1, "filter", "wrong zone"),
        (1, "predicate", "no volume"),
        (1, "drained", None),
    ]


def test_a_required_node_that_is_absent():
    scheduler = cluster()
    scheduler.ask("k", "a", ONE, required_node="n9")
    assert why(scheduler, "k") == [("nodes", "n9", None, None)]


def test_an_ask_that_runs_or_is_unknown():
    scheduler = cluster()
    scheduler.ask("k", "a", ONE, node="n1")
    assert why(scheduler, "k") == []
    with pytest.raises(NotFoundError):
        scheduler.why_pending("j")


def test_a_gpu_model_that_no_node_has_is_named():
    scheduler = cluster(dialect="moorage")
    scheduler.add_node("gpu", {"cpu": 4}, devices={"count": 8, "model": "A100"})
    scheduler.ask("k", "a", {"cpu": 1}, gpu={"count": 1, "models": ["a100"]})
    assert [*map(str, scheduler.why_pending("k"))] == ["2 of 2 nodes have no GPU of the model a100"]


def test_a_quota_of_gpus_that_are_charged_by_name_too_is_stated_once():
    scheduler = cluster(queue("a", max={"nvidia.com/gpu": 1}), dialect="moorage")
    scheduler.add_node("gpu", {"cpu": 4, "nvidia.com/gpu": 8}, devices=8)
    scheduler.ask("k", "a", {"nvidia.com/gpu": 3}, gpu=3)
    assert [*map(str, scheduler.why_pending("k"))] == ["queue root.a would pass its max of 1 by 2 nvidia.com/gpu"]
