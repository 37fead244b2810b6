import numpy as np
import pytest

from moorage import SKIP, Plugin, Scheduler
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster, pending, place, placed, plugin, reasons


class Diary(Plugin):
    """Writes down every call, with what `state` held on entry."""

    def __init__(self):
        self.calls = []

    def setup(self, context):
        self.calls.append(("setup", None))

    def sign(self, ask):
        self.calls.append(("sign", None))

    def _note(self, hook, state):
        self.calls.append((hook, state.get("last")))
        state["last"] = hook

    def pre_filter(self, ask, state):
        self._note("pre_filter", state)

    def filter(self, ask, node, state):
        self._note("filter", state)

    def pre_score(self, ask, nodes, state):
        self._note("pre_score", state)

    def score(self, ask, node, state):
        self._note("score", state)
        return 0

    def normalize_score(self, ask, scores, state):
        self._note("normalize_score", state)

    def choose_devices(self, ask, node, state):
        self._note("choose_devices", state)

    def reserve(self, ask, node, state):
        self._note("reserve", state)

    def permit(self, ask, node, state):
        self._note("permit", state)

    def pre_bind(self, ask, node, state):
        self._note("pre_bind", state)

    def bind(self, ask, node, state):
        self._note("bind", state)

    def post_bind(self, ask, node, state):
        self._note("post_bind", state)

    def unreserve(self, ask, node, state):
        self._note("unreserve", state)


def test_hooks_run_in_order_and_each_attempt_has_a_state_of_its_own():
    first, second = Diary(), Diary()
    scheduler = cluster(first, second, nodes=0)
    scheduler.add_node("n1", ONE_CPU, devices=1)
    for key in "ab":
        place(scheduler, key, gpu=1)
        scheduler.release(APP, key)
    hooks = [
        *("pre_filter", "filter", "pre_score", "score", "normalize_score", "choose_devices", "reserve"),
        *("permit", "pre_bind", "bind", "post_bind", "unreserve"),
    ]

    def diary_of(hooks):
        return [("setup", None), *[("sign", None), *zip(hooks, [None, *hooks], strict=False)] * 2]

    assert first.calls == diary_of(hooks)
    assert second.calls == diary_of([hook for hook in hooks if hook != "bind"])


def test_state_follows_its_ask_past_the_attempts_of_others():
    seen = []
    policy = plugin(
        pre_filter=lambda ask, state: state.update(owner=ask.key),
        bind=lambda ask, node, state: seen.append((ask.key, state["owner"])),
        unreserve=lambda ask, node, state: seen.append((ask.key, state["owner"])),
    )
    scheduler = cluster(policy)
    scheduler.ask_many(["a", "b"], app=APP)
    placed(scheduler)
    scheduler.release_many(["a", "b"])
    assert seen == [("a", "a"), ("b", "b")] * 2


def test_a_filter_sees_only_nodes_with_room_that_earlier_filters_admitted():
    seen = []
    first = plugin("First", filter=lambda ask, node: "not here" if node.id == "n2" else None)
    second = plugin("Second", sign=lambda ask: 0, filter=lambda ask, node: seen.append(node.id))
    scheduler = cluster(first, second, nodes=4)
    scheduler.occupy("hog", "n1", {"cpu": 4})
    scheduler.drain_node("n3")
    assert (place(scheduler, "a"), seen) == ("n4", ["n4"])


@pytest.mark.parametrize("hook", [{"pre_filter": lambda ask: "not today"}, {"filter": lambda ask, node: "not today"}])
def test_a_refusal_is_a_value_that_explains_the_wait(hook):
    scheduler = cluster(plugin(**hook))
    assert place(scheduler, "a") is None
    assert reasons(scheduler, "a") == ["2 of 2 nodes are refused by Policy: not today"]


def test_weights_multiply_scores_and_the_highest_sum_wins():
    light = plugin("Light", score=lambda ask, node: {"n1": 100, "n2": 0}[node.id])
    heavy = plugin("Heavy", weight=2.5, score=lambda ask, node: {"n1": 10, "n2": 50.5}[node.id])
    scheduler = cluster(light, heavy)
    scheduler.ask("a", APP)
    assert list(scheduler.scores("a").items()) == [
        ("n2", {"Light": 0, "Heavy": 126.25}),
        ("n1", {"Light": 100, "Heavy": 25}),
    ]
    assert placed(scheduler) == {"a": "n2"}


@pytest.mark.parametrize(
    ("skipping", "nodes", "scored"),
    [
        ({}, ["n3", "n2"], True),
        ({"sign": lambda ask: SKIP}, ["n1", "n2", "n3"], False),
        ({"pre_filter": lambda ask: SKIP}, ["n3", "n2", "n1"], True),
        ({"pre_score": lambda ask: SKIP}, ["n2", "n3"], False),
        ({"pre_score": lambda ask, nodes: SKIP}, ["n2", "n3"], False),
    ],
)
def test_skip_leaves_out_the_plugin_its_filter_or_its_score(skipping, nodes, scored):
    policy = plugin(
        filter=lambda ask, node: "no" if node.id == "n1" else None, score=lambda ask, node: int(node.id[1]), **skipping
    )
    scheduler = cluster(policy, nodes=3)
    scheduler.ask("a", APP)
    assert [(node, bool(scores)) for node, scores in scheduler.scores("a").items()] == [(it, scored) for it in nodes]
    assert placed(scheduler) == {"a": nodes[0]}


def test_a_plugin_whose_sign_skips_hears_no_more_of_the_ask():
    diary = Diary()
    diary.sign = lambda ask: SKIP
    scheduler = cluster(diary)
    assert place(scheduler, "a") == "n1"
    assert [hook for hook, _ in diary.calls] == ["setup"]


def test_skipping_for_one_ask_does_not_spoil_the_ranking_of_its_signature():
    policy = plugin(
        sign=lambda ask: 0,
        pre_score=lambda ask: SKIP if ask.tags.get("plain") else None,
        score=lambda ask, node: 100 * (node.id == "n2"),
    )
    scheduler = cluster(policy, capacity={"cpu": 9})
    chosen = [place(scheduler, f"a{number}", tags={"plain": plain}) for number, plain in enumerate(["", "", "y", ""])]
    assert chosen == ["n2", "n2", "n1", "n2"]


def scaled(scores):
    return {node: 100 * score / max(scores.values()) for node, score in scores.items()}


@pytest.mark.parametrize(
    "normalize_score", [lambda ask, scores: scaled(scores), lambda ask, scores: scores.update(scaled(scores))]
)
def test_raw_scores_are_normalised_among_the_nodes_that_passed(normalize_score):
    raw = plugin(sign=lambda ask: 0, score=lambda ask, node: 1000 * int(node.id[1]), normalize_score=normalize_score)
    scheduler = cluster(raw, nodes=4)
    scheduler.ask("a", APP)
    assert [each["Policy"] for each in scheduler.scores("a").values()] == [100, 75, 50, 25]
    scheduler.drain_node("n4")
    scheduler.drain_node("n3")
    assert scheduler.scores("a") == {"n2": {"Policy": 100}, "n1": {"Policy": 50}}


def test_scoring_columns_decides_as_scoring_one_node_at_a_time():
    def score(ask, node):
        return 50 * node.free["cpu"] / node.capacity["cpu"] + 10 * (node.attributes.get("disk") == "ssd")

    def score_batch(ask, nodes):
        assert not np.any(nodes.free["absent"])
        return 50 * nodes.free["cpu"] / nodes.capacity["cpu"] + 10 * (nodes.attribute("disk") == "ssd")

    def decisions(**hooks):
        scheduler = cluster(plugin(**hooks))
        scheduler.add_node("fast", {"cpu": 7}, {"disk": "ssd"})
        scheduler.ask_many([f"a{number}" for number in range(16)], app=APP, resources=ONE_CPU)
        return scheduler.schedule()

    assert decisions(score=score) == decisions(score_batch=score_batch)
    assert decisions(score=score) == decisions(score_batch=score_batch, sign=lambda ask: 0) != decisions()


def test_the_first_plugin_with_an_opinion_chooses_the_devices():
    indifferent = plugin(choose_devices=lambda ask, node: None)
    from_the_end = plugin(choose_devices=lambda ask, node: [each.index for each in node.devices[-ask.gpu.count :]])
    scheduler = cluster(indifferent, from_the_end, "fgd", nodes=0)
    scheduler.add_node("n1", ONE_CPU, devices=4)
    scheduler.ask("a", APP, gpu=2)
    assert [decision.devices for decision in scheduler.schedule()] == [(2, 3)]


class Books(Plugin):
    def __init__(self, refuses=()):
        self.refuses = refuses
        self.held = {}
        self.undone = []

    def reserve(self, ask, node):
        if node.id in self.refuses:
            return "no licence here"
        assert self.held.setdefault(ask.key, node) is node
        return None

    def unreserve(self, ask, node):
        self.undone.append((ask.key, self.held.pop(ask.key).id))


def test_a_node_that_reserve_refuses_is_undone_and_the_next_best_is_tried():
    before, picky, after = Books(), Books(refuses=["n1"]), Books()
    assert place(cluster(before, picky, after), "a") == "n2"
    assert [books.held["a"].id for books in (before, picky, after)] == ["n2"] * 3
    assert [books.undone for books in (before, picky, after)] == [[("a", "n1")], [], []]


@pytest.mark.parametrize(
    "end",
    [
        lambda scheduler: scheduler.release(APP, "a"),
        lambda scheduler: scheduler.release_many(["a", "a"]),
        lambda scheduler: scheduler.refuse("a"),
        lambda scheduler: scheduler.remove_app(APP),
        lambda scheduler: scheduler.fail_app(APP),
        lambda scheduler: scheduler.remove_node("n1"),
    ],
)
@pytest.mark.parametrize("running_on", [None, "n1"])
def test_however_a_booking_ends_it_is_undone_once(end, running_on):
    books = Books()
    scheduler = cluster(books)
    place(scheduler, "a", node=running_on)
    scheduler.reconfigure({"plugins": ["best-fit"]})
    end(scheduler)
    placed(scheduler)
    assert (books.held, books.undone) == ({}, [("a", "n1")])


def test_a_gang_that_does_not_fit_leaves_no_booking_with_a_plugin():
    books = Books(refuses=["n2"])
    scheduler = cluster(books)
    scheduler.add_app("gang", gang=2)
    scheduler.ask_many(["a", "b"], app="gang", resources={"cpu": 3})
    assert (placed(scheduler), books.held) == ({}, {})
    books.refuses = []
    assert placed(scheduler) == {key: node.id for key, node in books.held.items()} == {"a": "n1", "b": "n2"}


def test_work_that_already_runs_reaches_every_plugin_though_one_refuses_it():
    before, after = Books(), Books()
    scheduler = cluster(before, Books(refuses=["n1"]), after)
    scheduler.ask("a", APP, node="n1")
    assert list(before.held) == list(after.held) == ["a"]
    scheduler.release(APP, "a")
    assert before.undone == after.undone == [("a", "n1")]


def test_order_ask_goes_ahead_of_priority():
    scheduler = cluster(plugin(order_ask=lambda ask: (ask.duration, ask.tags.get("team", ""))))
    scheduler.ask("long", APP, duration=100, priority=9)
    scheduler.ask("short of b", APP, duration=5, tags={"team": "b"})
    scheduler.ask("short of a", APP, duration=5, tags={"team": "a"})
    scheduler.ask("short of a, urgent", APP, duration=5, tags={"team": "a"}, priority=1)
    assert list(placed(scheduler)) == ["short of a, urgent", "short of a", "short of b", "long"]


def test_order_app_is_asked_again_as_applications_grow():
    scheduler = cluster(plugin(order_app=lambda app: app.allocated["cpu"]))
    scheduler.add_app("late")
    scheduler.ask_many(["a1", "a2", "a3"], app=APP, resources=ONE_CPU)
    scheduler.ask_many(["b1", "b2"], app="late", resources={"cpu": 2})
    assert list(placed(scheduler)) == ["a1", "b1", "a2", "a3", "b2"]


@pytest.mark.parametrize("expendable", ["v1", "v2"])
def test_order_victim_says_who_goes_first(expendable):
    queues = [{"name": "default"}, {"name": "vip", "resources": {"guaranteed": ONE_CPU}}]
    policy = plugin(order_victim=lambda ask, victim: victim.key != expendable)
    scheduler = cluster(policy, nodes=1, config={"queues": queues, "preemption": "yunikorn"})
    scheduler.ask_many(["v1", "v2", "v3", "v4"], app=APP, resources=ONE_CPU, node="n1")
    scheduler.add_app("vip", "root.vip")
    scheduler.ask("a", "vip", ONE_CPU, allow_preempt_other=True)
    scheduler.advance(30)
    assert [(each.kind, each.key) for each in scheduler.schedule()] == [("release", expendable)]
    assert pending(scheduler) == ["a"]


class ValueGenerator(Plugin):
    def setup(self, context):
        self.context = context

    def score(self, ask, node):
        return 100 * self.context.random(ask, node)


def test_randomness_depends_on_the_seed_the_ask_and_the_node_alone():
    def run(seed, keys):
        scheduler = cluster(ValueGenerator(), nodes=9, seed=seed)
        scheduler.ask_many(keys, app=APP)
        return placed(scheduler)

    keys = list("abcdefgh")
    assert run(1, keys) == run(1, keys[::-1]) != run(2, keys)
    assert len(set(run(1, keys).values())) > 1


def test_setup_runs_once_and_offers_the_seed_the_workload_and_the_nodes():
    contexts, workload = [], [object()]
    scheduler = Scheduler(plugins=[plugin(setup=lambda context: contexts.append(context))], seed=7, workload=workload)
    scheduler.add_node("n1", ONE_CPU)
    scheduler.reconfigure({"plugins": ["best-fit"]})
    [context] = contexts
    assert (context.seed, context.workload, [node.id for node in context.nodes()]) == (7, workload, ["n1"])
