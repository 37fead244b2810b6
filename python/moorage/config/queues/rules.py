"""Reading placement rules, and checking them against the queue tree."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import get_args, get_type_hints

from moorage.config import names
from moorage.config.model import PlacementRule, RuleFilter
from moorage.config.patterns import MAX_PATTERNS, searcher
from moorage.config.queues.tree import Declared
from moorage.config.source import Value
from moorage.errors import suggestion

_RULE_NAMES = get_args(get_type_hints(PlacementRule)["name"])
_PATTERN_CHARACTER = re.compile(r"[$^*+?|(){}\[]")


def read_rules(entries: Value, queues: Mapping[str, Declared]) -> tuple[PlacementRule, ...]:
    rules = []
    for entry in entries.items():
        rule = _rule(entry, 1)
        if problem := _unreachable(rule, queues):
            raise entry.error(problem)
        rules.append(rule)
    return tuple(rules)


def _rule(entry: Value, depth: int) -> PlacementRule:
    entry.only("name", "value", "create", "filter", "parent")
    if depth >= names.MAX_QUEUE_DEPTH:
        raise entry.error(f"the rule leads deeper than the limit of {names.MAX_QUEUE_DEPTH} levels")
    rule = PlacementRule(
        name=replace(entry["name"], data=entry["name"].text().lower()).choice(_RULE_NAMES),
        value=entry["value"].text().lower(),
        create=entry["create"].flag(),
        filter=_filter(entry["filter"]),
        parent=_rule(entry["parent"], depth + 1) if entry["parent"].given else None,
    )
    if rule.name in ("fixed", "tag") and not rule.value:
        raise entry.error(f"a {rule.name} rule needs a value")
    if rule.name == "fixed" and not names.QUEUE_PATH.fullmatch(rule.value):
        raise entry["value"].error(f"invalid queue name {rule.value!r}; {names.QUEUE_RULE}")
    if rule.name == "fixed" and rule.value.startswith("root") and rule.parent:
        raise entry.error(f"a fixed rule with the fully qualified queue {rule.value} cannot have a parent rule")
    return rule


def _filter(value: Value) -> RuleFilter | None:
    kind = value.only("type", "users", "groups")["type"].text()
    if kind.lower() not in ("", "allow", "deny"):
        raise value["type"].error(f"the filter type {kind!r} is not allow or deny")
    if kind.lower() == "deny" != kind:
        value["type"].warn(f"{kind!r} acts as allow, as it does in YuniKorn; write 'deny' in lower case")
    if not value["users"].items() and not value["groups"].items():
        # An empty filter matches everyone: it denies all or restricts nothing.
        return RuleFilter() if kind == "deny" else None
    users, groups = _members(value["users"], names.USER), _members(value["groups"], names.GROUP)
    return RuleFilter(deny=kind == "deny", users=users, groups=groups)


def _members(value: Value, valid: re.Pattern[str]) -> frozenset[str] | str:
    members = [member.text() for member in value.items()]
    if len(members) == 1 and _PATTERN_CHARACTER.search(members[0]):
        value.source.patterns.add(members[0])
        if len(value.source.patterns) > MAX_PATTERNS:
            raise value.error(f"more regular expressions than the limit of {MAX_PATTERNS:,}")
        try:
            searcher(members[0])
        except ValueError as error:
            raise value.error(f"{members[0]!r:.200} is not a valid regular expression: {error}") from None
        return members[0]
    if invalid := [member for member in members if not valid.fullmatch(member)]:
        if len(members) == 1:
            raise value.error(f"{members[0]!r} is neither a valid name nor a regular expression")
        value.warn(
            f"ignoring {', '.join(map(repr, invalid))}, as YuniKorn does: "
            "not a valid name, and only a lone entry can be a regular expression"
        )
    return frozenset(members).difference(invalid)


def _fixed_start(rule: PlacementRule) -> tuple[str | None, bool]:
    """The part of the rule's queue that is the same for every application, and whether more follows it."""
    start, continues = _fixed_start(rule.parent) if rule.parent else (None, False)
    if continues or rule.name != "fixed":
        return start, True
    return rule.value if rule.value.startswith("root") else f"{start or 'root'}.{rule.value}", False


def _unreachable(rule: PlacementRule, queues: Mapping[str, Declared]) -> str | None:
    """Why the rule could never place an application, if that shows already."""
    target, continues = _fixed_start(rule)
    if target is None:
        return None
    path, *below = target.split(".")
    if path != "root":
        return f"a fixed value that starts with 'root' is taken as a full path; write root.{target}"
    for name in below:
        if not queues[path].marked_parent and not queues[path].has_children:
            return f"the queue {target} cannot be created, as {path} is a leaf"
        path = f"{path}.{name}"
        if path not in queues or queues[path].name != name:
            if rule.create:
                return None
            if path in queues:
                return f"YuniKorn finds a fixed rule's queue only if it is named in lower case; rename {path}"
            return f"the queue {target} does not exist, and create is false{suggestion(target, queues)}"
    if continues and not queues[path].marked_parent:
        return f"the rule puts queues under {target}, which is not marked `parent: true`"
    if not continues and queues[path].marked_parent:
        return f"the queue {target} is not a leaf"
    return None
