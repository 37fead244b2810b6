"""Where docs/kubernetes/yunikorn.md says that moorage decides differently, and no other test shows it."""

from tests.scheduler.manager.helpers import FOUR, ONE, PREEMPTED, REPLACED, TWO, cluster, decide, queue


def test_a_gang_times_out_with_an_ask_outside_its_task_groups():
    scheduler = cluster()
    scheduler.add_app("gang", "root.a", placeholder_ask=TWO, placeholder_timeout=10)
    scheduler.ask("held", "gang", ONE, task_group="g", placeholder=True)
    scheduler.ask("outside", "gang", FOUR)
    scheduler.schedule()
    scheduler.advance(10)
    assert decide(scheduler) == [("held", "TIMEOUT"), ("outside", "TIMEOUT")]
    scheduler.confirm()
    assert scheduler.app("gang").state == "Accepted"


def test_an_ordinary_allocation_is_released_as_a_placeholder():
    scheduler = cluster()
    scheduler.ask("k", "a", ONE, node="n1")
    scheduler.release("a", "k", REPLACED)
    assert (decide(scheduler), scheduler.node("n1").free) == ([("k", REPLACED)], FOUR)


def test_other_schedulers_work_counts_in_the_node_order():
    scheduler = cluster(cpus=[4, 4])
    scheduler.occupy("other", "n1", TWO)
    scheduler.ask("k", "a", ONE)
    assert decide(scheduler) == [("k", "n2")]


def test_victims_are_not_cut_short_when_one_covers_a_single_resource():
    size = {"cpu": 4, "memory": 4}
    scheduler = cluster(queue("a", {"cpu": 8, "memory": 8}), queue("b"), cpus=[])
    scheduler.add_node("n1", size)
    scheduler.ask("old", "b", {"cpu": 1, "memory": 3}, node="n1")
    scheduler.ask("new", "b", {"cpu": 3, "memory": 1}, node="n1")
    scheduler.ask("k", "a", {"cpu": 2, "memory": 2}, allow_preempt_other=True, created=-30)
    assert decide(scheduler) == [("new", PREEMPTED), ("old", PREEMPTED)]
    scheduler.confirm()
    assert decide(scheduler) == [("k", "n1")]


def test_a_removed_application_frees_its_slot_in_parent_queues():
    scheduler = cluster()
    scheduler.reconfigure({"queues": [queue("team", maxapplications=1, queues=[queue("leaf", maxapplications=1)])]})
    scheduler.add_app("gang", "root.team.leaf", placeholder_ask=TWO)
    scheduler.add_app("next", "root.team.leaf")
    scheduler.ask("held", "gang", ONE, task_group="g", placeholder=True)
    scheduler.ask("k", "next", ONE)
    assert decide(scheduler) == [("held", "n1")]
    scheduler.remove_app("gang")
    assert decide(scheduler)[-1] == ("k", "n1")
