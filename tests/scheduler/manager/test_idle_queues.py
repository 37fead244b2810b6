"""Queues that are not configured go once they are idle."""

from random import Random

import pytest

from moorage import Scheduler


def config(*names, **switches):
    rule = {"name": "user", "create": True, "parent": {"name": "tag", "value": "team", "create": True}}
    template = {"resources": {"guaranteed": {"cpu": 1}, "max": {"cpu": 3}}}
    root = {"name": "root", "submitacl": "*", "childtemplate": template, "queues": [{"name": it} for it in names]}
    return {
        "version": 1,
        "partitions": [{"queues": [root], "placementrules": [{"name": "provided"}, rule]}],
        **switches,
    }


def submit(scheduler, app, user, team="ml", **options):
    scheduler.add_app(app, user=user, tags={"team": team}, **options)


def paths(scheduler):
    scheduler.audit()
    return sorted(queue.path.removeprefix("root.") for queue in scheduler.queues() if queue.path != "root")


def test_a_created_queue_goes_ten_seconds_after_its_last_application_and_takes_its_empty_parents():
    scheduler = Scheduler(config("kept"))
    for user in ("ada", "bob"):
        submit(scheduler, user, user)
    scheduler.remove_app("ada")
    scheduler.advance(9)
    submit(scheduler, "again", "ada")
    scheduler.remove_app("again")
    scheduler.advance(9)
    assert (paths(scheduler), scheduler.next_deadline) == (["kept", "ml", "ml.ada", "ml.bob"], None)
    scheduler.advance(1)
    assert paths(scheduler) == ["kept", "ml", "ml.bob"]
    scheduler.remove_app("bob")
    scheduler.advance(10)
    assert paths(scheduler) == ["kept"]


def test_a_queue_that_was_created_for_a_rejected_application_goes_too():
    scheduler = Scheduler(config())
    submit(scheduler, "huge", "ada", placeholder_ask={"cpu": 9})
    assert (scheduler.apps(), paths(scheduler)) == ([], ["ml", "ml.ada"])
    scheduler.advance(10)
    assert paths(scheduler) == []


def test_a_dropped_queue_goes_once_it_is_empty_unless_it_is_configured_again():
    scheduler = Scheduler(config("busy", "empty", "back"))
    scheduler.add_app("job", "root.busy")
    scheduler.reconfigure(config())
    scheduler.reconfigure(config("back"))
    scheduler.advance(10)
    assert paths(scheduler) == ["back", "busy"]
    scheduler.remove_app("job")
    scheduler.advance(10)
    assert paths(scheduler) == ["back"]


def test_a_pause_does_not_wipe_out_past_use():
    scheduler = Scheduler(config(half_life=3600))
    scheduler.add_node("n", {"cpu": 1})
    submit(scheduler, "first", "ada")
    scheduler.ask("first", "first", {"cpu": 1})
    scheduler.schedule()
    scheduler.advance(3600)
    scheduler.remove_app("first")
    scheduler.advance(600)
    for user in ("ada", "bob"):
        submit(scheduler, user, user)
        scheduler.ask(user, user, {"cpu": 1})
    assert [each.key for each in scheduler.schedule() if each.kind == "allocation"] == ["bob"]
    scheduler.remove_app("ada")
    scheduler.advance(36000)
    assert paths(scheduler) == ["ml", "ml.bob"]


@pytest.mark.parametrize("shares", ["guarantee", "weighted"])
def test_queues_that_come_and_go_leave_nothing_behind_in_the_caches(shares):
    def run(full_scan):
        random, scheduler, decisions = Random(1), Scheduler(config(shares=shares), full_scan=full_scan), []
        scheduler.add_node("n", {"cpu": 6})
        for step in range(400):
            submit(scheduler, app := f"app{step}", f"user{random.randrange(6)}", random.choice("abc"))
            for index in range(random.randint(1, 3)):
                options = {"allow_preempt_self": True, "allow_preempt_other": True}
                scheduler.ask(f"{app}/{index}", app, {"cpu": random.randint(1, 3)}, **options)
            if len(apps := scheduler.apps()) > 5:
                scheduler.remove_app(random.choice(apps).id)
            scheduler.advance(random.choice([0, 4, 40]))
            decisions += scheduler.schedule()
            scheduler.confirm()
            scheduler.audit()
        scheduler.advance(10)
        assert {queue.path for queue in scheduler.queues() if queue.leaf} == {app.queue for app in scheduler.apps()}
        return decisions

    assert run(full_scan=False) == run(full_scan=True)
