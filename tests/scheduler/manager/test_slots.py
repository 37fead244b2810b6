"""A backlog that is held back now by `maxapplications`, and now by something else."""

from random import Random

import pytest

from moorage import Scheduler
from tests.scheduler.manager.helpers import ONE, TWO, cluster, decide, queue, tree

LIMITS = [{"maxapplications": 1}, {"limits": [{"users": ["*"], "maxapplications": 1}]}]


@pytest.mark.parametrize("limit", LIMITS)
def test_alike_asks_are_not_each_tried_whenever_a_slot_is_free(limit):
    scheduler = cluster(queue("a", **limit), dialect="moorage")
    scheduler.occupy("foreign", "n1", TWO)
    for number in range(100):
        scheduler.add_app(f"large-{number}", "root.a")
        scheduler.ask(f"large-{number}", f"large-{number}", {"cpu": 3})
    assert decide(scheduler) == []
    before = scheduler.stats()["attempts"]
    for _ in range(10):
        scheduler.add_app("small", "root.a")
        scheduler.ask("small", "small", ONE)
        assert decide(scheduler) == [("small", "n1")]
        scheduler.vacate("foreign")
        assert decide(scheduler) == []
        scheduler.occupy("foreign", "n1", TWO)
        scheduler.remove_app("small")
        assert decide(scheduler) == [("small", "STOPPED_BY_RM")]
    assert scheduler.stats()["attempts"] - before <= 30
    scheduler.vacate("foreign")
    assert decide(scheduler) == [("large-0", "n1")]


def play(seed, full_scan):
    random, made, running = Random(seed), [], []
    users = [{"users": ["*"], "maxapplications": random.randint(1, 2)}]
    leaves = [queue(name, max={"cpu": 6}, maxapplications=2, limits=random.choice([[], users])) for name in "ab"]
    config = {"dialect": random.choice(["yunikorn", "moorage"]), "queues": [{**tree(*leaves)[0], "maxapplications": 3}]}
    scheduler = Scheduler(config, full_scan=full_scan)
    scheduler.add_nodes({"id": f"n{number}", "capacity": {"cpu": 4}} for number in range(2))
    for step in range(120):
        if running and random.random() < 0.4:
            ended = running.pop(random.randrange(len(running)))
            scheduler.remove_app(ended.app) if random.random() < 0.5 else scheduler.release_many([ended.key])
        else:
            app, size = f"app-{step}", {"cpu": random.choice([1, 3, 4, 7])}
            scheduler.add_app(app, f"root.{random.choice('ab')}", random.choice(["ada", "bob"]))
            scheduler.ask_many([f"{app}-{it}" for it in range(random.randint(1, 2))], app=app, resources=size)
        scheduler.advance(random.choice([0, 1, 40]))
        made += (decisions := scheduler.schedule())
        running += [each for each in decisions if each.kind == "allocation"]
        scheduler.audit()
    return made


def test_decisions_are_those_of_trying_every_ask_in_every_cycle():
    runs = [play(seed, False) for seed in range(40)]
    assert runs == [play(seed, True) for seed in range(40)]
    assert sum(map(len, runs)) > 1000
