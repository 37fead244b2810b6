from collections import Counter

import pytest

from tests.scheduler.batch.helpers import ONE, PREEMPTOR, cluster, confirmed, evicted, queue, run, started


def flood(scheduler, app, count=40, resources=ONE, **options):
    scheduler.ask_many([f"{app}-{scheduler.now}-{i}" for i in range(count)], app=app, resources=resources, **options)


def tally(keys):
    return Counter(key.partition("-")[0] for key in keys)


def split(*queues, cores=12, **wants):
    scheduler = cluster(*queues, nodes=[cores], shares="weighted")
    for app in scheduler.apps():
        flood(scheduler, app.id, wants.get(app.id, 40))
    return tally(started(scheduler))


@pytest.mark.parametrize("between", ["applications", "queues"])
def test_dominant_shares_are_made_equal(between):
    """The example in Ghodsi and others, "Dominant Resource Fairness" (NSDI 2011)."""
    nodes = [{"cpu": 9, "memory": 18}]
    if between == "queues":
        scheduler = cluster(queue("a"), queue("b"), nodes=nodes, shares="weighted")
    else:
        scheduler = cluster(queue("a", properties={"application.sort.policy": "drf"}), nodes=nodes)
        scheduler.add_app("b", "root.a")
    flood(scheduler, "a", resources={"cpu": 1, "memory": 4})
    flood(scheduler, "b", resources={"cpu": 3, "memory": 1})
    assert tally(started(scheduler)) == {"a": 3, "b": 2}


def test_queues_split_by_weight_at_each_level():
    team = queue("team", weight=3, queues=[queue("x", weight=2), queue("y")])
    assert split(team, queue("z")) == {"x": 6, "y": 3, "z": 3}


def test_what_a_queue_does_not_want_or_may_not_have_is_borrowed():
    assert split(queue("a", weight=9), queue("b", maximum=3, weight=9), queue("c"), a=2) == {"a": 2, "b": 3, "c": 7}


@pytest.mark.parametrize("promise", ["guaranteed", "deserved"])
def test_a_promised_amount_is_served_before_weights_count(promise):
    assert split(queue("a", **{promise: 9}), queue("b", weight=10)) == {"a": 9, "b": 3}


@pytest.mark.parametrize(
    ("claim", "won"), [({}, 6), ({"weight": 2}, 8), ({"deserved": 3}, 3), ({"guaranteed": 10}, 10)]
)
def test_a_queue_reclaims_up_to_its_share_and_no_further(claim, won):
    scheduler = cluster(queue("a", **claim), queue("b"), nodes=[12], shares="weighted")
    flood(scheduler, "b", allow_preempt_self=True, **PREEMPTOR)
    started(scheduler)
    flood(scheduler, "a", allow_preempt_self=True, **PREEMPTOR)
    assert len(evicted(scheduler)) == won
    assert tally(confirmed(scheduler)) == {"a": won}


def test_a_share_grows_when_another_queue_withdraws():
    scheduler = cluster(queue("a"), queue("b"), queue("c"), nodes=[12], shares="weighted")
    run(scheduler, "b", **{f"b-{index}": 1 for index in range(12)})
    flood(scheduler, "a", **PREEMPTOR)
    flood(scheduler, "c", resources={"cpu": 20})
    assert len(evicted(scheduler)) == 4
    scheduler.remove_app("c")
    assert len(evicted(scheduler)) == 2


@pytest.mark.parametrize(("half_life", "idle", "share"), [(None, 0, 6), (100, 0, 3), (100, 10_000, 6)])
def test_past_use_counts_until_it_has_faded(half_life, idle, share):
    scheduler = cluster(queue("a"), queue("b"), nodes=[12], shares="weighted", half_life=half_life)
    run(scheduler, "a", past=12)
    scheduler.advance(100)
    scheduler.release("a", "past")
    scheduler.advance(idle)
    flood(scheduler, "a")
    flood(scheduler, "b")
    assert tally(started(scheduler)) == {"a": share, "b": 12 - share}
