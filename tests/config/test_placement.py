from random import Random

import pytest

from moorage import ConfigWarning, Resources, Scheduler
from moorage.config import load_config
from moorage.config.model import QueueSettings
from moorage.config.placement import Placements, Submission, place

FORCE = {"Application.Create.Force": "true"}
TREE = [
    {"name": "open", "submitacl": "*"},
    {"name": "closed"},
    {"name": "teams", "parent": True, "adminacl": "ann eng,ops", "queues": [{"name": "red", "submitacl": "bob"}]},
]
CREATE = {"name": "provided", "create": True}
IN_TEAMS = {"name": "fixed", "value": "teams"}


def config(*rules, tree=TREE, **root):
    return {"partitions": [{"placementrules": list(rules), "queues": [{"name": "root", "queues": tree, **root}]}]}


def submit(scheduler, queue=None, user="ann", **fields):
    """The queue that a new application gets, or the reason why it is rejected."""
    app = f"app{len(scheduler.apps())}"
    scheduler.add_app(app, queue, user, **fields)
    rejections = scheduler.take_decisions()
    return f"rejected: {rejections[0].reason}" if rejections else scheduler.app(app).queue


def check(source, expected, **fields):
    outcome = submit(Scheduler(source), **fields)
    if expected.startswith("root."):
        assert outcome == expected
    else:
        assert outcome.startswith("rejected")
        assert expected in outcome


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "root.default"),
        ({"queue": "default", "user": "1042"}, "root.default"),
        ({"queue": "root.Default", "user": "zoë+ci@example.org"}, "root.default"),
        ({"queue": "root.train"}, "queue root.train does not exist; the configured leaves are root.default"),
        ({"user": ""}, "no user"),
        ({"user": "a b"}, "not a valid user name"),
        ({"partition": "defualt"}, "did you mean 'default'"),
    ],
)
def test_without_queues(fields, expected):
    check(None, expected, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"queue": "root.OPEN"}, "root.open"),
        ({"queue": "open", "user": "svc/batch$"}, "root.open"),
        ({"queue": "open", "user": "1042"}, "not a valid user name"),
        ({"queue": "open", "user": "ann\n"}, "not a valid user name"),
        ({}, "names no queue"),
        ({"queue": "closed"}, "no ACL of queue root.closed or above admits user 'ann'"),
        ({"queue": "teams"}, "is a parent"),
        ({"queue": "teams.red"}, "queue root.teams_dot_red does not exist"),
        ({"queue": "root.teams.red"}, "root.teams.red"),
        ({"queue": "root.teams.red", "user": "bob"}, "root.teams.red"),
        ({"queue": "root.teams.red", "user": "cy", "groups": ["x", "ops"]}, "root.teams.red"),
        ({"queue": "root.teams.red", "user": "eng"}, "root.teams.red"),
        ({"queue": "root.teams.red", "user": "cy", "groups": ["bob"]}, "no ACL"),
        ({"queue": "closed", "tags": FORCE}, "root.@recovery@"),
        ({"queue": "closed", "tags": FORCE, "user": ""}, "root.@recovery@"),
        ({"queue": "open", "tags": FORCE}, "root.open"),
        ({"queue": "closed", "tags": {"application.create.force": "yes"}}, "no ACL"),
        ({"queue": "a b", "tags": FORCE}, "invalid queue name"),
    ],
)
def test_the_default_rule_and_acls(fields, expected):
    check(config(), expected, **fields)


@pytest.mark.parametrize(
    ("rules", "fields", "expected"),
    [
        ([CREATE], {"queue": "root.teams.a.B"}, "root.teams.a.b"),
        ([CREATE], {"queue": "new"}, "no ACL"),
        ([CREATE], {"queue": "root.@recovery@"}, "takes only"),
        ([CREATE], {"queue": "root.teams.@recovery@"}, "reserved"),
        ([CREATE], {"queue": "root.teams" + ".a" * 31}, "deeper than the limit"),
        ([{**CREATE, "parent": IN_TEAMS}], {"queue": "a.b"}, "root.teams.a_dot_b"),
        ([{**CREATE, "parent": IN_TEAMS}], {"queue": "root.open"}, "root.open"),
        (
            [{"name": "user", "create": True, "parent": IN_TEAMS}],
            {"user": "root.k", "groups": ["eng"]},
            "root.teams.root_dot_k",
        ),
        ([{"name": "tag", "value": "NS"}], {"tags": {"ns": "open"}}, "root.open"),
        ([{"name": "tag", "value": "ns"}], {}, "no tag 'ns'"),
        (
            [{"name": "fixed", "value": "red", "parent": {"name": "tag", "value": "ns"}}],
            {"tags": {"ns": "teams"}},
            "root.teams.red",
        ),
    ],
)
def test_rules(rules, fields, expected):
    check(config(*rules), expected, **fields)


@pytest.mark.parametrize(
    ("rule", "queue", "expected"),
    [
        ({"name": "provided"}, "absent", "root.open"),
        ({"name": "provided"}, "teams", "root.open"),
        ({"name": "provided"}, "closed", "root.open"),
        ({"name": "user", "create": True, "parent": {"name": "provided"}}, "absent", "root.open"),
        (CREATE, "root.closed.below", "root.open"),
        ({"name": "provided"}, "root..a", "invalid queue name"),
        (CREATE, "root.open.below", "as root.open is a leaf"),
        ({"name": "user", "create": True, "parent": {"name": "provided"}}, "closed", "which is a leaf"),
    ],
)
def test_a_rule_passes_to_the_next_or_rejects_outright(rule, queue, expected):
    check(config(rule, {"name": "fixed", "value": "open"}), expected, queue=queue)


@pytest.mark.parametrize(
    ("rule_filter", "applies"),
    [
        ({}, True),
        ({"type": "deny"}, False),
        ({"users": ["ann"]}, True),
        ({"users": ["an"]}, False),
        ({"users": ["a.n"]}, False),
        ({"users": ["n+"]}, True),
        ({"users": ["^n"]}, False),
        ({"users": ["^[[:lower:]]{3}$"]}, True),
        ({"users": ["bob"], "groups": ["x", "ops"]}, True),
        ({"type": "deny", "groups": ["^o"]}, False),
        ({"type": "deny", "users": ["bob"]}, True),
        ({"groups": ["^(a+)+b$"]}, False),
    ],
)
def test_filters(rule_filter, applies):
    source = config({"name": "provided", "filter": rule_filter})
    check(source, "root.open" if applies else "filter", queue="open", groups=["a" * 200, "ops"])


def test_root_default_takes_what_no_rule_does_if_its_acl_admits():
    source = config(tree=[*TREE, {"name": "default", "submitacl": "ann"}])
    check(source, "root.default", queue="closed")
    check(source, "root.@recovery@", queue="closed", tags=FORCE)
    check(source, "no ACL of queue root.default", queue="closed", user="bob")


def test_own_queues_are_open_unless_an_acl_is_on_their_path():
    source = {"queues": TREE}
    check(source, "root.closed", queue="closed", user="cy")
    check(source, "no ACL", queue="root.teams.red", user="cy")


def test_a_created_leaf_gets_the_nearest_template_and_inherits_nothing():
    tree = [
        {"name": "own", "parent": True, "childtemplate": {"resources": {"max": {"memory": 5}}}},
        {"name": "bare", "parent": True, "childtemplate": {}, "properties": {"preemption.policy": "disabled"}},
    ]
    template = {"maxapplications": 2, "properties": {"application.sort.policy": "fair"}}
    loaded = load_config(config(CREATE, tree=tree, submitacl="*", childtemplate=template))

    def settings(queue, tags):
        return place(loaded, Submission("default", queue, "ann", ["ann"], tags), lambda path, partition: None)[1]

    assert settings("root.own.a.b", {}) == QueueSettings(max=Resources({"memory": 5}))
    assert settings("root.bare.a", {}) == QueueSettings(max_applications=2, sort="fair")
    assert settings("", FORCE) == QueueSettings(max_applications=2)
    with pytest.warns(ConfigWarning, match="namespace.resourcequota"):
        settings("new", {"namespace.resourcequota": "{}"})


def test_created_queues_are_found_by_later_applications():
    scheduler = Scheduler(config(CREATE, submitacl="*"))
    assert submit(scheduler, "root.x.y") == submit(scheduler, "root.x.y") == "root.x.y"
    assert "is a parent" in submit(scheduler, "root.x")
    assert "root.x.y is a leaf" in submit(scheduler, "root.x.y.z")


def test_a_dropped_queue_takes_no_new_applications_or_children():
    scheduler = Scheduler(config(CREATE, submitacl="*"))
    assert submit(scheduler, "root.teams.red") == "root.teams.red"
    scheduler.reconfigure(config(CREATE, tree=TREE[:1], submitacl="*"))
    assert "queue root.teams.red was removed" in submit(scheduler, "root.teams.red")
    assert "as root.teams was removed" in submit(scheduler, "root.teams.blue")


def test_remembered_answers_are_those_of_the_rules_as_queues_come_and_go():
    rules = [{"name": "tag", "value": "team"}, {"name": "provided"}, {"name": "user", "parent": IN_TEAMS}]
    loaded, random = load_config(config(*rules)), Random(0)
    placements, answers, created = Placements(loaded), set(), Scheduler().queue("root.default")
    for _ in range(1500):
        queue, user = (
            random.choice(["", "open", "closed", "root.teams.red", "root.teams.new"]),
            random.choice(["ann", "bob"]),
        )
        groups, tags = (
            random.choice([["eng"], ["art"]]),
            random.choice([{}, FORCE, {"team": "open"}, {"team": "closed"}]),
        )
        lookup = random.choice([lambda path, partition: None, lambda path, partition: created])
        expected = place(loaded, Submission("default", queue, user, groups, tags), lookup)
        assert placements.find(lookup, "default", queue, user, groups, tags) == expected
        answers.add(expected if isinstance(expected, str) else expected[0])
    assert {"root.open", "root.teams.red", "root.teams.new"} < answers
