"""A restart as the embedding guide describes it."""

import pytest

from tests.scheduler.engine.builders import APP, cluster, placed

WHOLE_NODE = {"cpu": 4}


@pytest.mark.parametrize("plugins", [(), ("fcfs",)])
@pytest.mark.parametrize("clock", [1000, 0])
def test_recovered_asks_stay_ahead_of_new_ones(clock, plugins):
    scheduler = cluster(*plugins, nodes=1)
    scheduler.advance(clock)
    scheduler.ask("running", APP, WHOLE_NODE, node="n1", created=100, started=100)
    scheduler.ask("second", APP, WHOLE_NODE, created=900)
    scheduler.ask("first", APP, WHOLE_NODE, created=800)
    assert placed(scheduler) == {}
    scheduler.advance(1)
    scheduler.ask("new", APP, WHOLE_NODE)
    order = ["running"]
    for _ in range(3):
        scheduler.release(APP, order[-1])
        order += placed(scheduler)
    assert order == ["running", "first", "second", "new"]
