"""Under a driver that keeps every deadline, leaving out hopeless attempts to preempt changes no decision."""

import heapq
from random import Random

import pytest
from msgspec.structs import replace

from moorage import Scheduler
from moorage.config import load_config

END = 1200


def play(seed, *, punctual, full_scan=False):
    random = Random(seed)
    leaves = [
        {"name": name, "resources": {"guaranteed": {"vcore": random.randint(2, 8)}, "max": {"vcore": 10 + place}}}
        for place, name in enumerate("abc")
    ]
    root = {"name": "root", "submitacl": "*", "queues": [*leaves, {"name": "d"}]}
    config = load_config({"partitions": [{"name": "default", "queues": [root]}]})
    reservations = random.choice(["node", "none"])
    scheduler = Scheduler(replace(config, punctual=punctual, reservations=reservations), full_scan=full_scan)
    scheduler.add_nodes({"id": f"n{number}", "capacity": {"cpu": 6}} for number in range(3))
    events = sorted((round(random.uniform(0, END / 2), 6), f"job-{number}", "ask") for number in range(40))
    made = []
    while events and scheduler.now < END:
        moment = min(events[0][0], scheduler.next_deadline or END)
        scheduler.advance(max(moment - scheduler.now, 0))
        if events[0][0] == moment:
            _, key, what = heapq.heappop(events)
            if what == "ask":
                scheduler.add_app(key, f"root.{random.choice('abcd')}")
                size = {"cpu": random.choice([1, 2, 4])}
                scheduler.ask(key, key, size, allow_preempt_self=True, allow_preempt_other=True)
            else:
                scheduler.remove_app(key)
        for decision in scheduler.schedule():
            made.append(decision)
            if decision.kind == "allocation" or decision.needs_confirm:
                stay = Random(decision.key).uniform(1, 2 if decision.needs_confirm else 400)
                heapq.heappush(events, (round(scheduler.now + stay, 6), decision.key, "end"))
        scheduler.audit()
    return made


@pytest.mark.parametrize("seed", range(20))
def test_decisions_are_those_of_every_attempt(seed):
    plain = play(seed, punctual=False)
    assert any(decision.needs_confirm for decision in plain)
    assert play(seed, punctual=True) == plain
    assert play(seed, punctual=True, full_scan=True) == plain


def test_a_hopeless_ask_sets_no_timer():
    root = {"name": "root", "submitacl": "*", "queues": [{"name": "a", "resources": {"max": {"vcore": 1}}}]}
    config = load_config({"partitions": [{"name": "default", "queues": [root]}]})
    deadlines = []
    for punctual in (False, True):
        scheduler = Scheduler(replace(config, punctual=punctual))
        scheduler.add_app("job", "root.a")
        scheduler.ask("large", "job", {"cpu": 2}, allow_preempt_other=True)
        scheduler.advance(30)
        scheduler.schedule()
        deadlines.append(scheduler.next_deadline)
    assert deadlines == [45, None]
