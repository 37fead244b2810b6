"""The situations of kube-scheduler's batching tests. Rankings go further than its hints, so these check outcomes."""

import pytest

from moorage import Plugin, PluginError
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster, pending, place, placed, wait_out

PREFERENCE = {"n3": 90, "n1": 60, "n2": 30}


class OneLonerPerNode(Plugin):
    def __init__(self):
        self.asked = []

    def sign(self, ask):
        return ask.tags.get("kind", "loner")

    def filter(self, ask, node):
        self.asked.append(node.id)
        loners = [each for each in (ask, *node.allocations) if self.sign(each) == "loner"]
        return "a loner is here" if self.sign(ask) == "loner" and len(loners) > 1 else None

    def score(self, ask, node):
        self.asked.append(node.id)
        return PREFERENCE[node.id]


def after_first_loner(nodes=3, **options):
    policy = OneLonerPerNode()
    scheduler = cluster(policy, nodes=nodes, **options)
    assert place(scheduler, "first") == ("n3" if nodes == 3 else "n1")
    policy.asked.clear()
    return scheduler, policy


def test_the_same_signature_takes_the_next_node_and_only_the_changed_one_is_asked_about():
    scheduler, policy = after_first_loner()
    assert place(scheduler, "second") == "n1"
    assert policy.asked == ["n3"]


def test_the_rest_of_the_ranking_serves_a_third_ask():
    scheduler, policy = after_first_loner()
    assert [place(scheduler, "second"), place(scheduler, "third")] == ["n1", "n2"]
    assert policy.asked == ["n3", "n1"]


def test_asks_of_one_call_share_a_ranking_too():
    policy = OneLonerPerNode()
    scheduler = cluster(policy, nodes=3)
    scheduler.ask_many(["first", "second", "third"], app=APP, resources=ONE_CPU)
    assert placed(scheduler) == {"first": "n3", "second": "n1", "third": "n2"}
    assert policy.asked[6:] == ["n3", "n1"]


@pytest.mark.parametrize("full_scan", [False, True])
def test_another_signature_is_not_served_from_the_ranking(full_scan):
    scheduler, policy = after_first_loner(full_scan=full_scan)
    assert place(scheduler, "second", tags={"kind": "sociable"}) == "n3"
    assert set(policy.asked) == {"n1", "n2", "n3"}


@pytest.mark.parametrize("full_scan", [False, True])
def test_an_ask_that_found_no_node_does_not_mislead_the_next(full_scan):
    scheduler = cluster(OneLonerPerNode(), nodes=3, full_scan=full_scan)
    assert place(scheduler, "first", {"cpu": 5}) is None
    assert place(scheduler, "second") == "n3"


@pytest.mark.parametrize("full_scan", [False, True])
def test_a_ranking_that_is_used_up_gains_a_new_node(full_scan):
    scheduler, _ = after_first_loner(nodes=1, full_scan=full_scan)
    assert place(scheduler, "second") is None
    scheduler.add_node("n2", {"cpu": 4})
    assert placed(scheduler) == {"second": "n2"}


@pytest.mark.parametrize("full_scan", [False, True])
def test_what_another_profile_placed_in_between_is_seen(full_scan):
    config = {"profiles": [{"name": "one"}, {"name": "other"}]}
    scheduler, _ = after_first_loner(config=config, full_scan=full_scan)
    assert place(scheduler, "between", profile="other") == "n1"
    assert place(scheduler, "second") == "n2"


@pytest.mark.parametrize("full_scan", [False, True])
@pytest.mark.parametrize(("nominated", "chosen"), [("n2", "n2"), ("n3", "n1"), ("gone", "n1")])
def test_a_nominated_node_is_tried_first(nominated, chosen, full_scan):
    scheduler, _ = after_first_loner(full_scan=full_scan)
    assert place(scheduler, "second", nominated_node=nominated) == chosen


class Rescored(Plugin):
    """n1 always scores 50. n2 scores 100 while it is empty, and `once_used` after that."""

    def __init__(self, once_used):
        self.once_used = once_used
        self.broken_hook = None
        self.scored = []

    def sign(self, ask):
        return "alike"

    def filter(self, ask, node):
        self._enter("filter")

    def pre_score(self, ask, nodes, state):
        self._enter("pre_score")
        state["candidates"] = {node.id for node in nodes}

    def score(self, ask, node):
        self._enter("score")
        self.scored.append(node.id)
        if node.id == "n1":
            return 50
        return self.once_used if node.allocations else 100

    def normalize_score(self, ask, scores, state):
        self._enter("normalize_score")
        assert scores.keys() == state["candidates"]

    def _enter(self, hook):
        if hook == self.broken_hook:
            raise OSError("out of order")


def after_first_on_n2(once_used):
    policy = Rescored(once_used)
    scheduler = cluster(policy)
    assert place(scheduler, "first") == "n2"
    policy.scored.clear()
    return scheduler, policy


@pytest.mark.parametrize(("once_used", "ranking"), [(100, ["n2", "n1"]), (10, ["n1", "n2"])])
def test_the_node_chosen_last_is_scored_again_and_competes(once_used, ranking):
    scheduler, policy = after_first_on_n2(once_used)
    assert place(scheduler, "second") == ranking[0]
    assert policy.scored == ["n2"]
    scheduler.drain_node(ranking[0])
    assert place(scheduler, "third") == ranking[1]


def test_a_node_can_win_again_and_again_while_the_other_stays_ranked():
    scheduler, policy = after_first_on_n2(100)
    assert [place(scheduler, key) for key in ("second", "third", "fourth", "fifth")] == ["n2", "n2", "n2", "n1"]
    assert policy.scored == ["n2"] * 3


@pytest.mark.parametrize("hook", ["filter", "pre_score", "score", "normalize_score"])
def test_a_fault_leaves_the_ranking_intact_and_nothing_stale_is_used(hook):
    scheduler, policy = after_first_on_n2(10)
    policy.broken_hook = hook
    with pytest.raises(PluginError) as caught:
        place(scheduler, "second")
    assert (caught.value.hook, pending(scheduler)) == (hook, ["second"])
    policy.broken_hook = None
    wait_out(scheduler)
    assert placed(scheduler) == {"second": "n1"}
    assert policy.scored == ["n2"]


@pytest.mark.parametrize(("removed", "left"), [("n2", "n1"), ("n1", "n2")])
def test_a_node_that_has_gone_is_neither_chosen_nor_normalised(removed, left):
    scheduler, _ = after_first_on_n2(100 if removed == "n2" else 10)
    scheduler.remove_node(removed)
    assert place(scheduler, "second") == left
