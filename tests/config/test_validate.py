"""`moorage validate`, with one refused file for each rule of YuniKorn's validation."""

import json
from pathlib import Path

import pytest

from moorage.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "queues.yaml"


def partition(fields):
    return f"partitions: [{{name: default, {fields}}}]"


def queues(children):
    return partition(f"queues: [{{name: root, queues: [{children}]}}]")


def limits(entries, queue=""):
    return queues(f"{{name: a, limits: [{entries}], {queue}}}")


def nested(outer, inner):
    """root.a and, with a plain queue between them, root.a.b.c."""
    return queues(f"{{name: a, {outer}, queues: [{{name: b, queues: [{{name: c, {inner}}}]}}]}}")


def nested_limits(outer, inner):
    return nested(f"limits: [{outer}]", f"limits: [{inner}]")


def rule(text):
    tree = "[{name: leaf}, {name: Upper}, {name: marked, parent: true}, {name: unmarked, queues: [{name: x}]}]"
    return partition(f"placementrules: [{text}], queues: [{{name: root, queues: {tree}}}]")


def quota(kind, memory):
    return f"resources: {{{kind}: {{memory: {memory}}}}}"


def two_children(memory):
    return f"queues: [{{name: x, {quota('guaranteed', memory)}}}, {{name: y, {quota('guaranteed', memory)}}}]"


def user(name, cap="maxapplications: 1"):
    return f"{{users: ['{name}'], {cap}}}"


def group(name, cap="maxapplications: 1"):
    return f"{{groups: ['{name}'], {cap}}}"


ONE, TWO = "maxresources: {memory: 1}", "maxresources: {memory: 2}"
TWO_APPS = "maxapplications: 2"

REFUSED = {
    "unknown key": (queues("{name: a, maxApplications: 1}"), "queue root.a: unknown key", "mean 'maxapplications'"),
    "wrong type": (queues("{name: a, maxapplications: '1'}"), "queue root.a: maxapplications", "whole number"),
    "negative count": (queues("{name: a, maxapplications: -1}"), "queue root.a", "whole number"),
    "not a flag": (queues("{name: a, parent: maybe}"), "queue root.a: parent", "true or false"),
    "no partitions": ("partitions: []", "at least one partition"),
    "duplicate partition": ("partitions: [{queues: []}, {name: Default, queues: []}]", "duplicate partition"),
    "no queues": (partition(""), "partition default", "queues is missing"),
    "max on root": (partition(f"queues: [{{name: root, {quota('max', 1)}}}]"), "queue root", "may not have"),
    "guarantee on root": (partition(f"queues: [{{name: root, {quota('guaranteed', 1)}}}]"), "root may not have"),
    "no name": (queues("{parent: true}"), "queue root", "needs a name"),
    "dot in name": (queues("{name: a.b}"), "queue root", "invalid queue name 'a.b'"),
    "long name": (queues(f"{{name: {'a' * 65}}}"), "1 to 64"),
    "duplicate queue": (queues("{name: a}, {name: A}"), "duplicate queue root.a"),
    "submit acl": (queues("{name: a, submitacl: 'u g h'}"), "queue root.a: submitacl", "more than one space"),
    "admin acl": (queues("{name: a, adminacl: 'u  g'}"), "queue root.a: adminacl", "more than one space"),
    "bad quantity": (queues(f"{{name: a, {quota('max', 'lots')}}}"), "queue root.a: resources.max.memory", "lots"),
    "negative quantity": (queues(f"{{name: a, {quota('max', -1)}}}"), "resources.max.memory", "-1"),
    "huge quantity": (queues(f"{{name: a, {quota('max', '9Ei')}}}"), "resources.max.memory", "9Ei"),
    "fraction": (queues(f"{{name: a, {quota('max', '1.5Gi')}}}"), "queue root.a", "YuniKorn refuses '1.5Gi'"),
    "milli of memory": (queues(f"{{name: a, {quota('max', '1000m')}}}"), "queue root.a", "1000m"),
    "template quantity": (queues(f"{{name: a, childtemplate: {{{quota('max', 'x')}}}}}"), "childtemplate.resources"),
    "guarantee over max": (
        queues("{name: a, resources: {guaranteed: {memory: 2Gi}, max: {memory: 1Gi}}}"),
        "queue root.a: resources.guaranteed: exceeds the queue's max (memory 2Gi > 1Gi)",
    ),
    "max over ancestor's": (nested(quota("max", 1), quota("max", 2)), "queue root.a.b.c", "max of a parent"),
    "guarantees over parent's": (nested(quota("guaranteed", 3), two_children(2)), "queue root.a:", "more than its own"),
    "guarantees over max": (nested(quota("max", 3), two_children(2)), "queue root.a.b.c:", "max on its path"),
    "applications over parent's": (
        queues("{name: a, maxapplications: 1, queues: [{name: b, maxapplications: 2}]}"),
        "queue root.a.b: maxapplications: exceeds its parent's (2 > 1)",
    ),
    "applications unset below": (nested("maxapplications: 1", ""), "queue root.a.b: maxapplications: must be set"),
    "partition and root limits differ": (
        partition(f"limits: [{user('u')}], queues: [{{name: root, limits: [{user('v')}]}}]"),
        "limits differ",
    ),
    "limit for nobody": (limits("{maxapplications: 1}"), "queue root.a: limits[0]", "needs users or groups"),
    "limit of nothing": (limits("{users: [u]}"), "needs maxresources or maxapplications"),
    "limit of zero": (limits(user("u", "maxresources: {memory: 0}")), "greater than zero"),
    "limit quantity": (limits(user("u", "maxresources: {memory: x}")), "limits[0].maxresources.memory"),
    "limit user name": (limits(user("9u")), "not a valid user name"),
    "limit group name": (limits(group("g@x")), "not a valid group name"),
    "limit user twice": (limits(f"{user('u')}, {user('u')}"), "duplicate limit for the user 'u'"),
    "limit group twice": (limits(f"{group('g')}, {group('g')}"), "duplicate limit for the group 'g'"),
    "user after wildcard": (limits(f"{user('*')}, {user('u')}"), "user 'u' comes after the wildcard"),
    "group after wildcard": (limits(f"{group('g')}, {group('*')}, {group('h')}"), "group 'h' comes after"),
    "lone group wildcard": (limits(group("*")), "needs a limit for a named group"),
    "limit over queue's applications": (limits(user("u", TWO_APPS), "maxapplications: 1"), "queue's maxapplications"),
    "limit over queue's max": (limits(user("u", TWO), quota("max", 1)), "exceeds the queue's max (memory 2 > 1)"),
    "user resources grow": (nested_limits(user("u", ONE), user("u", TWO)), "root.a.b.c", "'u' at root.a (memory"),
    "user resources over wildcard": (nested_limits(user("*", ONE), user("u", TWO)), "'*' at root.a (memory"),
    "group resources grow": (nested_limits(group("g", ONE), group("g", TWO)), "'g' at root.a (memory"),
    "group resources over wildcard": (
        nested_limits(f"{group('h')}, {group('*', ONE)}", group("g", TWO)),
        "'*' at root.a (memory",
    ),
    "user applications grow": (nested_limits(user("u"), user("u", TWO_APPS)), "'u' at root.a (2 > 1)"),
    "user applications unset": (nested_limits(user("u"), user("u", ONE)), "(unlimited > 1)"),
    "user applications over wildcard": (nested_limits(user("*"), user("u", TWO_APPS)), "'*' at root.a (2 > 1)"),
    "group applications grow": (nested_limits(group("g"), group("g", TWO_APPS)), "'g' at root.a (2 > 1)"),
    "group applications over wildcard": (
        nested_limits(f"{group('h')}, {group('*')}", group("g", TWO_APPS)),
        "'*' at root.a (2 > 1)",
    ),
    "node order": (partition("queues: [], nodesortpolicy: {type: binpack}"), "did you mean 'binpacking'"),
    "negative weight": (partition("queues: [], nodesortpolicy: {resourceweights: {vcore: -1}}"), "not negative"),
    "rule name": (rule("{name: 'a rule'}"), "placementrules[0].name", "not one of"),
    "parent rule name": (rule("{name: user, parent: {name: tags}}"), "parent.name", "did you mean 'tag'"),
    "recovery rule": (rule("{name: recovery}"), "'recovery' is not one of"),
    "tag rule without value": (rule("{name: tag}"), "needs a value"),
    "fixed rule without value": (rule("{name: fixed}"), "needs a value"),
    "fixed rule's queue name": (rule("{name: fixed, value: 'a b', create: true}"), "invalid queue name"),
    "filter type": (rule("{name: user, filter: {type: block}}"), "not allow or deny"),
    "filter user": (rule("{name: user, filter: {users: ['a b']}}"), "filter.users", "neither a valid name"),
    "filter group": (rule("{name: user, filter: {groups: ['a@b']}}"), "filter.groups", "neither a valid name"),
    "filter expression": (rule("{name: user, filter: {users: ['a(']}}"), "not a valid regular expression"),
    "filter look-ahead": (rule("{name: user, filter: {users: ['(?!a)']}}"), "not a valid regular expression"),
    "qualified under a parent": (
        rule("{name: fixed, value: root.leaf, parent: {name: fixed, value: marked}}"),
        "cannot have a parent rule",
    ),
    "fixed to a parent": (rule("{name: fixed, value: marked}"), "root.marked is not a leaf"),
    "fixed to nowhere": (rule("{name: fixed, value: root.lef}"), "does not exist", "did you mean 'root.leaf'"),
    "fixed to capitals": (rule("{name: fixed, value: Upper}"), "lower case"),
    "fixed outside root": (rule("{name: fixed, value: roots}"), "write root.roots"),
    "fixed below a leaf": (rule("{name: fixed, value: root.leaf.x, create: true}"), "root.leaf is a leaf"),
    "users below a leaf": (rule("{name: user, parent: {name: fixed, value: leaf}}"), "`parent: true`"),
    "users below an unmarked parent": (rule("{name: user, parent: {name: fixed, value: unmarked}}"), "`parent: true`"),
}

ACCEPTED = {
    "no root": partition("queues: [{name: a}, {name: b}]"),
    "root alone": partition("queues: []"),
    "checksum": partition("queues: []") + "\nchecksum: 0123ABC",
    "yes as a flag": queues("{name: 2024, parent: yes}"),
    "space in a quantity": queues(f"{{name: a, {quota('max', '10 Gi')}}}"),
    "guarantees that just fit": nested(quota("guaranteed", 4), two_children(2)),
    "cores that just fit": queues(
        "{name: a, resources: {max: {vcore: 300m}}, queues: [{name: x, resources: {guaranteed: {vcore: 100m}}},"
        " {name: y, resources: {guaranteed: {vcore: 200m}}}]}"
    ),
    "other resource below": nested(quota("max", 1), "resources: {max: {vcore: 9}}"),
    "same limits twice": partition(
        f"limits: [{user('u', ONE)}], queues: [{{name: root, limits: [{{users: [u], maxresources: {{memory: '1'}}}}]}}]"
    ),
    "named user above the wildcard": nested_limits(f"{user('u', TWO)}, {user('*', ONE)}", user("u", TWO)),
    "created below a parent": rule("{name: fixed, value: root.marked.x.y, create: true}"),
    "fixed below an unmarked parent": rule("{name: fixed, value: x, parent: {name: fixed, value: unmarked}}"),
    "fixed below a tag": rule("{name: fixed, value: x, parent: {name: Tag, value: team}}"),
}


@pytest.fixture
def validate(tmp_path, capsys):
    def run(text, *options):
        path = tmp_path / "queues.yaml"
        path.write_text(text)
        with pytest.raises(SystemExit) as caught:
            main(["validate", str(path), *options])
        return caught.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("name", REFUSED)
def test_refuses(validate, name):
    text, *phrases = REFUSED[name]
    status, out, err = validate(text, "--json")
    assert (status, out) == (2, "")
    for phrase in ("queues.yaml, line 1: ", *phrases):
        assert phrase in err


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepts(validate, name):
    status, out, err = validate(ACCEPTED[name])
    assert (status, err) == (0, "")
    assert "is valid" in out


def test_draws_the_example(validate):
    out = validate(EXAMPLE.read_text())[1]
    for phrase in (
        "placement: provided; then user (create) under fixed root.sandbox",
        "root.research.training",
        "guaranteed: cpu 96, memory 384Gi",
        "submit: groups platform, research",
        "limit for users *: cpu 96",
        "created leaves: max: cpu 8, memory 32Gi; max applications: 2",
    ):
        assert phrase in out


def test_users_text_is_not_markup(validate):
    out = validate(rule("{name: user, filter: {users: ['[bold]x[/red]:smile:']}}"))[1]
    assert "[bold]x[/red]:smile:" in out


def test_json_holds_the_resolved_tree_and_the_warnings(validate):
    status, out, err = validate(
        nested("properties: {application.sort.policy: fair, x: y}", quota("max", "1Ki")), "--json"
    )
    report = json.loads(out)
    leaf = report["partitions"][0]["root"]["children"][0]["children"][0]["children"][0]
    assert (status, leaf["path"]) == (0, "root.a.b.c")
    assert (leaf["settings"]["sort"], leaf["settings"]["max"]) == ("fair", {"memory": 1024})
    [warning] = report["warnings"]
    assert "properties.x" in warning
    assert err == f"moorage: warning: {warning}\n"


def test_loads_the_plugins(validate, tmp_path):
    policy = "from moorage import Plugin\nclass Mine(Plugin):\n    def {}(self, ask, node): return 1\n"
    (tmp_path / "good.py").write_text(policy.format("score"))
    (tmp_path / "misspelt.py").write_text(policy.format("scroe"))
    assert validate("plugins: [good.py]")[0] == 0
    status, _, err = validate("plugins: [misspelt.py]")
    assert (status, "scroe" in err) == (2, True)
