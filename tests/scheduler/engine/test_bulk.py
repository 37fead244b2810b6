"""Keys in a row are submitted together, which must come to the same as one call each."""

from itertools import count
from random import Random

import pytest

from tests.scheduler.manager.helpers import Recorder, cluster, queue

CHOICES = {
    "app": ["a", "a", "b", "b", "unknown"],
    "resources": [{"cpu": 1}, {"cpu": 2}, {}],
    "priority": [0, 0, 3, -1],
    "created": [None, None, -50],
    "node": [None] * 5 + ["n1"],
    "required_node": [None] * 7 + ["n2"],
    "task_group": [None, None, "workers"],
    "placeholder": [False, False, True],
    "tags": [None, {"team": "x"}],
}


def play(seed, in_bulk):
    random, manager, serials = Random(seed), Recorder(), count()
    scheduler = cluster(queue("a"), queue("b"), cpus=(9, 6), dialect=("yunikorn", "moorage")[seed % 2], manager=manager)
    waiting = []

    def draw(names):
        return {name: random.choice(CHOICES[name]) for name in names}

    for _ in range(10):
        common = draw(CHOICES)
        asks = [
            {"key": f"k{next(serials)}", **draw(random.sample([*CHOICES], random.choice([0, 0, 2])))} for _ in "1234"
        ]
        if in_bulk:
            scheduler.ask_many([ask if len(ask) > 1 else ask["key"] for ask in asks], **common)
        else:
            for ask in asks:
                scheduler.ask(**common | ask)
        scheduler.audit()
        scheduler.schedule()
        scheduler.confirm()
        scheduler.release_many(f"k{random.randrange(40)}" for _ in range(12))
        waiting.append([(ask.key, ask.task_group, ask.required_node, dict(ask.tags)) for ask in scheduler.pending()])
    return manager.calls, [*map(repr, manager.events)], waiting


@pytest.mark.parametrize("seed", range(30))
def test_decisions_and_events_are_those_of_single_calls(seed):
    assert play(seed, in_bulk=True) == play(seed, in_bulk=False)
