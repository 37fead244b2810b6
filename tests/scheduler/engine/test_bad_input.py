"""A bad value raises a typed error that names it, and changes nothing."""

import inspect
from decimal import Decimal

import pytest

from moorage import DuplicateError, InputError, MoorageError, NotFoundError, QuantityError, Scheduler
from tests.scheduler.engine.builders import APP, ONE_CPU, cluster, everything, pending, place, placed, plugin


def busy():
    scheduler = cluster()
    scheduler.add_node("gpus", {"memory": "1Gi"}, {"zone": "a"}, devices=2)
    scheduler.add_app("other")
    scheduler.occupy("foreign", "n2", ONE_CPU)
    place(scheduler, "running")
    place(scheduler, "waiting", {"cpu": 99})
    return scheduler


def node(**fields):
    return {"id": "new", "capacity": ONE_CPU, **fields}


def ask(**fields):
    return {"key": "new", "app": APP, "resources": ONE_CPU, **fields}


# The method, its arguments, the error, and what the message must hold.
BAD_CALLS = [
    ("add_node", node(id="n1"), DuplicateError, "'n1'"),
    ("add_node", node(id=""), InputError, "id"),
    ("add_node", node(id=7), InputError, "7"),
    ("add_node", node(capacity={"memory": "32GB"}), QuantityError, "'new': memory: '32GB'"),
    ("add_node", node(capacity={"cpu": -1}), QuantityError, "'new': cpu is negative"),
    ("add_node", node(capacity={"cpu": 2**62}), QuantityError, str(2**62)),
    ("add_node", node(capacity=8), InputError, "'new'.*8"),
    ("add_node", node(attributes=["ssd"]), InputError, "attributes.*ssd"),
    ("add_node", node(devices=-1), InputError, "-1"),
    ("add_node", node(devices=10**6), InputError, "1000000"),
    ("add_node", node(devices=[{"count": 1000}] * 2), InputError, "2000 devices"),
    ("add_node", node(devices={"modle": "T4"}), InputError, "'modle'; did you mean 'model'"),
    ("add_node", node(partition="lab"), NotFoundError, "'lab'"),
    ("add_nodes", {"nodes": [node(), node(id="n2")]}, DuplicateError, "'n2'"),
    ("add_nodes", {"nodes": [node(), node()]}, DuplicateError, "'new'"),
    ("add_nodes", {"nodes": [node(), node(id="last", capacity={"cpu": "x"})]}, QuantityError, "'last': cpu: 'x'"),
    ("add_nodes", {"nodes": [node(atributes={})]}, InputError, "did you mean 'attributes'"),
    ("add_nodes", {"nodes": node()}, InputError, "must be a list"),
    ("update_node", {"id": "n9", "capacity": ONE_CPU}, NotFoundError, "'n9'"),
    ("update_node", {"id": "gpus", "capacity": {"cpu": -1}, "attributes": {}}, QuantityError, "negative"),
    ("update_node", {"id": "gpus", "capacity": ONE_CPU, "devices": "two"}, InputError, "'two'"),
    ("drain_node", {"id": "n9"}, NotFoundError, "'n9'"),
    ("remove_node", {"id": "n9"}, NotFoundError, "'n9'"),
    ("occupy", {"key": "new", "node": "n9", "resources": ONE_CPU}, NotFoundError, "'n9'"),
    ("occupy", {"key": "running", "node": "n1", "resources": ONE_CPU}, DuplicateError, "'running'"),
    ("occupy", {"key": "new", "node": "n1", "resources": {"cpu": -1}}, QuantityError, "negative"),
    ("add_app", {"id": "new", "groups": "admins"}, InputError, "'admins'"),
    ("add_app", {"id": "new", "gang_style": "Firm"}, InputError, "'Firm'"),
    ("add_app", {"id": "new", "placeholder_ask": {"cpu": "x"}}, QuantityError, "'new': cpu: 'x'"),
    ("add_app", {"id": "new", "placeholder_timeout": -5}, InputError, "-5"),
    ("ask", ask(key="running"), DuplicateError, "'running'"),
    ("ask", ask(key="waiting", app="other"), DuplicateError, "'waiting'"),
    ("ask", ask(key="foreign"), DuplicateError, "'foreign'"),
    ("ask", ask(resources={"memory": "1 gig"}), QuantityError, "'new': memory: '1 gig'"),
    ("ask", ask(priority="high"), InputError, "priority.*'high'"),
    ("ask", ask(priority=2**31), InputError, str(2**31)),
    ("ask", ask(priorty=1), InputError, "did you mean 'priority'"),
    ("ask", ask(gpu=1.5), InputError, "1.5"),
    ("ask", ask(gpu={"shares": 0.5}), InputError, "did you mean 'share'"),
    ("ask", ask(duration=-1), InputError, "duration.*-1"),
    ("ask", ask(created=float("nan")), InputError, "created.*nan"),
    ("ask", ask(placeholder="no"), InputError, "placeholder.*'no'"),
    ("ask", ask(profile="fast"), NotFoundError, "'fast'"),
    ("ask", ask(gpu=1, devices=[0]), InputError, "needs a node"),
    ("ask", ask(gpu=1, node="gpus", devices=[2000]), InputError, r"\[2000\]"),
    ("ask", ask(gpu=2, node="gpus", devices=[1, 1]), InputError, r"\[1, 1\]"),
    ("ask_many", {"asks": [ask(), ask(key="running")]}, DuplicateError, "'running'"),
    ("ask_many", {"asks": ["new", "new"], "app": APP}, DuplicateError, "'new'"),
    ("ask_many", {"asks": [ask(app="unknown"), {"priority": 0.5, "key": "last"}]}, InputError, "'last'.*0.5"),
    ("ask_many", {"asks": [ask(node="n1"), ask(key="last", resources={"cpu": -1})]}, QuantityError, "'last'"),
    ("ask_many", {"asks": ["new"]}, InputError, "needs an app"),
    ("ask_many", {"asks": "new", "app": APP}, InputError, "must be a list"),
    ("release", {"app": "other", "key": "running"}, InputError, "belongs to application 'app'"),
    ("release", {"app": "running", "key": "app"}, InputError, r"the order is release\(app, key\)"),
    ("release", {"app": APP, "key": "running", "termination": "DONE"}, InputError, "'DONE'"),
    ("release_many", {"keys": ["running", 7]}, InputError, "7"),
    ("release_many", {"keys": "running"}, InputError, "must be a list"),
    ("advance", {"seconds": -1}, InputError, "-1"),
    ("advance", {"seconds": float("inf")}, InputError, "inf"),
    ("advance", {"seconds": "30s"}, InputError, "'30s'"),
    ("reconfigure", {"config": {"node_order": "random"}}, InputError, "'random'"),
    ("reconfigure", {"config": {"plugins": ["best-fit", "fdg"]}}, InputError, "'fdg'"),
    ("node", {"id": "n9"}, NotFoundError, "'n9'"),
    ("app", {"id": "gone"}, NotFoundError, "'gone'"),
    ("queue", {"path": "root.defualt"}, NotFoundError, "did you mean 'root.default'"),
    ("why_pending", {"key": "gone"}, NotFoundError, "'gone'"),
    ("scores", {"key": "running"}, InputError, "'running' is not pending"),
]


@pytest.mark.parametrize(("method", "arguments", "error", "message"), BAD_CALLS)
def test_a_bad_call_names_the_value_and_changes_nothing(method, arguments, error, message):
    scheduler = busy()
    before = everything(scheduler)
    with pytest.raises(error, match=message):
        getattr(scheduler, method)(**arguments)
    assert everything(scheduler) == before


ODD_VALUES = [
    *(None, True, 0, -1, 2**31, 2**64, 0.5, 1e300, float("nan"), Decimal("1e999"), 1j, object(), int),
    *("", " ", "x" * 5000, "\ud800", "\0", "n1", "running", "waiting", "foreign", b"n1"),
    *([], [None], [[]], [-1], ["\ud800"], (2**70,), {1}, {}, {1: 1}, {"": 1}, {"cpu": None}, {"\ud800": "\ud800"}),
]
GOOD_ARGUMENTS = {
    "add_node": node(attributes={}, devices=1, partition="default"),
    "add_nodes": {"nodes": [node()]},
    "update_node": node(id="n1", attributes={}, devices=1),
    "drain_node": {"id": "n1"},
    "undrain_node": {"id": "n1"},
    "remove_node": {"id": "n1"},
    "occupy": {"key": "new", "node": "gpus", "resources": ONE_CPU, "gpu": 1, "devices": [0], "tags": {}}
    | {"started": 0, "terminating": False},
    "vacate": {"key": "foreign"},
    "add_app": dict.fromkeys(list(inspect.signature(Scheduler.add_app).parameters)[1:])
    | {"id": "new", "user": "ann", "gang_style": "Soft", "partition": "default"},
    "remove_app": {"id": APP},
    "fail_app": {"id": APP},
    "ask": ask(priority=0, placeholder=False, originator=False, allow_preempt_self=True, allow_preempt_other=True)
    | dict.fromkeys(["gpu", "created", "duration", "tags", "profile", "task_group", "required_node", "node"])
    | dict.fromkeys(["role", "nominated_node", "budgets", "nominal", "unchecked"]),
    "ask_many": {"asks": ["new"], "app": APP},
    "release": {"app": APP, "key": "running", "termination": "STOPPED_BY_RM"},
    "release_many": {"keys": ["running"], "termination": "STOPPED_BY_RM"},
    "confirm": {"key": "running"},
    "refuse": {"key": "running", "reason": "no"},
    "terminate": {"key": "running"},
    "set_budget": {"name": "web", "allowed": 1},
    "advance": {"seconds": 1},
    "reconfigure": {"config": {}},
    "node": {"id": "n1"},
    "app": {"id": APP},
    "queue": {"path": "root", "partition": "default"},
    "find": {"key": "waiting"},
    "why_pending": {"key": "waiting"},
    "refusals": {"key": "waiting"},
    "scores": {"key": "waiting"},
    "verdicts": {"key": "waiting"},
    "plan_preemption": {"key": "waiting"},
}


@pytest.mark.parametrize(("method", "name"), [(it, name) for it, good in GOOD_ARGUMENTS.items() for name in good])
def test_any_value_in_any_argument_is_either_used_or_refused_cleanly(method, name):
    getattr(busy(), method)(**GOOD_ARGUMENTS[method])
    for value in ODD_VALUES:
        scheduler = busy()
        before = everything(scheduler)
        try:
            getattr(scheduler, method)(**GOOD_ARGUMENTS[method] | {name: value})
        except InputError:
            assert everything(scheduler) == before, value
        placed(scheduler)


@pytest.mark.parametrize("name", ["config", "plugins", "full_scan", "manager", "seed", "workload", "cache_cells"])
def test_any_value_given_to_the_constructor_is_either_used_or_refused_cleanly(name):
    for value in ODD_VALUES:
        try:
            scheduler = Scheduler(**{"plugins": ["fgd"], name: value})
        except MoorageError:
            continue
        scheduler.add_node("n1", ONE_CPU)
        scheduler.add_app(APP)
        assert place(scheduler, "a") == "n1"


@pytest.mark.parametrize(
    ("method", "arguments", "reason"),
    [
        ("ask", ask(app="unknown"), "unknown"),
        ("ask", ask(node="n9"), "n9"),
        ("ask", ask(resources={"cpu": 0}), "no resources"),
        ("ask", ask(resources={"cpu": -1}), "negative"),
        ("add_app", {"id": APP, "queue": "root.default"}, APP),
        ("add_app", {"id": "new", "queue": "root.default", "user": ""}, "user"),
        ("add_app", {"id": "new", "queue": "root.default", "user": "not valid!"}, "user"),
    ],
)
def test_what_yunikorn_rejects_is_a_decision_and_not_an_error(method, arguments, reason):
    scheduler = cluster(config={"dialect": "yunikorn"})
    getattr(scheduler, method)(**arguments)
    [decision] = scheduler.schedule()
    assert (decision.kind, decision.key) == ("rejection", arguments.get("key"))
    assert reason in decision.reason
    assert (pending(scheduler), [app.id for app in scheduler.apps()]) == ([], [APP])


def test_each_limit_can_be_reached_and_not_passed():
    def limited(excess):
        yield lambda: cluster().add_node("x" * (excess + 4096), ONE_CPU)
        yield lambda: cluster().add_node("new", ONE_CPU, devices=excess + 1024)
        yield lambda: cluster().add_node("new", {f"r{number}": 1 for number in range(excess + 1024 - 3)})
        yield lambda: cluster().advance(excess + 10**12)
        yield lambda: cluster(*["best-fit"] * (excess + 64))
        yield lambda: place(cluster(*[plugin(weight=excess + 10**6, score=lambda ask, node: 100)] * 64), "a")

    for at_the_limit, past_it in zip(limited(0), limited(1), strict=True):
        at_the_limit()
        with pytest.raises(InputError):
            past_it()


def test_an_iterator_that_raises_midway_adds_nothing():
    def failing(first):
        yield first
        raise ConnectionError

    scheduler = busy()
    before = everything(scheduler)
    for call, first in [
        (scheduler.add_nodes, node()),
        (scheduler.ask_many, ask()),
        (scheduler.release_many, "running"),
    ]:
        with pytest.raises(ConnectionError):
            call(failing(first))
    assert everything(scheduler) == before
