"""The order of a gang's missing members, other work, and spare members."""

import pytest

from tests.scheduler.batch.helpers import ONE, TWO, cluster, members, queue, started


@pytest.mark.parametrize("full_scan", [False, True])
@pytest.mark.parametrize("policy", ["fifo", "drf", "fair"])
def test_a_broken_gang_keeps_its_age_and_a_spare_member_goes_last(policy, full_scan):
    scheduler = cluster(queue("default", properties={"application.sort.policy": policy}), full_scan=full_scan)
    members(scheduler, "elastic", 1)
    assert list(started(scheduler)) == ["elastic0"]
    scheduler.ask("spare", "elastic", TWO)
    scheduler.add_app("broken", "root.default", gang=2)
    scheduler.ask("survivor", "broken", TWO, node="n1")
    scheduler.ask("replacement", "broken", TWO)
    members(scheduler, "new", 2, ONE)
    for number, keys in enumerate((["replacement"], ["new0", "new1"], ["spare"]), 2):
        assert started(scheduler) == {}
        scheduler.add_node(f"n{number}", TWO)
        assert list(started(scheduler)) == keys


def test_priority_comes_before_that_order():
    scheduler = cluster(queue("default"), nodes=(4,))
    members(scheduler, "new", 2, ONE)
    members(scheduler, "elastic", 2, gang=1, priority=5)
    assert list(started(scheduler)) == ["elastic0", "elastic1"]
